package privilege

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/hook"
	"github.com/tuck/tuck/sidecar/internal/store/awskeys"
)

// KeeperName is the argv[0] under which the binary must call [RunKeeper].
const KeeperName = "tuck-keeper"

// Secrets says where the keeper finds the secrets. It is sent once, while the sender is still root. Afterwards the keeper
// takes no path or command from anyone: it can be asked for the store's keys, and to send an event to the hook.
type Secrets struct {
	Keys awskeys.Options
	Hook hook.Options
}

// Keeper is the root process that reads the secrets afresh whenever they are needed. It ends when this process does.
type Keeper struct {
	// Each has a line of its own, so that a slow hook delays no save.
	keys, events *line
	exited       chan struct{}
}

// StartKeeper must be called as root. It fails if the hook's secret cannot be read.
func StartKeeper(secrets Secrets, env []string) (*Keeper, error) {
	k := &Keeper{exited: make(chan struct{})}
	process := &exec.Cmd{Path: "/proc/self/exe", Args: []string{KeeperName}, Env: env, Stderr: os.Stderr}
	for _, near := range []**line{&k.keys, &k.events} {
		var far *os.File
		var err error
		if *near, far, err = newLine(); err != nil {
			return nil, fmt.Errorf("start the keeper: %w", err)
		}
		defer far.Close()
		process.ExtraFiles = append(process.ExtraFiles, far)
	}
	if err := process.Start(); err != nil {
		return nil, fmt.Errorf("start the keeper: %w", err)
	}
	go func() {
		_ = process.Wait()
		close(k.exited)
	}()
	for _, far := range process.ExtraFiles {
		_ = far.Close() // or a keeper that dies now would never be missed
	}
	setup, err := json.Marshal(secrets)
	if err == nil {
		_, err = k.events.ask(context.Background(), setup)
	}
	if err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

// Credentials returns the store's keys, as an [awskeys.Fetcher] does.
func (k *Keeper) Credentials() (keys awskeys.Keys, err error) {
	answer, err := k.keys.ask(context.Background(), nil)
	if err == nil {
		err = json.Unmarshal(answer, &keys)
	}
	return keys, err
}

// Send implements [hook.Sender].
func (k *Keeper) Send(ctx context.Context, event []byte) error {
	_, err := k.events.ask(ctx, event)
	return err
}

// Exited is closed when the keeper has ended.
func (k *Keeper) Exited() <-chan struct{} { return k.exited }

// Close ends the keeper, and waits for it.
func (k *Keeper) Close() {
	_ = k.keys.conn.Close()
	_ = k.events.conn.Close()
	<-k.exited
}

// RunKeeper is the keeper's process.
func RunKeeper() error {
	// The last save needs the keeper, so a signal to the whole group must not end it. Ignore would be inherited.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	keys, err := openLine(os.NewFile(3, "keys"))
	if err != nil {
		return err
	}
	events, err := openLine(os.NewFile(4, "events"))
	if err != nil {
		return err
	}
	var secrets Secrets
	var sender hook.Sender
	if !events.answer(func(setup []byte) (_ []byte, err error) {
		if err = json.Unmarshal(setup, &secrets); err == nil {
			sender, err = hook.New(secrets.Hook)
		}
		return nil, err
	}) {
		return nil
	}

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		defer cancel() // the sidecar has gone, so a delivery in flight is cut off
		fetch := awskeys.Fetcher(secrets.Keys)
		for keys.answer(func([]byte) ([]byte, error) {
			fetched, err := fetch()
			if err != nil {
				return nil, err
			}
			return json.Marshal(fetched)
		}) {
		}
	}()
	for events.answer(func(event []byte) ([]byte, error) {
		if sender == nil {
			return nil, errors.New("no hook is configured")
		}
		return nil, sender.Send(ctx, event)
	}) {
	}
	return nil
}

// A line carries one question at a time over a socket pair.
type line struct {
	conn    net.Conn
	decoder *json.Decoder
	turn    *semaphore.Weighted
}

type message struct {
	Data  []byte
	Error *api.Error
}

func newLine() (near *line, far *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	near, err = openLine(os.NewFile(uintptr(pair[0]), "keeper"))
	return near, os.NewFile(uintptr(pair[1]), "keeper"), err
}

// openLine swaps the file for a copy that no child inherits.
func openLine(file *os.File) (*line, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return &line{conn: conn, decoder: json.NewDecoder(conn), turn: semaphore.NewWeighted(1)}, nil
}

// ask may stop waiting, but the line stays taken until the answer has come, so no answer reaches another question.
func (l *line) ask(ctx context.Context, question []byte) ([]byte, error) {
	if err := l.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	answered := make(chan message, 1)
	go func() {
		defer l.turn.Release(1)
		var answer message
		err := json.NewEncoder(l.conn).Encode(message{Data: question})
		if err == nil {
			err = l.decoder.Decode(&answer)
		}
		if err != nil {
			answer.Error = api.Errorf(api.CodeFailed, "ask the keeper of the secrets: %w", err)
		}
		answered <- answer
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case answer := <-answered:
		if answer.Error != nil {
			return nil, answer.Error
		}
		return answer.Data, nil
	}
}

// answer answers one question, and returns false once the other end has gone.
func (l *line) answer(with func(question []byte) ([]byte, error)) bool {
	var question, answer message
	if l.decoder.Decode(&question) != nil {
		return false
	}
	var err error
	if answer.Data, err = with(question.Data); err != nil {
		answer.Error = api.ErrorOf(err)
	}
	return json.NewEncoder(l.conn).Encode(answer) == nil
}

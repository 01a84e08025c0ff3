package overlay

import (
	"context"
	"encoding/gob"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// patience is how long a server may take to answer before the subscriber sweeps instead.
const patience = 5 * time.Second

// A Feed reports what changes beneath an overlay. It needs no privilege once [Enter] has returned it.
type Feed struct {
	dir string
	// front leads to the overlay, while dir leads beneath it.
	front     string
	conn      *net.UnixConn
	decoder   *gob.Decoder
	recheck   time.Duration
	mark      func(path string, tree bool)
	needSweep func()

	running       sync.WaitGroup
	closed        context.Context
	close         context.CancelFunc
	ended, broken chan struct{}

	asking sync.Mutex
	asked  uint64

	mu       sync.Mutex
	answered uint64
	advanced chan struct{} // closed and replaced at each report
	writers  []string
	unmapped []string
	blind    string
	hidden   []string
}

func connect(dir, address string, recheck time.Duration) (*Feed, error) {
	conn, err := dial(address)
	if err != nil {
		return nil, fmt.Errorf("reach the overlay's server: %w", err)
	}
	f := &Feed{dir: dir, front: frontOf(dir), conn: conn, decoder: gob.NewDecoder(conn), recheck: recheck,
		ended: make(chan struct{}), broken: make(chan struct{}), advanced: make(chan struct{})}
	var greeting report
	_ = conn.SetReadDeadline(time.Now().Add(2 * patience))
	if err = f.decoder.Decode(&greeting); err == nil && greeting.Protocol != protocol {
		err = fmt.Errorf("it speaks protocol %d, not %d; unmount %q to replace it", greeting.Protocol, protocol, dir)
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("greet the overlay's server: %w", err)
	}
	_ = conn.SetReadDeadline(time.Time{})
	f.closed, f.close = context.WithCancel(context.Background())
	return f, nil
}

// Start begins reporting, and is called once. Mark gets an absolute path whose entry changed; with tree, all beneath it
// may have changed too. A call of needSweep means that changes may have gone unmarked. Earlier changes are the caller's to find.
func (f *Feed) Start(mark func(path string, tree bool), needSweep func()) error {
	f.mark, f.needSweep = mark, needSweep
	f.running.Go(f.listen)
	if f.recheck > 0 {
		f.running.Go(f.sweepWhileBlind)
	}
	return f.ask(f.closed, askSubscribe)
}

// Barrier returns once every change that was visible before the call has been marked, or a sweep has been asked for.
func (f *Feed) Barrier(ctx context.Context) error { return f.ask(ctx, askBarrier) }

// Writers lists the absolute paths that are open or mapped for writing. They may change without another mark until the
// last writer has gone.
func (f *Feed) Writers() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	paths := make([]string, len(f.writers))
	for i, path := range f.writers {
		paths[i] = filepath.Join(f.dir, path)
	}
	return paths
}

// Mapped lists those of [Feed.Writers] that were mapped at the last barrier, and so can change without a trace in their
// status. A barrier marks any of the others that has changed.
func (f *Feed) Mapped() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var paths []string
	for _, path := range f.writers {
		if _, unmapped := slices.BinarySearch(f.unmapped, path); !unmapped {
			paths = append(paths, filepath.Join(f.dir, path))
		}
	}
	return paths
}

// Hidden returns the mount points on top of the overlay, whose contents this process cannot see from beneath it.
func (f *Feed) Hidden() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.hidden
}

// Blind says why changes may be going unmarked, so that every barrier asks for a sweep. Otherwise it is empty.
func (f *Feed) Blind() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.blind
}

// Broken is closed if the server dies. The directory is then unusable to others until [Recover] is called.
func (f *Feed) Broken() <-chan struct{} { return f.broken }

// Close ends the subscription. The overlay stays mounted.
func (f *Feed) Close() error {
	f.close()
	err := f.conn.Close()
	f.running.Wait()
	return err
}

func (f *Feed) ask(ctx context.Context, request byte) error {
	turn, sent := f.send(request)
	if !sent {
		f.needSweep()
		return nil
	}
	late := time.NewTimer(patience)
	defer late.Stop()
	for {
		f.mu.Lock()
		done, advanced := f.answered >= turn, f.advanced
		f.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-advanced:
			continue
		case <-ctx.Done():
			return ctx.Err()
		case <-f.ended:
		case <-late.C:
		}
		f.needSweep()
		return nil
	}
}

// send returns the request's number, by which the answer is known.
func (f *Feed) send(request byte) (turn uint64, sent bool) {
	f.asking.Lock()
	defer f.asking.Unlock()
	_ = f.conn.SetWriteDeadline(time.Now().Add(patience))
	if _, err := f.conn.Write([]byte{request}); err != nil {
		return 0, false
	}
	f.asked++
	return f.asked, true
}

func (f *Feed) listen() {
	defer close(f.ended)
	server, _ := rootPeer(f.conn)
	for {
		var next report
		err := f.decoder.Decode(&next)
		switch {
		case f.closed.Err() != nil:
			return
		case err != nil:
			f.apply(report{Doubt: true, Blind: "the overlay's server has died"})
			close(f.broken)
		case next.Unmounted:
			f.apply(report{Doubt: true, Blind: unmountedReason})
		default:
			f.apply(next)
			continue
		}
		if server > 0 {
			go reap(server)
		}
		return
	}
}

// reap fails at once unless it was this process that started the server.
func reap(server int) { _, _ = unix.Wait4(server, nil, 0, nil) }

func (f *Feed) apply(next report) {
	f.mu.Lock()
	wasBlind := f.blind
	f.writers, f.unmapped, f.blind, f.hidden = next.Writers, next.Unmapped, next.Blind, next.Hidden
	f.mu.Unlock()
	switch {
	case next.Blind != "" && wasBlind == "":
		slog.Warn("the overlay may miss changes, so every save sweeps", "reason", next.Blind)
	case next.Blind == "" && wasBlind != "":
		slog.Info("the overlay sees every change again")
	}

	for path, tree := range next.Marks {
		f.mark(filepath.Join(f.dir, path), tree)
	}
	if next.Doubt {
		f.needSweep()
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	f.answered = max(f.answered, next.Answered)
	close(f.advanced)
	f.advanced = make(chan struct{})
}

// sweepWhileBlind stands in for the marks that would have called for a checkpoint.
func (f *Feed) sweepWhileBlind() {
	ticker := time.NewTicker(f.recheck)
	defer ticker.Stop()
	for {
		select {
		case <-f.closed.Done():
			return
		case <-ticker.C:
			if f.Blind() != "" {
				f.needSweep()
			}
		}
	}
}

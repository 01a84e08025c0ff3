// Command manager is a whole, small manager to copy from. It gives each chat a sandbox, deletes the sandbox when tuck
// releases it, and wakes a new one for the next message.
//
//	go run ./packaging/manager -dir /tmp/fleet -repo URL -store s3://BUCKET/PREFIX -agent 'claude -p ${RESUME:+--continue}'
//	curl -d 'Fix the totals' http://127.0.0.1:8700/chats/chat-1
//
// hook.go is the part that every manager needs. sandbox.go stands in for your VMs with a directory and a process, which
// isolate nothing. The route for chats asks for no password, so keep it on loopback.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

var (
	listen  = flag.String("listen", "127.0.0.1:8700", "the address to listen at")
	dir     = flag.String("dir", "fleet", "where the manager's records and the sandboxes go")
	repo    = flag.String("repo", "", "the repository that a new chat clones")
	storeAt = flag.String("store", "", "tuck's store")
	agent   = flag.String("agent", "", "a shell command that reads a message and answers it; RESUME is set if it should go on with its conversation")
	idle    = flag.String("idle", "15m", "how long a sandbox may be idle")
	tuck    = flag.String("tuck", "tuck", "the tuck binary")
)

var sessionName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`)

type manager struct {
	hookURL string
	mu      sync.Mutex
	chats   map[string]*chat
}

// chat is one session, awake or asleep.
type chat struct {
	name, dir string
	// busy is held for a turn, and while the sandbox starts or stops. It guards sandbox, which is nil while the chat sleeps.
	busy    sync.Mutex
	sandbox *sandbox
}

func main() {
	flag.Parse()
	listener, err := net.Listen("tcp", *listen)
	if err == nil {
		*dir, err = filepath.Abs(*dir)
	}
	if err != nil || *repo == "" || *storeAt == "" || *agent == "" {
		log.Fatal(cmp.Or(err, errors.New("-repo, -store and -agent are needed")))
	}
	m := &manager{hookURL: "http://" + listener.Addr().String() + "/tuck", chats: map[string]*chat{}}
	http.HandleFunc("POST /tuck", m.hook)
	http.HandleFunc("POST /chats/{name}", m.message)
	log.Println("listening at", listener.Addr())
	log.Fatal((&http.Server{ReadHeaderTimeout: 10 * time.Second}).Serve(listener))
}

// chat returns nil for a name that no session can have.
func (m *manager) chat(name string) *chat {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.chats[name] == nil && sessionName.MatchString(name) {
		m.chats[name] = &chat{name: name, dir: filepath.Join(*dir, name)}
	}
	return m.chats[name]
}

// message wakes a chat's sandbox if it sleeps, and gives the agent one turn.
func (m *manager) message(w http.ResponseWriter, r *http.Request) {
	c := m.chat(r.PathValue("name"))
	text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if c == nil || err != nil {
		http.Error(w, "a chat's name is made of a-z, 0-9 and -, and a message has at most 1 MiB", http.StatusBadRequest)
		return
	}
	c.busy.Lock()
	defer c.busy.Unlock()
	if c.sandbox == nil {
		c.sandbox, err = startSandbox(c, m.hookURL)
	}
	var answer []byte
	if err == nil {
		answer, err = c.turn(context.WithoutCancel(r.Context()), string(text))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	_, _ = w.Write(answer) // the user may have left
}

// turn is the runtime's part. It reports the turn to tuck, and passes on what tuck has to tell the agent.
func (c *chat) turn(ctx context.Context, message string) (answer []byte, err error) {
	sidecar := c.sandbox.sidecar
	if err := sidecar.Report(ctx, api.ActivityReport{State: api.ActivityBusy}); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, sidecar.Report(ctx, api.ActivityReport{State: api.ActivityIdle})) }()
	switch briefing, err := sidecar.TakePrompt(ctx); {
	case err == nil: // there was a wake or a rewind
		message, c.sandbox.hasConversation = briefing.Prompt+"\n\n"+message, briefing.Agent == api.AgentResume
	case api.CodeOf(err) != api.CodeNoPrompt:
		return nil, err
	}
	return c.sandbox.runAgent(ctx, message)
}

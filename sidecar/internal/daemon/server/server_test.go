package server

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"go.uber.org/goleak"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/client"
	"github.com/tuck/tuck/sidecar/internal/daemon/socket"
)

func TestMain(m *testing.M) {
	patience = 500 * time.Millisecond
	goleak.VerifyTestMain(m)
}

var quiet = slog.New(slog.DiscardHandler)

// slowBackend stands for work that outlasts a client's deadlines. The routes are tested end to end.
type slowBackend struct {
	Engine
	Sleeper
	started, ended chan struct{}
}

func newSlowBackend() *slowBackend {
	return &slowBackend{started: make(chan struct{}), ended: make(chan struct{})}
}

func (b *slowBackend) Status() api.Status { return api.Status{Session: "here"} }

func (b *slowBackend) Sleep(ctx context.Context, _ api.SleepRequest) (api.Decided, error) {
	select {
	case <-time.After(3 * patience):
		return api.Decided{Decision: api.DecisionSleep}, nil
	case <-ctx.Done():
		return api.Decided{}, ctx.Err()
	}
}

func (b *slowBackend) Save(ctx context.Context, _ api.SaveRequest) (api.Saved, error) {
	close(b.started)
	defer close(b.ended)
	<-ctx.Done()
	return api.Saved{}, ctx.Err()
}

func (b *slowBackend) Events(_ context.Context, send func(api.Event) error) error {
	defer close(b.ended)
	for {
		if err := send(api.Event{Notice: strings.Repeat("x", 60_000)}); err != nil {
			return err
		}
	}
}

func listen(t *testing.T) (string, net.Listener) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "sock")
	listener, err := socket.Listen(path, os.Geteuid())
	if err != nil {
		t.Fatal(err)
	}
	return path, listener
}

func serve(t *testing.T, backend *slowBackend, listener net.Listener) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() {
		served <- (&Server{Status: backend.Status, Engine: backend, Sleeper: backend, UID: os.Geteuid(), Log: quiet}).Serve(ctx, listener)
	}()
	t.Cleanup(func() {
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	return cancel
}

func send(t *testing.T, path, request string) net.Conn {
	t.Helper()
	conn, err := socket.Dial(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if _, err := io.WriteString(conn, request); err != nil {
		t.Fatal(err)
	}
	return conn
}

func TestStuckClientsBlockNoOneAndAreCutOff(t *testing.T) {
	t.Parallel()
	backend := newSlowBackend()
	path, listener := listen(t)
	serve(t, backend, listener)
	stuck := []net.Conn{
		send(t, path, ""),
		send(t, path, "GET /v1/status HTTP/1.1\r\nHo"),
		send(t, path, "POST /v1/save HTTP/1.1\r\nHost: tuck\r\nContent-Length: 50\r\n\r\n{"),
		send(t, path, "GET /v1/events HTTP/1.1\r\nHost: tuck\r\n\r\n"),
	}
	if status, err := client.New(path).Status(t.Context()); err != nil || status.Session != "here" {
		t.Fatalf("beside stuck clients: %+v, %v", status, err)
	}
	<-backend.ended
	for i, conn := range stuck {
		_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
		if _, err := io.Copy(io.Discard, conn); os.IsTimeout(err) {
			t.Errorf("client %d was never cut off", i)
		}
	}
}

func TestWorkMayOutlastTheClientsDeadlines(t *testing.T) {
	t.Parallel()
	path, listener := listen(t)
	serve(t, newSlowBackend(), listener)
	// One connection, so that the first reply's deadline would still be in force for the second.
	conn := send(t, path, "GET /v1/status HTTP/1.1\r\nHost: tuck\r\n\r\nPOST /v1/sleep HTTP/1.1\r\nHost: tuck\r\nContent-Length: 2\r\n\r\n{}")
	replies := bufio.NewReader(conn)
	for _, want := range []string{`"session":"here"`, `"decision":"sleep"`} {
		if status, body := read(t, replies); status != http.StatusOK || !strings.Contains(body, want) {
			t.Fatalf("%d: %s", status, body)
		}
	}
}

func read(t *testing.T, from *bufio.Reader) (status int, body string) {
	t.Helper()
	reply, err := http.ReadResponse(from, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply.StatusCode, string(text)
}

func TestALargeBodyIsRefusedWithoutWaitingForIt(t *testing.T) {
	t.Parallel()
	path, listener := listen(t)
	serve(t, newSlowBackend(), listener)
	for _, rest := range []string{
		"Content-Length: 1000000000000\r\n\r\n",
		fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n", 70_000, strings.Repeat(" ", 70_000)),
	} {
		status, body := read(t, bufio.NewReader(send(t, path, "POST /v1/save HTTP/1.1\r\nHost: tuck\r\n"+rest)))
		var failure api.Error
		if err := json.Unmarshal([]byte(body), &failure); err != nil || status != http.StatusRequestEntityTooLarge || failure.Code != api.CodeRequestTooLarge {
			t.Errorf("%d: %s", status, body)
		}
	}
}

func TestAClientThatLeavesCancelsItsSave(t *testing.T) {
	t.Parallel()
	backend := newSlowBackend()
	path, listener := listen(t)
	serve(t, backend, listener)
	ctx, leave := context.WithCancel(t.Context())
	go func() {
		<-backend.started
		leave()
	}()
	if _, err := client.New(path).Save(ctx, api.SaveRequest{}); api.CodeOf(err) != api.CodeInterrupted {
		t.Errorf("the client got %v", err)
	}
	<-backend.ended
}

func TestASaveInFlightFailsWhenTheServerStops(t *testing.T) {
	t.Parallel()
	backend := newSlowBackend()
	path, listener := listen(t)
	stop := serve(t, backend, listener)
	go func() {
		<-backend.started
		stop()
	}()
	// Not no_sidecar, which would send `tuck save` off to work by itself.
	if _, err := client.New(path).Save(t.Context(), api.SaveRequest{}); api.CodeOf(err) != api.CodeInterrupted && api.CodeOf(err) != api.CodeNoAnswer {
		t.Errorf("the client got %v", err)
	}
}

func TestRefuseLeavesLaterClientsToTheNextServer(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "sock")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		t.Fatal(err)
	}
	var over atomic.Bool
	refused := make(chan error)
	go func() {
		refused <- Refuse(t.Context(), quiet, listener, api.Errorf(api.CodeNoWorkspace, "not yet"), func() bool { return !over.Load() })
	}()
	if _, err := client.New(path).Status(t.Context()); api.CodeOf(err) != api.CodeNoWorkspace {
		t.Fatalf("while refusing: %v", err)
	}
	over.Store(true)
	later := send(t, path, "GET /v1/status HTTP/1.1\r\nHost: tuck\r\n\r\n")
	if err := <-refused; err != nil {
		t.Fatal(err)
	}
	serve(t, newSlowBackend(), listener)
	if status, body := read(t, bufio.NewReader(later)); status != http.StatusOK {
		t.Errorf("%d: %s", status, body)
	}
}

func TestOpenAPIHasExactlyTheRoutes(t *testing.T) {
	document, err := openapi3.NewLoader().LoadFromData([]byte(api.OpenAPI()))
	if err != nil {
		t.Fatal(err)
	}
	described := map[string]bool{}
	for path, item := range document.Paths.Map() {
		for method := range item.Operations() {
			described[method+" "+path] = true
		}
	}
	for _, route := range (&Server{Engine: newSlowBackend(), Sleeper: newSlowBackend()}).table() {
		name := route.method + " " + route.path
		if !described[name] {
			t.Errorf("%s is not described", name)
		}
		delete(described, name)
	}
	for name := range described {
		t.Errorf("%s is not served", name)
	}
}

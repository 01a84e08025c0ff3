// Package server answers HTTP on the sidecar's Unix socket.
//
// Only root and the sidecar's own user are served; the kernel says who the peer is. Every read from a client and every
// write to one has a deadline, and no lock is held across either, so a stuck client costs only its own connection.
// Every failure is an [api.Error] in JSON. api/openapi.yaml describes the routes.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

// Engine does what changes the workspace or the store.
type Engine interface {
	Save(context.Context, api.SaveRequest) (api.Saved, error)
	Rewind(context.Context, api.RewindRequest) (api.Rewound, error)
	Fill(context.Context, api.FillRequest) (api.Filled, error)
	Report(context.Context, api.ActivityReport) (unprotected string, err error)
}

// Sleeper carries out the sleep policy.
type Sleeper interface {
	Sleep(context.Context, api.SleepRequest) (api.Decided, error)
	Hold(api.HoldRequest) (api.Hold, error)
	Drop(name string) error
	Events(ctx context.Context, send func(api.Event) error) error
}

// Prompts holds what the agent is to be told.
type Prompts interface {
	Latest() (api.Briefing, error)
	Take(now time.Time) (api.Briefing, error)
}

// patience is how long a client may take to send a request, or to accept a reply.
var patience = 10 * time.Second

// Server serves one sidecar.
type Server struct {
	Status  func() api.Status
	Engine  Engine
	Sleeper Sleeper
	Prompts Prompts
	Stored  Stored
	Metrics http.Handler
	// UID is the user who is served besides root.
	UID int
	Log *slog.Logger
}

// Serve answers until ctx ends, which also interrupts the requests in flight. It closes the listener.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := newHTTPServer(s.Log, admit(s.routes()))
	server.BaseContext = func(net.Listener) context.Context { return ctx }
	server.ConnContext = withPeer
	stopped := make(chan struct{})
	keepWaiting := context.AfterFunc(ctx, func() {
		defer close(stopped)
		stop(server)
	})
	err := server.Serve(newGate(listener, s.UID))
	if keepWaiting() {
		stop(server)
	} else {
		<-stopped
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func newHTTPServer(log *slog.Logger, handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: patience,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    16 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
}

// stop gives replies a moment to leave, but lets no client delay the last save.
func stop(server *http.Server) {
	grace, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close()
	}
}

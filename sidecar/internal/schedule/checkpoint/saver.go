package checkpoint

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// store is what a Saver needs of a session.
type store interface {
	Save(ctx context.Context, o session.SaveOptions) (session.Saved, error)
	Capture(ctx context.Context, o session.SaveOptions) (publish func(context.Context) (session.Saved, error), err error)
}

// Saver is the one door to a session's saves: it logs each, and remembers how the last one went. It never tries again.
type Saver struct {
	store   store
	log     *slog.Logger
	observe func(saved api.Saved, took time.Duration, err error)

	mu      sync.Mutex
	last    api.Saved
	lastErr error
	// ended is closed and replaced after each save.
	ended chan struct{}
}

// NewSaver returns a Saver. Observe, if not nil, hears of every save.
func NewSaver(s store, log *slog.Logger, observe func(saved api.Saved, took time.Duration, err error)) *Saver {
	return &Saver{store: s, log: log, observe: observe, ended: make(chan struct{})}
}

// Save saves once. A save that its caller cut short leaves no trace.
func (s *Saver) Save(ctx context.Context, o session.SaveOptions) (session.Saved, error) {
	started := time.Now()
	saved, err := s.store.Save(ctx, o)
	return s.note(ctx, started, saved, err)
}

// Capture is Save in two steps, of which the first does not wait for the store.
func (s *Saver) Capture(ctx context.Context, o session.SaveOptions) (publish func(context.Context) (session.Saved, error), err error) {
	started := time.Now()
	store, err := s.store.Capture(ctx, o)
	if err != nil {
		_, err = s.note(ctx, started, session.Saved{}, err)
		return nil, err
	}
	return func(ctx context.Context) (session.Saved, error) {
		saved, err := store(ctx)
		return s.note(ctx, started, saved, err)
	}, nil
}

func (s *Saver) note(ctx context.Context, started time.Time, saved session.Saved, err error) (session.Saved, error) {
	switch {
	case err != nil && ctx.Err() != nil:
		return saved, err
	case err != nil:
		s.log.Warn("save failed", "code", api.CodeOf(err), "error", err)
	case !saved.Unchanged:
		s.log.Info("saved", "snapshot", saved.ID, "complete", saved.Complete, "side", saved.Side, "uploaded_bytes", saved.UploadedBytes)
	}
	if s.observe != nil {
		s.observe(saved.Saved, time.Since(started), err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last, s.lastErr = saved.Saved, err
	close(s.ended)
	s.ended = make(chan struct{})
	return saved, err
}

// Last returns the result of the latest save.
func (s *Saver) Last() (api.Saved, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last, s.lastErr
}

func (s *Saver) nextEnd() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ended
}

package session

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/publish"
)

// outcomes remembers how the last save went, and the warnings that wait for the next.
type outcomes struct {
	mu      sync.Mutex
	notices []string
	last    api.Saved
	lastErr error
	// ended is closed and replaced after each save. It is nil while nobody waits.
	ended chan struct{}
}

// notify keeps warnings for the next save's result.
func (o *outcomes) notify(warnings ...string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.notices = append(o.notices, warnings...)
}

// conclude completes the result of a save, logs it and remembers it. A save that its caller cut short is not logged.
func (s *Session) conclude(ctx context.Context, started time.Time, saved Saved, err error) (Saved, error) {
	if err != nil {
		s.Disk.tracker.ExpectSave()
		if saved, err = (Saved{}), explain(err); ctx.Err() != nil {
			return saved, err
		}
		s.options.Log.Warn("save failed", "code", api.CodeOf(err), "error", err)
	} else if saved.Scan = s.Disk.tracker.Scan(); !saved.Unchanged {
		s.options.Log.Info("saved", "snapshot", saved.ID, "complete", saved.Complete, "side", saved.Side, "uploaded_bytes", saved.UploadedBytes)
	}
	if s.options.OnSave != nil {
		s.options.OnSave(saved.Saved, time.Since(started), err)
	}
	o := &s.outcomes
	o.mu.Lock()
	defer o.mu.Unlock()
	if err == nil {
		saved.Warnings, o.notices = slices.Concat(o.notices, saved.Warnings), nil
	}
	if saved.Side {
		saved.Warnings = append(saved.Warnings, fmt.Sprintf("this VM does not own session %q, so its work was kept as a side snapshot; %s", s.options.Name, publish.AdoptHint))
	}
	if o.last, o.lastErr = saved.Saved, err; o.ended != nil {
		close(o.ended)
		o.ended = nil
	}
	return saved, err
}

// LastSave returns the result of the latest save.
func (s *Session) LastSave() (api.Saved, error) {
	s.outcomes.mu.Lock()
	defer s.outcomes.mu.Unlock()
	return s.outcomes.last, s.outcomes.lastErr
}

// SaveEnded returns a channel that is closed when the next save ends.
func (s *Session) SaveEnded() <-chan struct{} {
	s.outcomes.mu.Lock()
	defer s.outcomes.mu.Unlock()
	if s.outcomes.ended == nil {
		s.outcomes.ended = make(chan struct{})
	}
	return s.outcomes.ended
}

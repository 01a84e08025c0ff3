package engine

import (
	"context"
	"io"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// Stored reads snapshots for the socket's clients, beside the saves.
type Stored struct {
	session *session.Session
	// diffs run one at a time, since each may scan the whole workspace in the sidecar's own memory.
	diffs *semaphore.Weighted
}

// NewStored returns a reader of a session's snapshots.
func NewStored(s *session.Session) Stored { return Stored{s, semaphore.NewWeighted(1)} }

// options waits a little for the last turns to be stored.
func (s Stored) options(ctx context.Context) session.Options {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	options, _ := s.session.Reading(ctx) // the turn's own save reports a failure
	return options
}

// List is as in [session.List].
func (s Stored) List(ctx context.Context) ([]api.Snapshot, error) {
	return session.List(ctx, s.options(ctx))
}

// Turns is as in [session.Turns].
func (s Stored) Turns(ctx context.Context) ([]api.Turn, error) {
	return session.Turns(ctx, s.options(ctx))
}

// Show is as in [session.Show].
func (s Stored) Show(ctx context.Context, id string) (api.Shown, error) {
	return session.Show(ctx, s.options(ctx), id)
}

// Diff is as in [session.Diff].
func (s Stored) Diff(ctx context.Context, from, to string, patch io.Writer) (api.Diff, error) {
	if err := s.diffs.Acquire(ctx, 1); err != nil {
		return api.Diff{}, err
	}
	defer s.diffs.Release(1)
	return session.Diff(ctx, s.options(ctx), from, to, patch)
}

// DiffTurn is as in [session.DiffTurn].
func (s Stored) DiffTurn(ctx context.Context, turn int, paths []api.Path, patch io.Writer) (api.Diff, error) {
	if err := s.diffs.Acquire(ctx, 1); err != nil {
		return api.Diff{}, err
	}
	defer s.diffs.Release(1)
	options, err := s.session.Reading(ctx)
	if err != nil {
		return api.Diff{}, err
	}
	return session.DiffTurn(ctx, options, turn, paths, patch)
}

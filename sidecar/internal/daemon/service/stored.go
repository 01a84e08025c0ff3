package service

import (
	"context"
	"io"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// stored reads snapshots for the socket's clients, beside the saves.
type stored struct {
	session *session.Session
	// diffs run one at a time, since each may scan the whole workspace in the sidecar's own memory.
	diffs *semaphore.Weighted
}

func newStored(s *session.Session) stored { return stored{s, semaphore.NewWeighted(1)} }

// options waits a little for the last turns to be stored.
func (s stored) options(ctx context.Context) session.Options {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	options, _ := s.session.Reading(ctx) // the turn's own save reports a failure
	return options
}

func (s stored) List(ctx context.Context) ([]api.Snapshot, error) {
	return session.List(ctx, s.options(ctx))
}

func (s stored) Show(ctx context.Context, id string) (api.Shown, error) {
	return session.Show(ctx, s.options(ctx), id)
}

func (s stored) Diff(ctx context.Context, from, to string, patch io.Writer) (api.Diff, error) {
	if err := s.diffs.Acquire(ctx, 1); err != nil {
		return api.Diff{}, err
	}
	defer s.diffs.Release(1)
	return session.Diff(ctx, s.options(ctx), from, to, patch)
}

func (s stored) DiffTurn(ctx context.Context, turn int, paths []api.Path, patch io.Writer) (api.Diff, error) {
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

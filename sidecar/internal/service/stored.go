package service

import (
	"context"
	"io"

	"golang.org/x/sync/semaphore"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// stored reads snapshots for the socket's clients, beside the saves and without waiting for them.
type stored struct {
	session *session.Session
	// diffs run one at a time, since each may scan the whole workspace in the sidecar's own memory.
	diffs *semaphore.Weighted
}

func newStored(s *session.Session) stored { return stored{s, semaphore.NewWeighted(1)} }

func (s stored) List(ctx context.Context) ([]api.Snapshot, error) {
	return session.List(ctx, s.session.Reading(ctx))
}

func (s stored) Show(ctx context.Context, id string) (api.Shown, error) {
	return session.Show(ctx, s.session.Reading(ctx), id)
}

func (s stored) Diff(ctx context.Context, from, to string, patch io.Writer) (api.Diff, error) {
	if err := s.diffs.Acquire(ctx, 1); err != nil {
		return api.Diff{}, err
	}
	defer s.diffs.Release(1)
	return session.Diff(ctx, s.session.Reading(ctx), from, to, patch)
}

func (s stored) DiffTurn(ctx context.Context, turn int, paths []api.Path, patch io.Writer) (api.Diff, error) {
	if err := s.diffs.Acquire(ctx, 1); err != nil {
		return api.Diff{}, err
	}
	defer s.diffs.Release(1)
	return session.DiffTurn(ctx, s.session.Reading(ctx), turn, paths, patch)
}

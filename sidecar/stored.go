package sidecar

import (
	"context"
	"io"
	"path/filepath"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/client"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// List returns the session's snapshots, newest first.
func (l *Local) List(ctx context.Context) ([]api.Snapshot, error) {
	return sidecarFirst(ctx, l,
		func(o session.Options) ([]api.Snapshot, error) { return session.List(ctx, o) },
		func(sidecar *client.Client) ([]api.Snapshot, error) { return sidecar.List(ctx) })
}

// Turns returns the session's turns, newest first.
func (l *Local) Turns(ctx context.Context) ([]api.Turn, error) {
	return sidecarFirst(ctx, l,
		func(o session.Options) ([]api.Turn, error) { return session.Turns(ctx, o) },
		func(sidecar *client.Client) ([]api.Turn, error) { return sidecar.Turns(ctx) })
}

// Show describes a snapshot. Here and below, an empty id means the newest, and the start of an id will do.
func (l *Local) Show(ctx context.Context, id string) (api.Shown, error) {
	return orThroughSidecar(ctx, l,
		func(o session.Options) (api.Shown, error) { return session.Show(ctx, o, id) },
		func(sidecar *client.Client) (api.Shown, error) { return sidecar.Show(ctx, id) })
}

// Verify proves a way back to a snapshot.
func (l *Local) Verify(ctx context.Context, id string, rehearse bool) (api.Verified, error) {
	return onStore(l, func(o session.Options) (api.Verified, error) { return session.Verify(ctx, o, id, rehearse) })
}

// Diff compares a snapshot with another or, if to is empty, with the workspace. Patch may be nil.
func (l *Local) Diff(ctx context.Context, from, to string, patch io.Writer) (api.Diff, error) {
	own := func(o session.Options) (api.Diff, error) {
		if to == "" {
			if err := access.NeedWorkspace(l.config()); err != nil {
				return api.Diff{}, err
			}
		}
		return session.Diff(ctx, o, from, to, patch)
	}
	return orThroughSidecar(ctx, l, own, func(sidecar *client.Client) (api.Diff, error) {
		diff, err := sidecar.Diff(ctx, from, to)
		if err == nil && patch != nil {
			err = sidecar.Patch(ctx, diff.From, diff.To, patch)
		}
		return diff, err
	})
}

// Export writes a snapshot to output: as one Git bundle or, given paths, as those files beneath it.
func (l *Local) Export(ctx context.Context, id, output string, paths []string) (api.Exported, error) {
	output, err := filepath.Abs(output)
	if err != nil {
		return api.Exported{}, err
	}
	return onStore(l, func(o session.Options) (api.Exported, error) { return session.Export(ctx, o, id, output, paths) })
}

// GC deletes the objects that no snapshot needs, if they are older than the given age.
func (l *Local) GC(ctx context.Context, olderThan time.Duration, discard, dryRun bool) (api.Collected, error) {
	return onStore(l, func(o session.Options) (api.Collected, error) { return session.GC(ctx, o, olderThan, discard, dryRun) })
}

// onStore does work that takes no lock and needs no state.
func onStore[Result any](l *Local, work func(session.Options) (Result, error)) (result Result, err error) {
	a, err := access.BecomeOwner(l.config(), access.Needs{})
	if err != nil {
		return result, err
	}
	defer a.Close()
	options, err := a.SessionOptions()
	if err != nil {
		return result, err
	}
	return work(options)
}

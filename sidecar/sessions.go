package sidecar

import (
	"context"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/daemon/ondemand"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/snapshot/fleet"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// Sessions describes every session in the store.
func (l *Local) Sessions(ctx context.Context) ([]api.Session, error) {
	sessions, err := onWholeStore(l, "", func(s store.Store) ([]api.Session, error) { return fleet.List(ctx, s) })
	for i, s := range sessions {
		sessions[i].Workspace = ondemand.Workspace(l.config(), s.Name)
	}
	return sessions, err
}

// Remove deletes a session from the store, unless a save or a wake comes first.
func (l *Local) Remove(ctx context.Context, session string, dryRun bool) (api.Removed, error) {
	if err := config.CheckSession(session); err != nil {
		return api.Removed{}, api.Errorf(api.CodeUsage, "%w", err)
	}
	return onWholeStore(l, session, func(s store.Store) (api.Removed, error) {
		return fleet.Remove(ctx, s, l.config().Store, session, dryRun)
	})
}

// Expire removes every session that has been neither saved nor woken for the given time.
func (l *Local) Expire(ctx context.Context, olderThan time.Duration, dryRun bool) (api.Removed, error) {
	before := time.Now().Add(-olderThan)
	return onWholeStore(l, "", func(s store.Store) (api.Removed, error) { return fleet.Expire(ctx, s, before, dryRun) })
}

// onWholeStore does work that needs no session of its own. If it keeps to one, the keys may reach no further.
func onWholeStore[Result any](l *Local, session string, work func(store.Store) (Result, error)) (result Result, err error) {
	opened, done, err := access.OpenStore(l.config(), session)
	if err != nil {
		return result, err
	}
	defer done()
	return work(opened)
}

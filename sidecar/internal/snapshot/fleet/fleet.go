// Package fleet works on all the sessions of a store: it lists them, removes them, and finds those with similar names.
//
// It needs no encryption key, holds one summary for each session and never a whole listing, and leaves alone whatever
// in the store is not a session.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// atOnce is how many sessions are worked on together. The store keeps as many connections open.
const atOnce = 16

// List describes every session, in the order of their names.
func List(ctx context.Context, s store.Store) ([]api.Session, error) {
	return each(ctx, s, "reading sessions", func(context.Context, *snapshot.Objects) (bool, error) { return true, nil })
}

// Expire removes the sessions that were last written before a time, and finishes interrupted removals.
func Expire(ctx context.Context, s store.Store, before time.Time, dryRun bool) (api.Removed, error) {
	sessions, err := each(ctx, s, "expiring sessions", func(ctx context.Context, h *snapshot.Objects) (bool, error) {
		due := h.LastWrite.Before(before) || h.State == api.SessionRemoving
		if !due || dryRun {
			return due, nil
		}
		return true, h.Remove(ctx)
	})
	return tally(sessions, dryRun), err
}

// Remove removes one session. It lists nothing outside it, so that session's own keys will do.
func Remove(ctx context.Context, s store.Store, location, name string, dryRun bool) (api.Removed, error) {
	session, err := visit(ctx, s, name, func(ctx context.Context, h *snapshot.Objects) (bool, error) {
		if dryRun {
			return true, nil
		}
		return true, h.Remove(ctx)
	})
	if err == nil && session.Name == "" {
		err = Unknown(ctx, s, location, name)
	}
	if err != nil {
		return api.Removed{}, err
	}
	return tally([]api.Session{session}, dryRun), nil
}

func tally(sessions []api.Session, dryRun bool) api.Removed {
	removed := api.Removed{DryRun: dryRun, Sessions: []api.Session{}, Kept: []api.Session{}}
	for _, session := range sessions {
		if session.Error != nil {
			removed.Kept = append(removed.Kept, session)
			continue
		}
		removed.Sessions, removed.Bytes = append(removed.Sessions, session), removed.Bytes+session.Bytes
	}
	return removed
}

// A job acts on a session, and says whether it belongs in the result.
type job func(context.Context, *snapshot.Objects) (bool, error)

// each does a job on every session. A fault of one session is noted in its Error, and a fault of the store ends all.
func each(ctx context.Context, s store.Store, step string, do job) ([]api.Session, error) {
	names, err := sessionNames(ctx, s)
	if err != nil {
		return nil, err
	}
	advance := progress.Step(ctx, api.Progress{Step: step, Total: int64(len(names))})
	sessions := make([]api.Session, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i, name := range names {
		group.Go(func() (err error) {
			defer advance(1)
			sessions[i], err = visit(ctx, s, name, do)
			if slices.Contains([]api.Code{api.CodeSessionInUse, api.CodeStoreDenied, api.CodeNewerFormat}, api.CodeOf(err)) && ctx.Err() == nil {
				sessions[i].Name, sessions[i].State, sessions[i].Error = name, cmp.Or(sessions[i].State, api.SessionUnreadable), api.ErrorOf(err)
				return nil
			}
			return cmp.Or(ctx.Err(), err)
		})
	}
	err = group.Wait()
	return slices.DeleteFunc(sessions, func(session api.Session) bool { return session.Name == "" }), err
}

// visit returns the zero value if there is no such session, or the job passes over it.
func visit(ctx context.Context, s store.Store, name string, do job) (session api.Session, err error) {
	err = store.AsOwnerOf(s, name, func() error {
		h, err := snapshot.ReadHolding(ctx, s, name)
		if h == nil {
			return err
		}
		wanted, err := do(ctx, h)
		if wanted {
			session = h.Session
		}
		return err
	})
	if session.Name != "" {
		store.Tidy(s, name)
	}
	return session, err
}

func sessionNames(ctx context.Context, s store.Store) ([]string, error) {
	names, err := s.Dirs(ctx)
	if coded, ok := errors.AsType[*api.Error](err); ok && coded.Code == api.CodeStoreDenied {
		coded.Hint += "; this verb must list the whole store, which keys for one session cannot"
	}
	return slices.DeleteFunc(names, func(name string) bool { return config.CheckSession(name) != nil }), err
}

// Unknown returns the error for a session that has no snapshot. It names similar ones, if they can be listed in time.
func Unknown(ctx context.Context, s store.Store, location, name string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	names, _ := sessionNames(ctx, s)
	suggestion := ""
	if near := nearest(name, names); len(near) > 0 {
		suggestion = fmt.Sprintf(`; did you mean "%s"?`, strings.Join(near, `" or "`))
	}
	return api.Errorf(api.CodeUnknownSession, "the store %q has no snapshot of session %q%s", location, name, suggestion).
		WithHint("check --store and --session; `tuck sessions` lists the store's")
}

// nearest returns up to three other names: those a few typing errors away, and those that hold the name or lie in it.
func nearest(name string, names []string) []string {
	typed := strings.ToLower(name)
	distances := map[string]int{}
	var near []string
	for _, other := range names {
		stored := strings.ToLower(other)
		distance := config.EditDistance(typed, stored)
		overlaps := min(len(typed), len(stored)) >= 3 && (strings.Contains(stored, typed) || strings.Contains(typed, stored))
		if other != name && (overlaps || distance <= max(2, len(typed)/4) && distance < max(len(typed), len(stored))) {
			near, distances[other] = append(near, other), distance
		}
	}
	slices.SortStableFunc(near, func(a, b string) int { return distances[a] - distances[b] })
	return near[:min(len(near), 3)]
}

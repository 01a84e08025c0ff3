package session

import (
	"context"
	"errors"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/warm"
)

func (o Options) machine() warm.Machine {
	return warm.Machine{
		Settings: o.Warm, Workspace: o.Workspace, Home: o.Home, Private: o.Private, Rules: o.locateRules(nil, nil),
		Keys: o.Identities, Store: o.Store, Session: o.Name,
	}
}

// Warm publishes the workspace's pushed history and caches to the shared store. It needs no session.
func Warm(ctx context.Context, o Options) (api.Warmed, error) {
	warmed, err := o.machine().Publish(ctx)
	return warmed, explain(err)
}

// ErrNothingSaved means that there is no snapshot yet for caches to go with.
var ErrNothingSaved = errors.New("nothing has been saved yet")

// KeepCaches brings the session's own caches up to date in the store. The snapshot, if not empty, held all the work at
// the time asOf. It takes the store lock only for moments, so saves go on beside it.
func (s *Session) KeepCaches(ctx context.Context, snapshot string, asOf time.Time) (warm.Kept, error) {
	defer s.trim.Reset(trimAfter)
	if s.Status().Last == nil {
		return warm.Kept{}, ErrNothingSaved
	}
	caches, err := s.Caches(ctx)
	if err != nil {
		return warm.Kept{}, err
	}
	owner := func(ctx context.Context) (string, error) {
		return atStore(ctx, s, func() (string, error) {
			err := s.refreshOwn(ctx)
			if err == nil && s.main.Head.Newest() == "" { // it may have been removed
				err = ErrNothingSaved
			}
			if err == nil {
				err = s.refuseClear(ctx, s.main)
			}
			return s.claim.Writer, err
		})
	}
	return s.keeper.Keep(ctx, s.options.machine(), warm.Moment{Caches: caches, Snapshot: snapshot, AsOf: asOf, Owner: owner})
}

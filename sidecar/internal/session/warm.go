package session

import (
	"context"
	"errors"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/warm"
	"github.com/tuck/tuck/sidecar/internal/warm/fill"
)

func (o Options) machine() warm.Machine {
	return warm.Machine{
		Settings: o.Warm, Workspace: o.Workspace, Home: o.Home, Private: o.Private, Rules: o.rules(),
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
// the time asOf. It takes the publisher's lock only briefly, so saves go on beside it.
func (s *Session) KeepCaches(ctx context.Context, snapshot string, asOf time.Time) (warm.Kept, error) {
	defer s.dir.trim.Reset(trimAfter)
	p := s.Publisher
	if p.Status().Last == nil {
		return warm.Kept{}, ErrNothingSaved
	}
	caches, err := askDisk(ctx, s.Disk, s.Disk.capturer.Caches)
	if err != nil {
		return warm.Kept{}, err
	}
	owner := func(ctx context.Context) (string, error) {
		return askStore(ctx, s, func() (string, error) {
			err := p.RefreshOwned(ctx)
			if err == nil && p.Main().Head.Newest() == "" { // the session may have been removed
				err = ErrNothingSaved
			}
			if err == nil {
				err = p.RefuseClear(ctx, p.Main())
			}
			return p.Writer(), err
		})
	}
	request := warm.KeepRequest{Doubted: s.doubtedCaches(), Caches: caches, Snapshot: snapshot, AsOf: asOf, Owner: owner}
	if status := fill.Status(s.options.Workspace, s.options.State); status != nil && !status.Ended() {
		request.Stamp = s.dir.pristine().Stamp
		request.AwaitFill = func(ctx context.Context) error { return fill.Await(ctx, s.options.Workspace, s.options.State) }
	}
	return s.caches.Keep(ctx, s.options.machine(), request)
}

const doubtedKey = "doubted caches"

// DoubtCaches records that the caches at or beneath a path of the workspace need an install before they are ready.
func (s *Session) DoubtCaches(rel string) {
	doubted := s.doubtedCaches()
	doubted[rel] = time.Now()
	_ = s.State().Put(doubtedKey, doubted) // a state that cannot be written blocks a release
}

func (s *Session) doubtedCaches() map[string]time.Time {
	doubted := map[string]time.Time{}
	_, _ = s.State().Get(doubtedKey, &doubted)
	return doubted
}

package sleeper

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/publish"
)

// recordTimeout bounds a write of the release to the store, which may be the very thing that is failing.
const recordTimeout = 10 * time.Second

// releases is what is needed of the store.
type releases interface {
	SetRelease(ctx context.Context, r *publish.Release) error
}

// releaseWriter keeps the store's word on a release in step with the policy's.
type releaseWriter struct {
	*state
	monitor  *monitor
	releases releases
	// recording orders the writes to the store.
	recording *semaphore.Weighted
	// eraseErr is under the state's lock.
	eraseErr error
}

// release notes the planned release in the store, and lets it go out if nothing has changed meanwhile.
func (n *releaseWriter) release(ctx context.Context, r record) error {
	p, recorded := r.Policy, false
	if r.Release == nil { // else the session has passed the release on to the new snapshot
		err := n.recordRelease(ctx, &publish.Release{Snapshot: p.Plan.Snapshot, Fallback: p.Plan.Fallback, Unsaved: r.Plan.Unsaved})
		if api.CodeOf(err) == api.CodeFenced {
			return err
		}
		recorded = err == nil
		if !recorded && ctx.Err() == nil {
			n.opts.Log.Warn("the store did not record the release, so only the event holds it", "error", err)
		}
		fault.Point("sleep.recorded")
	}
	if !n.monitor.stillHolds(ctx, p.Step, p.Plan) {
		return nil
	}
	// A `tuck save` just before the release was recorded has not inherited it, so a restore would pass it over.
	if last := n.publisher.Status().Last; !p.Plan.Fallback && last != nil && last.ID != p.Plan.Snapshot && !last.Released {
		return api.Errorf(api.CodeInterrupted, "another save came between the final save and the release")
	}
	return n.update(func(c *change) {
		c.Plan.Recorded = recorded
		c.apply(sleep.Recorded{Step: p.Step})
	})
}

func (n *releaseWriter) recordRelease(ctx context.Context, release *publish.Release) error {
	return n.whileRecording(ctx, func(ctx context.Context) error {
		if err := n.update(func(c *change) { c.InStore = true }); err != nil {
			return err
		}
		return n.releases.SetRelease(ctx, release)
	})
}

func (n *releaseWriter) whileRecording(ctx context.Context, write func(context.Context) error) error {
	if err := n.recording.Acquire(ctx, 1); err != nil {
		return err
	}
	defer n.recording.Release(1)
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	return write(ctx)
}

// staleInStore reports whether the store may hold a release that no longer stands. A restore would trust it.
func (n *releaseWriter) staleInStore() bool {
	return n.record.InStore && n.record.Release == nil && n.record.Policy.Phase != sleep.Releasing
}

// eraseWithdrawn takes withdrawn releases out of the store.
func (n *releaseWriter) eraseWithdrawn(ctx context.Context) {
	delays := newBackoff(time.Second, 5*time.Minute)
	for n.await(ctx, n.staleInStore) {
		if err := n.eraseOnce(ctx); err != nil {
			pause(ctx, delays.NextBackOff())
		} else {
			delays.Reset()
		}
	}
}

func (n *releaseWriter) eraseOnce(ctx context.Context) error {
	return n.whileRecording(ctx, func(ctx context.Context) error {
		if !n.check(n.staleInStore) {
			return nil
		}
		err := n.releases.SetRelease(ctx, nil)
		if err == nil || api.CodeOf(err) == api.CodeFenced {
			err = nil
			_ = n.update(func(c *change) { c.InStore = false })
		}
		n.set(func() {
			if err != nil && n.eraseErr == nil {
				n.opts.Log.Warn("the store still holds a release that was withdrawn", "error", err)
			}
			n.eraseErr = err
		})
		return err
	})
}

// awaitErased gives a healthy store the moment that it needs to forget a withdrawn release.
func (n *releaseWriter) awaitErased(ctx context.Context, limit time.Duration) {
	n.awaitFor(ctx, limit, func() bool { return !n.staleInStore() || n.eraseErr != nil })
}

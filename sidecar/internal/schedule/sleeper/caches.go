package sleeper

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/warm"
)

// cacheQuiet is how long the VM must have been idle before its caches go up.
const cacheQuiet = 3 * time.Second

// caches is what is needed of a session.
type caches interface {
	KeepCaches(ctx context.Context, snapshot string, asOf time.Time) (warm.Kept, error)
}

// cacheUploader takes the session's caches to the store: while the VM is idle, and once more before it is released. The
// policy never hears of it, so nothing that fails here can hold a release back.
type cacheUploader struct {
	*state
	disk   watched
	caches caches
	// uploading is held by the one call in flight.
	uploading *semaphore.Weighted
	// warnings are those of the last time before a release. They are under the state's lock.
	warnings []string
}

// whileIdle keeps the caches once in each idle spell, and gives way as soon as that ends.
func (p *cacheUploader) whileIdle(ctx context.Context) {
	if !p.opts.Config.Warm.Caches {
		return
	}
	done, delays := time.Duration(-1), newBackoff(time.Second, 5*time.Minute)
	var since time.Duration
	for p.await(ctx, func() bool {
		since = p.record.Policy.AwakeUntil()
		return p.record.Policy.Phase == sleep.Active && since != done
	}) {
		spell, end := context.WithCancel(ctx)
		var watch sync.WaitGroup
		watch.Go(func() {
			defer end()
			p.await(spell, func() bool { return p.record.Policy.Phase != sleep.Active || p.record.Policy.AwakeUntil() != since })
		})
		pause(spell, since+min(cacheQuiet, p.rules.IdleAfter/4)-p.clock.now())
		for delays.Reset(); spell.Err() == nil && done != since; {
			if p.keepNow(spell) {
				done = since
			} else {
				pause(spell, delays.NextBackOff())
			}
		}
		end()
		watch.Wait()
	}
}

// keepNow reports whether there is no more to do in this spell.
func (p *cacheUploader) keepNow(ctx context.Context) bool {
	asOf, unsaved, status, snapshot := time.Now(), p.disk.Changes().NeedsCheckpoint, p.publisher.Status(), ""
	if status.Fenced {
		return true
	}
	if !unsaved && status.Last != nil {
		snapshot = status.Last.ID
	}
	_, err := p.keep(ctx, snapshot, asOf)
	// The checkpoint that is due may find another cache, and is the snapshot that the caches go with.
	return err == nil && snapshot != ""
}

// beforeRelease keeps the caches that go with a snapshot which has been verified. It leaves half of the time until the
// policy's deadline.
func (p *cacheUploader) beforeRelease(ctx context.Context, snapshot string, asOf time.Time, deadline time.Duration) {
	if !p.opts.Config.Warm.Caches {
		return
	}
	limit := min(p.opts.Config.Warm.Timeout.Duration, (deadline-p.clock.now())/2)
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	warnings, err := p.keep(limited, snapshot, asOf)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		err = errors.New("the store took too long (see warm.timeout)")
		p.opts.Log.Warn("the caches were not kept", "error", err)
	}
	if err != nil {
		warnings = append(warnings, "the caches were not kept: "+err.Error())
	}
	p.set(func() { p.warnings = warnings })
}

func (p *cacheUploader) keep(ctx context.Context, snapshot string, asOf time.Time) (warnings []string, err error) {
	if err := p.uploading.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer p.uploading.Release(1)
	kept, err := p.caches.KeepCaches(ctx, snapshot, asOf)
	switch {
	case ctx.Err() != nil && err != nil, errors.Is(err, session.ErrNothingSaved):
		return nil, err
	case err != nil:
		p.opts.Log.Warn("the caches were not kept", "error", err)
	case kept.UploadedBytes > 0:
		p.opts.Log.Info("kept the caches", "caches", kept.Caches, "uploaded_bytes", kept.UploadedBytes)
	}
	for _, warning := range kept.Warnings {
		p.opts.Log.Warn("a cache was not kept", "warning", warning)
	}
	return kept.Warnings, err
}

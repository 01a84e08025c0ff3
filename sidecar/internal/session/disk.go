package session

import (
	"context"
	"runtime/debug"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/track"
)

// Source reports the workspace's changes in place of fsnotify.
type Source = track.Source

// Watch starts to follow changes, until Close, and returns after the first sweep. With a nil source it uses fsnotify
// for all the roots. Without Watch, every save sweeps.
func (s *Session) Watch(ctx context.Context, source Source) error {
	if err := s.tracker.Start(source); err != nil {
		return explain(err)
	}
	// What is built now stays for hours. Frequent collections pack it tightly, where gaps could never be given back.
	defer debug.SetGCPercent(debug.SetGCPercent(15))
	catchUp := func(ctx context.Context) error {
		return s.atDisk(ctx, func() error { return s.tracker.CatchUp(ctx, s.capturer) })
	}
	if err := catchUp(ctx); err != nil {
		return explain(err)
	}
	// Only the index knows which caches have files to watch. A failure is for the first save to report.
	if _, _ = s.Work(ctx); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	ctx, s.stopSettling = context.WithCancel(context.WithoutCancel(ctx))
	s.settling.Go(func() {
		s.tracker.Settle(ctx, func() { _ = catchUp(ctx) }) // a failure leaves a doubt, which the next save meets
	})
	return nil
}

// atDisk does work with the capturer. It never waits for the store.
func (s *Session) atDisk(ctx context.Context, work func() error) error {
	release, err := s.take(ctx, s.diskLock)
	if err != nil {
		return err
	}
	defer release()
	defer s.tracker.NoteRoots(s.capturer)
	return work()
}

// holdStill takes both locks, with no draft waiting. So whatever is stored later is captured later.
func (s *Session) holdStill(ctx context.Context) (release func(), err error) {
	releaseStore, err := s.take(ctx, s.storeLock)
	if err != nil {
		return nil, err
	}
	_ = s.publishThrough(ctx, nil) // their own saves hear of a failure
	releaseDisk, err := s.take(ctx, s.diskLock)
	if err != nil {
		releaseStore()
		return nil, err
	}
	s.queue.trim(0)
	return func() {
		releaseDisk()
		releaseStore()
	}, nil
}

// askDisk puts a question to the capturer, once that has seen every change made before the call.
func askDisk[Answer any](ctx context.Context, s *Session, question func(context.Context) (Answer, error)) (answer Answer, err error) {
	err = persist(ctx, func() error {
		return s.atDisk(ctx, func() (err error) {
			if err = s.tracker.CatchUp(ctx, s.capturer); err == nil {
				answer, err = question(ctx)
			}
			return err
		})
	})
	return answer, explain(err)
}

// Work returns the fingerprint that a save would have now. It makes no request.
func (s *Session) Work(ctx context.Context) (string, error) { return askDisk(ctx, s, s.capturer.Work) }

// Contents is [Session.Work] with all the files that are saved of the workspace, and of the worktrees beside it.
func (s *Session) Contents(ctx context.Context) (string, error) {
	return askDisk(ctx, s, s.capturer.Contents)
}

// Caches returns all the directories that are left out as caches.
func (s *Session) Caches(ctx context.Context) ([]api.Skip, error) {
	return askDisk(ctx, s, s.capturer.Caches)
}

// Status is what is known without looking at the disk or the store.
type Status struct {
	track.Status
	Fenced bool
	// Last is the newest snapshot that this process made, found unchanged or restored.
	Last *api.Snapshot
}

// Status never waits for a save.
func (s *Session) Status() Status {
	status := Status{Status: s.tracker.Status()}
	s.mu.Lock()
	defer s.mu.Unlock()
	status.Fenced, status.Last = s.fenced, s.newest
	return status
}

// Changed receives when there is something new to save.
func (s *Session) Changed() <-chan struct{} { return s.tracker.Changed() }

// Healthy returns once the watchers have reported every change made before the call.
func (s *Session) Healthy(ctx context.Context) error { return s.tracker.Barrier(ctx) }

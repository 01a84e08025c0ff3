package session

import (
	"context"
	"os"
	"sync"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/save/capture"
	"github.com/tuck/tuck/sidecar/internal/scan/layout"
	"github.com/tuck/tuck/sidecar/internal/scan/track"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// Source reports the workspace's changes in place of fsnotify.
type Source = track.Source

// disk is a session's side that faces the roots: what has changed there, and the capturer that reads it.
type disk struct {
	workspace    string
	dir          *stateDir
	tracker      *track.Tracker
	kept         *keptPaths
	settling     sync.WaitGroup
	stopSettling func()

	// diskLock guards the capturer.
	diskLock lock
	capturer *capture.Capturer
}

func newDisk(o Options, dir *stateDir, tracker *track.Tracker, kept *keptPaths) *disk {
	return &disk{kept: kept, workspace: o.Workspace, dir: dir, tracker: tracker, stopSettling: func() {}, diskLock: make(lock, 1), capturer: capture.New(capture.Options{
		Settings: layout.Settings{Roots: o.roots(), Home: o.Home, Private: o.Private, Locate: kept.locate, Watcher: tracker},
		Limits:   o.Limits, Budget: o.Budget, RemoteStore: store.IsS3(o.StoreName),
		Keys: o.Identities, SelfContained: o.SelfContained,
		Dir: dir.path(reposDir), TempDir: dir.path(tempDir), Journal: dir.journal, Answered: tracker.ExpectSave, Hidden: tracker.Hidden,
	})}
}

// Watch starts to follow changes, until Close, and returns after the first sweep. With a nil source it uses fsnotify
// for all the roots. Without Watch, every save sweeps.
func (d *disk) Watch(ctx context.Context, source Source) error {
	if err := d.tracker.Start(source); err != nil {
		return explain(err)
	}
	defer packHeap()()
	catchUp := func(ctx context.Context) error {
		return d.atDisk(ctx, func() error { return d.tracker.CatchUp(ctx, d.capturer) })
	}
	if err := catchUp(ctx); err != nil {
		return explain(err)
	}
	// Only the index knows which caches have files to watch. A failure is for the first save to report.
	_, _ = d.Work(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	ctx, d.stopSettling = context.WithCancel(context.WithoutCancel(ctx))
	d.settling.Go(func() {
		d.tracker.Settle(ctx, func() { _ = catchUp(ctx) }) // a failure leaves a doubt, which the next save meets
	})
	return nil
}

// atDisk does work with the capturer. It never waits for the store.
func (d *disk) atDisk(ctx context.Context, work func() error) error {
	release, err := d.dir.acquire(ctx, d.diskLock)
	if err != nil {
		return err
	}
	defer release()
	defer d.tracker.NoteRoots(d.capturer)
	return work()
}

// askDisk puts a question to the capturer, once that has seen every change made before the call.
func askDisk[Answer any](ctx context.Context, d *disk, question func(context.Context) (Answer, error)) (answer Answer, err error) {
	err = persist(ctx, func() error {
		return d.atDisk(ctx, func() (err error) {
			if err = d.tracker.CatchUp(ctx, d.capturer); err == nil {
				answer, err = question(ctx)
			}
			return err
		})
	})
	return answer, explain(err)
}

// Work returns the fingerprint that a save would have now. It makes no request.
func (d *disk) Work(ctx context.Context) (string, error) { return askDisk(ctx, d, d.capturer.Work) }

// Contents is [Session.Work] with all the files that are saved of the workspace, and of the worktrees beside it.
func (d *disk) Contents(ctx context.Context) (string, error) {
	return askDisk(ctx, d, d.capturer.Contents)
}

// Caches returns all the directories that are left out as caches.
func (d *disk) Caches(ctx context.Context) ([]api.Skip, error) {
	return askDisk(ctx, d, d.capturer.Caches)
}

// Changed receives when there is something new to save.
func (d *disk) Changed() <-chan struct{} { return d.tracker.Changed() }

// Healthy returns once the watchers have reported every change made before the call.
func (d *disk) Healthy(ctx context.Context) error { return d.tracker.Barrier(ctx) }

// look brings the capturer up to date for a save.
func (d *disk) look(ctx context.Context, run *saving) (err error) {
	if run.looked && !d.tracker.Watching() {
		return nil
	}
	if !run.Checkpoint && !run.pardoned {
		d.capturer.Pardon()
		run.pardoned = true
	}
	d.kept.findConversations(!run.Checkpoint)
	writers := d.tracker.FindWriters(d.capturer)
	defer writers()
	if err := d.tracker.CatchUp(ctx, d.capturer); err != nil {
		return err
	}
	if run.Final && !run.audited {
		if run.missed, err = d.tracker.Audit(ctx, d.capturer); err != nil {
			return err
		}
		if err := d.findWorkInCaches(ctx); err != nil {
			return err
		}
		run.audited = true
	}
	d.kept.finder.Observe(d.capturer.CacheDirs())
	return d.tracker.LookAtWriters(ctx, d.capturer, writers())
}

// findWorkInCaches has the work in the caches saved from now on.
func (d *disk) findWorkInCaches(ctx context.Context) error {
	if _, err := d.capturer.Caches(ctx); err != nil { // only Git knows which of the directories are caches
		return err
	}
	if err := d.kept.findInCaches(ctx, d.capturer.CacheDirs()); err != nil {
		return err
	}
	_, err := d.capturer.Look(ctx, nil)
	return err
}

// A front is a Source beneath which this process works, and which must see its writes too.
type front interface {
	// OpenFront opens the workspace as everyone else sees it.
	OpenFront() (*os.Root, error)
}

func (d *disk) openAsAgent(dir string) (*os.Root, error) {
	if f, ok := d.tracker.Source().(front); ok && dir == d.workspace {
		return f.OpenFront()
	}
	return os.OpenRoot(dir)
}

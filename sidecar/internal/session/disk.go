package session

import (
	"context"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/save/capture"
	"github.com/tuck/tuck/sidecar/internal/scan/kept"
	"github.com/tuck/tuck/sidecar/internal/scan/layout"
	"github.com/tuck/tuck/sidecar/internal/scan/track"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// Disk is the side of a session that faces the roots: the tracker that knows what has changed there, and the capturer that
// reads it. None of its methods waits for the store.
type Disk struct {
	Kept *kept.Paths

	workspace    string
	dir          *stateDir
	tracker      *track.Tracker
	stopSettling func()

	// capturing guards the capturer.
	capturing *semaphore.Weighted
	capturer  *capture.Capturer
}

func newDisk(o Options, dir *stateDir) (*Disk, error) {
	d := &Disk{workspace: o.Workspace, dir: dir, stopSettling: func() {}, capturing: semaphore.NewWeighted(1)}
	var err error
	d.Kept, err = kept.Load(kept.Options{Places: o.places(), LocalStore: o.LocalStore, Rules: o.Rules, State: dir.state, Key: publish.StateKey(o.StoreName, o.Name, "/kept")})
	if err != nil {
		return nil, err
	}
	d.tracker = track.New(track.Options{Workspace: o.Workspace, Private: o.Private, CookieDir: dir.path(cookieDir), Journal: dir.journal})
	d.capturer = capture.New(capture.Options{
		Settings: layout.Settings{Roots: o.roots(), Home: o.Home, Private: o.Private, Locate: d.Kept.Locate, Watcher: d.tracker},
		Limits:   o.Limits, Budget: o.Budget, RemoteStore: store.IsS3(o.StoreName),
		Keys: o.Identities, SelfContained: o.SelfContained,
		Dir: dir.path(reposDir), TempDir: dir.path(tempDir), Journal: dir.journal, Answered: d.tracker.ExpectSave, Hidden: d.tracker.Hidden,
		Pristine: dir.pristine,
	})
	return d, nil
}

// Watch follows changes until the session is closed, and returns after the first sweep. With a nil source it uses fsnotify
// for all the roots. Without Watch, every save sweeps.
func (d *Disk) Watch(ctx context.Context, source track.Feed) error {
	if err := d.tracker.Start(source); err != nil {
		return explain(err)
	}
	defer packHeap()()
	catchUp := func(ctx context.Context) error {
		return d.with(ctx, func() error { return d.tracker.CatchUp(ctx, d.capturer) })
	}
	if err := catchUp(ctx); err != nil {
		return explain(err)
	}
	// Only the index knows which caches have files to watch. A failure is for the first save to report.
	_, _ = d.Work(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var settling sync.WaitGroup
	settling.Go(func() {
		d.tracker.Settle(ctx, func() { _ = catchUp(ctx) }) // after a failure, the next save sweeps
	})
	d.stopSettling = func() { stop(); settling.Wait() }
	return nil
}

// lock takes the disk's lock, and returns the function that gives it up.
func (d *Disk) lock(ctx context.Context) (unlock func(), err error) {
	if d.capturing.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	return d.dir.use(func() { d.capturing.Release(1) })
}

// with does work under the disk's lock.
func (d *Disk) with(ctx context.Context, work func() error) error {
	unlock, err := d.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	defer d.tracker.NoteRoots(d.capturer)
	return work()
}

// askDisk puts a question to the capturer, once that has seen every change made before the call.
func askDisk[Answer any](ctx context.Context, d *Disk, question func(context.Context) (Answer, error)) (answer Answer, err error) {
	err = retry(ctx, func() error {
		return d.with(ctx, func() (err error) {
			if err = d.tracker.CatchUp(ctx, d.capturer); err == nil {
				answer, err = question(ctx)
			}
			return err
		})
	})
	return answer, explain(err)
}

// Work returns a fingerprint of the tracked files and the Git state, as a save would have it now.
func (d *Disk) Work(ctx context.Context) (string, error) { return askDisk(ctx, d, d.capturer.Work) }

// Contents is [Disk.Work] with all the files that are saved of the workspace, and of the worktrees beside it.
func (d *Disk) Contents(ctx context.Context) (string, error) {
	return askDisk(ctx, d, d.capturer.Contents)
}

// WrittenSince returns a file that has changed since a time, and that Git neither tracks nor ignores, or "". It must follow Contents.
func (d *Disk) WrittenSince(ctx context.Context, since time.Time) (string, error) {
	return askDisk(ctx, d, func(ctx context.Context) (string, error) { return d.capturer.WrittenSince(ctx, since), nil })
}

// Changes says what is known to be unsaved. It never waits.
func (d *Disk) Changes() track.Status { return d.tracker.Status() }

// Changed receives when there is something new to save.
func (d *Disk) Changed() <-chan struct{} { return d.tracker.Changed() }

// Barrier returns once the watchers have reported every change made before the call.
func (d *Disk) Barrier(ctx context.Context) error { return d.tracker.Barrier(ctx) }

// scan brings the capturer up to date for a save.
func (d *Disk) scan(ctx context.Context, kind Kind, p *rounds) (err error) {
	if p.scanned && !d.tracker.Watching() {
		return nil
	}
	if !kind.isCheckpoint() && p.reached < retriedBroken {
		d.capturer.RetryBroken()
		p.reached = retriedBroken
	}
	d.Kept.FindConversations(!kind.isCheckpoint())
	writers := d.tracker.FindWriters(d.capturer)
	defer writers()
	if err := d.tracker.CatchUp(ctx, d.capturer); err != nil {
		return err
	}
	if kind.isFinal() && p.reached < audited {
		if p.missed, err = d.audit(ctx); err != nil {
			return err
		}
		p.reached = audited
	}
	// A write through another name of a file raises its event in that name's directory, which may not be watched.
	if marks := d.capturer.LinkedFiles(); len(marks) > 0 && (kind == Requested || len(p.terms.Labels) > 0) {
		if _, err := d.capturer.Look(ctx, marks); err != nil {
			return err
		}
	}
	d.Kept.ObserveCaches(d.capturer.CacheDirs())
	return d.tracker.LookAtWriters(ctx, d.capturer, writers())
}

// audit looks for what no watcher reports: missed changes, which it counts, and work inside caches.
func (d *Disk) audit(ctx context.Context) (missed int, err error) {
	if missed, err = d.tracker.Audit(ctx, d.capturer); err != nil {
		return missed, err
	}
	if _, err := d.capturer.Caches(ctx); err != nil { // only Git knows which of the directories are caches
		return missed, err
	}
	if err := d.Kept.FindInCaches(ctx, d.capturer.CacheDirs()); err != nil {
		return missed, err
	}
	_, err = d.capturer.Look(ctx, nil)
	return missed, err
}

// openAsAgent opens a directory as everyone else sees it. This process works beneath the overlay, which must see its writes too.
func (d *Disk) openAsAgent(dir string) (*os.Root, error) {
	if overlay, ok := d.tracker.Feed().(interface{ OpenFront() (*os.Root, error) }); ok && dir == d.workspace {
		return overlay.OpenFront()
	}
	return os.OpenRoot(dir)
}

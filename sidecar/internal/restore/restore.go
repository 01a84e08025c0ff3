// Package restore makes directories equal to a snapshot. It trusts nothing that it finds in them.
//
// A restore has three steps, and the caller acts between them:
//
//	Prepare  fetches and checks the snapshot, looks at what is in the way, and plans the changes. It changes nothing.
//	Apply    copies what the plan replaces to a safe place, and writes the files and Git's state.
//	Finish   removes the mark by which saves know that the restore is unfinished.
//
// A restore that fails or is killed after Prepare leaves its plan on the disk, and completes when it is run again.
//
// A snapshot is untrusted: nothing in it is run, and all writes go through an [os.Root].
package restore

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/warm"
)

// Options says where and how to restore.
type Options struct {
	mirror.Places
	// Private are absolute paths that are never written.
	Private []string
	Rules   *exclude.Rules
	// Force overwrites the workspace's own work.
	Force bool
	// Image means that the workspace comes from a machine image, so that what Git ignores there is no one's work.
	Image bool
	// Surviving are roots that are left as they are.
	Surviving []string
	// Replaced is the directory beneath which a copy is kept of whatever is overwritten or deleted. Journal, which may be
	// nil, tells which of those files a snapshot holds too.
	Replaced string
	Journal  *journal.Journal
	// Temp, if not empty, is a directory to work in that no restore writes.
	Temp string
	// Warm says which warm objects to use. Its zero value uses none.
	Warm warm.Machine
}

// Selection is some of a snapshot's parts. The other parts are in use: they are left as they are, and the workspace is
// never marked as unfinished.
type Selection struct {
	// Parts are their keys.
	Parts []string
	// Stage is the directory to work in.
	Stage string
	// OpenRoot, if not nil, opens the roots for writing.
	OpenRoot func(dir string) (*os.Root, error)
}

// Result is what a restore did and found.
type Result struct {
	Remote mirror.RemoteMove
	// Restored are the keys of the parts that came back. Gaps are those that could not, and the files in LFS that could not.
	Restored []string
	Gaps     []Gap
	// Incomplete names the ignored directories that were saved only in part.
	Incomplete []api.Path
	// Holds reports whether the snapshot had the file at a path here as it last was.
	Holds func(path string) bool
	// Removed names the settings that were saved without their secrets, and that this machine has none for.
	Removed []Setting
	// DroppedRefs are the refs whose commits are neither saved nor on a remote.
	DroppedRefs []DroppedRef
	// Locks are the paths of the workspace's files that end in ".lock".
	Locks []string
	// Caches are those that came back.
	Caches   []api.WarmCache
	Warnings []string
	// Learned lets the next save build on the snapshot.
	Learned journal.Update
	// Mounted means that the workspace is an image with the session's changes on top. Pristine then tells of the image's files.
	Mounted  bool
	Pristine gitops.Pristine
}

// Restorer carries out one restore, and must be closed. After a failure Prepare may be called again, even for another
// snapshot, and does not fetch again what it has.
type Restorer struct {
	options   Options
	selection *Selection
	// doomed is as in [mirror.Order].
	doomed func(path string) bool
	// versions is nil when there is nothing to reuse.
	versions map[string]string
	warnings []string
	// attempts are all closed at the end, since a later one uses what the earlier ones fetched.
	attempts []*attempt
}

// attempt is what one call of Prepare has made.
type attempt struct {
	*target
	mirror  *mirror.Mirror
	layout  *layout
	plan    *plan
	warm    *warm.Wake
	flushed func() error
	// stopAsking is nil unless the remote is being asked ahead.
	stopAsking func()
}

// Whole returns a restorer of all that has a place on this machine.
func Whole(o Options) *Restorer { return &Restorer{options: o} }

// Parts returns a restorer of some parts.
func Parts(o Options, s Selection) *Restorer { return &Restorer{options: o, selection: &s} }

func (r *Restorer) current() *attempt { return r.attempts[len(r.attempts)-1] }

// Prepare returns the parts and the files that cannot be restored.
func (r *Restorer) Prepare(ctx context.Context, source mirror.Snapshot) (gaps []Gap, err error) {
	if len(r.attempts) > 0 && r.current().stop() {
		r.versions = nil // what was fetched builds on the image's history
	}
	reuse := r.versions != nil
	if !reuse {
		r.versions = map[string]string{}
	}
	t, err := openTarget(source.Manifest, r.options, r.selection, reuse)
	a := &attempt{target: t}
	if r.attempts = append(r.attempts, a); err != nil {
		return nil, err
	}
	a.flushed, a.warm = flushMeanwhile(t.stage.Root), startWarm(ctx, t, source)
	// Work in the target is the better reason to give: it is the one that no later try can mend.
	var found survey
	var fetchErr error
	var group errgroup.Group
	fetching, giveUp := context.WithCancel(ctx)
	defer giveUp()
	group.Go(func() (err error) {
		if found, err = inspect(ctx, t); err != nil {
			giveUp()
		}
		return err
	})
	askAhead := func(m *mirror.Mirror) {
		if t.Temp != "" && t.selection == nil {
			a.stopAsking = m.AskAhead(ctx, t.Temp)
		}
	}
	if a.mirror, fetchErr = r.fetch(fetching, a, source, askAhead); fetchErr == nil {
		a.layout, fetchErr = arrange(fetching, t, a.mirror, a.warm)
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if fetchErr != nil {
		return nil, cmp.Or(t.guardImage(found), fetchErr)
	}
	a.warm.Expect(func(rel string) ([]byte, error) { return a.layout.read(ctx, rel) })
	a.plan, err = makePlan(ctx, t, a.layout, found)
	return a.layout.gaps, err
}

// Apply returns once the changes are on the disk.
func (r *Restorer) Apply(ctx context.Context) (Result, error) {
	return r.ApplyIf(ctx, func() error { return nil })
}

// ApplyIf is Apply that calls permit before the first change that Close would not undo.
func (r *Restorer) ApplyIf(ctx context.Context, permit func() error) (result Result, err error) {
	a := r.current()
	t, l := a.target, a.layout
	var kept []string
	var pristine gitops.Pristine
	lay := func() (err error) {
		pristine, err = a.layWarm(ctx)
		return err
	}
	begin := func() (err error) {
		if err := permit(); err != nil {
			return err
		}
		if kept, err = keepReplaced(ctx, t, a.plan); err != nil {
			return err
		}
		return t.record(a.plan.intent)
	}
	steps := []func() error{begin, lay}
	if a.warm.Mounts() { // until it is committed, a mount can be taken away again
		slices.Reverse(steps)
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return Result{}, err
		}
	}
	if result, err = apply(ctx, t, l, a.plan); err != nil {
		return Result{}, err
	}
	caches, cold := a.warm.Install(ctx, l.sources())
	result.Caches, result.Warnings = caches, slices.Concat(r.warnings, l.warnings, a.plan.warnings, kept, result.Warnings, cold)
	result.Gaps, result.Incomplete, result.Locks = l.gaps, l.incomplete(ctx, t), l.locks()
	result.Holds = func(path string) bool {
		return l.holds(path) || paths.Exists(path) && paths.WithinAny(path, t.Surviving...)
	}
	result.Remote, result.Learned.Sent = a.mirror.RemoteMove(ctx), mirror.SentIn[journal.Sent](a.mirror)
	for _, p := range l.placements {
		result.Restored = append(result.Restored, p.Part.Key)
	}
	if err := cmp.Or(a.flushed(), t.sync()); err != nil {
		return Result{}, err
	}
	result.Pristine = pristine
	result.Mounted, err = a.warm.Commit()
	return result, err
}

// Finish follows Apply.
func (r *Restorer) Finish() error { return r.current().finish() }

// Close removes what was downloaded. Unless Apply was called, the directories are then as they were.
func (r *Restorer) Close() {
	for _, a := range slices.Backward(r.attempts) {
		a.stop()
		a.close()
	}
	r.attempts = nil
}

// Run is the three steps with nothing between them. It closes the restorer.
func (r *Restorer) Run(ctx context.Context, source mirror.Snapshot) (result Result, err error) {
	defer r.Close()
	if _, err = r.Prepare(ctx, source); err == nil {
		result, err = r.Apply(ctx)
	}
	if err != nil {
		return Result{}, err
	}
	return result, r.Finish()
}

// stop reports whether it has taken an image away.
func (a *attempt) stop() (takenDown bool) {
	if a.warm == nil {
		return false
	}
	if a.stopAsking != nil {
		a.stopAsking()
	}
	a.warm.Stop()
	_ = a.flushed() // an attempt that succeeded has heard this already
	if takenDown = a.warm.Close(); takenDown {
		_ = a.reopen() // at worst the stage stays, and saves say so
	}
	return takenDown
}

// fetch gets the repositories that have a part to restore.
func (r *Restorer) fetch(ctx context.Context, a *attempt, source mirror.Snapshot, begun func(*mirror.Mirror)) (*mirror.Mirror, error) {
	t := a.target
	if snapshot.StoredBytes(source.Payloads) > t.diskSize() {
		return nil, t.tooLarge()
	}
	order := mirror.FetchOptions{Dirs: map[string]string{}, Temp: t.stage.Name(), Places: t.Places, Doomed: r.doomed, Versions: r.versions, Begun: begun}
	order.Seed = func(ctx context.Context, r *mirror.Repository) error {
		return a.warm.Seed(ctx, r.Repository, r.Scratch, r.Prerequisites)
	}
	for i := range source.Repositories {
		r := &source.Repositories[i]
		anchor := mirror.Anchor(r).At
		switch {
		case !slices.ContainsFunc(r.Parts, t.takes):
		case t.selection != nil || slices.Contains(t.Surviving, t.Of(source.Roots[anchor.Root])):
			order.Dirs[r.Key] = t.stage.Name()
		case t.roots[anchor.Root] != nil:
			order.Dirs[r.Key] = stageIn(t.roots[anchor.Root])
		default:
			return nil, api.Errorf(api.CodeConfig, "the snapshot's repository %q is in a root that is not configured", source.Name(anchor)).
				WithHint("set home or capture.extra_roots as they were when it was saved")
		}
	}
	return mirror.Fetch(ctx, source, order)
}

// Rehearse restores a snapshot beneath dir, as a blank machine would, and removes it again. It uses nothing in the live
// places: no objects, no settings, and no remote that lies there. It fails if anything is missing.
func Rehearse(ctx context.Context, source mirror.Snapshot, dir string, live mirror.Places) error {
	defer func() {
		if root, err := open(filepath.Dir(dir), nil); err == nil {
			_ = errors.Join((&writer{}).clear(root, filepath.Base(dir)), root.Close())
		}
	}()
	r := Whole(Options{Places: mirror.Places{
		Workspace: filepath.Join(dir, "work", filepath.Base(string(source.Roots[0].Path))), Home: filepath.Join(dir, "home"),
		ExtraRoots: live.ExtraRoots, ExtraBeneath: filepath.Join(dir, "extra"),
	}})
	r.doomed = func(path string) bool {
		return slices.ContainsFunc(source.Roots, func(root snapshot.Root) bool { return paths.WithinAny(path, live.Of(root), string(root.Path)) })
	}
	result, err := r.Run(ctx, source)
	if err == nil && len(result.Gaps) > 0 {
		return api.Errorf(api.CodeHistoryUnavailable, "%q would not come back: %s", result.Gaps[0].Path, result.Gaps[0].Why)
	}
	return err
}

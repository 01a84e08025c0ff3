// Package restore makes directories equal to a snapshot.
//
// A restore is a row of steps, each of which takes the values of those before it: inspect the target and fetch the
// mirror, arrange the parts, plan the changes, keep what they replace, and apply them. Until it has all that it needs it
// changes nothing. After that, one that fails or is killed leaves its intent behind, and completes when it is run again.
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
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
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
	// Replaced is the directory beneath which a copy is kept of whatever is overwritten or deleted.
	Replaced string
	// Saved, if not nil, reports whether a snapshot holds the file at a path as it is now, so that it is no only copy.
	Saved func(path string) bool
	// Only, if not nil, selects the parts to restore, and Stage is then the directory to work in. The other parts are
	// in use: they are left as they are, and the workspace is never marked as unfinished.
	Only  func(snapshot.Part) bool
	Stage string
	// OpenRoot, if not nil, opens the roots for writing.
	OpenRoot func(dir string) (*os.Root, error)
	// Warm says which warm objects to use. Its zero value uses none.
	Warm warm.Machine
	// Begin, if not nil, is called when all is fetched and checked, before the first change.
	Begin func(context.Context, []Gap) error
	// Instead, if not nil, hears of a failure, and may name another snapshot. What was fetched is not fetched again.
	Instead func(context.Context, error) (mirror.Source, bool)
	// Done, if not nil, is called after the last change, while the restore still counts as unfinished.
	Done func(Result) error

	// doomed is as in [mirror.Order].
	doomed func(path string) bool
}

// Result is what a restore found.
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
	// Caches are those that came back.
	Caches   []api.WarmCache
	Warnings []string
	// Learned lets the next save build on the snapshot.
	Learned journal.Update
}

// Restore puts a snapshot on disk.
func Restore(ctx context.Context, source mirror.Source, options Options) (Result, error) {
	versions := map[string]string{}
	var warnings []string
	for reuse := false; ; {
		t, err := openTarget(source.Manifest, options, reuse)
		defer t.close() // not before the last try, which uses what the others fetched
		var result Result
		if err == nil {
			t.warnings = warnings
			result, err = restore(ctx, t, source, versions)
		}
		failure, ofWarm := errors.AsType[warmFailure](err)
		reuse = !ofWarm
		if ofWarm {
			options.Warm, warnings, versions = failure.rest, append(warnings, failure.warning), map[string]string{}
			continue
		}
		if err == nil || options.Instead == nil {
			return result, err
		}
		var retry bool
		source, retry = options.Instead(ctx, err)
		if !retry {
			return Result{}, err
		}
	}
}

func restore(ctx context.Context, t *target, source mirror.Source, versions map[string]string) (_ Result, err error) {
	var found survey
	var m *mirror.Mirror
	var l *layout
	flushed, w := flushMeanwhile(t.stage.Name()), startWarm(ctx, t, source)
	defer func() {
		w.Stop()
		_ = flushed() // a restore that succeeds has heard this already
		err = blameWarm(ctx, t, w, l, err)
	}()
	// Work in the target is the better reason to give: it is the one that no later try can mend.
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
	if m, fetchErr = fetch(fetching, t, source, versions, w); fetchErr == nil {
		l, fetchErr = arrange(fetching, t, m)
	}
	if err := group.Wait(); err != nil {
		return Result{}, err
	}
	if fetchErr != nil {
		return Result{}, cmp.Or(t.guardImage(found), fetchErr)
	}
	w.Expect(func(rel string) ([]byte, error) { return l.read(ctx, rel) })
	planned, err := makePlan(ctx, t, l, found)
	if err != nil {
		return Result{}, err
	}
	if t.Begin != nil {
		if err := t.Begin(ctx, l.gaps); err != nil {
			return Result{}, err
		}
	}
	kept, err := keepReplaced(ctx, t, planned)
	if err != nil {
		return Result{}, err
	}
	if err := t.record(planned.intent); err != nil {
		return Result{}, err
	}
	result, err := apply(ctx, t, l, planned)
	if err != nil {
		return Result{}, err
	}
	caches, cold := w.Install(ctx, l.sources())
	result.Caches, result.Warnings = caches, slices.Concat(t.warnings, planned.warnings, kept, result.Warnings, cold)
	result.Gaps, result.Incomplete = l.gaps, l.incomplete(ctx, t)
	result.Holds = func(path string) bool {
		return l.holds(path) || exists(path) && slices.ContainsFunc(t.Surviving, func(root string) bool { return within(path, root) })
	}
	result.Remote, result.Learned.Sent = m.RemoteMove(ctx), m.Sent()
	for _, p := range l.placements {
		result.Restored = append(result.Restored, p.Part.Key)
	}
	if err := flushed(); err != nil {
		return Result{}, err
	}
	return result, t.finish(result)
}

// fetch gets the repositories that have a part to restore.
func fetch(ctx context.Context, t *target, source mirror.Source, versions map[string]string, w *warm.Wake) (*mirror.Mirror, error) {
	if snapshot.StoredBytes(source.Payloads) > t.diskSize() {
		return nil, t.tooLarge()
	}
	order := mirror.Order{Dirs: map[string]string{}, Temp: t.stage.Name(), Places: t.Places, Doomed: t.doomed, Versions: versions}
	order.Seed = func(ctx context.Context, r *mirror.Repository) { w.Seed(ctx, r.Repository, r.Scratch, r.Prerequisites) }
	for i := range source.Repositories {
		r := &source.Repositories[i]
		anchor := mirror.Anchor(r).At
		switch {
		case !slices.ContainsFunc(r.Parts, t.takes):
		case t.Only != nil || slices.Contains(t.Surviving, t.Of(source.Roots[anchor.Root])):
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
func Rehearse(ctx context.Context, source mirror.Source, dir string, live mirror.Places) error {
	defer func() {
		if root, err := open(filepath.Dir(dir), nil); err == nil {
			_ = errors.Join((&writer{}).clear(root, filepath.Base(dir)), root.Close())
		}
	}()
	result, err := Restore(ctx, source, Options{
		Places: mirror.Places{
			Workspace: filepath.Join(dir, "work", filepath.Base(string(source.Roots[0].Path))), Home: filepath.Join(dir, "home"),
			ExtraRoots: live.ExtraRoots, ExtraBeneath: filepath.Join(dir, "extra"),
		},
		doomed: func(path string) bool {
			return slices.ContainsFunc(source.Roots, func(root snapshot.Root) bool { return within(path, live.Of(root)) || within(path, string(root.Path)) })
		},
	})
	if err == nil && len(result.Gaps) > 0 {
		return api.Errorf(api.CodeHistoryUnavailable, "%q would not come back: %s", result.Gaps[0].Path, result.Gaps[0].Why)
	}
	return err
}

// within reports whether a path is dir, or lies beneath it. Nothing is within the empty path.
func within(path, dir string) bool {
	return dir != "" && strings.HasPrefix(path, dir) && (len(path) == len(dir) || path[len(dir)] == '/')
}

func join(dir, name string) string {
	if dir == "" || name == "" {
		return dir + name
	}
	return dir + "/" + name
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

package wake

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Live is a workspace that is being saved while a fill writes to it.
type Live struct {
	// Pause takes the publisher's lock, and keeps the disk from being captured, until resume is called.
	Pause func(ctx context.Context) (resume func(), err error)
	// OpenRoot opens a directory as the agent sees it.
	OpenRoot func(dir string) (*os.Root, error)
}

// Fill brings pinned parts back, in place. Unlike the other methods it is called without the publisher's lock, and pauses
// the saves only while it writes. Force overwrites work that has been done in a part's place.
func (w *Waker) Fill(ctx context.Context, live Live, pins []publish.Pin, force bool) (api.Filled, error) {
	f := filler{Waker: w, live: &live, force: force, result: api.Filled{Filled: []api.Path{}, Missing: []api.Missing{}}}
	err := f.fill(ctx, pins)
	for _, setting := range f.removed {
		f.warn("%q in %q was saved without its secret", setting.Key, setting.File)
	}
	return f.result, err
}

// Forget gives pinned parts up, so that their snapshots can be pruned.
func (w *Waker) Forget(ctx context.Context, pins []publish.Pin) (api.Filled, error) {
	result := api.Filled{Filled: []api.Path{}, Missing: []api.Missing{}}
	for _, p := range pins {
		_, gaps, _ := w.read(ctx, p) // one that cannot be read is given up without a name
		for _, gap := range gaps {
			result.Forgotten = append(result.Forgotten, gap.Path)
		}
	}
	if len(pins) == 0 {
		return result, nil
	}
	return result, w.Publisher.ForgetPins(ctx, pins)
}

// read returns a pin's snapshot, and the pinned parts by repository.
func (w *Waker) read(ctx context.Context, p publish.Pin) (source mirror.Snapshot, gaps []restore.Gap, err error) {
	c, err := w.Sessions.Catalog(ctx, p.Session)
	if err == nil {
		source, err = c.Snapshot(ctx, p.Snapshot)
	}
	if err != nil {
		return source, nil, err
	}
	return source, restore.Gaps(source.Manifest, p.Parts), nil
}

// filler restores pinned parts beside those that are in use.
type filler struct {
	*Waker
	// live is nil at the end of a restore. Nobody has asked for the fill then, so it leaves alone any place that has been
	// used since.
	live  *Live
	force bool
	// present are the roots that this machine has restored.
	present []snapshot.Root

	result  api.Filled
	removed []restore.Setting
	closed  []publish.Pin
	// roots are those that came back whole.
	roots []snapshot.Root
}

func (f *filler) warn(format string, args ...any) {
	f.result.Warnings = append(f.result.Warnings, fmt.Sprintf(format, args...))
}

// addTo adds what was filled in to the result of the restore that came before.
func (f *filler) addTo(r *Result) {
	r.Manifest.Roots, r.Shown.Home = slices.Concat(r.Manifest.Roots, f.roots), r.Shown.Home || slices.ContainsFunc(f.roots, snapshot.Root.InHome)
	r.Missing, r.Filled = append(r.Missing, f.result.Missing...), f.result.Filled
	r.Removed, r.Warnings = append(r.Removed, f.removed...), append(r.Warnings, f.result.Warnings...)
	restored := r.Holds
	r.Holds = func(path string) bool {
		return restored(path) || paths.Exists(path) && slices.ContainsFunc(f.roots, func(root snapshot.Root) bool { return paths.Within(path, f.Target.Of(root)) })
	}
}

// fill goes through the pins, the newest first. It fails only if time or room runs out.
func (f *filler) fill(ctx context.Context, pins []publish.Pin) error {
	for _, p := range pins {
		source, gaps, err := f.read(ctx, p)
		if err != nil {
			f.result.Missing = append(f.result.Missing, api.Missing{Path: ".", Why: "the snapshot that has some of it cannot be read: " + err.Error(), Snapshot: p.Snapshot})
		}
		if gaps, err = f.fillRoots(ctx, p.Session, source, gaps); err != nil {
			return err
		}
		// Those with nothing in their way go together, so that the payloads are read once. A refusal holds up no other.
		batches := [][]restore.Gap{nil}
		for _, gap := range gaps {
			switch {
			case !f.occupied(source.Manifest, gap) || f.cutOff(source.ID, gap):
				batches[0] = append(batches[0], gap)
			case f.live == nil || slices.Contains(f.result.Filled, gap.Path):
				f.warn("snapshot %s is kept for an earlier %q, which was never restored; `tuck restore --missing` puts it back, and with --forget gives it up", source.ID, gap.Path)
			default:
				batches = append(batches, []restore.Gap{gap})
			}
		}
		for len(batches) > 0 {
			batch := batches[0]
			batches = batches[1:]
			switch err := f.restore(ctx, p.Session, source, batch, f.force); {
			case mirror.Fatal(ctx, err) != nil:
				return err
			case err != nil && len(batch) > 1:
				batches = append(batches, slices.Collect(slices.Chunk(batch, 1))...)
			case err != nil:
				batch[0].Why = err.Error()
				f.result.Missing = append(f.result.Missing, batch[0].Missing)
			}
		}
	}
	return ctx.Err()
}

// fillRoots deals with the gaps in roots that were left out whole, by a machine that had no place for them. At a restore such
// a root goes over whatever this machine's image has there. It returns the other gaps.
func (f *filler) fillRoots(ctx context.Context, session string, source mirror.Snapshot, gaps []restore.Gap) ([]restore.Gap, error) {
	for i := 1; len(gaps) > 0 && i < len(source.Roots); i++ {
		root, parts := source.Roots[i], source.PartsIn(i)
		inRoot := func(g restore.Gap) bool { return slices.Contains(parts, g.Parts[0]) }
		whole := slices.DeleteFunc(slices.Clone(gaps), func(g restore.Gap) bool { return !inRoot(g) })
		if root.Beside || !slices.ContainsFunc(whole, func(g restore.Gap) bool { return g.Path == root.Name("") }) {
			continue
		}
		gaps = slices.DeleteFunc(gaps, inRoot)
		switch {
		case f.Target.Of(root) == "":
			f.warn("snapshot %s is kept for %q, which is not set as home or in capture.extra_roots; `tuck restore --missing --forget` gives it up", source.ID, root.Path)
		case f.live == nil && root.Kind != snapshot.Conversations && slices.ContainsFunc(f.present, func(r snapshot.Root) bool { return r.Covers(root) }):
			f.warn("snapshot %s is kept for an earlier %q, which was never restored; `tuck restore --missing --force` puts it back, and --forget gives it up", source.ID, root.Path)
		default:
			err := f.restore(ctx, session, source, whole, f.force || f.live == nil)
			if mirror.Fatal(ctx, err) != nil {
				return nil, err
			} else if err != nil {
				f.result.Missing = append(f.result.Missing, api.Missing{Path: root.Name(""), Why: err.Error(), Snapshot: source.ID})
			} else {
				f.roots, f.present = append(f.roots, root), append(slices.Clip(f.present), root)
			}
		}
	}
	return gaps, nil
}

// occupied reports whether a repository stands in one of a gap's places.
func (f *filler) occupied(m *snapshot.Manifest, gap restore.Gap) bool {
	return slices.ContainsFunc(m.Repositories, func(r snapshot.Repository) bool {
		return slices.ContainsFunc(r.Parts, func(p snapshot.Part) bool {
			dir := f.Target.Path(m, p.At)
			return slices.Contains(gap.Parts, p.Key) && dir != "" && paths.Exists(filepath.Join(dir, ".git"))
		})
	})
}

// cutOff reports whether what stands in a gap's place is the work of a fill that did not finish.
func (f *filler) cutOff(id string, gap restore.Gap) bool {
	return slices.ContainsFunc(restore.Begun(filepath.Join(f.StageDir, id)), func(key string) bool { return slices.Contains(gap.Parts, key) })
}

// restore fills some gaps of one snapshot.
func (f *filler) restore(ctx context.Context, session string, source mirror.Snapshot, gaps []restore.Gap, force bool) error {
	if len(gaps) == 0 {
		return nil
	}
	selection := restore.Selection{Stage: source.ID}
	for _, gap := range gaps {
		selection.Parts = append(selection.Parts, gap.Parts...)
	}
	result, err := f.write(ctx, session, source, selection, force)
	if err != nil {
		return err
	}
	f.removed, f.result.Warnings = append(f.removed, result.Removed...), append(f.result.Warnings, result.Warnings...)
	for _, gap := range result.Gaps {
		f.result.Missing = append(f.result.Missing, gap.Missing)
	}
	for _, gap := range gaps {
		switch {
		case !slices.ContainsFunc(gap.Parts, func(key string) bool { return !slices.Contains(result.Restored, key) }):
			f.result.Filled = append(f.result.Filled, gap.Path)
		case !slices.ContainsFunc(result.Gaps, func(still restore.Gap) bool {
			return len(still.Parts) > 0 && slices.Contains(gap.Parts, still.Parts[0])
		}):
			gap.Why = "it lies in a directory that is not set as home or in capture.extra_roots"
			f.result.Missing = append(f.result.Missing, gap.Missing)
		}
	}
	return nil
}

func (f *filler) write(ctx context.Context, session string, source mirror.Snapshot, selection restore.Selection, force bool) (result restore.Result, err error) {
	if f.live != nil {
		selection.OpenRoot = f.live.OpenRoot
	}
	r := f.parts(selection, force)
	defer r.Close()
	if _, err := r.Prepare(ctx, source); err != nil {
		return result, err
	}
	if f.live != nil {
		resume, err := f.live.Pause(ctx)
		if err != nil {
			return result, err
		}
		defer resume()
		ctx = context.WithoutCancel(ctx) // once files change, the fill goes on though the caller leaves
	}
	if result, err = r.Apply(ctx); err != nil {
		return result, err
	}
	f.Kept.Restored(source.Manifest, result.Restored)
	f.closed = append(f.closed, publish.Pin{Session: session, Snapshot: source.ID, Parts: result.Restored})
	if f.live != nil { // a restore records all of its fills at once
		if err := f.Publisher.ChangePins(nil, f.closed[len(f.closed)-1:]); err != nil {
			return result, err
		}
	}
	return result, r.Finish()
}

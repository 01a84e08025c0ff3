package session

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// fillDir, in the state directory, has a stage for each fill that is under way or was cut off.
const fillDir = "filling"

// Fill brings back, in place, the parts that restores have had to leave out. Saves wait only while it writes. One
// call must end before the next begins.
func (s *Session) Fill(ctx context.Context, request api.FillRequest) (api.Filled, error) {
	if _, err := os.Lstat(filepath.Join(s.options.Workspace, snapshot.Unfinished)); err == nil {
		return api.Filled{}, api.Errorf(api.CodeRestoreUnfinished, "a restore of %q has not finished", s.options.Workspace).WithHint("run `tuck restore`")
	}
	pins, err := atStore(ctx, s, func() ([]pin, error) {
		err := s.main.Refresh(ctx)
		return s.pins.outstanding(s.options.Name, s.main.Head), err
	})
	if err != nil {
		return api.Filled{}, err
	}
	f := filler{Session: s, force: request.Force, live: true, result: api.Filled{Filled: []api.Path{}, Missing: []api.Missing{}}}
	if request.Forget {
		err = f.forget(ctx, pins)
	} else {
		err = f.fill(ctx, pins)
	}
	for _, setting := range f.removed {
		f.warn("%q in %q was saved without its secret", setting.Key, setting.File)
	}
	return f.result, explain(err)
}

// filler restores pinned parts beside those that are in use.
type filler struct {
	*Session
	// onlyVacant leaves alone a place in which a repository has been made since. Force overwrites even that one's work.
	onlyVacant, force bool
	// live means that the caller does not have the store lock, and that each success is to be recorded at once.
	live bool

	// present are the roots that this machine has restored or saves. A pinned root that is not among them was left out by a
	// machine that had no place for it, and goes over whatever this machine's image has there.
	present []snapshot.Root

	// roots are those that came back whole.
	roots   []snapshot.Root
	result  api.Filled
	removed []restore.Setting
	closed  []pin
}

func (f *filler) warn(format string, args ...any) {
	f.result.Warnings = append(f.result.Warnings, fmt.Sprintf(format, args...))
}

// read returns a pin's snapshot, through a line of its own, and the pinned parts by repository.
func (f *filler) read(ctx context.Context, p pin) (source mirror.Source, gaps []restore.Gap, err error) {
	options := f.options
	options.Name = p.Session
	c, err := readCatalog(ctx, options, options.line())
	if err == nil {
		source, err = c.source(ctx, p.Snapshot)
	}
	if err != nil {
		return source, nil, err
	}
	return source, restore.Gaps(source.Manifest, restore.Gap{Parts: p.Parts}.Has), nil
}

// fill goes through the pins, the newest first. It fails only if time or room runs out.
func (f *filler) fill(ctx context.Context, pins []pin) error {
	for _, p := range pins {
		source, gaps, err := f.read(ctx, p)
		if err != nil {
			f.result.Missing = append(f.result.Missing, api.Missing{Path: ".", Why: "the snapshot that has some of it cannot be read: " + err.Error(), Snapshot: p.Snapshot})
		}
		// Those with nothing in their way go together, so that the payloads are read once. A refusal holds up no other.
		batches := [][]restore.Gap{nil}
		gaps, err = f.fillRoots(ctx, p.Session, source, gaps)
		if err != nil {
			return err
		}
		for _, gap := range gaps {
			switch {
			case !f.occupied(source.Manifest, gap) || f.cutOff(source.ID, gap):
				batches[0] = append(batches[0], gap)
			case f.onlyVacant || slices.Contains(f.result.Filled, gap.Path):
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

// fillRoots deals with the gaps that lie in roots which were left out whole, and returns the others.
func (f *filler) fillRoots(ctx context.Context, session string, source mirror.Source, gaps []restore.Gap) ([]restore.Gap, error) {
	for i := 1; len(gaps) > 0 && i < len(source.Roots); i++ {
		root, parts := source.Roots[i], source.PartsIn(i)
		inRoot := func(g restore.Gap) bool { return slices.Contains(parts, g.Parts[0]) }
		whole := slices.DeleteFunc(slices.Clone(gaps), func(g restore.Gap) bool { return !inRoot(g) })
		if root.Beside || !slices.ContainsFunc(whole, func(g restore.Gap) bool { return g.Path == root.Name("") }) {
			continue
		}
		gaps = slices.DeleteFunc(gaps, inRoot)
		later := root.Kind != snapshot.Conversations && slices.ContainsFunc(f.present, func(r snapshot.Root) bool { return r.Covers(root) })
		switch {
		case f.options.places().Of(root) == "":
			f.warn("snapshot %s is kept for %q, which is not set as home or in capture.extra_roots; `tuck restore --missing --forget` gives it up", source.ID, root.Path)
		case later && f.onlyVacant:
			f.warn("snapshot %s is kept for an earlier %q, which was never restored; `tuck restore --missing --force` puts it back, and --forget gives it up", source.ID, root.Path)
		default:
			err := f.restore(ctx, session, source, whole, f.force || f.onlyVacant)
			if mirror.Fatal(ctx, err) != nil {
				return nil, err
			} else if err != nil {
				f.result.Missing = append(f.result.Missing, api.Missing{Path: root.Name(""), Why: err.Error(), Snapshot: source.ID})
			} else {
				f.roots, f.present = append(f.roots, root), append(f.present, root)
			}
		}
	}
	return gaps, nil
}

// holds reports whether a file came back with a whole root.
func (f *filler) holds(path string) bool {
	return paths.Exists(path) && slices.ContainsFunc(f.roots, func(root snapshot.Root) bool { return paths.Within(path, f.options.places().Of(root)) })
}

// occupied reports whether a repository stands in one of a gap's places.
func (f *filler) occupied(m *snapshot.Manifest, gap restore.Gap) bool {
	return slices.ContainsFunc(m.Repositories, func(r snapshot.Repository) bool {
		return slices.ContainsFunc(r.Parts, func(p snapshot.Part) bool {
			dir := f.options.places().Path(m, p.At)
			_, err := os.Lstat(filepath.Join(dir, ".git"))
			return gap.Has(p) && dir != "" && err == nil
		})
	})
}

// cutOff reports whether what stands in a gap's place is the work of a fill that did not finish.
func (f *filler) cutOff(id string, gap restore.Gap) bool {
	return slices.ContainsFunc(restore.Begun(f.path(filepath.Join(fillDir, id))), func(key string) bool { return slices.Contains(gap.Parts, key) })
}

// restore fills some gaps of one snapshot.
func (f *filler) restore(ctx context.Context, session string, source mirror.Source, gaps []restore.Gap, force bool) error {
	if len(gaps) == 0 {
		return nil
	}
	// Once files change, it goes on though the caller leaves.
	work, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	detach, release := context.AfterFunc(ctx, cancel), func() {}
	defer func() { detach(); release() }()

	options := f.restoreOptions()
	options.Force, options.Stage, options.OpenRoot = force, f.path(filepath.Join(fillDir, source.ID)), f.openAsAgent
	options.Only = func(p snapshot.Part) bool {
		return slices.ContainsFunc(gaps, func(g restore.Gap) bool { return g.Has(p) })
	}
	if f.live {
		options.Begin = func(context.Context, []restore.Gap) error {
			giveUp, err := f.holdStill(ctx)
			if err == nil {
				release = giveUp
				detach()
			}
			return err
		}
		options.Done = func(result restore.Result) error {
			f.tracker.ExpectSave()
			return f.setPins(f.pins.closing([]pin{{Session: session, Snapshot: source.ID, Parts: result.Restored}}))
		}
	}
	result, err := restore.Restore(work, source, options)
	if err != nil {
		return err
	}
	f.kept.restored(source.Manifest, result.Restored)
	f.closed, f.removed = append(f.closed, pin{Session: session, Snapshot: source.ID, Parts: result.Restored}), append(f.removed, result.Removed...)
	f.result.Warnings = append(f.result.Warnings, result.Warnings...)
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

// forget gives up the pins, so that their snapshots can be pruned.
func (f *filler) forget(ctx context.Context, pins []pin) error {
	for _, p := range pins {
		_, gaps, _ := f.read(ctx, p) // one that cannot be read is given up without a name
		for _, gap := range gaps {
			f.result.Forgotten = append(f.result.Forgotten, gap.Path)
		}
	}
	return explain(f.persistAtStore(ctx, func() (err error) {
		if len(pins) > 0 {
			if err = f.refreshOwn(ctx); err == nil && f.main.Head.Newest() != "" {
				err = f.main.Swap(ctx, pinBook{Closed: pins}.applied(f.options.Name, f.claim.head(f.main), true))
			}
		}
		if err != nil {
			return err
		}
		return f.setPins(f.pins.closing(pins))
	}))
}

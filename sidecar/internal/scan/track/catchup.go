package track

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/scan/layout"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/scan/writers"
)

const (
	// settleDelay is how soon a new directory is listed and watched, without waiting for a checkpoint.
	settleDelay = time.Second
	pollEvery   = 5 * time.Second
)

const atStart = "start"

// Scanner is the picture of the disk that a tracker keeps up to date. Its methods return the paths that had changed.
type Scanner interface {
	Look(ctx context.Context, marks []layout.Mark) ([]string, error)
	Sweep(ctx context.Context) ([]string, error)
	// Poll lists directories that no watch covers.
	Poll(ctx context.Context, dirs []string) ([]string, error)
	// WriterMarks says where to look, given the paths that are open for writing. Those that are mapped are true.
	WriterMarks(open map[string]bool) []layout.Mark
	// Roots returns the tops of all that is mirrored, and those of them in which a write is a sign of work.
	Roots() (all, work []string)
}

// CatchUp brings the mirror up to date with every change that was reported before the call.
func (t *Tracker) CatchUp(ctx context.Context, m Scanner) error {
	if err := t.Barrier(ctx); err != nil {
		return err
	}
	t.mu.Lock()
	why, expected := t.sweepDue, t.expected
	if t.watcher == nil {
		why = "no sidecar"
	}
	t.sweepDue, t.flooded = "", false
	t.mu.Unlock()
	if why != "" {
		if _, err := t.sweep(ctx, m, why); err != nil {
			return err
		}
	}
	if err := t.applyMarks(ctx, m); err != nil {
		return err
	}
	t.seen.expected = expected
	return nil
}

// Audit follows a catch-up. It finds what no watcher reports, and returns how many paths that was.
func (t *Tracker) Audit(ctx context.Context, m Scanner) (missed int, err error) {
	if !t.Watching() {
		return 0, nil
	}
	if missed, err = t.sweep(ctx, m, "audit"); err != nil {
		return 0, err
	}
	return missed, t.applyMarks(ctx, m)
}

// sweep compares the mirror with the disk, and journals what it finds.
func (t *Tracker) sweep(ctx context.Context, m Scanner, why string) (found int, err error) {
	paths, err := m.Sweep(ctx)
	if err != nil {
		t.needSweep(why)
		return 0, err
	}
	t.mu.Lock()
	for _, path := range paths[:min(len(paths), mostMarks/2)] { // the mirror has them all
		t.record(path, false)
	}
	t.sweeps, t.lastSweep, t.swept = t.sweeps+1, why, why != atStart
	t.mu.Unlock()
	// What moved from where the sweep had yet to look to where it had looked is marked by now.
	return len(paths), t.Barrier(ctx)
}

func (t *Tracker) applyMarks(ctx context.Context, m Scanner) (err error) {
	defer func() {
		if err != nil {
			t.needSweep("an interrupted scan")
		}
	}()
	if err := t.poll(ctx, m); err != nil {
		return err
	}
	journaled, last := t.options.Journal.Since(t.seen.mark)
	t.mu.Lock()
	flooded := t.flooded
	t.flooded = false
	t.mu.Unlock()
	if flooded { // marks were dropped since this catch-up began
		if _, err := m.Sweep(ctx); err != nil {
			return err
		}
	}
	marks := make([]layout.Mark, len(journaled))
	for i, mark := range journaled {
		marks[i] = (layout.Mark{Path: mark.Path, Ask: tree.Touch})
		if mark.Tree {
			marks[i].Ask |= tree.Deep
		}
	}
	if _, err := m.Look(ctx, marks); err != nil {
		return err
	}
	t.seen.mark = last
	return nil
}

func (t *Tracker) poll(ctx context.Context, m Scanner) error {
	w, _ := t.watchers()
	if w == nil {
		return nil
	}
	dirs := w.Polled()
	if len(dirs) == 0 {
		return nil
	}
	found, err := m.Poll(ctx, dirs)
	for _, path := range found {
		t.mark(path, false)
	}
	return err
}

// FindWriters starts to look through the processes for open files, and can run beside a catch-up. The function that it
// returns waits for the answer, and must be called before the next look.
func (t *Tracker) FindWriters(m Scanner) (found func() []writers.File) {
	roots, _ := m.Roots()
	if _, source := t.watchers(); source != nil {
		roots = slices.DeleteFunc(roots, func(root string) bool { return paths.WithinAny(root, t.options.Workspace) })
	}
	found = sync.OnceValue(func() []writers.File {
		files, _ := t.finder.Find(roots...) // without /proc, a mapped file shows its changes to the next audit
		return files
	})
	go found()
	return found
}

// LookAtWriters follows a catch-up. It has the mirror look at the files that can change with no event: those that were
// found, and those that the overlay knows of.
func (t *Tracker) LookAtWriters(ctx context.Context, m Scanner, found []writers.File) error {
	open := map[string]bool{}
	if _, source := t.watchers(); source != nil {
		for _, path := range source.Writers() {
			open[path] = false
		}
		for _, path := range source.Mapped() {
			open[path] = true
		}
	}
	for _, file := range found {
		open[file.Path] = open[file.Path] || file.Mapped
	}
	marks := m.WriterMarks(open)
	if len(marks) == 0 {
		return nil
	}
	_, err := m.Look(ctx, marks)
	if err != nil {
		t.needSweep("an interrupted scan")
	}
	return err
}

// NoteRoots learns where the mirror's roots now are.
func (t *Tracker) NoteRoots(m Scanner) {
	roots, work := m.Roots()
	slices.Sort(roots)
	t.mu.Lock()
	t.roots, t.work = roots, work
	w := t.watcher
	t.mu.Unlock()
	if w != nil {
		t.markMounts(w)
	}
}

// Settle calls catchUp soon after a directory appears or is mounted, so that it is watched, and now and then while some cannot be.
// It returns when ctx ends.
func (t *Tracker) Settle(ctx context.Context, catchUp func()) {
	w, _ := t.watchers()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollEvery):
			t.markMounts(w)
			if len(w.Polled()) == 0 {
				continue
			}
		case <-t.unsettled:
			select {
			case <-ctx.Done():
				return
			case <-time.After(settleDelay):
			}
		}
		catchUp()
	}
}

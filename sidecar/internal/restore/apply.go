package restore

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// apply makes the changes: first the files, then what Git keeps beside them, and last the directories' modes.
func apply(ctx context.Context, t *target, l *layout, planned *plan) (result Result, err error) {
	var files int64
	for _, c := range planned.changes {
		for _, j := range c.jobs {
			files += int64(len(j.write))
		}
	}
	w := &writer{advance: progress.Step(ctx, api.Progress{Step: "write files", Total: files}), spared: t.spared, links: map[linkKey]string{}}
	for _, c := range planned.changes {
		if err := w.change(ctx, l, c); err != nil {
			return result, err
		}
		removed, err := signIn(ctx, t, c.placement, planned.intent.Secrets)
		if err != nil {
			return result, err
		}
		removedToo, err := signAgentsIn(t, c.placement, planned.intent.AgentSettings)
		if err != nil {
			return result, err
		}
		result.Removed, result.Learned.Files = slices.Concat(result.Removed, removed, removedToo), append(result.Learned.Files, c.learned...)
	}
	fault.Point("restore.written")
	for _, r := range l.repositories {
		if err := r.DropPayloads(ctx); err != nil {
			return result, err
		}
	}
	for _, g := range l.gitDirs {
		if err := g.repoint(ctx); err != nil {
			return result, err
		}
	}
	for _, p := range l.placements {
		if err := t.relink(p); err != nil {
			return result, err
		}
	}
	for _, g := range l.gitDirs {
		dropped, warnings, err := g.settleGit(ctx, t)
		if err != nil {
			return result, err
		}
		result.DroppedRefs, result.Warnings = append(result.DroppedRefs, dropped...), append(result.Warnings, warnings...)
	}
	for _, c := range slices.Backward(planned.changes) {
		if err := c.lock(); err != nil {
			return result, err
		}
	}
	return result, nil
}

// change makes one directory's files as they were saved.
func (w *writer) change(ctx context.Context, l *layout, c *change) error {
	if c.Part.Kind == snapshot.CommonDir {
		if err := w.installObjects(c.placement); err != nil {
			return err
		}
	}
	if err := w.removeLeftovers(l, c); err != nil {
		return err
	}
	if err := w.write(ctx, c); err != nil {
		return err
	}
	return c.check()
}

// removeLeftovers removes them, and the directories that this empties.
func (w *writer) removeLeftovers(l *layout, c *change) error {
	for _, rel := range slices.Backward(c.leftovers) {
		// A rerun may find the snapshot's own link where the leftover's directory was.
		if !isRealDir(filepath.Dir(c.path(rel))) || !paths.Exists(c.path(rel)) {
			continue
		}
		if err := errors.Join(w.makeDirs(c.root, filepath.Dir(c.inRoot(rel))), w.clear(c.root, c.inRoot(rel))); err != nil {
			return err
		}
		for dir := filepath.Dir(rel); dir != "." && !l.wanted(c.path(dir)); dir = filepath.Dir(dir) {
			if c.root.Remove(c.inRoot(dir)) != nil {
				break
			}
		}
	}
	return nil
}

// settleGit writes the index and the refs, and returns the refs that it had to drop.
func (g *gitDir) settleGit(ctx context.Context, t *target) (dropped []DroppedRef, warnings []string, err error) {
	if err := g.writeIndex(); err != nil {
		return nil, nil, err
	}
	names, err := g.settleRefs(ctx)
	if err != nil {
		return nil, nil, err
	}
	repository := string(t.manifest.NameOf(g.Part.Repo.Repository))
	for _, name := range names {
		dropped = append(dropped, DroppedRef{repository, name})
	}
	if len(names) > 0 {
		warnings = append(warnings, fmt.Sprintf("the restore dropped %s of %q, such as %q, whose commit is neither saved nor on a remote",
			english.Plural(len(names), "ref", ""), repository, names[0]))
	}
	if g != g.common {
		return dropped, warnings, nil
	}
	moved, err := g.fillLFSStorage(ctx, t)
	return dropped, append(warnings, moved...), err
}

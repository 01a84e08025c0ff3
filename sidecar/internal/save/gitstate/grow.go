package gitstate

import (
	"context"
	"maps"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

// growth is what a history has beyond the one that it was made from.
type growth struct {
	// from are the tips of that one.
	from    []gitops.ID
	objects []Object
}

// grow returns the history that has the new tips, by looking only at the commits that were added. It reports false
// unless that is all that happened, and each of them has one parent.
func (h *History) grow(ctx context.Context, scratch *gitops.Scratch, r *Repository, t tips) (_ History, grown bool, err error) {
	const mostCommits = 200
	now := *h
	now.tips = t
	before := h.tips.commits(h.tips.needed, h.tips.optional)
	fresh := slices.DeleteFunc(without(t.commits(t.needed, t.optional), before), h.own.Has)
	division, introduced := h.nextCommit(scratch, r, fresh)
	if introduced == nil {
		division, err = scratch.Divide(ctx, fresh, slices.Concat(h.held.IDs, before))
	}
	if err != nil || len(division.Own) > mostCommits {
		return History{}, false, err
	}
	added, parents := slices.Sorted(maps.Keys(division.Own)), gitops.Distinct(division.Boundary)
	now.own = replace(h.own, nil, slices.Clone(added))
	now.boundary = gitops.Distinct(h.boundary, slices.DeleteFunc(slices.Clone(parents), h.own.Has))
	if err := now.sortTips(ctx, scratch); err != nil {
		return History{}, false, err
	}
	dropped := without(h.Tips(), now.Tips(), parents)
	if len(dropped) > 0 || slices.ContainsFunc(without(now.Tips(), h.Tips()), func(id gitops.ID) bool { return !now.own.Has(id) }) {
		return History{}, false, nil // a tip that is no commit, or commits that may no longer be named
	}
	total := h.NeededBytes + h.OptionalBytes
	if len(added) > 0 {
		now.growth, err = h.growthBy(ctx, scratch, added, parents, introduced)
		if now.growth == nil {
			return History{}, false, err
		}
		for _, object := range now.growth.objects {
			total += object.Bytes
		}
	}
	// After a plain commit, the last one is still needed, though only a reflog names it now.
	ownParents := slices.DeleteFunc(slices.Clone(parents), func(id gitops.ID) bool { return !h.own.Has(id) })
	plain := len(without(added, now.Needed)) == 0 && len(without(now.Needed, h.Needed, added)) == 0 &&
		len(without(h.Needed, now.Needed, parents)) == 0 && len(without(ownParents, h.Needed)) == 0
	if !plain {
		err = now.weighOptional(ctx, scratch)
	}
	now.NeededBytes = max(0, total-now.OptionalBytes)
	return now, true, err
}

// nextCommit knows the usual case without asking Git: the one new commit is a checkout's HEAD, and the child of its last,
// which the remote lacks. It returns that commit and the objects that it brings, or no objects.
func (h *History) nextCommit(scratch *gitops.Scratch, r *Repository, fresh []gitops.ID) (gitops.Division, []gitops.Named) {
	for _, c := range r.Checkouts {
		was := h.repository.Checkout(c.Repo.GitDir)
		if len(fresh) != 1 || c.Base.Commit != fresh[0] || was == nil || !h.own.Has(was.Base.Commit) {
			continue
		}
		if parents, _ := scratch.LooseParents(fresh[0]); slices.Equal(parents, []gitops.ID{was.Base.Commit}) {
			objects := []gitops.Named{{ID: fresh[0]}, {ID: c.Base.Top.Tree}}
			return gitops.Division{Own: map[gitops.ID]bool{fresh[0]: true}, Boundary: parents}, append(objects, lacking("", was.Base.Top, c.Base.Top)...)
		}
	}
	return gitops.Division{}, nil
}

// lacking returns the objects beneath one tree that another has not at the same path.
func lacking(path string, was, now *Dir) (objects []gitops.Named) {
	for _, f := range now.Files {
		if same := was.File(f.Name); f.Mode != gitops.ModeGitlink && (same == nil || same.ID != f.ID) {
			objects = append(objects, gitops.Named{ID: f.ID, Path: paths.Join(path, f.Name)})
		}
	}
	for _, sub := range now.Dirs {
		if old := was.Dir(sub.Name); old.orEmpty().Tree != sub.Tree {
			objects = append(objects, gitops.Named{ID: sub.Tree, Path: paths.Join(path, sub.Name)})
			objects = append(objects, lacking(paths.Join(path, sub.Name), old, sub)...)
		}
	}
	return objects
}

// growthBy lists what some commits add, of the objects that they introduce, which it looks up if they are not given.
// It returns nil if that takes a walk of the history.
func (h *History) growthBy(ctx context.Context, scratch *gitops.Scratch, commits, parents []gitops.ID, named []gitops.Named) (*growth, error) {
	if named == nil {
		introduced, ok, err := scratch.Introduced(ctx, commits)
		if !ok {
			return nil, err
		}
		named = introduced
	}
	listed := map[gitops.ID]bool{}
	for _, c := range h.repository.Checkouts {
		if contains(parents, c.Base.Commit) {
			named = slices.DeleteFunc(named, func(o gitops.Named) bool { return c.Base.Objects.Has(o.ID) })
		}
	}
	objects, err := weigh(ctx, scratch, slices.DeleteFunc(named, func(o gitops.Named) bool {
		again := listed[o.ID]
		listed[o.ID] = true
		return again
	}))
	if err != nil || slices.ContainsFunc(objects, func(o Object) bool { return o.Bytes < 0 }) {
		return nil, err
	}
	return &growth{from: h.Tips(), objects: objects}, nil
}

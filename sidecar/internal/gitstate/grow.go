package gitstate

import (
	"context"
	"maps"
	"slices"

	"github.com/tuck/tuck/gitops"
)

// growth is what a history has beyond the one that it was made from.
type growth struct {
	// from are the tips of that one.
	from    []gitops.ID
	objects []Object
}

// grow returns the history that has the new tips, by looking only at the commits that were added. It reports false
// unless that is all that happened, and each of them has one parent.
func (h *History) grow(ctx context.Context, scratch *gitops.Scratch, t tips) (_ History, grown bool, err error) {
	const mostCommits = 200
	now := *h
	now.tips = t
	before := h.tips.commits(h.tips.needed, h.tips.optional)
	fresh := slices.DeleteFunc(without(t.commits(t.needed, t.optional), before), h.own.Has)
	division, err := scratch.Divide(ctx, fresh, slices.Concat(h.held.IDs, before))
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
		if now.growth, err = h.growthBy(ctx, scratch, added, parents); now.growth == nil {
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

// growthBy lists what some commits add. It returns nil if that takes a walk of the history.
func (h *History) growthBy(ctx context.Context, scratch *gitops.Scratch, commits, parents []gitops.ID) (*growth, error) {
	named, ok, err := scratch.Introduced(ctx, commits)
	if !ok {
		return nil, err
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

package gitstate

import (
	"context"
	"maps"
	"slices"

	"github.com/tuck/tuck/gitops"
)

// Essential returns the history less what only reflogs name, as if the remote also held some more commits.
func (h *History) Essential(ctx context.Context, scratch *gitops.Scratch, more []gitops.ID) (*History, error) {
	t := h.tips
	t.optional = nil
	essential, err := divide(ctx, scratch, h.repository, t, OnRemote{gitops.Distinct(h.held.IDs, more), h.held.Tags})
	essential.Staged, essential.StagedBytes, essential.Pointers = h.Staged, h.StagedBytes, h.Pointers
	return &essential, err
}

// Affordable returns sent, and the unsent commits that together take no more than room with all that they lead to. It
// weighs each, and so looks only at a short history.
func (h *History) Affordable(ctx context.Context, scratch *gitops.Scratch, sent []gitops.ID, room int64) ([]gitops.ID, error) {
	const mostCommits = 50
	sent, _, err := scratch.Partition(ctx, sent)
	if err != nil {
		return nil, err
	}
	division, err := scratch.Divide(ctx, h.tips.commits(h.tips.needed), gitops.Distinct(h.held.IDs, sent))
	if err != nil || len(division.Own) > mostCommits {
		return sent, err
	}
	for _, commit := range slices.Sorted(maps.Keys(division.Own)) {
		bytes, err := scratch.Weigh(ctx, gitops.Reach{Tips: []gitops.ID{commit}, Prerequisites: gitops.Distinct(h.Prerequisites, division.Boundary), Sent: sent})
		if err != nil {
			return nil, err
		}
		if bytes <= room {
			sent, room = append(sent, commit), room-bytes
		}
	}
	return sent, nil
}

// Cut goes back to the commits that the remote or the store has, for a history that cannot be sent. Sent are objects
// that the store has with all that they lead to. It returns that history, and the repository with each checkout on top
// of its last commit in it.
func (h *History) Cut(ctx context.Context, scratch *gitops.Scratch, sent []gitops.ID) (*History, *Repository, error) {
	sent, _, err := scratch.Partition(ctx, sent)
	if err != nil {
		return nil, nil, err
	}
	safe := gitops.Distinct(h.held.IDs, sent)
	division, err := scratch.Divide(ctx, h.tips.commits(h.tips.needed), safe)
	if err != nil {
		return nil, nil, err
	}
	t := tips{wanted: h.tips.wanted, targets: maps.Clone(h.tips.targets)}
	t.needed = gitops.Distinct(division.Boundary, slices.DeleteFunc(slices.Clone(h.tips.needed), func(id gitops.ID) bool {
		return t.targets[id].Type != gitops.Commit || division.Own[t.targets[id].ID]
	}))
	for _, id := range division.Boundary {
		t.targets[id] = gitops.Info{ID: id, Type: gitops.Commit}
	}
	r := &Repository{Shallow: h.repository.Shallow, Checkouts: slices.Clone(h.repository.Checkouts)}
	for i, c := range r.Checkouts {
		if !division.Own[c.Head] {
			continue
		}
		own, err := scratch.Divide(ctx, []gitops.ID{c.Head}, safe)
		if err != nil {
			return nil, nil, err
		}
		if r.Checkouts[i], err = c.OnTopOf(ctx, scratch, append(own.Boundary, "")[0]); err != nil {
			return nil, nil, err
		}
	}
	cut, err := divide(ctx, scratch, r, t, h.held)
	return &cut, r, err
}

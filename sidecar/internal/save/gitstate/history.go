package gitstate

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tuck/tuck/gitops"
)

// OnRemote is what a remote holds for good.
type OnRemote struct {
	// IDs are those of its objects that are here too, sorted.
	IDs []gitops.ID
	// Tags maps each of its tags' refs to its value.
	Tags map[string]gitops.ID
}

// History is a repository's objects, divided between a snapshot and the remote. Each list of IDs is sorted.
type History struct {
	// Needed must be in the snapshot, with all that they lead to. Optional are named only by reflogs and the like.
	Needed, Optional []gitops.ID
	// Prerequisites are where that history meets the remote's.
	Prerequisites []gitops.ID
	// Wanted are fetched at a restore if they can be.
	Wanted []gitops.ID
	// Depth is how deep a fetch must go, in a shallow clone.
	Depth int
	// NeededBytes and OptionalBytes are the sizes on disk of what Needed and Optional lead to.
	NeededBytes, OptionalBytes int64
	// Staged are the blobs that the indexes name and HEAD lacks.
	Staged      []Object
	StagedBytes int64
	// Pointers name the content under lfs.storage that Needed and Staged lead to.
	Pointers []gitops.Pointer

	repository *Repository
	held       OnRemote
	tips       tips
	// own are the commits that the remote lacks, and boundary are their parents that it has.
	own      gitops.IDSet
	boundary []gitops.ID
	growth   *growth
}

// Object is one of the repository's objects, with its size on disk.
type Object struct {
	gitops.Named
	Bytes int64
}

// Divide returns the history of a repository whose remote holds what is given. Last may be nil.
func (r *Repository) Divide(ctx context.Context, scratch *gitops.Scratch, held OnRemote, last *History) (_ *History, err error) {
	if last == nil || !slices.Equal(last.repository.Shallow, r.Shallow) || last.repository.Git().Format != r.Git().Format {
		last = &History{}
	}
	sameHeld := last.repository != nil && slices.Equal(last.held.IDs, held.IDs) && maps.Equal(last.held.Tags, held.Tags)
	if sameHeld && last.repository == r {
		return last, nil
	}
	h := *last
	if !sameHeld || !slices.EqualFunc(last.repository.Checkouts, r.Checkouts, func(a, b *Checkout) bool { return a.Facts == b.Facts }) {
		t, err := r.gatherTips(ctx, scratch, held.Tags, last.tips)
		if err != nil {
			return nil, err
		}
		grown := false
		if sameHeld {
			h, grown, err = last.grow(ctx, scratch, r, t)
		}
		if err == nil && !grown {
			h, err = divide(ctx, scratch, r, t, held)
		}
		if err != nil {
			return nil, err
		}
	}
	h.repository = r
	if err := h.gatherStaged(ctx, scratch, last.Staged); err != nil {
		return nil, err
	}
	return &h, h.gatherPointers(ctx, scratch)
}

// divide walks and weighs all of the history that the remote lacks.
func divide(ctx context.Context, scratch *gitops.Scratch, r *Repository, t tips, held OnRemote) (History, error) {
	division, err := scratch.Divide(ctx, t.commits(t.needed, t.optional), held.IDs)
	if err != nil {
		return History{}, err
	}
	h := History{repository: r, held: held, tips: t, own: gitops.NewIDSet(slices.Collect(maps.Keys(division.Own))), boundary: gitops.Distinct(division.Boundary)}
	if err := h.sortTips(ctx, scratch); err != nil {
		return History{}, err
	}
	if h.NeededBytes, err = scratch.Weigh(ctx, gitops.Reach{Tips: h.Needed, Prerequisites: h.Prerequisites}); err != nil {
		return History{}, err
	}
	return h, h.weighOptional(ctx, scratch)
}

func (h *History) weighOptional(ctx context.Context, scratch *gitops.Scratch) (err error) {
	h.OptionalBytes, err = scratch.Weigh(ctx, gitops.Reach{Tips: h.Optional, Prerequisites: h.Prerequisites, Sent: h.Needed})
	return err
}

// sortTips gives each tip to the snapshot or to the remote.
func (h *History) sortTips(ctx context.Context, scratch *gitops.Scratch) (err error) {
	h.Needed, h.Optional, h.Prerequisites, h.Wanted = nil, nil, slices.Clone(h.boundary), slices.Clone(h.tips.wanted)
	for i, id := range slices.Concat(h.tips.needed, h.tips.optional) {
		target, needed := h.tips.targets[id], i < len(h.tips.needed)
		onRemote := target.Type == gitops.Commit && !h.own.Has(target.ID)
		if onRemote && (needed || target.ID != id) {
			h.Prerequisites = append(h.Prerequisites, target.ID)
		}
		switch {
		case onRemote && target.ID == id:
			h.Wanted = append(h.Wanted, id)
		case needed:
			h.Needed = append(h.Needed, id)
		default:
			h.Optional = append(h.Optional, id)
		}
	}
	h.Prerequisites, h.Wanted = gitops.Distinct(h.Prerequisites), gitops.Distinct(h.Wanted)
	if len(h.repository.Shallow) > 0 {
		h.Depth, err = scratch.Depth(ctx, slices.Concat(h.Prerequisites, h.Wanted))
	}
	return err
}

// gatherStaged finds the blobs that only the indexes name. A partial clone may lack some, and Git may have pruned those
// that only undo a conflict's resolution.
func (h *History) gatherStaged(ctx context.Context, scratch *gitops.Scratch, last []Object) error {
	sizes := make(map[gitops.ID]int64, len(last))
	for _, blob := range last {
		sizes[blob.ID] = blob.Bytes
	}
	var staged, undo []gitops.Named
	for _, c := range h.repository.Checkouts {
		for _, e := range c.Base.Staged {
			if e.Mode != gitops.ModeGitlink && !c.Base.Objects.Has(e.ID) {
				staged = append(staged, gitops.Named{ID: e.ID, Path: e.Path})
			}
		}
		for _, id := range c.Index.UndoIDs(scratch.Format) {
			undo = append(undo, gitops.Named{ID: id})
		}
	}
	asked := append(slices.DeleteFunc(slices.Clone(staged), func(blob gitops.Named) bool { return sizes[blob.ID] > 0 }), undo...)
	answers, err := scratch.DiskSizes(ctx, asked)
	if err != nil {
		return err
	}
	for i, size := range answers {
		sizes[asked[i].ID] = size
	}
	h.Staged, h.StagedBytes = nil, 0
	for i, blob := range slices.Concat(staged, undo) {
		if size := sizes[blob.ID]; size >= 0 {
			h.Staged, h.StagedBytes = append(h.Staged, Object{blob, size}), h.StagedBytes+size
		} else if i < len(staged) && !h.repository.Partial() && blob.ID != scratch.Format.Sum(gitops.Blob, nil) {
			return fmt.Errorf("%w: %s", gitops.ErrMissing, blob.ID)
		}
	}
	return nil
}

// gatherPointers finds the LFS content that the unpushed history and the indexes name, if lfs.storage keeps it outside
// the Git directory. Other repositories may share that place, so it is not saved whole.
func (h *History) gatherPointers(ctx context.Context, scratch *gitops.Scratch) error {
	h.Pointers = nil
	if h.repository.Git().LFSStorage() == "" {
		return nil
	}
	objects, _, err := scratch.Objects(ctx, gitops.Reach{Tips: h.Needed, Prerequisites: h.Prerequisites})
	if err != nil {
		return err
	}
	for _, blob := range h.Staged {
		objects = append(objects, blob.Named)
	}
	h.Pointers, err = scratch.Pointers(ctx, objects)
	return err
}

// Held returns what the history was divided against.
func (h *History) Held() OnRemote { return h.held }

// Tips returns the objects that the snapshot must hold with all that they lead to.
func (h *History) Tips() []gitops.ID { return gitops.Distinct(h.Needed, h.Optional) }

// WithoutOptional returns the history less what only reflogs and the like name.
func (h History) WithoutOptional() *History {
	if h.OptionalBytes > 0 {
		h.growth = nil // it may hold some of them
	}
	h.Optional, h.OptionalBytes = nil, 0
	return &h
}

// WithoutStaged returns the history less what only the indexes name.
func (h History) WithoutStaged() *History {
	h.Staged, h.StagedBytes = nil, 0
	return &h
}

// Unsent lists the objects that a store lacks, each once. Has reports whether it holds an object with all that it
// leads to, and sent returns some objects of which that is so.
func (h *History) Unsent(ctx context.Context, scratch *gitops.Scratch, has func(gitops.ID) bool, sent func() []gitops.ID) ([]Object, error) {
	var objects []Object
	switch tips := slices.DeleteFunc(h.Tips(), has); {
	case len(tips) == 0:
	case h.growth != nil && !slices.ContainsFunc(h.growth.from, func(id gitops.ID) bool { return !has(id) }):
		objects = h.growth.objects
	default:
		named, absent, err := scratch.Objects(ctx, gitops.Reach{Tips: tips, Prerequisites: h.Prerequisites, Sent: sent()})
		if err == nil && len(absent) > 0 && !h.repository.Partial() {
			err = fmt.Errorf("%w: %s", gitops.ErrMissing, absent[0])
		}
		if err == nil {
			objects, err = weigh(ctx, scratch, named)
		}
		if err != nil {
			return nil, err
		}
	}
	listed := map[gitops.ID]bool{}
	return slices.DeleteFunc(slices.Concat(objects, h.Staged), func(o Object) bool {
		again := listed[o.ID]
		listed[o.ID] = true
		return again || has(o.ID)
	}), nil
}

// weigh gives each object its size, which is -1 if it is missing.
func weigh(ctx context.Context, scratch *gitops.Scratch, named []gitops.Named) ([]Object, error) {
	sizes, err := scratch.DiskSizes(ctx, named)
	objects := make([]Object, len(sizes))
	for i, size := range sizes {
		objects[i] = Object{named[i], size}
	}
	return objects, err
}

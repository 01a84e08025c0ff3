package capture

import (
	"context"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
)

// history is a repository's objects divided between the snapshot and the remote.
type history struct {
	// current is false after a change to the refs, the index or the remote's answer.
	current bool
	// needed must be in the snapshot, with all that they lead to. Optional are named only by reflogs and the like.
	needed, optional []gitops.ID
	// prerequisites are where that history meets the remote's.
	prerequisites []gitops.ID
	// wanted are fetched at a restore if they can be.
	wanted []gitops.ID
	// blobs are what the indexes name and HEAD lacks.
	blobs []gitops.Named
	// pointers name the LFS content under lfs.storage that needed and blobs lead to.
	pointers []gitops.Pointer
	depth    int
	// The sizes on disk of what needed, optional and blobs lead to.
	neededBytes, optionalBytes, blobBytes int64
}

// tips are the objects that a repository names, by how much it needs them.
type tips struct {
	needed, optional, wanted []gitops.ID
	// peeled maps each tip to the object that it leads to, past any tags.
	peeled map[gitops.ID]gitops.Info
}

// gatherTips resolves all that the Git directories name. What does not exist is left out.
func (r *repository) gatherTips(ctx context.Context) (tips, error) {
	var needed, optional, wanted []string
	for _, c := range r.checkouts {
		needed, optional = append(append(needed, c.needed...), c.head.String()), append(optional, c.optional...)
		for _, ref := range c.refs {
			switch {
			case ref.Tracking() || r.remote.answer != nil && r.remote.answer.Tags[ref.Name] == ref.ID:
				wanted = append(wanted, ref.ID.String())
			case ref.Name == "ORIG_HEAD":
				optional = append(optional, ref.ID.String())
			default:
				needed = append(needed, ref.ID.String())
			}
		}
		// Fetching a branch that has a tracking ref is no reason to upload it.
		optional = append(optional, slices.DeleteFunc(slices.Clone(c.fetched), func(name string) bool { return slices.Contains(wanted, name) })...)
	}
	t := tips{peeled: map[gitops.ID]gitops.Info{}}
	for _, list := range []*[]string{&needed, &optional} {
		slices.Sort(*list)
		*list = slices.DeleteFunc(slices.Compact(*list), func(name string) bool { return name == "" || strings.Trim(name, "0123456789abcdef") != "" })
	}
	var questions []string
	for _, name := range slices.Concat(needed, optional) {
		questions = append(questions, name, name+"^{}")
	}
	answers, err := r.scratch.Inspect(ctx, questions)
	for i := 0; i < len(answers); i += 2 {
		switch id := answers[i].ID; {
		case id == "" || answers[i+1].ID == "":
		case i/2 < len(needed):
			t.needed, t.peeled[id] = append(t.needed, id), answers[i+1]
		case t.peeled[id].ID == "":
			t.optional, t.peeled[id] = append(t.optional, id), answers[i+1]
		}
	}
	for _, name := range wanted {
		id, _ := gitops.ParseID(name)
		t.wanted = append(t.wanted, id)
	}
	return t, err
}

// commits returns the commits that the ids lead to directly.
func (t *tips) commits(ids []gitops.ID) []gitops.ID {
	var commits []gitops.ID
	for _, id := range ids {
		if t.peeled[id].Type == gitops.Commit {
			commits = append(commits, t.peeled[id].ID)
		}
	}
	return gitops.Distinct(commits)
}

// divide works out which of the tips' history a snapshot must hold, given what the remote does.
func (r *repository) divide(ctx context.Context, t tips, held []gitops.ID) (history, error) {
	division, err := r.scratch.Divide(ctx, t.commits(slices.Concat(t.needed, t.optional)), held)
	if err != nil {
		return history{}, err
	}
	h := history{prerequisites: division.Boundary, wanted: t.wanted}
	for i, id := range slices.Concat(t.needed, t.optional) {
		target, needed := t.peeled[id], i < len(t.needed)
		onRemote := target.Type == gitops.Commit && !division.Own[target.ID]
		if onRemote && (needed || target.ID != id) {
			h.prerequisites = append(h.prerequisites, target.ID)
		}
		switch {
		case onRemote && target.ID == id:
			h.wanted = append(h.wanted, id)
		case needed:
			h.needed = append(h.needed, id)
		default:
			h.optional = append(h.optional, id)
		}
	}
	h.needed, h.optional = gitops.Distinct(h.needed), gitops.Distinct(h.optional)
	h.prerequisites, h.wanted = gitops.Distinct(h.prerequisites), gitops.Distinct(h.wanted)
	if len(r.shallow) > 0 {
		h.depth, err = r.scratch.Depth(ctx, slices.Concat(h.prerequisites, h.wanted))
	}
	return h, err
}

// weigh finds the sizes of h. Where old has the same prerequisites, only what was added since is looked at.
func (r *repository) weigh(ctx context.Context, h, old *history) (err error) {
	reach := gitops.Reach{Tips: h.needed, Prerequisites: h.prerequisites}
	if slices.Equal(h.prerequisites, old.prerequisites) && len(old.needed) > 0 {
		// Commits that were undone must stop counting.
		if undone, err := r.scratch.Divide(ctx, old.needed, h.needed); err == nil && len(undone.Own) == 0 {
			reach.Sent, h.neededBytes = old.needed, old.neededBytes
		}
	}
	if !slices.Equal(reach.Tips, reach.Sent) {
		added, err := r.scratch.Weigh(ctx, reach)
		if h.neededBytes += added; err != nil {
			return err
		}
	}
	if h.optionalBytes = old.optionalBytes; !slices.Equal(h.optional, old.optional) || !slices.Equal(h.needed, old.needed) {
		h.optionalBytes, err = r.scratch.Weigh(ctx, gitops.Reach{Tips: h.optional, Prerequisites: h.prerequisites, Sent: h.needed})
	}
	return err
}

// gatherBlobs finds the blobs that only the indexes name. A partial clone may lack some, and Git may have pruned those
// that only undo a conflict's resolution.
func (r *repository) gatherBlobs(ctx context.Context, h *history) error {
	var blobs []gitops.Named
	for _, c := range r.checkouts {
		for _, e := range c.staged {
			if e.Mode != gitops.ModeGitlink && !c.inBase.Has(e.ID) {
				blobs = append(blobs, gitops.Named{ID: e.ID, Path: e.Path})
			}
		}
	}
	staged := len(blobs)
	for _, c := range r.checkouts {
		for _, id := range c.index.UndoIDs(r.git.Format) {
			blobs = append(blobs, gitops.Named{ID: id})
		}
	}
	sizes, err := r.scratch.DiskSizes(ctx, blobs)
	for i, size := range sizes {
		if size >= 0 {
			h.blobs, h.blobBytes = append(h.blobs, blobs[i]), h.blobBytes+size
		} else if i < staged && !r.partial() && blobs[i].ID != r.git.Format.Sum(gitops.Blob, nil) {
			return missing(blobs[i].ID)
		}
	}
	return err
}

func (r *repository) partial() bool {
	return r.git != nil && slices.ContainsFunc(r.git.Remotes(), func(remote gitops.Remote) bool { return remote.Filter != "" })
}

// updateHistory makes r.history current.
func (r *repository) updateHistory(ctx context.Context) error {
	if r.history.current {
		return nil
	}
	t, err := r.gatherTips(ctx)
	if err != nil {
		return err
	}
	h, err := r.divide(ctx, t, r.remote.held)
	if err != nil {
		return err
	}
	if err := r.weigh(ctx, &h, &r.history); err != nil {
		return err
	}
	if err := r.gatherBlobs(ctx, &h); err != nil {
		return err
	}
	if err := r.gatherPointers(ctx, &h); err != nil {
		return err
	}
	for _, id := range h.prerequisites {
		r.remote.confirmed[id] = true
	}
	r.history, r.history.current = h, true
	return nil
}

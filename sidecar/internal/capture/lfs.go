package capture

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// gatherPointers finds the LFS content that the unpushed history and the indexes name, if lfs.storage keeps it outside
// the Git directory. Other repositories may share that place, so it is not saved whole.
func (r *repository) gatherPointers(ctx context.Context, h *history) error {
	if r.git.LFSStorage() == "" {
		return nil
	}
	objects, _, err := r.scratch.Objects(ctx, gitops.Reach{Tips: h.needed, Prerequisites: h.prerequisites})
	if err == nil {
		h.pointers, err = r.scratch.Pointers(ctx, slices.Concat(objects, h.blobs))
	}
	return err
}

// fitStorage chooses the content under lfs.storage that goes in, and returns its size.
func (c *Capture) fitStorage(ctx context.Context, u *upload, room int64) (size int64) {
	u.storage = nil
	if len(u.repository.history.pointers) == 0 || u.truncated {
		return 0
	}
	present := slices.DeleteFunc(slices.Clone(u.repository.history.pointers), func(p gitops.Pointer) bool { return p.InStorage(u.git.LFSStorage()) == "" })
	if warning := u.askLFS(ctx, present); warning != "" {
		c.Warnings = append(c.Warnings, warning)
	}
	for _, pointer := range present {
		skip := api.Skip{Path: api.Path(pointer.InStorage(u.git.LFSStorage())), Reason: api.ReasonOverBudget, Tier: api.TierRepository, Bytes: pointer.Size}
		switch {
		case u.remote.lfs[pointer.OID]:
			u.leftToLFS = append(u.leftToLFS, pointer.Encode()...)
		case pointer.Size > c.model.MaxFile:
			skip.Reason = api.ReasonTooLarge
			c.skips = append(c.skips, skip)
		case size+pointer.Size > room:
			c.skips = append(c.skips, skip)
		default:
			u.storage, size = append(u.storage, pointer), size+pointer.Size
		}
	}
	return size
}

// withStorage adds the chosen content to the state commit's entries.
func (u *upload) withStorage(ctx context.Context, state []gitops.TreeEntry) []gitops.TreeEntry {
	var entries []gitops.TreeEntry
	known := u.storageTrees
	u.storageTrees = map[gitops.Pointer]gitops.ID{}
	for _, pointer := range u.storage {
		n := &node{name: pointer.InStorage(u.git.LFSStorage()), id: known[pointer]}
		if !u.has(n.id) && !u.staged.Has(n.id) {
			f, err := openFile(n.name)
			if err == nil {
				err = errors.Join(u.stageChunks(n, interruptible{ctx, f}, &bytes.Buffer{}, func(int64) {}), f.Close())
			}
			if err != nil {
				u.err = errors.Join(u.err, fmt.Errorf("read LFS content: %w", err))
				return state
			}
		}
		u.send(gitops.Named{ID: n.id})
		u.storageTrees[pointer] = n.id
		entries = append(entries, gitops.TreeEntry{Name: pointer.OID, Mode: gitops.ModeTree, ID: n.id})
	}
	if len(entries) == 0 {
		return state
	}
	tree := u.put(gitops.Tree, gitops.EncodeTree(entries), snapshot.LFSContentEntry)
	return append(state, gitops.TreeEntry{Name: snapshot.LFSContentEntry, Mode: gitops.ModeTree, ID: tree})
}

package gitstate

import (
	"context"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
)

// IndexCheck tells which files are known, without reading them, to hold the very bytes of their index entry. A nil one
// knows of none.
type IndexCheck struct {
	index     *gitops.Index
	commonDir string
	// exceptions are the entries whose blob is not the file's bytes. Those that point to them in LFS have a pointer.
	exceptions map[*File]*gitops.Pointer
}

// Vouch asks Git about every entry of the index that is not pristine, so it is for a worktree that has not been seen before.
// Ctime returns that of the file at a path.
func (c *Checkout) Vouch(ctx context.Context, scratch *gitops.Scratch, pristine gitops.Pristine, ctime func(rel string) int64) (*IndexCheck, error) {
	var known Base
	if pristine.Stamp != 0 {
		known, _ = newBase(ctx, scratch, c.Base, pristine.Commit, "", c.Tracked) // the commit may be gone
	}
	const batchSize = 20_000
	v := &IndexCheck{index: c.Index, commonDir: c.Repo.CommonDir, exceptions: map[*File]*gitops.Pointer{}}
	room := min(batchSize, c.Tracked.orEmpty().blobs)
	files, batch := make([]*File, 0, room), gitops.Index{Entries: make([]gitops.IndexEntry, 0, room)}
	var err error
	ask := func() {
		var vouched *gitops.Vouched
		if vouched, err = scratch.Vouch(ctx, c.Repo, &batch); err != nil {
			return
		}
		for i, f := range files {
			if id, pointer := vouched.Entry(i, int64(f.Size)); id == "" || pointer != nil {
				v.exceptions[f] = pointer
			}
		}
		files, batch.Entries = files[:0], batch.Entries[:0]
	}
	c.Tracked.Each(func(rel string, f *File) {
		if was := known.Top.find(rel); err != nil || was != nil && was.ID == f.ID && f.Stage == 0 && f.Flags == 0 && ctime(rel) == pristine.Stamp {
			return
		}
		files, batch.Entries = append(files, f), append(batch.Entries, f.entry(rel))
		if len(files) == batchSize {
			ask()
		}
	})
	if err == nil && len(files) > 0 {
		ask()
	}
	return v, err
}

// Holds reports whether a file with this status holds its entry's blob, or the LFS content that the blob points to.
func (v *IndexCheck) Holds(f *File, status tree.Status) (pointer *gitops.Pointer, ok bool) {
	if v == nil || f == nil || status.Size != int64(f.Size) || !f.Remembers(status) || !v.index.WrittenAfter(gitops.Seen(status)) {
		return nil, false
	}
	pointer, excepted := v.exceptions[f]
	return pointer, !excepted || pointer != nil && pointer.In(v.commonDir)
}

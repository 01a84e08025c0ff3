package mirror

import (
	"context"
	"errors"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// maxRecord bounds a blob that is read whole.
const maxRecord = 256 << 20

// Part is a part with its entries in the state commit.
type Part struct {
	snapshot.Part
	Repo *Repository
	// Files and Notes are the trees of its directory.
	Files, Notes gitops.ID
	// Refs, IndexDiff and Undo are those of a Git directory.
	Refs      []gitops.Ref
	IndexDiff gitops.IndexDiff
	Undo      []byte
}

// record reads the blobs in one tree of the state commit, and keeps the first failure.
type record struct {
	objects *gitops.Reader
	entries map[string]gitops.ID
	err     error
}

func readRecord(objects *gitops.Reader, tree gitops.ID) *record {
	entries, err := objects.Tree(tree)
	r := &record{objects: objects, entries: map[string]gitops.ID{}, err: err}
	for _, e := range entries {
		r.entries[e.Name] = e.ID
	}
	return r
}

func (r *record) blob(name string) (data []byte) {
	if id := r.entries[name]; id != "" && r.err == nil {
		data, r.err = r.objects.Read(id, gitops.Blob, maxRecord)
	}
	return data
}

func (r *Repository) readState(ctx context.Context) error {
	objects, err := r.Scratch.Reader(ctx)
	if err != nil {
		return err
	}
	defer objects.Close()
	tree, err := objects.TreeOf(r.State)
	if err != nil {
		return err
	}
	top := readRecord(objects, tree)
	needs, needsErr := snapshot.ParseIDs(top.blob(snapshot.NeedsEntry))
	wants, wantsErr := snapshot.ParseIDs(top.blob(snapshot.WantsEntry))
	stored := readRecord(objects, top.entries[snapshot.LFSContentEntry])
	r.Needs, r.Wants, r.Staged, r.Parts = needs, wants, top.entries[snapshot.StagedEntry], nil
	r.leftToLFS, r.lfsChunks = gitops.ParsePointers(top.blob(snapshot.LFSEntry)), stored.entries
	if err := errors.Join(top.err, stored.err, needsErr, wantsErr); err != nil {
		return err
	}
	for _, described := range r.Repository.Parts {
		p, err := r.readPart(objects, described, top.entries[described.Key])
		if err != nil {
			return err
		}
		r.Parts = append(r.Parts, p)
	}
	return nil
}

func (r *Repository) readPart(objects *gitops.Reader, described snapshot.Part, tree gitops.ID) (*Part, error) {
	entries := readRecord(objects, tree)
	p := &Part{
		Part: described, Repo: r, Files: entries.entries[snapshot.FilesEntry], Notes: entries.entries[snapshot.NotesEntry],
		IndexDiff: gitops.IndexDiff{Info: entries.blob(snapshot.IndexEntry), Flags: entries.blob(snapshot.FlagsEntry)}, Undo: entries.blob(snapshot.UndoEntry),
	}
	var err error
	p.Refs, err = gitops.ParseRefs(string(entries.blob(snapshot.RefsEntry)))
	if entries.err != nil {
		return nil, entries.err
	}
	if err != nil {
		return nil, snapshot.Unsafe("%w", err)
	}
	recorded := p.Files != ""
	if p.Commit != "" && r.Unrooted == nil {
		committed, err := objects.TreeOf(p.Commit)
		if err != nil {
			return nil, err
		}
		recorded = recorded && (p.Kind != snapshot.Worktree || committed == p.Files)
	}
	if !recorded {
		return nil, api.Errorf(api.CodeRecordIncomplete, "the snapshot does not record the files of %q", p.At.Path)
	}
	return p, nil
}

// Index returns a Git directory's index, without its files' statuses.
func (p *Part) Index(ctx context.Context) (*gitops.Index, error) {
	base := p.Commit
	if p.Bare {
		base = ""
	}
	listing, err := p.Repo.Scratch.List(ctx, base)
	if err != nil {
		return nil, Damaged(ctx, err)
	}
	return p.IndexOver(ctx, listing.Files)
}

// IndexOver is Index for a caller that has listed the files of the part's commit. It overwrites them.
func (p *Part) IndexOver(ctx context.Context, files []gitops.IndexEntry) (*gitops.Index, error) {
	entries, err := p.IndexDiff.Apply(p.Repo.Format, files)
	return &gitops.Index{Version: p.IndexVersion, Undo: p.Undo, Entries: entries}, Damaged(ctx, err)
}

// Part returns the part with a key, or nil.
func (r *Repository) Part(key string) *Part {
	for _, p := range r.Parts {
		if p.Key == key {
			return p
		}
	}
	return nil
}

// CommonDir returns the main Git directory, or nil.
func (r *Repository) CommonDir() *Part {
	for _, p := range r.Parts {
		if p.Kind == snapshot.CommonDir {
			return p
		}
	}
	return nil
}

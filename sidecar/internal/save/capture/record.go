package capture

import (
	"context"
	"maps"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// stateName stands for the path of the state commit's own tree, which is no version of a worktree's top.
const stateName = "/"

// record makes the repository's commits, sends all that they lead to, and returns its entry in the manifest. Its files
// must have been read.
func (b *bundle) record(ctx context.Context) (record snapshot.Repository, err error) {
	record = snapshot.Repository{Key: b.key, Format: b.scratch.Format, Truncated: b.truncated || b.refsElsewhere() != ""}
	var state []gitops.TreeEntry
	var worktrees []gitops.ID
	for i := range b.parts {
		part, tree := b.recordPart(&b.parts[i])
		record.Parts = append(record.Parts, part)
		state = append(state, gitops.TreeEntry{Name: part.Key, Mode: gitops.ModeTree, ID: tree})
		if part.Kind == snapshot.Worktree && !slices.Contains(worktrees, part.Commit) {
			worktrees = append(worktrees, part.Commit)
		}
	}
	if b.git != nil {
		record.Remotes, record.Shallow, record.Depth = b.describeRemotes(), b.git.Shallow, b.history.Depth
		if state, err = b.withStorage(ctx, b.withHistory(state)); err != nil {
			return record, err
		}
	}
	top := b.put(gitops.Tree, gitops.EncodeTree(state), stateName)
	record.State = b.put(gitops.Commit, gitops.EncodeCommit(top, worktrees, "tuck: state"), stateName)
	b.commits = slices.Insert(worktrees, 0, record.State)
	return record, b.err
}

func (b *bundle) withHistory(state []gitops.TreeEntry) []gitops.TreeEntry {
	staged := map[gitops.TreeEntry]bool{}
	for _, blob := range b.history.Staged {
		staged[gitops.TreeEntry{Name: blob.ID.String(), Mode: gitops.ModeFile, ID: blob.ID}] = true
	}
	state = b.withTree(state, snapshot.StagedEntry, slices.Collect(maps.Keys(staged)))
	state = b.withBlob(state, "", snapshot.NeedsEntry, snapshot.EncodeIDs(b.history.Tips()))
	state = b.withBlob(state, "", snapshot.WantsEntry, snapshot.EncodeIDs(b.history.Wanted))
	return b.withBlob(state, "", snapshot.LFSEntry, b.lfs.onServer)
}

// withBlob adds a file to the entries of the directory dir in the state commit, unless it is empty.
func (b *bundle) withBlob(entries []gitops.TreeEntry, dir, name string, data []byte) []gitops.TreeEntry {
	if len(data) == 0 {
		return entries
	}
	return append(entries, gitops.TreeEntry{Name: name, Mode: gitops.ModeFile, ID: b.put(gitops.Blob, data, paths.Join(dir, name))})
}

// withTree adds a directory to the state commit's entries, unless it is empty.
func (b *bundle) withTree(state []gitops.TreeEntry, name string, entries []gitops.TreeEntry) []gitops.TreeEntry {
	if len(entries) == 0 {
		return state
	}
	return append(state, gitops.TreeEntry{Name: name, Mode: gitops.ModeTree, ID: b.put(gitops.Tree, gitops.EncodeTree(entries), name)})
}

// recordPart returns a part's entry in the manifest, and its tree in the state commit.
func (b *bundle) recordPart(p *part) (snapshot.Part, gitops.ID) {
	top := p.folder.Encoded()
	record := snapshot.Part{
		Key: p.Key(), Kind: p.Kind, At: p.At, Mode: p.Top.Mode & 0o7777, Umask: p.folder.Setting().Umask,
		Entries: top.Entries, Bytes: top.Bytes, Rehomed: p.Root.Host != "",
	}
	// A worktree's files have the paths that they have in HEAD, so that Git finds their earlier versions.
	path := paths.Join(record.Key, snapshot.FilesEntry)
	if p.Kind == snapshot.Worktree {
		path = ""
	}
	for _, held := range p.folder.Unstored(b.has) {
		if data := p.pinned(&held.File); data != nil {
			b.put(gitops.Blob, *data, paths.Join(path, held.Rel()))
		} else {
			b.sendContent(held.Version.Content, paths.Join(path, held.Rel()))
		}
	}
	p.folder.Emit(b.has, path, paths.Join(record.Key, snapshot.NotesEntry), b.put)
	if top.Tree == "" {
		top.Tree = b.put(gitops.Tree, nil, path)
	}
	entries := []gitops.TreeEntry{{Name: snapshot.FilesEntry, Mode: gitops.ModeTree, ID: top.Tree}}
	if top.Notes != "" {
		entries = append(entries, gitops.TreeEntry{Name: snapshot.NotesEntry, Mode: gitops.ModeTree, ID: top.Notes})
	}
	if p.Kind == snapshot.Worktree {
		var parents []gitops.ID
		if p.GitDir != "" {
			gitDir := b.parts[slices.IndexFunc(b.parts, func(other part) bool { return other.Path == p.GitDir })]
			record.GitDir, parents = gitDir.Key(), gitops.Distinct([]gitops.ID{p.checkout.Base.Commit})
		}
		record.Commit = b.put(gitops.Commit, gitops.EncodeCommit(top.Tree, parents, "tuck: worktree"), "")
	} else {
		entries = b.recordCheckout(p, &record, entries)
	}
	return record, b.put(gitops.Tree, gitops.EncodeTree(entries), record.Key)
}

func (b *bundle) recordCheckout(p *part, record *snapshot.Part, entries []gitops.TreeEntry) []gitops.TreeEntry {
	c := p.checkout
	record.Commit, record.Branch, record.Operation = c.Base.Commit, api.Path(c.Branch), c.Operation
	record.IndexVersion, record.Bare = c.Index.Version, c.Repo.Bare()
	if record.Bare && !b.truncated {
		record.Commit = c.Head
	}
	entries = b.withBlob(entries, record.Key, snapshot.RefsEntry, gitops.EncodeRefs(c.Refs))
	if b.truncated {
		return entries
	}
	entries = b.withBlob(entries, record.Key, snapshot.IndexEntry, c.Base.Diff.Info)
	entries = b.withBlob(entries, record.Key, snapshot.FlagsEntry, c.Base.Diff.Flags)
	return b.withBlob(entries, record.Key, snapshot.UndoEntry, c.Index.Undo)
}

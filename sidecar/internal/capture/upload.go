package capture

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// upload is one repository's share of a capture.
type upload struct {
	*repository
	// history is the repository's, less what does not fit.
	history   history
	truncated bool
	// leftToLFS are the pointers to the content that the remote has.
	leftToLFS []byte
	// storage is the content under lfs.storage that goes in.
	storage []gitops.Pointer

	// sent is what the payloads that the capture builds on hold of the repository.
	sent []journal.Sent
	// incoming are the user's own objects that go into the bundle.
	incoming map[gitops.ID]bool
	// staged holds what tuck made or read. Verbatim holds what needs no search for deltas: chunks, and deltas that are
	// already made.
	staged, verbatim *gitops.Pack
	recent           *recent
	// part is the key of the part that is being described, if any.
	part string

	objects []gitops.Named
	listed  map[gitops.ID]bool
	// commits are the state commit, then the worktrees'.
	commits []gitops.ID
	err     error
}

func missing(id gitops.ID) error { return fmt.Errorf("%w: %s", gitops.ErrMissing, id) }

// stored reports whether a restore would have the object, and all that it leads to, without this upload's files.
func (u *upload) stored(id gitops.ID) bool {
	return slices.ContainsFunc(u.checkouts, func(c *checkout) bool { return c.inBase.Has(id) }) || u.inPayloads(id)
}

func (u *upload) inPayloads(id gitops.ID) bool {
	return len(id) == u.scratch.Format.Size() && slices.ContainsFunc(u.sent, func(s journal.Sent) bool { return gitops.IDSet(s.Objects).Has(id) })
}

func (u *upload) has(id gitops.ID) bool { return u.incoming[id] || u.stored(id) }

func (u *upload) sentTips() (tips []gitops.ID) {
	for _, s := range u.sent {
		for id := range slices.Chunk([]byte(s.Tips), u.scratch.Format.Size()) {
			tips = append(tips, gitops.ID(id))
		}
	}
	return gitops.Distinct(tips)
}

// gatherHistory lists the user's objects that the store lacks.
func (u *upload) gatherHistory(ctx context.Context) error {
	u.incoming, u.listed, u.objects, u.err = map[gitops.ID]bool{}, map[gitops.ID]bool{}, nil, nil
	reach := gitops.Reach{
		Tips:          slices.DeleteFunc(slices.Concat(u.history.needed, u.history.optional), u.inPayloads),
		Prerequisites: u.history.prerequisites, Sent: u.sentTips(),
	}
	objects, absent, err := u.scratch.Objects(ctx, reach)
	if err != nil {
		return err
	}
	if len(absent) > 0 && !u.partial() {
		return missing(absent[0])
	}
	for _, object := range slices.Concat(objects, u.history.blobs) {
		if !u.inPayloads(object.ID) && !u.incoming[object.ID] {
			u.incoming[object.ID], u.objects = true, append(u.objects, object)
		}
	}
	return nil
}

// send lists an object that is staged.
func (u *upload) send(object gitops.Named) {
	if !u.listed[object.ID] && !u.has(object.ID) {
		u.listed[object.ID], u.objects = true, append(u.objects, object)
	}
}

// put stages and lists an object. A failure is kept in u.err.
func (u *upload) put(t gitops.Type, data []byte, path string) gitops.ID {
	id, _, err := u.stage(u.part+path, t, data)
	if u.send(gitops.Named{ID: id, Path: path}); u.err == nil {
		u.err = err
	}
	return id
}

// describe makes the repository's commits, and returns its record. Its parts must be built.
func (u *upload) describe(ctx context.Context, m *Model) (snapshot.Repository, error) {
	record := snapshot.Repository{Key: u.key, Format: u.scratch.Format, Shallow: u.shallow, Depth: u.history.depth, Truncated: u.truncated}
	if u.git != nil {
		record.Remotes = u.describeRemotes()
	}
	var state []gitops.TreeEntry
	var worktrees []gitops.ID
	for _, p := range u.parts {
		part, tree := u.describePart(m, p)
		record.Parts = append(record.Parts, part)
		state = append(state, gitops.TreeEntry{Name: part.Key, Mode: gitops.ModeTree, ID: tree})
		if p.kind == snapshot.Worktree && !slices.Contains(worktrees, part.Commit) {
			worktrees = append(worktrees, part.Commit)
		}
	}
	staged := map[gitops.TreeEntry]bool{}
	for _, blob := range u.history.blobs {
		staged[gitops.TreeEntry{Name: blob.ID.String(), Mode: gitops.ModeFile, ID: blob.ID}] = true
	}
	if len(staged) > 0 {
		tree := u.put(gitops.Tree, gitops.EncodeTree(slices.Collect(maps.Keys(staged))), snapshot.StagedEntry)
		state = append(state, gitops.TreeEntry{Name: snapshot.StagedEntry, Mode: gitops.ModeTree, ID: tree})
	}
	state = u.withBlob(state, "", snapshot.NeedsEntry, snapshot.EncodeIDs(gitops.Distinct(u.history.needed, u.history.optional)))
	state = u.withBlob(state, "", snapshot.WantsEntry, snapshot.EncodeIDs(u.history.wanted))
	state = u.withBlob(state, "", snapshot.LFSEntry, u.leftToLFS)
	state = u.withStorage(ctx, state)
	record.State = u.put(gitops.Commit, gitops.EncodeCommit(u.put(gitops.Tree, gitops.EncodeTree(state), ""), worktrees, "tuck: state"), "")
	u.commits = slices.Insert(worktrees, 0, record.State)
	return record, u.err
}

// withBlob adds a file to the entries of the directory dir in the state commit, unless it is empty.
func (u *upload) withBlob(entries []gitops.TreeEntry, dir, name string, data []byte) []gitops.TreeEntry {
	if len(data) == 0 {
		return entries
	}
	return append(entries, gitops.TreeEntry{Name: name, Mode: gitops.ModeFile, ID: u.put(gitops.Blob, data, join(dir, name))})
}

func (u *upload) describePart(m *Model, p *part) (snapshot.Part, gitops.ID) {
	top := p.top.dir
	part := snapshot.Part{
		Key: m.key(p), Kind: p.kind, At: m.location(p), Mode: p.top.mode & 0o7777, Umask: *p.umask,
		Entries: top.entries, Bytes: top.bytes, Rehomed: p.root.host != "",
	}
	u.part = part.Key + ":"
	defer func() { u.part = "" }()
	path := join(part.Key, snapshot.FilesEntry)
	if p.kind == snapshot.Worktree {
		path = ""
	}
	u.emit(p, top, "", path, join(part.Key, snapshot.NotesEntry))
	files := top.tree
	if files == "" {
		files = u.put(gitops.Tree, nil, path)
	}
	entries := []gitops.TreeEntry{{Name: snapshot.FilesEntry, Mode: gitops.ModeTree, ID: files}}
	if top.notes != "" {
		entries = append(entries, gitops.TreeEntry{Name: snapshot.NotesEntry, Mode: gitops.ModeTree, ID: top.notes})
	}
	if p.kind == snapshot.Worktree {
		var parents []gitops.ID
		if p.gitDir != "" {
			part.GitDir, parents = m.key(p.git.dir), gitops.Distinct([]gitops.ID{p.git.base})
		}
		part.Commit = u.put(gitops.Commit, gitops.EncodeCommit(files, parents, "tuck: worktree"), "")
	} else {
		entries = u.describeCheckout(p.git, &part, entries)
	}
	return part, u.put(gitops.Tree, gitops.EncodeTree(entries), part.Key)
}

func (u *upload) describeCheckout(c *checkout, part *snapshot.Part, entries []gitops.TreeEntry) []gitops.TreeEntry {
	part.Commit, part.Branch, part.Operation, part.IndexVersion = c.base, api.Path(c.branch), c.operation, c.index.Version
	if part.Bare = c.repo.Bare(); part.Bare && !u.truncated {
		part.Commit = c.head
	}
	entries = u.withBlob(entries, part.Key, snapshot.RefsEntry, gitops.EncodeRefs(c.refs))
	if u.truncated {
		return entries
	}
	entries = u.withBlob(entries, part.Key, snapshot.IndexEntry, c.diff.Info)
	entries = u.withBlob(entries, part.Key, snapshot.FlagsEntry, c.diff.Flags)
	return u.withBlob(entries, part.Key, snapshot.UndoEntry, c.index.Undo)
}

// bundle describes the upload as the next bundle after a chain.
func (u *upload) bundle(chain []snapshot.Payload) snapshot.Bundle {
	known := snapshot.Prerequisites(chain, u.key)
	return snapshot.Bundle{
		Repository: u.key, Commits: u.commits,
		Prerequisites: slices.DeleteFunc(slices.Clone(u.history.prerequisites), func(id gitops.ID) bool { return slices.Contains(known, id) }),
	}
}

// write writes the bundle that follows a chain. The staged objects stay, under the payload's name, for later deltas.
func (u *upload) write(ctx context.Context, w io.Writer, chain []snapshot.Payload, payload string) error {
	if err := u.staged.Install(payload); err != nil {
		return err
	}
	b := gitops.Bundle{
		Refs:          []gitops.Ref{{Name: "refs/tuck/state", ID: u.commits[0]}},
		Prerequisites: slices.Clone(u.history.prerequisites),
		Objects:       slices.DeleteFunc(slices.Clone(u.objects), func(o gitops.Named) bool { return u.verbatim.Has(o.ID) }),
		Verbatim:      u.verbatim,
	}
	if len(u.commits) > 1 {
		b.Refs = append(b.Refs, gitops.Ref{Name: "refs/tuck/worktree", ID: u.commits[1]})
	}
	if earlier := snapshot.Bundles(chain, u.key); len(earlier) > 0 {
		b.Bases = slices.Clone(earlier[len(earlier)-1].Commits)
		b.Prerequisites = append(b.Prerequisites, b.Bases[0])
	}
	for _, c := range u.checkouts {
		if c.base != "" && !u.incoming[c.base] {
			b.Bases = append(b.Bases, c.base)
		}
	}
	// A partial clone's restore has no file of the remote's yet when it applies a bundle.
	if b.Bases = append(b.Bases, u.history.prerequisites...); u.partial() {
		b.Bases = nil
	}
	return u.scratch.WriteBundle(ctx, w, b)
}

// record returns what the journal should remember of the upload.
func (u *upload) record(payload, version string) journal.Sent {
	ids := u.verbatim.IDs()
	for _, object := range u.objects {
		ids = append(ids, object.ID)
	}
	tips := gitops.NewIDSet(slices.Concat(u.history.needed, u.history.optional))
	return journal.Sent{Payload: payload, Repository: u.key, Version: version, Objects: string(gitops.NewIDSet(ids)), Tips: string(tips)}
}

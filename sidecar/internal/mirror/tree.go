package mirror

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Tree shows a snapshot as one tree of absolute paths, in which each part stands at its place. It reads a directory only
// when asked for it, so a comparison costs what differs. It must be closed.
type Tree struct {
	*Mirror
	// Placed has the parts by their paths.
	Placed map[string]*Part

	// tops has the nodes of the parts whose directories were edited.
	tops     map[string]*Node
	readers  map[string]*gitops.Reader
	contents map[*Part]*Contents
	listings map[string]Listing
	// listed counts the entries that have been read of each part.
	listed map[*Part]int64
	// linked has the names of each file that has several. It is nil until it is needed.
	linked map[uint64][]string
}

// Node is an entry at a path in a [Tree]. Its methods take nil for an absent one.
type Node struct {
	*Entry
	// Part is nil for a directory that only leads to a part. Rel is the node's path in the part.
	Part *Part
	Rel  string
}

// IsDir reports whether the node is a directory.
func (n *Node) IsDir() bool { return n != nil && n.Entry.IsDir() }

// InGitDir reports whether the node is a Git directory, or lies in one.
func (n *Node) InGitDir() bool { return n != nil && n.Part != nil && n.Part.Kind != snapshot.Worktree }

// IsGitDir reports whether the node is a Git directory.
func (n *Node) IsGitDir() bool { return n.InGitDir() && n.Rel == "" }

// Listing is one directory.
type Listing struct {
	Nodes   map[string]*Node
	Omitted map[string]api.Reason
}

// Tree places each part where place says, and leaves out those for which it returns "".
func (m *Mirror) Tree(place func(*Mirror, *Part) string) *Tree {
	t := &Tree{
		Mirror: m, Placed: map[string]*Part{}, readers: map[string]*gitops.Reader{},
		contents: map[*Part]*Contents{}, listings: map[string]Listing{}, listed: map[*Part]int64{},
	}
	for _, r := range m.Repos {
		for _, p := range r.Parts {
			if path := place(m, p); path != "" {
				t.Placed[path] = p
			}
		}
	}
	return t
}

// Edit returns a copy of the tree to change with [Tree.Put], which describes itself as another snapshot. It lasts until the
// original is closed.
func (t *Tree) Edit(as *Mirror) *Tree {
	copied := *t
	copied.Mirror, copied.linked, copied.listed = as, nil, map[*Part]int64{}
	copied.Placed, copied.listings, copied.tops = maps.Clone(t.Placed), maps.Clone(t.listings), map[string]*Node{}
	maps.Copy(copied.tops, t.tops)
	return &copied
}

// Put says what is at a path, and returns the node for the listing of its directory. If that is a directory too, it gets a
// listing of its own. Nodes may come from any snapshot that was opened in the same cache.
func (t *Tree) Put(path string, n *Node, l Listing) *Node {
	delete(t.Placed, path)
	if !n.IsDir() {
		return n
	}
	entry := *n.Entry
	entry.ID, entry.Notes = edited, edited // so that it equals no stored directory
	n, t.listings[path] = &Node{Entry: &entry, Part: n.Part, Rel: n.Rel}, l
	if n.Part != nil && n.Rel == "" {
		t.Placed[path], t.tops[path] = n.Part, n
	}
	return n
}

// OnDisk returns where a part is on this machine now, or "". A Git directory outside the roots is found through its worktree.
func (places Places) OnDisk(m *Mirror, p *Part) string {
	path := places.Path(m.Manifest, p.At)
	if !p.Rehomed || path == "" {
		return path
	}
	gitDir, found := gitops.GitDirOf(filepath.Dir(path))
	switch {
	case !found || gitDir == path || filepath.Base(path) != ".git":
		return ""
	case p.Kind == snapshot.CommonDir:
		return gitops.CommonDir(gitDir)
	}
	return gitDir
}

// Close ends the Git processes that read the tree.
func (t *Tree) Close() {
	for _, reader := range t.readers {
		reader.Close()
	}
}

// Reader returns a reader of a part's objects, which the tree closes.
func (t *Tree) Reader(ctx context.Context, p *Part) (reader *gitops.Reader, err error) {
	reader = t.readers[p.Repo.Key]
	if reader == nil {
		if reader, err = p.Repo.Scratch.Reader(ctx); err == nil {
			t.readers[p.Repo.Key] = reader
		}
	}
	return reader, err
}

// ContentsOf returns what reads a part's files.
func (t *Tree) ContentsOf(p *Part) *Contents {
	if t.contents[p] == nil {
		t.contents[p] = p.Contents()
	}
	return t.contents[p]
}

// Copy writes a file's content, or a link's target.
func (t *Tree) Copy(ctx context.Context, n *Node, w io.Writer) error {
	reader, err := t.Reader(ctx, n.Part)
	if err != nil {
		return err
	}
	return t.ContentsOf(n.Part).Copy(reader, n.Entry, w)
}

// Top returns the part at a path, or nil.
func (t *Tree) Top(path string) *Node {
	if p := t.Placed[path]; p != nil {
		return cmp.Or(t.tops[path], &Node{Entry: p.Top(), Part: p})
	}
	return nil
}

// towardParts returns the names in a directory that are parts, or lead to some.
func (t *Tree) towardParts(dir string) (names []string) {
	for path := range t.Placed {
		if rest, beneath := strings.CutPrefix(path, dir+"/"); beneath {
			name, _, _ := strings.Cut(rest, "/")
			names = append(names, name)
		}
	}
	return names
}

// List returns what is in a directory. Anything else holds nothing.
func (t *Tree) List(ctx context.Context, path string, dir *Node) (Listing, error) {
	if !dir.IsDir() {
		return Listing{}, nil
	}
	l, known := t.listings[path]
	if known {
		return l, nil
	}
	l = Listing{Nodes: map[string]*Node{}, Omitted: map[string]api.Reason{}}
	if dir.Part != nil {
		reader, err := t.Reader(ctx, dir.Part)
		if err != nil {
			return l, err
		}
		entries, omitted, err := dir.Part.List(reader, dir.Entry)
		if err != nil {
			return l, Damaged(ctx, err)
		}
		if t.listed[dir.Part] += int64(len(entries)); t.listed[dir.Part] > dir.Part.Entries {
			return l, snapshot.Unsafe("it has more than the %d files that it claims", dir.Part.Entries)
		}
		for _, e := range entries {
			l.Nodes[e.Name] = &Node{Entry: e, Part: dir.Part, Rel: filepath.Join(dir.Rel, e.Name)}
		}
		for _, omission := range append(omitted, dir.reportedOmissions()...) {
			l.Omitted[string(omission.Name)] = omission.Reason
		}
	}
	for _, name := range t.towardParts(path) {
		if top := t.Top(path + "/" + name); top != nil {
			l.Nodes[name] = top
		} else if !l.Nodes[name].IsDir() {
			l.Nodes[name] = &Node{Entry: &Entry{Kind: fs.ModeDir, Perm: 0o755}}
		}
	}
	t.listings[path] = l
	return l, nil
}

// reportedOmissions stands in for the notes of a snapshot from before they named what was left out.
func (n *Node) reportedOmissions() (omissions []snapshot.Omission) {
	m := n.Part.Repo.manifest
	if m.NamesOmissions() {
		return nil
	}
	here := filepath.Clean(string(m.Roots[n.Part.At.Root].Name(filepath.Join(string(n.Part.At.Path), n.Rel))))
	for _, skip := range m.Skipped.Entries {
		if path := string(skip.Path); filepath.Dir(path) == here {
			omissions = append(omissions, snapshot.Omission{Name: api.Path(filepath.Base(path)), Reason: skip.Reason})
		}
	}
	return omissions
}

// Vague reports whether the snapshot left out paths that it does not name.
func (t *Tree) Vague() bool { return !t.NamesOmissions() && len(t.Skipped.Entries) < t.Skipped.Count }

// Find returns the Node at a path, or nil.
func (t *Tree) Find(ctx context.Context, path string) (*Node, error) {
	if top := t.Top(path); top != nil || path == "/" {
		return top, nil
	}
	dir, err := t.Find(ctx, filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	l, err := t.List(ctx, filepath.Dir(path), dir)
	return l.Nodes[filepath.Base(path)], err
}

// NamesOf returns all the names of a file, sorted, or nil if the snapshot has just the one.
func (t *Tree) NamesOf(ctx context.Context, file *Node) ([]string, error) {
	if file == nil || file.Link == 0 {
		return nil, nil
	}
	if t.linked == nil {
		t.linked = map[uint64][]string{}
		for path, p := range t.Placed {
			if p.Kind != snapshot.Worktree {
				continue
			}
			if err := t.findLinked(ctx, path, t.Top(path)); err != nil {
				return nil, err
			}
		}
	}
	names := t.linked[file.Link]
	if slices.Sort(names); len(names) < 2 {
		return nil, nil
	}
	return names, nil
}

func (t *Tree) findLinked(ctx context.Context, path string, dir *Node) error {
	l, err := t.List(ctx, path, dir)
	for name, n := range l.Nodes {
		switch {
		case err != nil || n.Part == nil || n.Rel == "":
		case n.IsDir() && n.Notes != "":
			err = t.findLinked(ctx, path+"/"+name, n)
		case n.Link != 0:
			t.linked[n.Link] = append(t.linked[n.Link], path+"/"+name)
		}
	}
	return err
}

// edited stands for the objects of a directory that [Tree.Put] has changed.
const edited gitops.ID = "edited"

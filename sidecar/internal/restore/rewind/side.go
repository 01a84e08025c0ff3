package rewind

import (
	"context"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// side is one of the two snapshots, seen as one tree of absolute paths in which each part stands at its place. It
// reads a directory only when asked for it, so a comparison costs what differs.
type side struct {
	*mirror.Mirror
	// parts are by the path at which each lies on this machine.
	parts    map[string]*mirror.Part
	readers  map[string]*gitops.Reader
	contents map[*mirror.Part]*mirror.Contents
	listings map[string]listing
	// linked has the names of each file that has several. It is nil until it is needed.
	linked map[uint64][]string
}

// node is an entry at a path. One that only leads to a part has no part of its own.
type node struct {
	*mirror.Entry
	part *mirror.Part
	// rel is its path in the part.
	rel string
}

func (n *node) isDir() bool { return n != nil && n.IsDir() }

func (n *node) inGitDir() bool { return n != nil && n.part != nil && n.part.Kind != snapshot.Worktree }

func (n *node) isGitDir() bool { return n.inGitDir() && n.rel == "" }

// listing is one directory.
type listing struct {
	nodes   map[string]*node
	omitted map[string]api.Reason
}

func newSide(m *mirror.Mirror, places mirror.Places) *side {
	s := &side{
		Mirror: m, parts: map[string]*mirror.Part{}, readers: map[string]*gitops.Reader{},
		contents: map[*mirror.Part]*mirror.Contents{}, listings: map[string]listing{},
	}
	for _, r := range m.Repos {
		for _, p := range r.Parts {
			if path := placeOf(m, p, places); path != "" {
				s.parts[path] = p
			}
		}
	}
	return s
}

// placeOf returns where a part is here, or "". A Git directory outside the roots is found through its worktree.
func placeOf(m *mirror.Mirror, p *mirror.Part, places mirror.Places) string {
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

func (s *side) close() {
	for _, reader := range s.readers {
		reader.Close()
	}
}

func (s *side) reader(ctx context.Context, p *mirror.Part) (reader *gitops.Reader, err error) {
	reader = s.readers[p.Repo.Key]
	if reader == nil {
		if reader, err = p.Repo.Scratch.Reader(ctx); err == nil {
			s.readers[p.Repo.Key] = reader
		}
	}
	return reader, err
}

func (s *side) contentsOf(p *mirror.Part) *mirror.Contents {
	if s.contents[p] == nil {
		s.contents[p] = p.Contents()
	}
	return s.contents[p]
}

// copy writes a file's content, or a link's target.
func (s *side) copy(ctx context.Context, n *node, w io.Writer) error {
	reader, err := s.reader(ctx, n.part)
	if err != nil {
		return err
	}
	return s.contentsOf(n.part).Copy(reader, n.Entry, w)
}

// top returns the part at a path, or nil.
func (s *side) top(path string) *node {
	if p := s.parts[path]; p != nil {
		return &node{Entry: p.Top(), part: p}
	}
	return nil
}

// towardParts returns the names in a directory that are parts, or lead to some.
func (s *side) towardParts(dir string) (names []string) {
	for path := range s.parts {
		if rest, beneath := strings.CutPrefix(path, dir+"/"); beneath {
			name, _, _ := strings.Cut(rest, "/")
			names = append(names, name)
		}
	}
	return names
}

// list returns what is in a directory. Anything else holds nothing.
func (s *side) list(ctx context.Context, path string, dir *node) (listing, error) {
	l, known := s.listings[path]
	if known || !dir.isDir() {
		return l, nil
	}
	l = listing{nodes: map[string]*node{}, omitted: map[string]api.Reason{}}
	if dir.part != nil {
		reader, err := s.reader(ctx, dir.part)
		if err != nil {
			return l, err
		}
		entries, omitted, err := dir.part.List(reader, dir.Entry)
		if err != nil {
			return l, mirror.Damaged(ctx, err)
		}
		for _, e := range entries {
			l.nodes[e.Name] = &node{Entry: e, part: dir.part, rel: filepath.Join(dir.rel, e.Name)}
		}
		for _, omission := range append(omitted, s.reportedOmissions(dir)...) {
			l.omitted[string(omission.Name)] = omission.Reason
		}
	}
	for _, name := range s.towardParts(path) {
		if top := s.top(path + "/" + name); top != nil {
			l.nodes[name] = top
		} else if !l.nodes[name].isDir() {
			l.nodes[name] = &node{Entry: &mirror.Entry{Kind: fs.ModeDir, Perm: 0o755}}
		}
	}
	s.listings[path] = l
	return l, nil
}

// reportedOmissions stands in for the notes of a snapshot from before they named what was left out.
func (s *side) reportedOmissions(dir *node) (omissions []snapshot.Omission) {
	if s.NamesOmissions() {
		return nil
	}
	here := filepath.Clean(string(s.Roots[dir.part.At.Root].Name(filepath.Join(string(dir.part.At.Path), dir.rel))))
	for _, skip := range s.Skipped.Entries {
		if path := string(skip.Path); filepath.Dir(path) == here {
			omissions = append(omissions, snapshot.Omission{Name: api.Path(filepath.Base(path)), Reason: skip.Reason})
		}
	}
	return omissions
}

// vague reports whether the snapshot left out paths that it does not name.
func (s *side) vague() bool { return !s.NamesOmissions() && len(s.Skipped.Entries) < s.Skipped.Count }

// find returns the node at a path, or nil.
func (s *side) find(ctx context.Context, path string) (*node, error) {
	if top := s.top(path); top != nil || path == "/" {
		return top, nil
	}
	dir, err := s.find(ctx, filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	l, err := s.list(ctx, filepath.Dir(path), dir)
	return l.nodes[filepath.Base(path)], err
}

// namesOf returns all the names of a file, sorted, or nil if the snapshot has just the one.
func (s *side) namesOf(ctx context.Context, file *node) ([]string, error) {
	if file == nil || file.Link == 0 {
		return nil, nil
	}
	if s.linked == nil {
		s.linked = map[uint64][]string{}
		for path, p := range s.parts {
			if p.Kind != snapshot.Worktree {
				continue
			}
			if err := s.findLinked(ctx, path, s.top(path)); err != nil {
				return nil, err
			}
		}
	}
	names := s.linked[file.Link]
	if slices.Sort(names); len(names) < 2 {
		return nil, nil
	}
	return names, nil
}

func (s *side) findLinked(ctx context.Context, path string, dir *node) error {
	l, err := s.list(ctx, path, dir)
	for name, n := range l.nodes {
		switch {
		case err != nil || n.part != dir.part:
		case n.isDir() && n.Notes != "":
			err = s.findLinked(ctx, path+"/"+name, n)
		case n.Link != 0:
			s.linked[n.Link] = append(s.linked[n.Link], path+"/"+name)
		}
	}
	return err
}

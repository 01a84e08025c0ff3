package capture

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"sync"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// part is a worktree or a Git directory, less the parts inside it.
type part struct {
	kind snapshot.PartKind
	path string
	root *root
	top  *node
	// fresh means that its files have not been matched with the journal and the index yet.
	fresh bool
	// touched means that a node has changed since a Git directory was last read.
	touched    bool
	umask      *uint32
	repository *repository
	// closed are the directories that rules leave out.
	closed map[*node]bool
	// kept are the earlier versions that stand in for files that are left out.
	kept map[*node]version

	// gitDir is where a worktree's Git directory is, and git is its state.
	gitDir         string
	git            *checkout
	ignoresChanged bool
	// sources are the paths that look like caches, but have tracked files and are not ignored.
	sources  map[string]bool
	pointers map[*node]gitops.Pointer
	// copied has the sizes of live databases' copies.
	copied map[*node]int64
	// removed has, for a config file's node, the keys whose secrets were scrubbed.
	removed sync.Map

	// pinned holds a Git directory's files as they were when Git was asked about them.
	pinned      map[*node][]byte
	indexOnDisk gitops.Seen
}

// version is a file's content in a snapshot.
type version struct {
	id   gitops.ID
	form snapshot.Form
	size int64
	// mtime is set for one that HEAD lacks.
	mtime *int64
}

// tracks reports whether the index has a worktree's path, or something beneath it.
func (p *part) tracks(rel string) bool {
	return p.git != nil && p.git.index != nil && (p.git.index.Find(rel) != nil || p.git.index.Beneath(rel))
}

// location says where the part is restored.
func (m *Model) location(p *part) snapshot.Location {
	rel, _ := beneath(p.path, p.root.path)
	if p.root.host == "" {
		return snapshot.Location{Root: p.root.index, Path: api.Path(rel)}
	}
	host := m.parts[p.root.host]
	if own, ok := beneath(p.path, host.gitDir); ok {
		rel = own
	}
	at := m.location(host)
	at.Path = api.Path(path.Join(string(at.Path), ".git", rel))
	return at
}

// name returns how reports name a location.
func (m *Model) name(at snapshot.Location, rel string) api.Path {
	return m.Roots[at.Root].Name(path.Join(string(at.Path), rel))
}

// key names a part in a way that a restore to another path does not change.
func (m *Model) key(p *part) string {
	return snapshot.KeyOf(string(p.kind) + ":" + string(m.name(m.location(p), "")))
}

// link makes sure that each worktree's Git directories are parts, and that no other directory is taken for one.
func (m *Model) link(ctx context.Context) error {
	const mostSteps = 1000
	for range mostSteps {
		s := m.newScan(ctx)
		if !m.relinkWorktrees(s) && !m.findGitDir(s) && !m.dropUnhosted(s) {
			return nil
		}
		if _, err := s.finish(); err != nil {
			return err
		}
	}
	return errRaced
}

// relinkWorktrees rescans the directories that have gained or lost a usable .git.
func (m *Model) relinkWorktrees(s *scan) (changed bool) {
	for _, dir := range slices.Sorted(maps.Keys(m.dotGits)) {
		n := m.lookup(dir)
		if n != nil && n.dir != nil && !m.classify(n.parent, dir).fits(n) {
			s.scanNode(n, true)
			changed = true
		} else if n == nil || n.child(".git") == nil {
			delete(m.dotGits, dir)
		}
	}
	return changed
}

// findGitDir scans the first Git directory that a part needs and that is not a part yet.
func (m *Model) findGitDir(s *scan) (changed bool) {
	for _, p := range m.sortedParts() {
		var needed []string
		switch {
		case p.kind == snapshot.LinkedDir:
			needed = []string{gitops.CommonDir(p.path)}
		case p.gitDir != "":
			needed = []string{gitops.CommonDir(p.gitDir), p.gitDir}
		}
		for _, dir := range needed {
			if found := m.parts[dir]; found == nil || found.kind == snapshot.Worktree {
				m.addGitDir(s, p, dir)
				return true
			}
		}
	}
	return false
}

func (m *Model) addGitDir(s *scan, needer *part, dir string) {
	m.gitDirs[dir] = true
	if n, rest := m.nearest(dir); n != nil {
		s.scanNode(n, rest != "")
	}
	if found := m.parts[dir]; found != nil && found.kind != snapshot.Worktree {
		return
	}
	if needer.kind != snapshot.Worktree || m.foreign(dir) || !gitops.IsGitDir(dir) || gitops.CommonDir(dir) != dir {
		m.giveUp(s, gitops.CommonDir(needer.gitPath()), fmt.Sprintf("its Git directory %q cannot be saved as one", dir))
		return
	}
	r := &root{path: dir, host: needer.path}
	m.roots = append(m.roots, r)
	s.scanRoot(r, true)
}

func (p *part) gitPath() string {
	if p.kind == snapshot.Worktree {
		return p.gitDir
	}
	return p.path
}

// giveUp has a repository saved as plain files, until something in its Git directory changes.
func (m *Model) giveUp(s *scan, commonDir, why string) {
	m.unusable[commonDir] = why
	for _, p := range m.sortedParts() {
		if !p.top.is(detached) && p.gitPath() != "" && gitops.CommonDir(p.gitPath()) == commonDir {
			s.scanNode(p.top, true)
		}
	}
}

// dropUnhosted forgets the outside Git directories that no worktree uses any more.
func (m *Model) dropUnhosted(s *scan) (changed bool) {
	m.roots = slices.DeleteFunc(m.roots, func(r *root) bool {
		if host := m.parts[r.host]; r.host == "" || host != nil && host.gitDir != "" && gitops.CommonDir(host.gitDir) == r.path {
			return false
		}
		s.remove(r.top, r.path)
		m.Watcher.Drop(r.path)
		changed = true
		return true
	})
	return changed
}

// group sorts the parts into repositories.
func (m *Model) group() []*repository {
	var repositories []*repository
	known := m.repositories
	m.repositories = map[string]*repository{}
	for _, p := range m.sortedParts() {
		anchor := p
		if p.gitPath() != "" {
			anchor = m.parts[gitops.CommonDir(p.gitPath())]
		}
		r := m.repositories[anchor.path]
		if r == nil {
			if r = known[anchor.path]; r == nil || r.anchor != anchor {
				r = &repository{anchor: anchor}
			}
			r.parts, m.repositories[anchor.path] = nil, r
			repositories = append(repositories, r)
			delete(known, anchor.path)
		}
		r.parts, p.repository = append(r.parts, p), r
	}
	for _, r := range known {
		if r.scratch != nil {
			_ = os.RemoveAll(r.scratch.Dir) // it is only a cache
		}
	}
	return repositories
}

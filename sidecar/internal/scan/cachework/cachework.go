// Package cachework finds the work inside a cache: what a person or an agent has edited or added there, and no command
// would make again.
//
// It makes one pass over a cache's statuses. Where it cannot tell, it takes a file for work, which costs only an upload.
// It knows these kinds of work:
//
//   - in node_modules, what was written after the package's install had ended;
//   - in a Python environment, what no package's record lists, or differs from that record;
//   - in Cargo's and Go's stores of sources, an edited file;
//   - in any cache, a Git repository that has commits or edits of its own.
package cachework

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
)

// Finder remembers the installs that it has seen. The zero value is ready. It is for one goroutine.
type Finder struct {
	// installs has, for each node_modules, the times at which installs ended.
	installs map[string][]int64
}

// Known is the work that an earlier search found, or a restore brought back, and the time of that in nanoseconds. It
// stays work until its package is installed again.
type Known struct {
	Paths []string
	AsOf  int64
}

// Find returns the absolute paths of the work in some caches, sorted. A directory stands for all that is in it.
func (f *Finder) Find(ctx context.Context, caches []string, known Known) ([]string, error) {
	s := &search{ctx: ctx, known: map[string]bool{}, asOf: known.AsOf}
	for _, path := range known.Paths {
		s.known[path] = true
	}
	f.Observe(caches)
	for _, dir := range caches {
		if filepath.Base(dir) == "node_modules" {
			s.nodeModules(dir, f.installs[dir])
		} else {
			s.anyCache(dir, true)
		}
	}
	// A restored path may lie in what is no cache until its install has run again.
	for _, path := range known.Paths {
		if _, there := statusOf(path); there && !slices.ContainsFunc(caches, func(dir string) bool { return paths.Within(path, dir) }) {
			s.found = append(s.found, path)
		}
	}
	return fewer(s.found, caches), context.Cause(ctx)
}

// fewer replaces paths with the directories above them, the deepest first, until a manifest can list them all.
func fewer(paths, caches []string) []string {
	const most = 1000
	depth := func(path string) int { return strings.Count(path, "/") }
	for slices.Sort(paths); len(paths) > most; {
		deepest := depth(slices.MaxFunc(paths, func(a, b string) int { return depth(a) - depth(b) }))
		shortened := false
		for i, path := range paths {
			if depth(path) == deepest && !slices.Contains(caches, filepath.Dir(path)) {
				paths[i], shortened = filepath.Dir(path), true
			}
		}
		if !shortened {
			break
		}
		paths = slices.Compact(slices.Sorted(slices.Values(paths)))
	}
	return paths
}

// search is one pass over the caches.
type search struct {
	ctx   context.Context
	known map[string]bool
	asOf  int64
	found []string
}

// list returns a directory's entries. One that cannot be read is taken for a tool's own.
func (s *search) list(dir string) []os.DirEntry {
	if s.ctx.Err() != nil {
		return nil
	}
	entries, _ := os.ReadDir(dir)
	return entries
}

func has(entries []os.DirEntry, name string) bool {
	return slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == name })
}

// anyCache searches a directory in a cache of any kind. It reads statuses only where a kind of work can lie.
func (s *search) anyCache(dir string, top bool) {
	switch entries := s.list(dir); {
	case has(entries, "pyvenv.cfg"):
		s.venv(dir, top)
	case has(entries, ".git"):
		if s.known[dir] || s.workedIn(dir) {
			s.found = append(s.found, dir)
		}
	case has(entries, ".cargo-ok"): // Cargo writes it once it has unpacked a crate
		unpacked, _ := statusOf(dir + "/.cargo-ok")
		s.files(dir, func(st tree.Times) bool { return st.Mtime > unpacked.Mtime })
	case strings.Contains(filepath.Base(dir), "@v") && has(entries, "go.mod"): // Go makes a module's files read-only
		s.files(dir, func(st tree.Times) bool { return st.Mode&0o200 != 0 })
	default:
		for _, e := range entries {
			if path := dir + "/" + e.Name(); s.known[path] {
				s.found = append(s.found, path)
			} else if e.IsDir() {
				s.anyCache(path, false)
			}
		}
	}
}

// files finds the files beneath a directory that edited selects.
func (s *search) files(dir string, edited func(tree.Times) bool) {
	for _, e := range s.list(dir) {
		path := dir + "/" + e.Name()
		if e.IsDir() {
			s.files(path, edited)
		} else if st, _ := statusOf(path); edited(st) {
			s.found = append(s.found, path)
		}
	}
}

// workedIn reports whether someone has committed, stashed or edited in a repository, unlike in a clone that a tool keeps.
func (s *search) workedIn(dir string) bool {
	gitDir, ok := gitops.GitDirOf(dir)
	if !ok {
		return false
	}
	log, _ := os.ReadFile(gitDir + "/logs/HEAD") // a tool's clone need not have one
	if _, stashed := statusOf(gitDir + "/logs/refs/stash"); stashed || commitInLog.Match(log) {
		return true
	}
	repo, err := gitops.Open(s.ctx, gitDir, dir)
	if err != nil {
		return false
	}
	index, err := repo.ReadIndex()
	if err != nil {
		return false
	}
	paths, _ := repo.Uncommitted(s.ctx, true) // untracked files there are the tool's
	return slices.ContainsFunc(paths, func(rel string) bool { return index.Find(rel) != nil })
}

var commitInLog = regexp.MustCompile(`\t(commit|am|cherry-pick|revert)[: ]`)

// statusOf lets a file's mtime stand in where the file system does not say when the file was born.
func statusOf(path string) (_ tree.Times, there bool) {
	t, there := tree.TimesOf(path)
	t.Born = cmp.Or(t.Born, t.Mtime)
	return t, there
}

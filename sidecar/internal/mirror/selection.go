package mirror

import (
	"path"
	"slices"
	"strings"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Selection narrows a diff. The zero value selects all.
type Selection struct {
	WithoutHome bool
	// Names, if any, are the files and directories to compare, as reports name them. They are clean.
	Names []string
}

func (s Selection) repositories(m *snapshot.Manifest) func(*snapshot.Repository) bool {
	return func(r *snapshot.Repository) bool {
		return !s.WithoutHome || slices.ContainsFunc(r.Parts, func(p snapshot.Part) bool { return !m.Roots[p.At.Root].InHome() })
	}
}

// beneath returns a name's path in a directory, if it is or lies in that.
func beneath(name, dir string) (rel string, inside bool) {
	switch {
	case name == dir:
		return ".", true
	case dir == ".":
		return name, !path.IsAbs(name)
	}
	return strings.CutPrefix(name, dir+"/")
}

func (s Selection) covers(name api.Path) bool {
	if s.WithoutHome && strings.HasPrefix(string(name), "~/") {
		return false
	}
	return len(s.Names) == 0 || slices.ContainsFunc(s.Names, func(dir string) bool {
		_, inside := beneath(path.Clean(string(name)), dir)
		return inside
	})
}

// inside returns the selected paths in a worktree. There are none if all of it is selected.
func (s Selection) inside(worktree api.Path) (paths []string, wanted bool) {
	if s.covers(worktree) {
		return nil, true
	}
	for _, name := range s.Names {
		if rel, inside := beneath(name, path.Clean(string(worktree))); inside && s.covers(api.Path(name)) {
			paths = append(paths, rel)
		}
	}
	return paths, len(paths) > 0
}

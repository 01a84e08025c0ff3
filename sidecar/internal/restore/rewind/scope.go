package rewind

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// compare makes the plan.
func (r *rewinding) compare(ctx context.Context) error {
	missing := r.leaveMissing()
	stuck := r.chooseGitDirs()
	compared := r.chooseTops(ctx, missing)
	p := planner{Comparison: mirror.Comparison{From: r.from, To: r.to}, chosen: r.Paths, saved: r.Saved, wholeDirs: map[string]bool{}}
	p.spared = func(path string) bool {
		return slices.Contains(missing, path) || slices.Contains(stuck, path) || slices.Contains(r.tops, path) || r.Spared(path)
	}
	for _, top := range compared {
		if err := p.compareAt(ctx, top); err != nil {
			return err
		}
	}
	inUse, err := p.keepWholes(r.tops)
	for _, path := range inUse {
		r.warn("%q did not go back, since a process has it open; stop that, and rewind again", path)
	}
	if !r.from.RecoveryPoint || !r.to.RecoveryPoint {
		r.warn("a snapshot is partial, and what it left out did not go back; `tuck show` names that")
	}
	r.plan = p.plan
	r.plan.kept = append(r.plan.kept, slices.DeleteFunc(missing, func(path string) bool { return filepath.Base(path) == ".git" })...)
	return err
}

func (r *rewinding) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

// leaveMissing returns where the repositories lie whose history could not be fetched.
func (r *rewinding) leaveMissing() (paths []string) {
	for _, s := range []*mirror.Tree{r.from, r.to} {
		for i := range s.Repositories {
			repo := &s.Repositories[i]
			if s.Missing[repo.Key] == nil {
				continue
			}
			r.warn("%q did not go back: %v", s.NameOf(repo), s.Missing[repo.Key])
			for _, part := range repo.Parts {
				if path := r.Places.Path(s.Manifest, part.At); path != "" {
					paths = append(paths, path)
				}
			}
		}
	}
	return paths
}

// chooseGitDirs finds the Git directories that can go back, and returns the paths of those that cannot.
func (r *rewinding) chooseGitDirs() (stuck []string) {
	if len(r.Paths) == 0 {
		r.gitDirs, stuck = gitDirs(r.from, r.to)
	}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(stuck))) {
		r.warn("the Git state in %q did not go back: a snapshot lacks some of it, or has it in another place", path)
	}
	return stuck
}

// chooseTops finds the tops, and returns those whose files are compared. It drops the Git directories that are in none.
func (r *rewinding) chooseTops(ctx context.Context, missing []string) (compared []string) {
	beside := map[string]bool{}
	for _, root := range slices.Concat(r.to.Roots, r.from.Roots) {
		if path := r.Places.Of(root); path != "" && !r.Spared(path) && !slices.Contains(missing, path) {
			beside[path] = r.Places.Adjoins(root)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(beside)) {
		from, to := r.from.Placed[path], r.to.Placed[path]
		switch {
		case from != nil && to != nil:
			r.tops = append(r.tops, path)
		case !beside[path]:
		// No setting names the place of a worktree beside the workspace, so as in a wake it must be free.
		case from != nil || to != nil && to.GitDir != "" && !strings.HasPrefix(filepath.Base(path), ".") && (restore.Vacant(path) || r.holdsOnlyOmitted(ctx, path, r.to.Top(path))):
			r.tops, r.unmatched = append(r.tops, path), append(r.unmatched, path)
		default:
			r.warn("the worktree %q did not come back, since its place is not an empty directory; move that away, and rewind again", path)
		}
	}
	compared = slices.Clone(r.tops)
	for _, g := range r.gitDirs {
		if g.to.Rehomed {
			r.tops = append(r.tops, g.path)
			if !g.shared {
				compared = append(compared, g.path)
			}
		}
	}
	r.gitDirs = slices.DeleteFunc(r.gitDirs, func(g gitDir) bool {
		inside := func(dir string) bool { return paths.Within(g.path, dir) }
		return r.Spared(g.path) || slices.ContainsFunc(missing, inside) || !slices.ContainsFunc(r.tops, inside)
	})
	return compared
}

// holdsOnlyOmitted reports whether all that is in a directory is what the target left out there by rule, such as the caches
// that stayed when an earlier rewind removed the worktree.
func (r *rewinding) holdsOnlyOmitted(ctx context.Context, path string, dir *mirror.Node) bool {
	info, statErr := os.Lstat(path)
	entries, listErr := os.ReadDir(path)
	saved, err := r.to.List(ctx, path, dir)
	if statErr != nil || listErr != nil || err != nil || !info.IsDir() || !dir.IsDir() {
		return false
	}
	return !slices.ContainsFunc(entries, func(e os.DirEntry) bool {
		return !snapshot.ByRule(saved.Omitted[e.Name()]) && !r.holdsOnlyOmitted(ctx, path+"/"+e.Name(), saved.Nodes[e.Name()])
	})
}

package rewind

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// chooseTarget works out the tree to go back to.
func (r *rewinding) chooseTarget(ctx context.Context) (err error) {
	r.leaveMissing()
	if len(r.Turns) > 0 {
		r.to = r.from
	}
	for i := len(r.Turns) - 1; i >= 0 && err == nil; i-- {
		r.to, err = r.invert(ctx, r.to, r.Turns[i])
	}
	if err != nil {
		return err
	}
	return r.checkConflicts(ctx)
}

// Conflict is the error of a rewind that would undo what has been done since the turn. It holds the paths.
type Conflict []string

func (c Conflict) Error() string {
	return fmt.Sprintf("%d paths have changed again since the turn", len(c))
}

// checkConflicts lets a file in an ignored directory stay as it is, since that is where builds put their output.
func (r *rewinding) checkConflicts(ctx context.Context) error {
	var conflict Conflict
	dirs := map[string][]string{}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(r.conflicts))) {
		if n, _ := r.from.Find(ctx, filepath.Dir(path)); n != nil && n.Part != nil && n.Part.GitDir != "" && n.Rel != "" && filepath.Base(path) != ".git" {
			worktree := strings.TrimSuffix(filepath.Dir(path), "/"+n.Rel)
			dirs[worktree] = append(dirs[worktree], n.Rel)
		}
		conflict = append(conflict, path)
	}
	for worktree, rels := range dirs {
		ignored := gitops.IgnoredIn(ctx, worktree, rels)
		conflict = slices.DeleteFunc(conflict, func(path string) bool {
			rel, _ := paths.Beneath(filepath.Dir(path), worktree)
			if ignored[rel] {
				r.plan.keep(path, "it lies in an ignored directory, and has been written again since the turn")
			}
			return ignored[rel]
		})
	}
	if len(conflict) > 0 {
		return conflict
	}
	return nil
}

func (r *rewinding) spared(path string) bool { return slices.Contains(r.stuck, path) || r.Spared(path) }

// compare makes the plan.
func (r *rewinding) compare(ctx context.Context) error {
	if err := r.leaveUnrecoverable(ctx); err != nil {
		return err
	}
	stuckGitDirs := r.chooseGitDirs()
	compared := r.chooseTops(ctx, r.stuck)
	p := planner{Comparison: mirror.Comparison{From: r.from, To: r.to}, Options: r.Options, wholeDirs: map[string]bool{}, plan: &r.plan}
	p.spared = func(path string) bool {
		return r.spared(path) || slices.Contains(stuckGitDirs, path) || slices.Contains(r.tops, path)
	}
	for _, top := range compared {
		if err := p.compareAt(ctx, top); err != nil {
			return err
		}
	}
	if p.vanished && len(r.Turns) > 0 {
		p.keepRenamed(r.Turns[0].Started)
	} else if p.vanished {
		p.keepRenamed(r.to.Time)
	}
	p.keepWholes(r.openFiles)
	if !r.from.RecoveryPoint || !r.to.RecoveryPoint {
		r.warn("a snapshot is partial, and what it left out did not go back; `tuck show` names that")
	}
	return nil
}

func (r *rewinding) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

// leave keeps a repository as it is.
func (r *rewinding) leave(t *mirror.Tree, repo *snapshot.Repository, why string) {
	for _, part := range repo.Parts {
		path := r.Places.Path(t.Manifest, part.At)
		if path == "" || path == r.Places.Workspace {
			continue
		}
		if r.stuck = append(r.stuck, path); r.isChosen(path) && (part.Kind == snapshot.Worktree || filepath.Dir(path) == r.Places.Workspace) {
			r.plan.keep(path, why)
		}
	}
}

// leaveMissing leaves the repositories whose history could not be fetched.
func (r *rewinding) leaveMissing() {
	for _, t := range r.trees {
		for i := range t.Repositories {
			if repo := &t.Repositories[i]; t.Missing[repo.Key] != nil {
				r.leave(t, repo, "its history cannot be fetched: "+t.Missing[repo.Key].Error())
			}
		}
	}
}

// leaveUnrecoverable leaves a repository that is to be removed, unless its remote still has the history that no snapshot holds.
func (r *rewinding) leaveUnrecoverable(ctx context.Context) error {
	for path, p := range r.from.Placed {
		if to := r.to.Placed[path]; p.Kind != snapshot.CommonDir || to != nil && to.Kind == p.Kind || len(r.Paths) > 0 || r.spared(path) {
			continue
		}
		if err := p.Repo.CheckRemote(ctx); mirror.Fatal(ctx, err) != nil {
			return err
		} else if err != nil {
			r.leave(r.from, p.Repo.Repository, "removing this repository could not be undone: "+err.Error())
		}
	}
	return nil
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

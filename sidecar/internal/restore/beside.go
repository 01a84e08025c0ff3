package restore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// openBeside opens the place of a worktree beside the workspace. No setting names that place, so it must hold nothing
// and mean nothing to other programs, as a hidden directory in a home does.
func (t *target) openBeside(i int) error {
	path := t.Of(t.manifest.Roots[i])
	switch {
	case !t.isLinkedWorktree(i):
		return fmt.Errorf("%q is no worktree of the workspace; add it to capture.extra_roots", path)
	case t.lacksGitDir(i):
		return fmt.Errorf("Git has pruned its record of the worktree %q; restore snapshot %s to another place to get its work", path, t.manifest.ID) //nolint:staticcheck // Git is a name
	case strings.HasPrefix(filepath.Base(path), "."):
		return fmt.Errorf("%q is hidden; add it to capture.extra_roots", path)
	case slices.ContainsFunc(t.spared, func(spared string) bool { return paths.Within(spared, path) }):
		return fmt.Errorf("%q is in use for something else", path)
	case t.earlier != nil && slices.Contains(t.earlier.Beside, api.Path(path)) && isRealDir(path):
	case paths.Exists(path) && !isRealDir(path) || !Vacant(path):
		return fmt.Errorf("%q is not an empty directory; move it away", path)
	}
	return t.openRoot(i)
}

// isLinkedWorktree reports whether a root is a worktree whose Git directory lies in another root.
func (t *target) isLinkedWorktree(root int) bool {
	return slices.ContainsFunc(t.manifest.Repositories, func(r snapshot.Repository) bool {
		return slices.ContainsFunc(r.Parts, func(p snapshot.Part) bool {
			return p.At == snapshot.Location{Root: root} && p.GitDir != "" && r.Part(p.GitDir).At.Root != root
		})
	})
}

// lacksGitDir reports whether the Git directory of the worktree at a root is neither here nor being restored.
func (t *target) lacksGitDir(root int) bool {
	return t.selection != nil && slices.ContainsFunc(t.manifest.Repositories, func(r snapshot.Repository) bool {
		return slices.ContainsFunc(r.Parts, func(p snapshot.Part) bool {
			return p.At == snapshot.Location{Root: root} && !t.selects(p.GitDir) && !gitops.IsGitDir(t.dir(r.Part(p.GitDir)))
		})
	})
}

// beside returns the directories beside the workspace that are being restored.
func (t *target) beside() (dirs []api.Path) {
	for i, root := range t.roots {
		if root != nil && t.Adjoins(t.manifest.Roots[i]) {
			dirs = append(dirs, api.Path(root.Name()))
		}
	}
	return dirs
}

// Vacant reports whether a directory is absent, or holds nothing but what a new disk or a restore puts there.
func Vacant(dir string) bool {
	entries, err := os.ReadDir(dir)
	return errors.Is(err, fs.ErrNotExist) || err == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return e.Name() != snapshot.Unfinished && e.Name() != "lost+found"
	})
}

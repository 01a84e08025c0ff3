package layout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Placed is a part as it is on the disk.
type Placed struct {
	Part
	Top *Entry
	// At is where it is restored, and In is the root that At names.
	At snapshot.Location
	In snapshot.Root
}

// Name returns how reports name a path in the part.
func (p Placed) Name(rel string) api.Path { return p.In.Name(path.Join(string(p.At.Path), rel)) }

// Key names the part in a way that a restore to another path does not change.
func (p Placed) Key() string { return snapshot.KeyOf(string(p.Kind) + ":" + string(p.Name(""))) }

// commonDir returns the main Git directory of the part's repository, or "" if it is in none.
func (p Part) commonDir() string {
	switch {
	case p.Kind != snapshot.Worktree:
		return gitops.CommonDir(p.Path)
	case p.GitDir != "":
		return gitops.CommonDir(p.GitDir)
	}
	return ""
}

// parts returns the parts by their paths. They have no location yet.
func (d Disk) parts() map[string]Placed {
	parts := map[string]Placed{}
	d.landmarks(func(path string, e *Entry) {
		if e.Dir.Class.Top {
			parts[path] = Placed{Part: e.Dir.Class.Part(), Top: e}
		}
	})
	return parts
}

// Group is the parts that share objects: a repository's, or one directory that is in none.
type Group struct {
	// Anchor is the main Git directory, or that one directory.
	Anchor Placed
	// Parts come each before those inside it.
	Parts []Placed
}

// ErrShifting means that the repositories on the disk are being made, moved or removed.
var ErrShifting = errors.New("its repositories kept changing while they were read")

// Link finds each worktree's Git directories and the worktrees beside the workspace, and returns all the parts.
func (d Disk) Link(ctx context.Context) (Disk, []Group, error) {
	// Each step settles at least one directory for good, unless the disk changes under it.
	const mostSteps = 100
	for range mostSteps {
		parts := d.parts()
		next, marks := d.mend(parts)
		changed := len(marks) > 0
		if gitDirs := gitDirsIn(parts); !changed && !slices.Equal(gitDirs, d.configured) {
			d.configured = gitDirs
			next, changed = d.locate()
		}
		if !changed {
			groups, err := d.group(parts)
			return d, groups, err
		}
		next, _, err := next.update(ctx, marks)
		if err != nil {
			return d, nil, err
		}
		d = next
	}
	return d, nil, ErrShifting
}

func gitDirsIn(parts map[string]Placed) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(parts)), func(path string) bool { return parts[path].Kind == snapshot.Worktree })
}

// mend returns a disk that knows more of how the parts belong together, and where that makes a difference.
func (d Disk) mend(parts map[string]Placed) (Disk, []Mark) {
	var marks []Mark
	roots := slices.DeleteFunc(slices.Clone(d.roots), func(r Root) bool {
		return r.Beside || r.Host != "" && parts[r.Host].commonDirOfWorktree() != string(r.Path)
	})
	known := d.gitDirs
	for _, path := range slices.Sorted(maps.Keys(parts)) {
		p := parts[path]
		missing := p.missingGitDir(parts)
		hosted := slices.ContainsFunc(roots, func(r Root) bool {
			return r.Host != "" && paths.Within(missing, string(r.Path)) && !slices.Contains(d.roots, r)
		})
		switch {
		case missing == "":
			if root, ok := d.besideWorkspace(p); ok && !slices.Contains(roots, root) {
				roots = append(roots, root)
				if !d.beside[string(root.Path)] {
					d.beside = with(d.beside, string(root.Path), true)
				}
			}
		case hosted:
		case !known[missing]:
			d.gitDirs = with(d.gitDirs, missing, true)
			marks = append(marks, Mark{missing, tree.Deep})
		case p.Kind == snapshot.Worktree && !d.foreign(missing) && gitops.IsGitDir(missing) && gitops.CommonDir(missing) == missing:
			roots = append(roots, Root{Root: snapshot.Root{Path: api.Path(missing)}, Host: p.Path})
		default:
			var more []Mark
			d, more = d.giveUp(p.commonDir(), fmt.Sprintf("its Git directory %q cannot be saved as one", missing))
			marks = append(marks, more...)
		}
	}
	for _, root := range slices.Concat(roots, d.roots) {
		if slices.Contains(roots, root) != slices.Contains(d.roots, root) {
			marks = append(marks, Mark{string(root.Path), tree.Deep})
		}
	}
	if len(marks) > 0 {
		d.roots = roots
	}
	return d, marks
}

func with[Value any](m map[string]Value, key string, value Value) map[string]Value {
	more := map[string]Value{key: value}
	for k, v := range m {
		if k != key {
			more[k] = v
		}
	}
	return more
}

func (p Part) commonDirOfWorktree() string {
	if p.GitDir == "" {
		return ""
	}
	return p.commonDir()
}

// missingGitDir returns a Git directory that the part needs, and that is not a part.
func (p Part) missingGitDir(parts map[string]Placed) string {
	for _, dir := range []string{p.commonDir(), p.GitDir} {
		if found, ok := parts[dir]; dir != "" && (!ok || found.Kind == snapshot.Worktree) {
			return dir
		}
	}
	return ""
}

// besideWorkspace returns the root for a linked worktree of the workspace's, if it lies beside that and in no other root.
func (d Disk) besideWorkspace(p Placed) (Root, bool) {
	if p.Kind != snapshot.LinkedDir || p.Root != d.roots[0] {
		return Root{}, false
	}
	worktree, found := gitops.LinkedWorktree(p.Path)
	if !found {
		worktree, found = movedWorktree(p.Path, filepath.Dir(string(p.Root.Path)))
	}
	holder, held := d.RootOf(worktree)
	if !found || filepath.Dir(worktree) != filepath.Dir(string(p.Root.Path)) || held && !holder.Beside {
		return Root{}, false
	}
	gitDir, _ := gitops.GitDirOf(worktree)
	ok := gitDir == p.Path && !strings.HasPrefix(filepath.Base(worktree), ".") && !slices.Contains(d.settings.Private, worktree)
	return Root{Root: snapshot.Root{Kind: snapshot.Extra, Path: api.Path(worktree), Beside: true}}, ok
}

// movedWorktree looks in a directory for the worktree of a Git directory. One that was renamed without Git still works.
func movedWorktree(gitDir, parent string) (worktree string, found bool) {
	entries, _ := os.ReadDir(parent) // then none is found
	for _, e := range entries {
		if !e.IsDir() {
			continue
		}
		if own, _ := gitops.GitDirOf(filepath.Join(parent, e.Name())); own == gitDir {
			return filepath.Join(parent, e.Name()), true
		}
	}
	return "", false
}

// Orphans returns the worktrees beside the workspace that were followed until they lost their Git directories.
func (d Disk) Orphans() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.beside)), func(path string) bool {
		_, held := d.RootOf(path)
		info, err := os.Lstat(filepath.Join(path, ".git"))
		_, works := gitops.GitDirOf(path)
		return held || err != nil || info.IsDir() || works
	})
}

// GiveUp has a repository saved as plain files, until something in its Git directory changes.
func (d Disk) GiveUp(ctx context.Context, commonDir, why string) (Disk, error) {
	d, marks := d.giveUp(commonDir, why)
	d, _, err := d.update(ctx, marks)
	return d, err
}

func (d Disk) giveUp(commonDir, why string) (Disk, []Mark) {
	d.unusable = with(d.unusable, commonDir, why)
	var marks []Mark
	for _, p := range d.parts() {
		if p.commonDir() == commonDir {
			marks = append(marks, Mark{p.Path, tree.Deep})
		}
	}
	return d, marks
}

// Unusable returns the repositories that were given up on, and why.
func (d Disk) Unusable() map[string]string { return d.unusable }

// Pardon gives another chance to the unusable repositories for which no mark would come, as they are outside the roots
// or have gone.
func (d Disk) Pardon() Disk {
	d.unusable = maps.Clone(d.unusable)
	maps.DeleteFunc(d.unusable, func(gitDir, _ string) bool { return d.Lookup(gitDir) == nil })
	return d
}

func (d Disk) group(parts map[string]Placed) ([]Group, error) {
	var groups []Group
	at := map[string]int{}
	roots := d.Roots()
	for _, path := range slices.Sorted(maps.Keys(parts)) {
		p := parts[path]
		anchor, found := p, true
		if commonDir := p.commonDir(); commonDir != "" {
			anchor, found = parts[commonDir]
		}
		if !found {
			return nil, ErrShifting
		}
		if _, known := at[anchor.Path]; !known {
			at[anchor.Path], groups = len(groups), append(groups, Group{Anchor: locate(anchor, parts, roots)})
		}
		group := &groups[at[anchor.Path]]
		group.Parts = append(group.Parts, locate(p, parts, roots))
	}
	return groups, nil
}

// locate says where a part is restored. A Git directory outside the roots goes into its host.
func locate(p Placed, parts map[string]Placed, roots []snapshot.Root) Placed {
	rel, _ := paths.Beneath(p.Path, string(p.Root.Path))
	if p.Root.Host == "" {
		p.At, p.In = snapshot.Location{Root: slices.Index(roots, p.Root.Root), Path: api.Path(rel)}, p.Root.Root
		return p
	}
	host := locate(parts[p.Root.Host], parts, roots)
	if own, ok := paths.Beneath(p.Path, host.GitDir); ok {
		rel = own
	}
	p.At, p.In = snapshot.Location{Root: host.At.Root, Path: api.Path(path.Join(string(host.At.Path), ".git", rel))}, host.In
	return p
}

package rewind

import (
	"bytes"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// A Git directory goes back as files, which covers HEAD, loose refs, stashes, hooks and any operation in progress alike.
// This file and edit.go have the exceptions.

// staysInGitDir selects what says how things stand on a remote, what is recorded by other means, and LFS content, which
// like objects is only ever added.
func staysInGitDir(at pair) bool {
	rel := at.Path[len(at.gitDir)+1:]
	switch {
	case at.To != nil && !at.To.InGitDir() && at.To.Part != nil: // the target saved it as plain files
		return false
	case gitops.Transient(rel):
		return true
	case !at.gitDirStays:
		return false
	}
	tracking := gitops.Ref{Name: strings.TrimPrefix(rel, "logs/")}.Tracking()
	return tracking || rel == "FETCH_HEAD" || rel == "shallow" || paths.Within(rel, "lfs") && at.To == nil
}

// gitDir is one Git directory of the target.
type gitDir struct {
	path string
	// from is nil if the present has no Git directory there.
	from, to *mirror.Part
	// shared means that worktrees outside the roots use it too, so that only this one's branches go back.
	shared bool
}

func (g gitDir) indexDiffers() bool {
	from, to := g.from, g.to
	return !g.shared && (from == nil || from.Commit != to.Commit || from.Bare != to.Bare || !bytes.Equal(from.Undo, to.Undo) ||
		!bytes.Equal(from.IndexDiff.Info, to.IndexDiff.Info) || !bytes.Equal(from.IndexDiff.Flags, to.IndexDiff.Flags))
}

// gitDirs returns the target's Git directories that can go back, and the paths of those on either side that cannot.
func gitDirs(from, to *mirror.Tree) (dirs []gitDir, stuck []string) {
	for path, p := range to.Placed {
		now := from.Placed[path]
		if now != nil && now.Kind != p.Kind {
			now = nil
		}
		switch {
		case p.Kind == snapshot.Worktree:
		case p.Repo.Truncated || now != nil && (now.Repo.Truncated || now.Repo.Format != p.Repo.Format) || p.Rehomed && now == nil:
			stuck = append(stuck, path)
		default:
			shared := p.Rehomed && p.Kind == snapshot.CommonDir && slices.ContainsFunc(p.Repo.Parts, func(other *mirror.Part) bool {
				return other.Rehomed && other.Kind == snapshot.LinkedDir
			})
			dirs = append(dirs, gitDir{path: path, from: now, to: p, shared: shared})
		}
	}
	for path, p := range from.Placed {
		// A wake has given a home to what lay outside the roots, or the worktree was something else then.
		if top := to.Placed[filepath.Dir(path)]; p.Kind != snapshot.Worktree && to.Placed[path] == nil &&
			(p.Rehomed || top != nil && top.Repo.Part(top.GitDir) != nil && top.Repo.Part(top.GitDir).Rehomed) {
			stuck = append(stuck, path)
		}
	}
	slices.SortFunc(dirs, func(a, b gitDir) int { return strings.Compare(a.path, b.path) })
	return dirs, stuck
}

// setRefs has Git set the refs that files cannot: the branches of one worktree in a shared directory, and the
// remote-tracking refs in a reftable, whose files hold every ref at once.
func setRefs(ctx context.Context, d *disk, g gitDir, changes []change) (changed bool, err error) {
	table := filepath.Join(g.path, "reftable", "tables.list")
	var refs []gitops.Ref
	switch {
	case g.from == nil || g.to.Kind != snapshot.CommonDir:
	case g.shared:
		refs = differing(g.from.Refs, g.to.Refs, func(ref gitops.Ref) bool {
			return slices.ContainsFunc(slices.Concat(g.from.Repo.Parts, g.to.Repo.Parts), func(p *mirror.Part) bool {
				return p.Kind == snapshot.LinkedDir && string(p.Branch) == ref.Name
			})
		})
	case slices.ContainsFunc(changes, func(c change) bool { return c.Path == table }):
		refs = differing(g.to.Refs, g.from.Refs, gitops.Ref.Tracking)
	}
	if len(refs) == 0 {
		return false, nil
	}
	repo, err := gitops.Open(ctx, g.path, "")
	if err == nil {
		err = repo.SetRefs(ctx, refs)
	}
	if err != nil || g.shared {
		return true, err
	}
	// Git has written beneath an overlay, which must not go on showing the old list.
	list, err := os.ReadFile(table)
	if err != nil {
		return true, err
	}
	return true, d.putBytes(table, fs.FileMode(0o666&^g.to.Umask), list)
}

// differing returns the updates that make the selected refs as wanted.
func differing(have, want []gitops.Ref, selected func(gitops.Ref) bool) (updates []gitops.Ref) {
	values := map[string]gitops.ID{}
	for _, ref := range have {
		values[ref.Name] = ref.ID
	}
	for _, ref := range want {
		if values[ref.Name] != ref.ID {
			updates = append(updates, ref)
		}
		delete(values, ref.Name)
	}
	for name := range values {
		updates = append(updates, gitops.Ref{Name: name})
	}
	return slices.DeleteFunc(updates, func(ref gitops.Ref) bool { return !selected(ref) })
}

package rewind

import (
	"cmp"
	"context"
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
func (p *planner) staysInGitDir(at pair) bool {
	rel := at.Path[len(at.gitDir)+1:]
	switch {
	case at.To != nil && !at.To.InGitDir() && at.To.Part != nil: // the target saved it as plain files
		return false
	case gitops.Transient(rel):
		return true
	case !at.gitDirStays:
		return false
	}
	tracking := gitops.Ref{Name: strings.TrimPrefix(rel, "logs/")}.Tracking() && usesReftable(p.From, at.gitDir) == usesReftable(p.To, at.gitDir)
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

func (g gitDir) indexDiffers() bool { return !g.shared && (g.from == nil || !sameIndex(g.from, g.to)) }

// gitDirs returns the target's Git directories that can go back, and the paths of those on either side that cannot.
func gitDirs(from, to *mirror.Tree) (dirs []gitDir, stuck []string) {
	for path, p := range to.Placed {
		now := from.Placed[path]
		if now != nil && now.Kind != p.Kind {
			now = nil
		}
		switch {
		case p.Kind == snapshot.Worktree || p == now:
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

// ownBranch reports whether a ref in a shared directory is one that this workspace has had checked out.
func (g gitDir) ownBranch(ref gitops.Ref) bool {
	return slices.ContainsFunc(slices.Concat(g.from.Repo.Parts, g.to.Repo.Parts), func(p *mirror.Part) bool {
		return p.Kind == snapshot.LinkedDir && string(p.Branch) == ref.Name
	})
}

// commandsFor returns what Git has to do in a directory because files cannot, or nil.
func (r *rewinding) commandsFor(g gitDir) *commands {
	if !g.shared {
		return r.commands[g.path]
	}
	c := &commands{refs: map[string]gitops.ID{}}
	for _, ref := range differing(g.from.Refs, g.to.Refs, g.ownBranch) {
		c.refs[ref.Name] = ref.ID
	}
	if len(c.refs) == 0 {
		return nil
	}
	return c
}

// runGit follows the files. Besides the commands, it puts back the present's remote-tracking refs where a reftable has gone
// back, since its files hold every ref at once.
func (r *rewinding) runGit(ctx context.Context, d *disk, g gitDir) error {
	table, c := filepath.Join(g.path, "reftable", "tables.list"), r.commandsFor(g)
	retrack := g.from != nil && g.to.Kind == snapshot.CommonDir && slices.ContainsFunc(r.plan.changes, func(c change) bool { return c.Path == table })
	if c == nil && !retrack {
		return nil
	}
	repo, err := gitops.Open(ctx, g.path, "")
	if err == nil && retrack {
		var have []gitops.Ref
		if have, err = repo.Refs(ctx); err == nil {
			err = repo.SetRefs(ctx, differing(have, g.from.Refs, gitops.Ref.Tracking))
		}
	}
	if err == nil && c != nil {
		err = c.run(ctx, repo)
	}
	if err != nil || g.shared {
		return err
	}
	// Git has written beneath an overlay, which must not go on showing the old files.
	written := []string{table, g.path + "/HEAD", g.path + "/" + packedRefs, g.path + "/logs/" + gitops.StashRef, g.path + "/" + gitops.StashRef}
	for name := range cmp.Or(c, &commands{}).refs {
		written = append(written, g.path+"/"+name)
	}
	return d.announce(written)
}

func (c *commands) run(ctx context.Context, repo *gitops.Repo) (err error) {
	var refs []gitops.Ref
	for name, id := range c.refs {
		refs = append(refs, gitops.Ref{Name: name, ID: id})
	}
	if c.head != nil && c.head.Branch == "" {
		refs = append(refs, gitops.Ref{Name: "HEAD", ID: c.head.Commit})
	} else if c.head != nil {
		err = repo.SetBranch(ctx, string(c.head.Branch))
	}
	if err == nil {
		err = repo.SetRefs(ctx, refs)
	}
	for i := 0; err == nil && i < len(c.stashes); i++ {
		err = repo.EditStash(ctx, c.stashes[i].add, c.stashes[i].drop)
	}
	return err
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

package restore

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/restore/write"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// gitDir is a Git directory on its way back.
type gitDir struct {
	*placement
	// checkout has the HEAD, the refs and the index. It is the placement's own part, unless two were merged.
	checkout  *mirror.Part
	worktrees []*placement
	// common is the repository's main Git directory, which may be this one. Moved means that some of the repository's
	// parts are somewhere else than they were.
	common  *gitDir
	moved   bool
	entries *gitops.Index
}

func (g *gitDir) merged() bool { return g.checkout != g.Part }

// merge makes one main Git directory of a linked worktree's own and the common one.
func merge(common, linked *mirror.Entry) *mirror.Entry {
	return common.Without("", gitops.PerWorktree).Overlaid(linked.Without("", func(rel string) bool {
		return slices.Contains([]string{"commondir", "gitdir", "locked", "reftable"}, rel)
	}))
}

// prepareIndex works out the index. Its files' statuses are filled in as they settle. B may be nil.
func (g *gitDir) prepareIndex(ctx context.Context, b *borrowed) (err error) {
	if b == nil || b.placement.Part.GitDir != g.checkout.Key || g.checkout.Commit == "" || g.checkout.Bare {
		g.entries, err = g.checkout.Index(ctx)
		return err
	}
	files, err := b.list(ctx, g.checkout)
	if err != nil {
		return mirror.Damaged(ctx, err)
	}
	b.head = g.checkout.Commit
	g.entries, err = g.checkout.IndexOver(ctx, files)
	return err
}

func (g *gitDir) writeIndex() error {
	if len(g.entries.Entries) == 0 && len(g.entries.Undo) == 0 {
		return g.root.RemoveAll(g.inRoot("index"))
	}
	return write.Replace(g.root.Root, g.inRoot("index"), func(temp string) error {
		_, err := write.File(g.root.Root, temp, &mirror.Entry{Perm: 0o666 &^ g.Part.Umask}, func(w io.Writer) error { return g.entries.Write(w, g.Part.Repo.Format) })
		return err
	})
}

// point writes one of the files by which worktrees and Git directories find each other.
func point(p *placement, rel, text string) error {
	return errors.Join(p.root.RemoveAll(p.inRoot(rel)), p.root.WriteFile(p.inRoot(rel), []byte(text+"\n"), 0o666))
}

// relink joins a worktree that is filled in alone to its Git directory, which an earlier restore has placed.
func (t *target) relink(p *placement) error {
	part := p.Part.Repo.Repository.Part(p.Part.GitDir)
	gitDir := t.dir(part)
	if found, _ := gitops.GitDirOf(p.path("")); t.selection == nil || part.Key == "" || t.takes(part) || found == gitDir || !isRealDir(gitDir) {
		return nil
	}
	if err := point(p, ".git", "gitdir: "+gitDir); err != nil || part.Kind != snapshot.LinkedDir {
		return err
	}
	root, err := t.open(t.Of(t.manifest.Roots[part.At.Root]))
	if err != nil {
		return err
	}
	defer root.Close()
	return point(&placement{root: root, at: string(part.At.Path)}, "gitdir", p.path(".git"))
}

// repoint mends the pointers between worktrees and Git directories, where a move broke them.
func (g *gitDir) repoint(ctx context.Context) error {
	here, common, moved := g.path(""), g.common, g.moved
	if gitops.CommonDir(here) != common.path("") {
		if g == common {
			return snapshot.Unsafe("the Git directory %q points to another", here)
		}
		if err := point(g.placement, "commondir", common.path("")); err != nil {
			return err
		}
	}
	if len(g.worktrees) == 0 {
		return nil
	}
	back, _ := gitops.LinkedWorktree(here)
	for _, p := range g.worktrees {
		if found, _ := gitops.GitDirOf(p.path("")); found != here && p.path(".git") != here {
			if err := point(p, ".git", "gitdir: "+here); err != nil {
				return err
			}
		}
	}
	if g != common && moved && !slices.ContainsFunc(g.worktrees, func(p *placement) bool { return p.path("") == back }) {
		if err := point(g.placement, "gitdir", g.worktrees[0].path(".git")); err != nil {
			return err
		}
	}
	if !moved {
		return nil
	}
	return g.reconfigure(ctx)
}

// reconfigure mends core.worktree, and core.bare in a Git directory that had no worktree of its own.
func (g *gitDir) reconfigure(ctx context.Context) error {
	worktree := g.worktrees[0].path("")
	for _, name := range []string{"config", "config.worktree"} {
		if e := g.top.Child(name); e == nil || e.Kind != 0 {
			continue
		}
		old, err := gitops.Configured(ctx, g.path(name), "core.worktree")
		if err != nil {
			return err
		}
		if old != "" && old != worktree && filepath.Join(g.path(""), old) != worktree {
			rel, _ := filepath.Rel(g.path(""), worktree)
			err = gitops.Configure(ctx, g.path(name), gitops.Setting{Key: "core.worktree", Value: rel})
		}
		if g.merged() && name == "config" {
			err = errors.Join(err, gitops.Configure(ctx, g.path(name), gitops.Setting{Key: "core.bare", Value: "false"}))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

package restore

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/restore/write"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// DroppedRef is a ref that a restore removed or moved back, with the name of its repository.
type DroppedRef struct{ Repository, Name string }

// sealed fails if Git could be led out of the directory when it changes a ref.
func (g *gitDir) sealed() error {
	var err error
	for _, name := range []string{"refs", "logs", "reftable", "packed-refs", "HEAD"} {
		err = errors.Join(err, filepath.WalkDir(g.path(name), func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.Type() == fs.ModeSymlink {
				return snapshot.Unsafe("Git would have to write through the link %q", path)
			}
			return nil
		}))
	}
	return err
}

// settleRefs makes the refs as recorded. It returns those whose objects are gone, which it moves back or removes.
func (g *gitDir) settleRefs(ctx context.Context) (dropped []string, err error) {
	saved, want := g.Part.Repo, g.checkout
	repo, err := gitops.Open(ctx, g.path(""), "")
	if err != nil {
		return nil, err
	}
	var ids []gitops.ID
	for _, ref := range want.Refs {
		ids = append(ids, ref.ID)
	}
	_, gone, err := saved.Scratch.Partition(ctx, gitops.Distinct(ids))
	if err != nil {
		return nil, err
	}
	var expected, changes []gitops.Ref
	for _, ref := range want.Refs {
		switch {
		case saved.Truncated && want.Commit != "" && (ref.Name == string(want.Branch) || ref.Name == "HEAD"):
			ref.ID = want.Commit
			expected, changes = append(expected, ref), append(changes, ref)
		case slices.Contains(gone, ref.ID):
			if ref.ID, err = g.lastSaved(ctx, ref); err != nil {
				return nil, err
			}
			changes, dropped = append(changes, ref), append(dropped, ref.Name)
			if ref.ID != "" {
				expected = append(expected, ref)
			}
		default:
			expected = append(expected, ref)
		}
	}
	logs := g.readLogs() // before Git adds to them
	if len(changes) > 0 || saved.Truncated || repo.Reftable() {
		if err := errors.Join(g.sealed(), g.common.sealed()); err != nil {
			return nil, err
		}
		if err := g.changeRefs(ctx, repo, changes); err != nil {
			return nil, err
		}
	}
	if !repo.Reftable() {
		err = g.dropStaleLogs(ctx, logs)
	} else if g == g.common {
		err = repo.DropStaleReflogs(ctx)
	}
	if err != nil {
		return nil, err
	}
	return dropped, g.compare(ctx, repo, expected)
}

// lastSaved returns the latest value in a ref's log that the snapshot has, or "". So a new stash that was too large costs
// none of the earlier ones.
func (g *gitDir) lastSaved(ctx context.Context, ref gitops.Ref) (gitops.ID, error) {
	if !g.Part.Repo.Truncated || ref.Tracking() {
		return "", nil
	}
	log, _ := g.root.ReadFile(g.common.inRoot("logs/" + ref.Name)) // it need not have one
	present, _, err := g.Part.Repo.Scratch.Partition(ctx, gitops.LoggedIDs(log))
	if len(present) == 0 {
		return "", err
	}
	return present[len(present)-1], err
}

func (g *gitDir) changeRefs(ctx context.Context, repo *gitops.Repo, changes []gitops.Ref) error {
	want, truncated := g.checkout, g.Part.Repo.Truncated
	// A linked worktree's own table cannot be merged as files can, so its refs are set one by one.
	replay := g.merged() && repo.Reftable()
	set := map[string]gitops.ID{}
	if replay {
		for _, ref := range g.Part.Refs {
			set[ref.Name] = ""
		}
		for _, ref := range want.Refs {
			set[ref.Name] = ref.ID
			if slices.Contains(g.Part.Refs, ref) {
				delete(set, ref.Name)
			}
		}
		delete(set, "HEAD")
	}
	for _, ref := range changes {
		set[ref.Name] = ref.ID
	}
	branch := string(want.Branch)
	if delete(set, "HEAD"); branch == "" && want.Commit == "" {
		branch = "refs/heads/main"
	}
	if branch == "" && (replay || truncated) {
		set["HEAD"] = want.Commit
	} else if replay || truncated && want.Branch == "" {
		if err := repo.SetBranch(ctx, branch); err != nil {
			return err
		}
	}
	var refs []gitops.Ref
	for name, id := range set {
		refs = append(refs, gitops.Ref{Name: name, ID: id})
	}
	if err := repo.SetRefs(ctx, refs); err != nil || len(changes) == 0 {
		return err
	}
	return repo.DropDanglingSymrefs(ctx)
}

func (g *gitDir) readLogs() map[string][]byte {
	logs := map[string][]byte{}
	if dir := g.top.Child("logs"); dir != nil {
		dir.Walk("logs", func(rel string, e *mirror.Entry) {
			if data, err := g.root.ReadFile(g.inRoot(rel)); e.Kind == 0 && err == nil {
				logs[rel] = data
			}
		})
	}
	return logs
}

// dropStaleLogs removes the reflog entries whose objects were neither saved nor fetched.
func (g *gitDir) dropStaleLogs(ctx context.Context, logs map[string][]byte) error {
	var ids []gitops.ID
	for _, data := range logs {
		ids = append(ids, gitops.LoggedIDs(data)...)
	}
	_, gone, err := g.Part.Repo.Scratch.Partition(ctx, gitops.Distinct(ids))
	for rel, data := range logs {
		if kept := gitops.WithoutLogged(data, gitops.NewIDSet(gone)); len(gone) > 0 && string(kept) != string(data) && paths.Exists(g.path(rel)) {
			err = errors.Join(err, write.Bytes(g.root.Root, g.inRoot(rel), kept, os.FileMode(g.top.Find(rel).Perm&0o777)))
		}
	}
	return err
}

// compare asks Git whether the directory is as the snapshot says.
func (g *gitDir) compare(ctx context.Context, repo *gitops.Repo, expected []gitops.Ref) error {
	want := g.checkout
	commit, branch, err := repo.Head(ctx)
	if err != nil {
		return mirror.Mismatch("the restored %q has no HEAD: %w", g.path(""), err)
	}
	if commit != want.Commit || branch != string(want.Branch) && (want.Branch != "" || want.Commit != "") {
		return mirror.Mismatch("the restored %q is at %s %q, and the snapshot at %s %q", g.path(""), commit, branch, want.Commit, want.Branch)
	}
	refs, err := repo.Refs(ctx)
	if err != nil {
		return mirror.Mismatch("the restored %q has unreadable refs: %w", g.path(""), err)
	}
	isHead := func(ref gitops.Ref) bool { return ref.Name == "HEAD" }
	refs, expected = slices.DeleteFunc(refs, isHead), slices.DeleteFunc(expected, isHead)
	if !slices.Equal(refs, expected) {
		return mirror.Mismatch("the restored %q has %d refs, which are not the snapshot's %d", g.path(""), len(refs), len(expected))
	}
	return nil
}

package restore

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sync/errgroup"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// survey is what stood in the parts' places before the restore.
type survey struct {
	// occupants are by the key of the worktree in whose place they stand.
	occupants map[string]*occupant
	// guarded has the keys of the parts in whose place the restore destroys nothing that Git cannot bring back.
	guarded map[string]bool
}

// occupant is the repository that already stands where a worktree goes.
type occupant struct {
	repo  *gitops.Repo
	index *gitops.Index
	// vouched is nil if Git could not say; the files are then compared.
	vouched *gitops.Vouched
	// uncommitted are its staged, changed and untracked paths.
	uncommitted []string
}

func hasWork(dir, what string) error {
	return api.Errorf(api.CodeTargetHasWork, "%q has work of its own: %s", dir, what).
		WithHint("move that work away, restore somewhere else, or pass --force to overwrite it")
}

func unreadable(ctx context.Context, dir string, err error) error {
	return cmp.Or(mirror.Fatal(ctx, err), hasWork(dir, "Git cannot read it: "+err.Error()))
}

// inspect looks at what is already in the parts' places, and refuses if the workspace's is someone's work.
func inspect(ctx context.Context, t *target) (survey, error) {
	found := survey{occupants: map[string]*occupant{}, guarded: map[string]bool{}}
	for i := range t.manifest.Repositories {
		r := &t.manifest.Repositories[i]
		guarded := !t.Force && !slices.ContainsFunc(r.Parts, t.resumes) && !(t.Image && t.ignored(ctx, mirror.Anchor(r)))
		for _, p := range r.Parts {
			if !t.takes(p) {
				continue
			}
			found.guarded[p.Key] = guarded && (p.At.Root == 0 || t.selection != nil)
			var err error
			if p.Kind == snapshot.Worktree {
				found.occupants[p.Key], err = t.inspectWorktree(ctx, r, p, found.guarded[p.Key])
			} else if found.guarded[p.Key] && !t.checkedOut(r, p) {
				err = t.guardGitDir(ctx, t.dir(p))
			}
			if err != nil {
				return found, err
			}
		}
	}
	return found, nil
}

// inspectWorktree returns the occupant of a worktree's place, or nil.
func (t *target) inspectWorktree(ctx context.Context, r *snapshot.Repository, p snapshot.Part, guarded bool) (*occupant, error) {
	o, err := t.occupantOf(ctx, t.dir(p), guarded)
	switch {
	case err != nil && guarded:
		return nil, err
	case err != nil:
		return nil, mirror.Fatal(ctx, err)
	case o == nil && guarded && p.At.Path == "" && !t.Image: // an image may hold caches, which only the plan can tell
		return nil, t.requireEmpty(t.dir(p), t.dir(p))
	case o != nil && o.repo.Format != r.Format && o.repo.CommonDir == t.dir(mirror.Anchor(r)):
		return nil, api.Errorf(api.CodeTargetHasWork, "%q names objects by %s, and the snapshot by %s", o.repo.CommonDir, o.repo.Format, r.Format).
			WithHint("restore into an empty directory")
	}
	return o, nil
}

// guardImage stands in for the plan when the snapshot cannot be fetched. It refuses an image whose workspace is no
// repository, and holds more than what the snapshot left out.
func (t *target) guardImage(found survey) error {
	_, top := t.manifest.Top()
	if !t.Image || !found.guarded[top.Key] || found.occupants[top.Key] != nil {
		return nil
	}
	entries, _ := os.ReadDir(t.dir(top)) // what cannot be listed shows no work
	for _, e := range entries {
		if slices.ContainsFunc(t.manifest.Skipped.Entries, func(s api.Skip) bool { return paths.Within(string(s.Path), e.Name()) }) {
			continue
		}
		if err := t.requireEmpty(t.dir(top), filepath.Join(t.dir(top), e.Name())); api.CodeOf(err) == api.CodeTargetHasWork {
			return err
		}
	}
	return nil
}

// ignored reports whether the repository that stands in the workspace ignores a part's directory.
func (t *target) ignored(ctx context.Context, p snapshot.Part) bool {
	gitDir, ok := gitops.GitDirOf(t.Workspace)
	if !ok || p.At.Root != 0 || p.At.Path == "" || paths.Within(t.dir(p), gitDir) {
		return false
	}
	return gitops.IgnoredIn(ctx, t.Workspace, []string{string(p.At.Path)})[string(p.At.Path)]
}

// checkedOut reports whether the worktree that a Git directory has in the snapshot already uses it here.
func (t *target) checkedOut(repository *snapshot.Repository, gitDir snapshot.Part) bool {
	return slices.ContainsFunc(repository.Parts, func(p snapshot.Part) bool {
		dir := t.dir(p)
		found, ok := gitops.GitDirOf(dir)
		return p.GitDir == gitDir.Key && dir != "" && ok && found == t.dir(gitDir)
	})
}

// guardGitDir refuses to overwrite a Git directory that has commits of its own.
func (t *target) guardGitDir(ctx context.Context, dir string) error {
	if !gitops.IsGitDir(dir) {
		return nil
	}
	repo, err := gitops.Open(ctx, dir, "")
	var commit string
	if err == nil {
		commit, err = t.unpushed(ctx, repo)
	}
	if err != nil {
		return unreadable(ctx, dir, err)
	}
	if commit != "" {
		return hasWork(dir, "commit "+commit+" is on no remote")
	}
	return nil
}

// requireEmpty refuses any file at or beneath a path in dir.
func (t *target) requireEmpty(dir, beneath string) error {
	return filepath.WalkDir(beneath, func(path string, d fs.DirEntry, err error) error {
		switch {
		case t.foreign(path, dir) && d.IsDir():
			return fs.SkipDir
		case err != nil || d.IsDir() || t.foreign(path, dir):
			return err
		}
		return hasWork(dir, fmt.Sprintf("it is no Git repository, and holds %q", path[len(dir)+1:]))
	})
}

func (t *target) occupantOf(ctx context.Context, dir string, guarded bool) (*occupant, error) {
	gitDir, ok := gitops.GitDirOf(dir)
	if !ok {
		return nil, nil //nolint:nilnil // an empty place is no error
	}
	repo, err := gitops.Open(ctx, gitDir, dir)
	if err != nil {
		return nil, unreadable(ctx, dir, err)
	}
	o := &occupant{repo: repo}
	var unpushed string
	var group errgroup.Group
	group.Go(func() (err error) {
		if o.index, err = repo.ReadIndex(); err != nil {
			return err
		}
		scratch, err := t.scratchFor(repo)
		if err == nil {
			o.vouched, _ = scratch.Vouch(ctx, repo, o.index)
		}
		return err
	})
	if t.earlier == nil || guarded {
		group.Go(func() (err error) {
			o.uncommitted, err = repo.Uncommitted(ctx, !guarded) // its filters may be an earlier snapshot's
			return err
		})
	}
	if guarded {
		group.Go(func() (err error) {
			unpushed, err = t.unpushed(ctx, repo)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, unreadable(ctx, dir, err)
	}
	o.uncommitted = slices.DeleteFunc(o.uncommitted, func(rel string) bool {
		// A clone that was never checked out has an empty index, and lacks every file.
		path := filepath.Join(dir, rel)
		return t.foreign(path, dir) || len(o.index.Entries) == 0 && !paths.Exists(path)
	})
	o.uncommitted = append(o.uncommitted, repo.HiddenEdits(o.index)...)
	switch operation := gitops.Operation(gitDir, nil); {
	case !guarded:
	case len(o.uncommitted) > 0:
		return nil, hasWork(dir, fmt.Sprintf("%s, such as %q", english.Plural(len(o.uncommitted), "uncommitted path", ""), o.uncommitted[0]))
	case unpushed != "":
		return nil, hasWork(dir, "commit "+unpushed+" is on no remote")
	case operation != "":
		return nil, hasWork(dir, "a "+operation+" is in progress")
	}
	return o, nil
}

// scratchFor returns a new scratch repository that stands in for one of the target's.
func (t *target) scratchFor(repo *gitops.Repo) (*gitops.Scratch, error) {
	scratch, err := gitops.NewScratch(filepath.Join(t.stage.Name(), "target-"+snapshot.NewID()), repo.Format)
	if err != nil {
		return nil, err
	}
	scratch.Authenticate(repo)
	return scratch, scratch.Borrow(repo)
}

// unpushed returns a commit that exists only in this repository, or "".
func (t *target) unpushed(ctx context.Context, repo *gitops.Repo) (string, error) {
	commit, err := repo.Unpushed(ctx, nil)
	if err != nil || commit == "" || len(repo.Remotes()) == 0 {
		return commit, err
	}
	// A clone has no tracking ref for a tag, or for a commit that was fetched by its ID.
	scratch, err := t.scratchFor(repo)
	if err != nil {
		return "", err
	}
	answer, err := scratch.Ask(ctx, repo.Remotes()[0])
	if err != nil {
		return commit, mirror.Fatal(ctx, err)
	}
	return repo.Unpushed(ctx, answer.IDs())
}

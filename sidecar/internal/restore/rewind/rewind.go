// Package rewind puts a workspace back to a snapshot, in place.
//
// It saves the present first, and then writes the difference between that snapshot and the target. So it costs what
// differs, it can be taken back by a rewind to the first snapshot, and a rewind that was killed completes when it is run
// again. A restore, which must trust nothing of its target, compares the whole disk instead; the two share the mirror,
// and the code that makes a file or an index of it.
//
// It never replaces or removes what the snapshot of the present does not hold, nor what the target left out.
package rewind

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Options says what goes back, and how the disk is reached.
type Options struct {
	Places mirror.Places
	// Paths, if any, are the only ones that go back. They are absolute and clean.
	Paths []string
	// Spared selects the absolute paths that never change, with all beneath them.
	Spared func(path string) bool
	// Vault is a private directory for the secrets of the repositories that a rewind removes.
	Vault string
	// Saved is when the save of the present began.
	Saved time.Time
	// OpenRoot opens a directory as the agent sees it.
	OpenRoot func(dir string) (*os.Root, error)
	// Begin is called before the first change. If there is nothing to change, that is only with Anyway set.
	Begin  func() error
	Anyway bool
}

// Result is what a rewind did. Its paths are absolute.
type Result struct {
	// Files says of each whether it was "added", "modified" or "deleted".
	Files map[string]string
	// Git means that Git state changed.
	Git      bool
	Kept     []string
	Warnings []string
}

// rewinding is one rewind.
type rewinding struct {
	Options
	Result
	from, to *mirror.Tree
	plan     plan
	// tops are the directories beneath which things go back. Unmatched are those of them that only one snapshot has.
	tops, unmatched []string
	gitDirs         []gitDir
	lacking         []lacking
	indexes         map[string]*gitops.Index
	editor          editor
}

// Rewind makes the disk, which the snapshot present holds, as target has it.
func Rewind(ctx context.Context, mirrors *mirror.Cache, present, target mirror.Snapshot, o Options) (Result, error) {
	r := &rewinding{Options: o, indexes: map[string]*gitops.Index{}}
	r.Places.Home, r.Places.Archives = "", nil
	// The readers must outlast a caller that leaves once the changes have begun.
	lasting, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	goOn := context.AfterFunc(ctx, stop)
	for _, s := range []struct {
		side   **mirror.Tree
		source mirror.Snapshot
	}{{&r.from, present}, {&r.to, target}} {
		m, err := mirrors.OpenAvailable(lasting, s.source, func(repo *snapshot.Repository) bool { return rewound(s.source.Manifest, repo) })
		if err != nil {
			return Result{}, err
		}
		*s.side = m.Tree(r.Places.OnDisk)
		defer (*s.side).Close()
	}
	for _, step := range []func(context.Context) error{r.checkPaths, r.compare, r.prepareGit, r.fetchContent} {
		if err := step(lasting); err != nil {
			return Result{}, err
		}
	}
	if !goOn() {
		return Result{}, context.Cause(ctx)
	}
	err := r.apply(lasting)
	return r.Result, err
}

// checkPaths refuses a path that is in neither snapshot, which is most often a mistyped one.
func (r *rewinding) checkPaths(ctx context.Context) error {
	for _, path := range r.Paths {
		now, nowErr := r.from.Find(ctx, path)
		then, thenErr := r.to.Find(ctx, path)
		switch err := errors.Join(nowErr, thenErr); {
		case err != nil:
			return err
		case now.InGitDir() || then.InGitDir():
			return api.Errorf(api.CodeUsage, "%q is Git's own, and goes back only as a whole", path).WithHint("rewind with no paths")
		case now == nil && then == nil || r.Spared(path):
			return api.Errorf(api.CodeUsage, "%q is not among the files that a rewind to snapshot %s can put back", path, r.to.ID).
				WithHint("check the path; home, transcripts, caches and whatever no snapshot holds stay as they are")
		}
	}
	return nil
}

// prepareGit works out the indexes, and finds the objects that the repositories lack.
func (r *rewinding) prepareGit(ctx context.Context) error {
	var gone []gitops.ID
	for _, g := range r.gitDirs {
		if g.to.Kind == snapshot.CommonDir {
			l, err := findLacking(ctx, g)
			if err != nil {
				return err
			}
			gone = append(gone, l.gone...)
			if len(l.packs) > 0 || g.from == nil {
				r.lacking = append(r.lacking, l)
			}
		}
		if g.indexDiffers() {
			index, err := buildIndex(ctx, g)
			if err != nil {
				return err
			}
			r.indexes[g.path] = index
		}
	}
	r.editor = editor{from: r.from, to: r.to, vault: vault(r.Vault), gone: gitops.NewIDSet(gone)}
	if dropped := r.editor.mendPlan(ctx, &r.plan, r.gitDirs); len(dropped) > 0 {
		r.warn("%s did not come back, such as %q, whose commit is on the remote and not here; `git fetch` brings it",
			english.Plural(len(dropped), "ref", ""), dropped[0])
	}
	return nil
}

// fetchContent gets what the target left to a remote: the blobs of a partial clone, and LFS content.
func (r *rewinding) fetchContent(ctx context.Context) error {
	fetched := map[*mirror.Repository]bool{}
	lfs := map[*mirror.Part]*mirror.Entry{}
	for _, c := range r.plan.changes {
		if c.To == nil || c.To.IsDir() || c.git {
			continue
		}
		if repo := c.To.Part.Repo; !fetched[repo] {
			fetched[repo] = true
			if err := repo.FetchPromised(ctx); err != nil {
				return err
			}
		}
		if c.To.Form == snapshot.LFS {
			if lfs[c.To.Part] == nil {
				lfs[c.To.Part] = &mirror.Entry{}
			}
			file := *c.To.Entry
			file.Name = fmt.Sprintf("%09d", len(lfs[c.To.Part].Children)) // they are gathered in one directory, in order
			lfs[c.To.Part].Children = append(lfs[c.To.Part].Children, &file)
		}
	}
	for part, dir := range lfs {
		local := ""
		for path, p := range r.from.Placed {
			if p.Kind == snapshot.CommonDir && p.Repo.Key == part.Repo.Key {
				local = path
			}
		}
		lacking, err := r.to.ContentsOf(part).FetchLFS(ctx, dir, local)
		if err != nil {
			return err
		}
		if len(lacking) > 0 {
			return lacking[0].Why
		}
	}
	return nil
}

func (r *rewinding) apply(ctx context.Context) error {
	a := &applier{plan: &r.plan, disk: newDisk(), to: r.to, edit: r.editor.edit, saved: r.Saved}
	defer a.close()
	for _, top := range r.tops {
		if slices.Contains(r.unmatched, top) { // it is made or removed itself
			top = filepath.Dir(top)
		}
		if a.roots[top] != nil {
			continue
		}
		root, err := r.OpenRoot(top)
		if err != nil {
			return fmt.Errorf("open %q: %w", top, err)
		}
		a.roots[top] = root
	}
	if err := r.editor.vault.keepConfigs(&r.plan, r.from); err != nil {
		return fmt.Errorf("keep the secrets of a repository that is to be removed: %w", err)
	}
	if r.Anyway || len(r.plan.changes)+len(r.indexes) > 0 {
		if err := r.Begin(); err != nil {
			return err
		}
	}
	err := a.apply(ctx, func() error {
		for _, l := range r.lacking {
			if err := l.install(a.disk); err != nil {
				return fmt.Errorf("add objects to %q: %w", l.path, err)
			}
		}
		return nil
	})
	if err == nil {
		err = a.ageOutputs(ctx)
	}
	if err == nil {
		err = r.finishGit(ctx, a)
	}
	done := slices.DeleteFunc(r.plan.changes, func(c change) bool { return !c.From.IsDir() && filepath.Base(c.Path) == tempName })
	var gitFiles bool
	r.Files, gitFiles = files(done)
	r.Git, r.Kept = r.Git || gitFiles, slices.Compact(slices.Sorted(slices.Values(r.plan.kept)))
	maps.DeleteFunc(r.Files, func(path, _ string) bool {
		_, kept := slices.BinarySearch(r.Kept, path)
		return kept || strings.Contains(path, "/"+tempName+"/")
	})
	return errors.Join(err, a.setModes())
}

func (r *rewinding) finishGit(ctx context.Context, a *applier) error {
	for _, g := range r.gitDirs {
		changed, err := setRefs(ctx, a.disk, g, r.plan.changes)
		index := r.indexes[g.path]
		if err == nil && index != nil {
			err = a.writeIndex(ctx, g, index)
		}
		r.Git = r.Git || changed || index != nil
		if err != nil {
			return fmt.Errorf("rewind %q: %w", g.path, err)
		}
	}
	return nil
}

// Package rewind takes turns back, or puts a workspace back to a snapshot, in place.
//
// The caller saves the present first. A rewind then works from snapshots alone, in three steps:
//
//  1. It chooses a target tree. That is either a snapshot, or the present with the inverse of each turn merged in, newest first.
//  2. It plans the difference between the present and the target.
//  3. It checks that the disk is still as it was saved, and carries the plan out.
//
// So a rewind costs what differs, a conflict changes nothing, a rewind to the present's snapshot undoes it, and one that was
// killed completes when it is run again. It never replaces or removes what the snapshot of the present cannot bring back, nor
// what the target left out.
package rewind

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/scan/writers"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Options says what goes back, and how the disk is reached.
type Options struct {
	Places mirror.Places
	// Turns, oldest first, are taken back. With none, everything goes back to the target snapshot.
	Turns []Turn
	// DryRun only reports. LastTry lets files that changed after the save stay, where they would fail with [ErrChanged].
	DryRun, LastTry bool
	// Interrupted, if it has a manifest, is the state before a rewind that was cut off.
	Interrupted mirror.Snapshot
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
	// Begin is called before the first change, with what is planned.
	Begin func(Result) error
}

// rewinding is one rewind.
type rewinding struct {
	Options
	Result
	// temp is a directory for scratch files, and openFiles returns those that are open for writing.
	temp      string
	openFiles func() []writers.File
	// trees are the snapshots, by their IDs. From is the present, and to the target.
	trees    map[string]*mirror.Tree
	from, to *mirror.Tree
	plan     plan
	// stuck are the paths of the repositories that stay as they are.
	stuck []string
	// These come of taking turns back. Commands and stayed, the refs that do not go back, are by Git directory.
	conflicts []string
	commands  map[string]*commands
	stayed    map[string][]string
	// tops are the directories beneath which things go back. Unmatched are those of them that only one snapshot has.
	tops, unmatched []string
	gitDirs         []gitDir
	lacking         []lacking
	indexes         map[string]*gitops.Index
	editor          editor
}

func newRewinding(mirrors *mirror.Cache, o Options) *rewinding {
	r := &rewinding{
		Options: o, temp: mirrors.Dir, trees: map[string]*mirror.Tree{}, indexes: map[string]*gitops.Index{}, commands: map[string]*commands{},
		stayed: map[string][]string{}, plan: plan{kept: map[string]string{}, credentials: map[string]string{}},
	}
	r.Places.Home, r.Places.Archives = "", nil
	r.openFiles = sync.OnceValue(func() []writers.File {
		open, _ := new(writers.Finder).Find(append([]string{filepath.Dir(o.Places.Workspace)}, o.Places.ExtraRoots...)...) // without /proc, none is known
		return open
	})
	return r
}

// open reads some snapshots, but not the nested repositories that are the same in all of them.
func (r *rewinding) open(ctx context.Context, mirrors *mirror.Cache, snapshots ...mirror.Snapshot) error {
	differs := mirror.Differing(snapshots...)
	for _, source := range snapshots {
		if r.trees[source.ID] != nil {
			continue
		}
		m, err := mirrors.OpenAvailable(ctx, source, func(repo *snapshot.Repository) bool {
			return rewound(source.Manifest, repo) && (differs(repo) || slices.ContainsFunc(repo.Parts, func(p snapshot.Part) bool {
				return p.At.Path == "" || r.leadsToChosen(r.Places.Path(source.Manifest, p.At))
			}))
		})
		if err != nil {
			return err
		}
		r.trees[source.ID] = m.Tree(r.Places.OnDisk)
	}
	return nil
}

func (r *rewinding) close() {
	for _, t := range r.trees {
		t.Close()
	}
}

// Changed reports whether a turn did anything that a rewind could take back. What running programs write does not count.
func Changed(ctx context.Context, mirrors *mirror.Cache, turn Turn, o Options) (changed bool, err error) {
	o.Paths = nil
	r := newRewinding(mirrors, o)
	defer r.close()
	if changed = len(r.unsavedChanges(turn)) > 0; changed || turn.Start.ID == turn.End.ID {
		return changed, nil
	}
	if err := r.open(ctx, mirrors, turn.Start, turn.End); err != nil {
		return false, err
	}
	start, end := r.trees[turn.Start.ID], r.trees[turn.End.ID]
	changed = len(start.Missing)+len(end.Missing) > 0
	for _, top := range r.topsOf(start, end) {
		if !changed && err == nil && !r.Spared(top) {
			changed, err = workDiffers(ctx, start, end, mirror.Comparison{From: start, To: end}.At(top), func(path string) bool {
				return r.sparedWithin(path, top) || turn.foreign(worktreeOf(end, path)) || r.inUse(path)
			})
		}
	}
	return changed, err
}

// sparedWithin reports whether a path, or a directory between it and a top, never changes.
func (r *rewinding) sparedWithin(path, top string) bool {
	return path != top && (r.Spared(path) || r.sparedWithin(filepath.Dir(path), top))
}

// Rewind changes the disk, which the snapshot present holds. With turns to take back, target is the start of the oldest.
func Rewind(ctx context.Context, mirrors *mirror.Cache, present, target mirror.Snapshot, o Options) (Result, error) {
	r := newRewinding(mirrors, o)
	defer r.close()
	// The readers must outlast a caller that leaves once the changes have begun.
	lasting, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	goOn := context.AfterFunc(ctx, stop)
	snapshots, steps := []mirror.Snapshot{present, target}, []func(context.Context) error{r.checkPaths, r.chooseTarget, r.compare, r.prepareGit, r.reportRefs}
	for _, turn := range o.Turns {
		snapshots = append(snapshots, turn.Start, turn.End)
	}
	if o.Interrupted.Manifest != nil {
		snapshots, steps = append(snapshots, o.Interrupted), append(steps, r.checkResumed)
	}
	mirrors.Keep(snapshots...)
	if err := r.open(lasting, mirrors, snapshots...); err != nil {
		return Result{}, err
	}
	r.from, r.to = r.trees[present.ID], r.trees[target.ID]
	if !o.DryRun {
		steps = append(steps, r.fetchContent)
	}
	for _, step := range steps {
		if err := step(lasting); err != nil {
			return Result{}, err
		}
	}
	if r.reportFiles(); !goOn() || o.DryRun {
		return r.Result, context.Cause(ctx)
	}
	err := r.apply(lasting)
	return r.Result, err
}

// checkPaths refuses a path that is in no snapshot, which is most often a mistyped one.
func (r *rewinding) checkPaths(ctx context.Context) error {
	for _, path := range r.Paths {
		known := false
		for _, t := range r.trees {
			switch n, err := t.Find(ctx, path); {
			case err != nil:
				return err
			case n.InGitDir():
				return api.Errorf(api.CodeUsage, "%q is Git's own, and goes back only as a whole", path).WithHint("rewind with no paths")
			default:
				known = known || n != nil
			}
		}
		if !known || r.Spared(path) {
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
	if len(r.plan.changes) == 0 && !r.Git && r.Interrupted.Manifest == nil {
		return nil
	}
	if err := r.checkUnchanged(); err != nil {
		return err
	}
	if err := r.Begin(r.Result); err != nil {
		return err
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
	r.reportFiles()
	return errors.Join(err, a.flush(), a.setModes())
}

func (r *rewinding) finishGit(ctx context.Context, a *applier) error {
	for _, g := range r.gitDirs {
		err := r.runGit(ctx, a.disk, g)
		if index := r.indexes[g.path]; err == nil && index != nil {
			err = a.writeIndex(ctx, g, index)
		}
		if err != nil {
			return fmt.Errorf("rewind %q: %w", g.path, err)
		}
	}
	return r.editor.vault.returnCredentials(&r.plan, a.disk)
}

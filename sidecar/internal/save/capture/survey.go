package capture

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/mount"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/save/upstream"
	"github.com/tuck/tuck/sidecar/internal/scan/layout"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// repository is the parts that share objects: a Git repository's, or one directory that is in none.
type repository struct {
	anchor  layout.Placed
	parts   []part
	key     string
	scratch *gitops.Scratch
	asker   *upstream.Asker
	// git is nil if there is no Git. History is nil until a capture has needed it.
	git     *gitstate.Repository
	history *gitstate.History
	// confirmed are the commits that the remote is known to hold, as of history.
	confirmed gitops.IDSet
	// storage has what was last read of the content under lfs.storage.
	storage map[gitops.Pointer]folder.Version
}

// part is a worktree or a Git directory with its files.
type part struct {
	layout.Placed
	folder *folder.Folder
	// checkout is a Git directory's state, or that of a worktree's.
	checkout *gitstate.Checkout
	// ignoreRules stands for the rules by which the files were ranked.
	ignoreRules uint64
}

// survey brings the Git state up to date, and finds out which files differ from their index. It reads only tracked files.
func (c *Capturer) survey(ctx context.Context) error {
	if err := checkWorkspace(c.disk); err != nil {
		return err
	}
	groups, err := c.link(ctx)
	if err != nil {
		return err
	}
	repositories := make([]*repository, len(groups))
	for i, group := range groups {
		if repositories[i], err = c.readGit(ctx, group); err != nil {
			return failed(group.Anchor.Path, err)
		}
	}
	if groups, err = c.track(ctx, groups, repositories); err != nil {
		return err
	}
	var memory folder.Memory
	for i, r := range repositories {
		if memory == nil && slices.ContainsFunc(groups[i].Parts, func(p layout.Placed) bool { return r.part(p.Part).folder == nil }) {
			memory = c.journaledFiles()
		}
		if r.parts, err = c.surveyParts(ctx, r, groups[i].Parts, memory); err != nil {
			return r.failed(err)
		}
	}
	for _, old := range c.repositories {
		if !slices.ContainsFunc(repositories, func(r *repository) bool { return r.asker == old.asker }) {
			old.asker.Stop()
		}
	}
	c.repositories = repositories
	return nil
}

func checkWorkspace(disk layout.Disk) error {
	workspace := string(disk.Roots()[0].Path)
	if disk.Lookup(workspace) == nil {
		return api.Errorf(api.CodeNoWorkspace, "the workspace %q does not exist, or is not a directory", workspace).
			WithHint("check --workspace, or run `tuck restore`")
	}
	if _, err := os.Lstat(filepath.Join(workspace, snapshot.Unfinished)); err == nil {
		return api.Errorf(api.CodeRestoreUnfinished, "a restore into %q did not finish, so what is there is not saved", workspace).
			WithHint("run `tuck restore` again")
	}
	return mount.Down(workspace)
}

func (c *Capturer) link(ctx context.Context) (groups []layout.Group, err error) {
	c.disk, groups, err = c.disk.Link(ctx)
	return groups, err
}

// readGit returns a group's repository with its Git state up to date. Its parts are still the last ones.
func (c *Capturer) readGit(ctx context.Context, group layout.Group) (*repository, error) {
	r := repository{asker: &upstream.Asker{Changed: c.options.Answered}}
	if old := c.repository(group.Anchor.Path); old != nil && old.anchor.Kind == group.Anchor.Kind {
		r = *old
	}
	r.anchor = group.Anchor
	listings := group.Listings()
	if len(listings) == 0 {
		return &r, r.openScratch(c.options.Dir, nil)
	}
	var reindexed *gitstate.Repository
	var reading sync.WaitGroup
	reading.Go(func() { reindexed = r.git.Reindex(ctx, r.scratch, listings) })
	facts, asked, err := gitstate.Ask(ctx, r.git, listings)
	reading.Wait()
	if asked {
		disk, same, recheckErr := c.disk.Recheck(ctx, listings)
		switch c.disk = disk; {
		case recheckErr != nil:
			return nil, recheckErr
		case !same:
			return nil, ErrAgain
		}
	}
	if err == nil {
		err = r.openScratch(c.options.Dir, facts[0].Repo)
	}
	if err == nil {
		r.git, err = gitstate.Update(ctx, r.scratch, reindexed, facts, listings)
	}
	return &r, err
}

func (c *Capturer) repository(path string) *repository {
	if i := slices.IndexFunc(c.repositories, func(r *repository) bool { return r.anchor.Path == path }); i >= 0 {
		return c.repositories[i]
	}
	return nil
}

func (r *repository) openScratch(dir string, git *gitops.Repo) (err error) {
	format := gitops.SHA1
	if git != nil {
		format = git.Format
	}
	r.key = snapshot.KeyOf(r.anchor.Key() + string(format))
	if r.scratch, err = gitops.NewScratch(filepath.Join(dir, r.key), format); err != nil || git == nil {
		return ownFault(err)
	}
	r.scratch.Authenticate(git)
	return r.scratch.Borrow(git)
}

// track has the disk follow the tracked files in directories that are left out, and returns the groups with them.
func (c *Capturer) track(ctx context.Context, groups []layout.Group, repositories []*repository) ([]layout.Group, error) {
	tracked, owners := map[string]*gitstate.Dir{}, map[string]*repository{}
	for i, group := range groups {
		for _, p := range group.Parts {
			if p.GitDir != "" {
				tracked[p.Path], owners[p.Path] = repositories[i].git.Checkout(p.GitDir).Tracked, repositories[i]
			}
		}
	}
	disk, changed, err := c.disk.Track(ctx, tracked, func(ctx context.Context, p layout.Part, rels []string) (map[string]bool, error) {
		ignored, err := askIgnored(ctx, owners[p.Path].git.Checkout(p.GitDir), p.Path, rels)
		return ignored, owners[p.Path].failed(err)
	})
	c.disk = disk
	if err != nil || !changed {
		return groups, err
	}
	now, err := c.link(ctx)
	samePart := func(a, b layout.Placed) bool { return a.Part == b.Part }
	if err == nil && !slices.EqualFunc(groups, now, func(a, b layout.Group) bool { return slices.EqualFunc(a.Parts, b.Parts, samePart) }) {
		err = ErrAgain // tracked files have led to another repository
	}
	for i := 0; err == nil && i < len(now); i++ {
		for k, p := range groups[i].Parts {
			if p.Kind != snapshot.Worktree { // it stays as it was when Git was asked
				now[i].Parts[k] = p
			}
		}
	}
	return now, err
}

// journaledFiles returns the journal's rows, and has it forget the files that have gone. Without it, files are read again.
func (c *Capturer) journaledFiles() folder.Memory {
	files, _ := c.options.Journal.Files()
	memory := make(folder.Memory, len(files))
	var gone journal.Update
	for path, file := range files {
		memory[path] = folder.Row(file)
		if c.disk.Lookup(path) == nil {
			if _, err := os.Lstat(path); tree.Gone(err) {
				gone.Removed = append(gone.Removed, path)
			}
		}
	}
	if len(gone.Removed) > 0 {
		_ = c.options.Journal.Record(gone) // the rows are still true
	}
	return memory
}

// part returns the part that is the same as one on the disk, or the zero one.
func (r *repository) part(wanted layout.Part) part {
	if i := slices.IndexFunc(r.parts, func(p part) bool { return p.Kind == wanted.Kind && p.Path == wanted.Path && p.GitDir == wanted.GitDir }); i >= 0 {
		return r.parts[i]
	}
	return part{}
}

// surveyParts returns the parts as they now are, each on top of the commit that r.git gives it.
func (c *Capturer) surveyParts(ctx context.Context, r *repository, placed []layout.Placed, memory folder.Memory) (parts []part, err error) {
	for _, at := range placed {
		p := r.part(at.Part)
		last := p.checkout
		p.Placed, p.checkout = at, r.git.Checkout(at.GitDir)
		in, hints := folder.Inputs{Disk: at.Top.Dir}, folder.Hints{}
		if p.folder == nil {
			hints.Memory = memory
		}
		if at.Kind != snapshot.Worktree {
			p.checkout = r.git.Checkout(at.Path)
			hints.Pinned = p.checkout.Files
		} else if p.checkout != nil {
			in.Index, in.Head = p.checkout.Tracked, p.checkout.Base.Top
			if p.folder == nil {
				var pristine gitops.Pristine
				if c.options.Pristine != nil && at.At == (snapshot.Location{}) {
					pristine = c.options.Pristine()
				}
				hints.IndexCheck, _ = p.checkout.Vouch(ctx, r.scratch, pristine, func(rel string) int64 { // without it, files are read
					e, _ := at.Top.Nearest(rel)
					return e.Ctime
				})
			}
		}
		p.folder = folder.Survey(p.folder, folder.Setting{
			Path: at.Path, Dir: string(at.At.Path), Root: at.In, Kind: at.Kind, Format: r.scratch.Format,
			Saver: tree.Owner{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}, Owner: at.Top.Owner,
			MaxFile: c.options.Budget.File, Limited: c.options.Limits != budget.NoLimits,
		}, in, hints)
		if p.GitDir != "" && last != nil && last.Facts != p.checkout.Facts {
			p.folder = withoutLostLFS(p.folder, p.checkout.Repo.CommonDir)
		}
		if p.folder, err = c.hash(ctx, r, p, p.folder.Select(folder.Unhashed)); err != nil {
			return nil, err
		}
		parts = append(parts, p)
	}
	return parts, nil
}

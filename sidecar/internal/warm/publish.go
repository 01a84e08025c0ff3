package warm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

const (
	// mostVersions of one cache are kept, for sessions whose lock files are behind, each until it is sharedFor old.
	mostVersions = 3
	sharedFor    = 30 * 24 * time.Hour
	// publishTime is how long a piece that nothing names may be on its way into another publisher's index.
	publishTime = 6 * time.Hour
)

// publication is what a clone has to share.
type publication struct {
	Machine
	api.Warmed
	repo *gitops.Repo
	// scratch has the whole history of tip, which is the remote's default branch.
	scratch *gitops.Scratch
	tip     gitops.ID
	caches  []found
}

// Publish brings the shared store up to date with the workspace's remote, and adds the workspace's caches.
func (m Machine) Publish(ctx context.Context) (api.Warmed, error) {
	p := &publication{Machine: m}
	temp, err := os.MkdirTemp("", "tuck-")
	if err != nil {
		return p.Warmed, err
	}
	defer os.RemoveAll(temp)
	if err := p.openClone(ctx, temp); err != nil {
		return p.Warmed, err
	}
	if err := p.chooseCaches(ctx); err != nil {
		return p.Warmed, err
	}
	const tries = 5 // against other publishers, as for other platforms
	for try := 1; ; try++ {
		if err := p.publish(ctx); !errors.Is(err, store.ErrConflict) || try == tries {
			return p.Warmed, err
		}
	}
}

func (p *publication) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(p.Warnings, warning) {
		p.Warnings = append(p.Warnings, warning)
	}
}

func (p *publication) refuse(rel string, err error) {
	p.warn("the cache %q was not published: %v", rel, err)
}

// openClone asks the remote for its default branch, and fetches what the clone lacks of that.
func (p *publication) openClone(ctx context.Context, temp string) (err error) {
	const hint = "run `tuck warm` in a clone of the repository, or name one with --workspace"
	gitDir, ok := gitops.GitDirOf(p.Workspace)
	if !ok {
		return api.Errorf(api.CodeNoWorkspace, "%q is not a Git repository", p.Workspace).WithHint(hint)
	}
	if p.repo, err = gitops.Open(ctx, gitDir, p.Workspace); err != nil {
		return err
	}
	if len(p.repo.Remotes()) == 0 {
		return api.Errorf(api.CodeNoWorkspace, "%q has no remote, so nothing in it is pushed", p.Workspace).WithHint(hint)
	}
	if p.scratch, err = gitops.NewScratch(temp, p.repo.Format); err != nil {
		return err
	}
	remote := p.repo.Remotes()[0]
	p.Remote = api.Path(exclude.ScrubURLs([]byte(remote.URL)))
	unreachable := func(err error) error {
		return cause(ctx, api.Errorf(api.CodeRemoteUnreachable, "read the remote %q: %s", p.Remote, exclude.ScrubURLs([]byte(err.Error()))).
			WithHint("check the network and Git's credentials"))
	}
	p.scratch.Authenticate(p.repo)
	answer, err := p.scratch.Ask(ctx, remote)
	if err != nil {
		return unreachable(err)
	}
	if answer.Tip == "" {
		return api.Errorf(api.CodeHistoryUnavailable, "the remote %q has no default branch", p.Remote).WithHint("push one first")
	}
	p.tip, p.Branch, p.Commit = answer.Tip, api.Path(strings.TrimPrefix(answer.Branch, "refs/heads/")), answer.Tip.String()
	if shallow, err := p.repo.Shallow(); err == nil && len(shallow) == 0 && remote.Filter == "" { // else its history has holes
		if err := p.scratch.Borrow(p.repo); err != nil {
			return err
		}
	}
	_, missing, err := p.scratch.Partition(ctx, []gitops.ID{p.tip})
	if err != nil || len(missing) == 0 {
		return err
	}
	progress.Step(ctx, api.Progress{Step: "fetch history"})
	remote.Filter = ""
	if err := p.scratch.Fetch(ctx, remote, missing, 0); err != nil {
		return unreachable(err)
	}
	return nil
}

// chooseCaches takes none from a clone that differs from a pushed commit, since a cache may hold what it was built from.
func (p *publication) chooseCaches(ctx context.Context) error {
	withheld := p.withheld()
	listed, err := p.findCaches(withheld)
	if err != nil || len(listed) == 0 {
		return err
	}
	if why := p.unpushed(ctx, listed); why != nil {
		p.warn("no cache was published, since it might hold work that is not pushed: %v", why)
		return context.Cause(ctx)
	}
	rules := p.Rules.In(p.Workspace)
	private := func(rel string) bool {
		work, _ := rules.Kept(exclude.Place{Path: rel})
		template := slices.Contains([]string{".example", ".sample", ".template"}, filepath.Ext(rel))
		return work || withheld(rel) || isBuildRecord(rel) || exclude.IsDotenv(rel) && !template // a build may have copied the job's own
	}
	listed = slices.DeleteFunc(listed, func(c api.Skip) bool {
		if !holdsDependencies(string(c.Path), p.path(string(c.Path))) {
			return true
		}
		unlocked := locksOf(string(c.Path), p.readFile) == ""
		if unlocked && c.Rebuild != "" {
			p.refuse(string(c.Path), errors.New("it has no lock file by which a wake could choose it"))
		}
		return unlocked
	})
	p.caches = p.survey(ctx, listed, private, p.refuse)
	return context.Cause(ctx)
}

// findCaches does not go into other repositories, which have remotes of their own.
func (p *publication) findCaches(withheld func(rel string) bool) (caches []api.Skip, err error) {
	err = filepath.WalkDir(p.Workspace, func(dir string, entry fs.DirEntry, err error) error {
		if dir == p.Workspace || err != nil || !entry.IsDir() {
			return nil // what cannot be read is not published
		}
		rel := dir[len(p.Workspace)+1:]
		if entry.Name() == ".git" || withheld(rel) || paths.Exists(filepath.Join(dir, ".git")) {
			return fs.SkipDir
		}
		if rebuild, ok := p.isCache(rel, dir); ok {
			caches = append(caches, api.Skip{Path: api.Path(rel), Reason: api.ReasonCache, Rebuild: rebuild})
			return fs.SkipDir
		}
		return nil
	})
	return caches, err
}

// unpushed says how the clone differs from a commit on the default branch, or is nil.
func (p *publication) unpushed(ctx context.Context, caches []api.Skip) error {
	head, _, err := p.repo.Head(ctx)
	if err != nil {
		return err
	}
	if head == "" || !leadsTo(ctx, p.scratch, p.tip, head) {
		return fmt.Errorf("the clone's HEAD is not on the remote's %q", p.Branch)
	}
	x, err := p.repo.ReadIndex()
	if err != nil {
		return err
	}
	paths, err := p.repo.Uncommitted(ctx, false)
	if err != nil {
		return err
	}
	for _, rel := range append(paths, p.repo.HiddenEdits(x)...) {
		inCache := slices.ContainsFunc(caches, func(c api.Skip) bool { return strings.HasPrefix(rel, string(c.Path)+"/") })
		inPrivate := slices.ContainsFunc(p.Private, func(dir string) bool { return strings.HasPrefix(p.path(rel)+"/", dir+"/") })
		if !inCache && !inPrivate || x.Find(rel) != nil {
			return fmt.Errorf("%q is neither committed nor ignored", rel)
		}
	}
	return nil
}

// publish is one try: it uploads what is new, writes the index, and deletes what is old.
func (p *publication) publish(ctx context.Context) error {
	h, err := readHoldings(ctx, p.shared(p.repo.Remotes()[0].URL))
	if err != nil {
		return err
	}
	var next index
	packer := h.packer()
	defer func() { p.UploadedBytes += packer.Sent }()
	if next.History, err = nextHistory(ctx, packer, h.index.History, p.scratch, p.tip); err != nil {
		return err
	}
	if next.Checkout, err = nextCheckout(ctx, packer, h.index.Checkout, p.scratch, p.tip); err != nil {
		return err
	}
	if next.Caches, err = p.nextCaches(ctx, packer, h.index); err != nil {
		return err
	}
	next.retire(h.index, time.Now())
	if err := h.swap(ctx, next); err != nil {
		return fmt.Errorf("write the shared store's index: %w", err)
	}
	sizes := map[string]int64{}
	for _, object := range h.listed {
		sizes[object.Key] = object.Size
	}
	for _, piece := range next.pieces() {
		sizes[h.KeyOf(piece)] = cmp.Or(piece.Size, sizes[h.KeyOf(piece)])
	}
	for key := range next.keys(h.PieceStore) {
		if key != h.IndexKey() {
			p.StoredBytes += sizes[key]
		}
	}
	dropped := h.index.keys(h.PieceStore)
	litter, size := h.litter(next, func(o store.Object) bool { return !dropped[o.Key] && time.Since(o.Modified) < publishTime })
	if err := h.Store.Delete(ctx, litter...); err != nil {
		p.warn("old objects were not removed from the store: %v", err)
		size = 0
	}
	p.DeletedBytes = size
	return nil
}

// nextCaches returns the clone's caches, followed by the stored ones that are still worth keeping.
func (p *publication) nextCaches(ctx context.Context, packer *archive.Packer, stored index) ([]cache, error) {
	var next []cache
	p.Warmed.Caches = []api.Path{}
	for _, f := range p.caches {
		locks := locksOf(f.rel, p.readFile)
		c, have := stored.find(func(c cache) bool {
			return string(c.Path) == f.rel && c.Locks == locks && c.Inputs == p.inputsOf(f.rel) && c.Runtime == runtimeOf(f.rel) &&
				p.misfit(c) == nil && c.lacks() == nil && packer.Intact(c.Archive)
		})
		if !have {
			progress.Step(ctx, api.Progress{Step: "upload caches"})
			a, err := packer.Pack(ctx, f.source, f.survey, archive.Memory{})
			if api.CodeOf(err) != api.CodeFailed && err != nil || ctx.Err() != nil { // the store has failed
				return nil, cause(ctx, errors.Join(err, ctx.Err()))
			}
			if err != nil {
				p.refuse(f.rel, err)
				continue
			}
			c = p.describe(f, a)
		}
		c.Published = time.Now().UTC()
		next, p.Warmed.Caches = append(next, c), append(p.Warmed.Caches, c.Path)
	}
	for _, old := range stored.Caches {
		versions, replaced := 0, false
		for _, c := range next {
			if c.Path == old.Path && c.Platform == old.Platform {
				versions++
				replaced = replaced || c.Locks == old.Locks && slices.Equal(c.Workspace, old.Workspace)
			}
		}
		if !replaced && versions < mostVersions && time.Since(old.Published) < sharedFor && packer.Intact(old.Archive) {
			next = append(next, old)
		}
	}
	return next, nil
}

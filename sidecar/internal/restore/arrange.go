package restore

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/warm"
)

// layout says where each of a mirror's parts goes.
type layout struct {
	warnings     []string
	repositories []*mirror.Repository
	// placements are sorted, each before those inside it.
	placements []*placement
	gitDirs    []*gitDir
	// untouched are the directories of the parts that are not restored.
	untouched []string
	gaps      []Gap
	// borrowed may be nil.
	borrowed *borrowed
}

// placement is one tree of entries on its way to a directory.
type placement struct {
	*mirror.Contents
	root *openRoot
	// at is the directory's path in root.
	at  string
	top *mirror.Entry
	// leave says which paths, relative to the directory, are not to be touched.
	leave func(rel string) bool

	// index, which may be nil, and learned get the status of each file once it is as it should be.
	index   *gitops.Index
	mu      sync.Mutex
	learned []journal.File
	times   warm.Times
}

func (p *placement) path(rel string) string { return filepath.Join(p.root.Name(), p.at, rel) }

// relative is the inverse of path. It reports whether the path is the directory, or lies in it.
func (p *placement) relative(path string) (rel string, inside bool) {
	if path == p.path("") {
		return "", true
	}
	return strings.CutPrefix(path, p.path("")+"/")
}

// inRoot returns the name that the root takes for a path in the directory.
func (p *placement) inRoot(rel string) string { return filepath.Join(".", p.at, rel) }

// settle records a file's status, so that neither Git nor the next save need read it again.
func (p *placement) settle(rel string, e *mirror.Entry, st *unix.Stat_t) {
	if p.index != nil {
		if indexed := p.index.Find(rel); indexed != nil && indexed.Stage == 0 && (indexed.ID == e.ID || e.Converted) {
			indexed.Stat = gitops.StatOf(st)
		}
	}
	p.noteTime(e, st.Mtim.Nano())
	if e.Mtime == nil || e.Form == snapshot.LFS {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.learned = append(p.learned, journal.File{
		Path: p.path(rel), Size: st.Size, Mtime: st.Mtim.Nano(), Ctime: st.Ctim.Nano(), Inode: int64(st.Ino),
		Object: string(e.ID), Form: string(e.Form),
	})
}

// arrange loads the parts, and gives each its place.
func arrange(ctx context.Context, t *target, m *mirror.Mirror, from *warm.Wake) (*layout, error) {
	l := &layout{repositories: m.Repos, gaps: t.gaps(m.Missing)}
	for i := range m.Repositories {
		r := &m.Repositories[i]
		for _, p := range r.Parts {
			if t.dir(p) != "" && (!t.takes(p) || m.Find(r.Key) == nil) {
				l.untouched = append(l.untouched, t.dir(p))
			}
		}
	}
	for _, r := range m.Repos {
		if err := l.addRepository(ctx, t, r, from); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(l.placements, func(a, b *placement) int { return strings.Compare(a.path(""), b.path("")) })
	for i, p := range l.placements {
		if i > 0 && p.path("") == l.placements[i-1].path("") || t.foreign(p.path(""), p.root.Name()) || t.credential(p, "") {
			return nil, snapshot.Unsafe("it has two things at %q", p.path(""))
		}
		if p.Part.Kind == snapshot.Worktree && slices.ContainsFunc(l.gitDirs, func(g *gitDir) bool { return g.path("") == p.path(".git") }) {
			p.top = p.top.Without("", func(rel string) bool { return rel == ".git" })
		}
	}
	l.spareMachine(ctx, t)
	return l, nil
}

func (t *target) credential(p *placement, rel string) bool {
	if t.manifest.Roots[p.Part.At.Root].Kind != snapshot.Home || t.Rules == nil || paths.Join(p.at, rel) == "" {
		return false
	}
	if exclude.IsClaudeConfig(rel) && p.top.Find(rel) != nil && p.top.Find(rel).Kind == 0 { // it was saved less its secrets, and gets this machine's
		rel = strings.TrimSuffix(strings.TrimSuffix(rel, filepath.Base(rel)), "/")
	}
	return t.Rules.Credential(exclude.Place{Path: paths.Join(p.at, rel), InHome: true})
}

// name returns how reports name a path in a placement.
func (t *target) name(p *placement, rel string) api.Path {
	return t.manifest.Roots[p.Part.At.Root].Name(paths.Join(p.at, rel))
}

func (t *target) place(ctx context.Context, part *mirror.Part, guide mirror.Guide) (*placement, error) {
	top, err := part.Load(ctx, guide)
	if err != nil {
		return nil, err
	}
	if part.At.Root == 0 && part.Bytes > t.diskSize() { // unless it is mostly holes, it could not fit on an empty disk
		fits, err := part.Fits(ctx, top, t.diskSize())
		if err != nil || !fits {
			return nil, cmp.Or(err, t.tooLarge())
		}
	}
	if part.Kind != snapshot.Worktree {
		top = top.Without("", gitops.Transient)
	}
	p := &placement{Contents: part.Contents(), root: t.roots[part.At.Root], at: string(part.At.Path), top: top}
	dir := p.path("")
	inner := slices.ContainsFunc(t.spared, func(spared string) bool { return strings.HasPrefix(spared, dir+"/") })
	p.leave = func(rel string) bool { return inner && t.foreign(dir+"/"+rel, dir) || t.credential(p, rel) }
	if root := t.manifest.Roots[part.At.Root]; root.Kind == snapshot.Conversations {
		// No setting names this directory, so the snapshot may write only conversations there, and no link.
		archive := agent.Archive{Agent: root.Agent, Dir: p.root.Name()}
		p.top = top.Without("", func(rel string) bool {
			info, err := os.Lstat(p.path(rel))
			return top.Find(rel).Kind == fs.ModeSymlink || err == nil && info.Mode().Type() == fs.ModeSymlink ||
				part.Kind != snapshot.Worktree || !archive.Holds(paths.Join(p.at, rel), t.Workspace)
		})
	}
	return p, nil
}

func (l *layout) addRepository(ctx context.Context, t *target, r *mirror.Repository, from *warm.Wake) error {
	var worktrees []*placement
	var gitDirs []*gitDir
	for _, part := range r.Parts {
		if !t.takes(part.Part) {
			continue
		}
		var guide mirror.Guide
		b := t.borrow(part, from)
		if b != nil {
			l.borrowed, guide = b, b.guide("", b.stored)
		}
		p, err := t.place(ctx, part, guide)
		if err != nil {
			return err
		}
		if b != nil {
			b.attach(p)
		}
		if part.Kind == snapshot.Worktree {
			worktrees = append(worktrees, p)
		} else {
			gitDirs = append(gitDirs, &gitDir{placement: p, checkout: part, moved: t.moved(r)})
		}
	}
	for _, p := range worktrees {
		lacking, err := p.FetchLFS(ctx, p.top, t.dir(mirror.Anchor(r.Repository)))
		if err != nil {
			return err
		}
		for _, file := range lacking {
			l.gaps = append(l.gaps, Gap{Missing: api.Missing{Path: t.name(p, file.Rel), Why: file.Why.Error()}})
		}
	}
	l.placements = append(l.placements, worktrees...)
	for _, g := range joinGitDirs(gitDirs) {
		if err := g.prepareIndex(ctx, l.borrowed); err != nil {
			return err
		}
		g.worktrees = slices.DeleteFunc(slices.Clone(worktrees), func(p *placement) bool { return p.Part.GitDir != g.checkout.Key })
		if len(g.worktrees) > 0 {
			g.worktrees[0].index = g.entries
		}
		l.placements, l.gitDirs = append(l.placements, g.placement), append(l.gitDirs, g)
	}
	return nil
}

// joinGitDirs tells one repository's Git directories of the main one, and merges with that the one that has its place.
// Without the main one, none can be restored.
func joinGitDirs(gitDirs []*gitDir) (joined []*gitDir) {
	i := slices.IndexFunc(gitDirs, func(g *gitDir) bool { return g.Part.Kind == snapshot.CommonDir })
	if i < 0 {
		return nil
	}
	common := gitDirs[i]
	for _, g := range gitDirs {
		if g != common && g.Part.Rehomed && g.Part.At == common.Part.At {
			common.top, common.checkout, common.Contents = merge(common.top, g.top), g.Part, common.Part.Contents(g.Part)
		} else {
			g.common, joined = common, append(joined, g)
		}
	}
	return joined
}

// moved reports whether any of a repository's parts is somewhere else than it was.
func (t *target) moved(r *mirror.Repository) bool {
	return slices.ContainsFunc(r.Parts, func(p *mirror.Part) bool {
		root := t.manifest.Roots[p.At.Root]
		return p.Rehomed || t.Of(root) != string(root.Path)
	})
}

// wanted reports whether the snapshot has something at a path. One worktree's index may list files that belong to
// another inside it.
func (l *layout) wanted(path string) bool {
	return slices.ContainsFunc(l.placements, func(p *placement) bool {
		rel, inside := p.relative(path)
		return inside && p.top.Find(rel) != nil
	})
}

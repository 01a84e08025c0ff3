package rewind

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// A repository's refs go back in one of two ways. If nothing has touched them since the turn, the files that hold them go back,
// reflogs and all. Otherwise those files stay, and Git is told to move just the refs that the turn moved and no one has since.

// gitMerge is what goes back of one repository's Git state.
type gitMerge struct {
	// asFiles means that the files that hold the refs go back.
	asFiles bool
	// headGoesBack has the Git directories in which HEAD, the index and any operation in progress go back.
	headGoesBack map[string]bool
	// refs are the repository's afterwards, if they do not go back as files.
	refs map[string]gitops.ID
}

// commands is what Git is told to do in one Git directory, once the files are in place.
type commands struct {
	refs map[string]gitops.ID
	// head, if not nil, has the branch or the commit to check out.
	head *snapshot.Part
	// These edit the stash, in this order.
	stashes []struct{ add, drop []gitops.LogEntry }
}

func (m *inverse) commandsIn(gitDir string) *commands {
	if m.commands[gitDir] == nil {
		m.commands[gitDir] = &commands{refs: map[string]gitops.ID{}}
	}
	return m.commands[gitDir]
}

func holdsRefs(rel string) bool {
	return rel == "HEAD" || rel == packedRefs || paths.WithinAny(rel, "refs", "logs", "reftable")
}

func isSetting(rel string) bool {
	return paths.WithinAny(rel, "config", "config.worktree", "hooks", "info") && rel != "info/refs"
}

// aboutRemotes selects what a fetch writes in a Git directory.
func aboutRemotes(at mirror.Pair) bool {
	n := cmp.Or(at.From, at.To)
	return n.InGitDir() && (gitops.Ref{Name: strings.TrimPrefix(n.Rel, "logs/") + "/"}.Tracking() || n.Rel == "FETCH_HEAD" || paths.Within(n.Rel, "lfs"))
}

func localRefs(p *mirror.Part) map[string]gitops.ID {
	refs := map[string]gitops.ID{}
	for _, ref := range p.Refs {
		if !ref.Tracking() && (p.Kind == snapshot.CommonDir || gitops.PerWorktree(ref.Name)) {
			refs[ref.Name] = ref.ID
		}
	}
	return refs
}

func sameIndex(a, b *mirror.Part) bool {
	return a.Commit == b.Commit && a.Bare == b.Bare && bytes.Equal(a.Undo, b.Undo) &&
		bytes.Equal(a.IndexDiff.Info, b.IndexDiff.Info) && bytes.Equal(a.IndexDiff.Flags, b.IndexDiff.Flags)
}

// sameWork reports whether two versions of a Git directory have the same HEAD, index, operation and refs of their own.
func sameWork(a, b *mirror.Part) bool {
	return a.Kind == b.Kind && a.Branch == b.Branch && a.Operation == b.Operation && sameIndex(a, b) && maps.Equal(localRefs(a), localRefs(b))
}

// workDiffers reports whether two versions of a path differ in anything but Git's own housekeeping, and what ignored selects.
func workDiffers(ctx context.Context, from, to *mirror.Tree, at mirror.Pair, ignored func(path string) bool) (bool, error) {
	found := false
	differs, err := differ(ctx, from, to, at, func(at mirror.Pair) bool {
		n := cmp.Or(at.From, at.To)
		if at.From.IsGitDir() && at.To.IsGitDir() {
			found = found || !ignored(at.Path) && !sameWork(at.From.Part, at.To.Part)
			return found
		}
		housekeeping := n.InGitDir() && !n.IsGitDir() && !isSetting(n.Rel) && !paths.WithinAny(n.Rel, "modules", "worktrees")
		return found || housekeeping || !n.IsDir() && ignored(at.Path)
	})
	return differs || found, err
}

// worktreeOf returns where the worktree of a Git directory is, or else the directory itself.
func worktreeOf(t *mirror.Tree, gitDir string) string {
	for path, p := range t.Placed {
		if own := t.Placed[gitDir]; own != nil && p.GitDir == own.Key {
			return path
		}
	}
	return gitDir
}

func (m *inverse) foreignGitDir(path string) bool {
	holder := m.end
	if holder.Placed[path] == nil {
		holder = m.start
	}
	return len(m.turn.Others) > 0 && m.turn.foreign(worktreeOf(holder, path))
}

// inAllThree returns a Git directory's three versions, unless one of the trees has none there.
func (m *inverse) inAllThree(path string) (start, end, ours *mirror.Part, found bool) {
	start, end, ours = m.start.Placed[path], m.end.Placed[path], m.ours.Placed[path]
	return start, end, ours, start != nil && end != nil && ours != nil && start.Kind != snapshot.Worktree && start.Kind == end.Kind && end.Kind == ours.Kind &&
		start.Repo.Format == ours.Repo.Format && !start.Repo.Truncated && !end.Repo.Truncated && !ours.Repo.Truncated
}

// mergeGitDir merges a path that is a Git directory at either end of the turn.
func (m *inverse) mergeGitDir(ctx context.Context, v versions) (*mirror.Node, error) {
	start, _, ours, found := m.inAllThree(v.path)
	if !found {
		return m.replaceGitDir(ctx, v)
	}
	repository, err := m.mergeRepository(ctx, ours.Repo.Key)
	if err != nil {
		return nil, err
	}
	part, err := m.mergeState(ctx, v.path, repository)
	if err != nil {
		return nil, err
	}
	// The objects that it needs are now those of both.
	repo := *start.Repo
	repo.Needs, repo.Wants = gitops.Distinct(repo.Needs, part.Repo.Needs, ours.Repo.Needs, []gitops.ID{ours.Repo.Staged}), gitops.Distinct(repo.Wants, ours.Repo.Wants)
	part.Repo, v.gitDir = &repo, v.path
	return m.mergeDir(ctx, v, &mirror.Node{Entry: v.ours.Entry, Part: part})
}

// replaceGitDir deals with a Git directory that the turn made or removed. It goes back whole, or not at all.
func (m *inverse) replaceGitDir(ctx context.Context, v versions) (*mirror.Node, error) {
	differs := func(a, b *mirror.Tree, from, to *mirror.Node) (bool, error) {
		if from.IsGitDir() != to.IsGitDir() {
			return true, nil
		}
		return workDiffers(ctx, a, b, mirror.Pair{Path: v.path, From: from, To: to}, func(string) bool { return false })
	}
	byTurn, turnErr := differs(m.start, m.end, v.start, v.end)
	since, sinceErr := differs(m.end, m.ours, v.end, v.ours)
	toUndo, undoErr := differs(m.start, m.ours, v.start, v.ours)
	switch err := errors.Join(turnErr, sinceErr, undoErr); {
	case err != nil, !byTurn, !toUndo, m.foreignGitDir(v.path):
		return v.ours, err
	case since:
		m.conflicts = append(m.conflicts, v.path)
		return v.ours, nil
	}
	v.whole = true
	return m.merge(ctx, v)
}

// gitFile says whether a path inside a Git directory goes back at all, and whether it then becomes just as the start has it.
func (m *inverse) gitFile(v versions) (goesBack, whole bool) {
	rel, _ := paths.Beneath(v.path, v.gitDir)
	repository := m.repositories[m.ours.Placed[v.gitDir].Repo.Key]
	switch {
	case holdsRefs(rel):
		return repository.asFiles, repository.asFiles
	case paths.WithinAny(rel, "modules", "worktrees"):
		return true, false
	case m.foreignGitDir(v.gitDir):
		return false, false
	case rel == "config" && !repository.asFiles: // it says how the refs are stored
		return usesReftable(m.start, v.gitDir) == usesReftable(m.ours, v.gitDir), false
	}
	return !gitops.PerWorktree(rel) || isSetting(rel) || repository.headGoesBack[v.gitDir], false
}

// usesReftable needs the Git directory to have been listed.
func usesReftable(t *mirror.Tree, gitDir string) bool {
	l, _ := t.List(context.Background(), gitDir, t.Top(gitDir))
	return l.Nodes["reftable"] != nil
}

// mergeRepository decides, once for each repository, which HEADs and refs go back.
func (m *inverse) mergeRepository(ctx context.Context, key string) (*gitMerge, error) {
	if g := m.repositories[key]; g != nil {
		return g, nil
	}
	g := &gitMerge{asFiles: true, headGoesBack: map[string]bool{}}
	m.repositories[key] = g
	var dirs []string
	for _, t := range []*mirror.Tree{m.start, m.end, m.ours} {
		for path, p := range t.Placed {
			if p.Kind != snapshot.Worktree && p.Repo.Key == key && !slices.Contains(dirs, path) {
				dirs = append(dirs, path)
			}
		}
	}
	for _, dir := range dirs {
		touched, err := differ(ctx, m.end, m.ours, mirror.Comparison{From: m.end, To: m.ours}.At(dir), func(at mirror.Pair) bool {
			rel, _ := paths.Beneath(at.Path, dir)
			return rel != "" && !holdsRefs(rel) || aboutRemotes(at)
		})
		if err != nil {
			return nil, err
		}
		g.headGoesBack[dir], g.asFiles = true, g.asFiles && !touched && !m.foreignGitDir(dir) && m.commands[dir] == nil
	}
	if g.asFiles {
		return g, nil
	}
	return g, m.chooseRefs(ctx, g, dirs)
}

// chooseRefs moves each ref back that is still where the turn left it, unless a HEAD that stays is on it.
func (m *inverse) chooseRefs(ctx context.Context, g *gitMerge, dirs []string) error {
	common := ""
	start, end, ours := map[string]gitops.ID{}, map[string]gitops.ID{}, map[string]gitops.ID{}
	for _, dir := range dirs {
		if s, e, o, found := m.inAllThree(dir); found && s.Kind == snapshot.CommonDir {
			common, start, end, ours = dir, localRefs(s), localRefs(e), localRefs(o)
		}
	}
	foreign, checkedOut, ownWorktrees := map[string]bool{}, map[string]bool{}, 0
	for _, dir := range dirs {
		s, e, o, found := m.inAllThree(dir)
		if g.headGoesBack[dir] = false; m.foreignGitDir(dir) {
			for _, p := range []*mirror.Part{s, e, o} {
				if p != nil {
					foreign[string(p.Branch)] = true
				}
			}
			continue
		}
		ownWorktrees++
		if found && o.Branch == e.Branch && o.Commit == e.Commit {
			branch := string(s.Branch)
			g.headGoesBack[dir] = branch == "" || pick(start[branch], end[branch], ours[branch]) == s.Commit
		}
		if o != nil && !g.headGoesBack[dir] && (s != nil || e == nil) { // else the worktree goes too
			checkedOut[string(o.Branch)] = true
		}
	}
	g.refs = maps.Clone(ours)
	names := slices.AppendSeq(slices.Collect(maps.Keys(start)), maps.Keys(end))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		switch {
		case name == gitops.StashRef, start[name] == end[name], ours[name] == start[name], foreign[name], ownWorktrees == 0:
		case gitops.PerWorktree(name) && !g.headGoesBack[common]:
		case ours[name] != end[name] || checkedOut[name]:
			m.stayed[common] = append(m.stayed[common], name)
		default:
			m.commandsIn(common).refs[name], g.refs[name] = start[name], start[name]
		}
	}
	if common == "" || ownWorktrees == 0 {
		return nil
	}
	return m.mergeStashes(ctx, common)
}

// mergeStashes drops the entries that the turn added to the stash, and puts back those that it dropped.
func (m *inverse) mergeStashes(ctx context.Context, common string) error {
	start, startErr := m.stashesIn(ctx, m.start, common)
	end, endErr := m.stashesIn(ctx, m.end, common)
	if add, drop := without(start, end), without(end, start); len(add)+len(drop) > 0 {
		c := m.commandsIn(common)
		c.stashes = append(c.stashes, struct{ add, drop []gitops.LogEntry }{add, drop})
	}
	return cmp.Or(startErr, endErr)
}

func without(stashes, others []gitops.LogEntry) []gitops.LogEntry {
	return slices.DeleteFunc(slices.Clone(stashes), func(s gitops.LogEntry) bool {
		return slices.ContainsFunc(others, func(other gitops.LogEntry) bool { return other.ID == s.ID })
	})
}

// stashesIn has Git read a snapshot's stash, from a copy of just the files that hold it.
func (r *rewinding) stashesIn(ctx context.Context, t *mirror.Tree, common string) ([]gitops.LogEntry, error) {
	p := t.Placed[common]
	tip := localRefs(p)[gitops.StashRef]
	if tip == "" {
		return nil, nil
	}
	dir, err := os.MkdirTemp(r.temp, "stash")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	files := map[string][]byte{gitops.StashRef: []byte(tip.String() + "\n")}
	tables, err := t.Find(ctx, common+"/reftable")
	if err != nil {
		return nil, err
	}
	wanted := []string{"logs/" + gitops.StashRef}
	if tables != nil {
		l, err := t.List(ctx, common+"/reftable", tables)
		if err != nil {
			return nil, err
		}
		for name := range l.Nodes {
			wanted = append(wanted, "reftable/"+name)
		}
	}
	for _, rel := range wanted {
		var data bytes.Buffer
		if n, _ := t.Find(ctx, common+"/"+rel); isFile(n) {
			err, files[rel] = errors.Join(err, t.Copy(ctx, &mirror.Node{Entry: n.Entry, Part: withRoom(n.Part)}, &data)), data.Bytes()
		}
	}
	if err != nil {
		return nil, err
	}
	return p.Repo.Scratch.StashesIn(ctx, dir, files, tables != nil)
}

// mergeState returns a Git directory's part with its HEAD, refs and index merged.
func (m *inverse) mergeState(ctx context.Context, dir string, g *gitMerge) (*mirror.Part, error) {
	start, end, ours, _ := m.inAllThree(dir)
	merged := *ours
	if g.headGoesBack[dir] {
		merged.Part, merged.Refs = start.Part, start.Refs
	}
	if !g.asFiles {
		refs := g.refs
		if ours.Kind != snapshot.CommonDir {
			refs = localRefs(ours)
			for _, ref := range differing(end.Refs, start.Refs, func(ref gitops.Ref) bool { return g.headGoesBack[dir] && gitops.PerWorktree(ref.Name) }) {
				m.commandsIn(dir).refs[ref.Name], refs[ref.Name] = ref.ID, ref.ID
			}
		}
		merged.Refs = slices.DeleteFunc(slices.Clone(ours.Refs), func(ref gitops.Ref) bool { return !ref.Tracking() })
		for name, id := range refs {
			if id != "" {
				merged.Refs = append(merged.Refs, gitops.Ref{Name: name, ID: id})
			}
		}
		if merged.Branch != ours.Branch || merged.Branch == "" && merged.Commit != ours.Commit {
			m.commandsIn(dir).head = &merged.Part
		}
	}
	switch {
	case !g.headGoesBack[dir] || sameIndex(start, end):
	case sameIndex(end, ours):
		merged.IndexDiff, merged.Undo = start.IndexDiff, start.Undo
	default:
		return &merged, m.mergeIndex(ctx, &merged, start, end, ours)
	}
	return &merged, nil
}

// mergeIndex takes the turn out of an index in which something has been staged since. Where the two conflict, that stays.
func (m *inverse) mergeIndex(ctx context.Context, merged, start, end, ours *mirror.Part) (err error) {
	var indexes [3]*gitops.Index
	for i, p := range []*mirror.Part{start, end, ours} {
		if indexes[i], err = p.Index(ctx); err != nil {
			return err
		}
	}
	index, repo := indexes[2], *ours.Repo
	replaced := map[string]bool{}
	var added []gitops.IndexEntry
	gitops.DiffEntries(indexes[1].Entries, indexes[0].Entries, func(path string, atEnd, atStart []gitops.IndexEntry) {
		now := index.Entries[index.Search(path):index.Search(path+"\x00")]
		if slices.EqualFunc(now, atEnd, func(a, b gitops.IndexEntry) bool { return a.Same(&b) }) {
			replaced[path], added = true, append(added, atStart...)
			return
		}
		all := slices.Concat(atStart, atEnd, now)
		if len(atStart) != 1 || len(atEnd) != 1 || len(now) != 1 || slices.ContainsFunc(all, func(e gitops.IndexEntry) bool { return e.Mode&unix.S_IFMT != unix.S_IFREG }) {
			return
		}
		blob := func(e gitops.IndexEntry) *mirror.Node {
			return &mirror.Node{Entry: &mirror.Entry{ID: e.ID}, Part: ours}
		}
		n, clean, failure := m.mergeContent(ctx, blob(all[0]), blob(all[1]), blob(all[2]))
		if err = cmp.Or(err, failure); clean {
			now[0].ID, now[0].Mode, repo.Needs = n.ID, pick(all[0].Mode, all[1].Mode, all[2].Mode), append(slices.Clip(repo.Needs), n.ID)
		}
	})
	index.Entries = append(slices.DeleteFunc(index.Entries, func(e gitops.IndexEntry) bool { return replaced[e.Path] }), added...)
	slices.SortStableFunc(index.Entries, func(a, b gitops.IndexEntry) int { return strings.Compare(a.Path, b.Path) })
	head, listErr := repo.Scratch.List(ctx, merged.Commit)
	if err = cmp.Or(err, listErr); err == nil {
		merged.IndexDiff, _ = gitops.DiffIndex(repo.Format, head, index)
		merged.Repo = &repo
	}
	return err
}

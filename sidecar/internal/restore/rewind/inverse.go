package rewind

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Turn is a turn to take back.
type Turn struct {
	Number     int
	Start, End mirror.Snapshot
	// Started and Ended are when it was reported to.
	Started, Ended time.Time
	// Worktree is where its agent worked. Others are the worktrees in which other agents worked meanwhile.
	Worktree string
	Others   []string
}

// foreign reports whether a path belongs to another agent's worktree. One worktree may lie inside another.
func (t Turn) foreign(path string) bool {
	return slices.ContainsFunc(t.Others, func(other string) bool {
		return paths.Within(path, other) && (!paths.Within(path, t.Worktree) || len(other) > len(t.Worktree))
	})
}

// inverse applies the inverse of one turn to a tree. It is a three-way merge whose base is the turn's end, and whose two sides
// are the turn's start and the tree. It reads only the directories that the turn changed.
type inverse struct {
	*rewinding
	turn             Turn
	start, end, ours *mirror.Tree
	// result begins as a copy of ours.
	result *mirror.Tree
	// repositories has what goes back of each repository's Git state, by its key.
	repositories map[string]*gitMerge
}

// versions is one path in the three trees.
type versions struct {
	path             string
	start, end, ours *mirror.Node
	// gitDir is the Git directory that the path lies in, if all three have that. Whole means that the start's version is taken.
	gitDir string
	whole  bool
}

// invert returns a tree with a turn taken back.
func (r *rewinding) invert(ctx context.Context, ours *mirror.Tree, turn Turn) (*mirror.Tree, error) {
	m := &inverse{rewinding: r, turn: turn, start: r.trees[turn.Start.ID], end: r.trees[turn.End.ID], ours: ours, repositories: map[string]*gitMerge{}}
	m.result = ours.Edit(m.start.Mirror)
	for _, top := range r.topsOf(m.start, m.end) {
		if _, err := m.merge(ctx, versions{path: top, start: m.start.Top(top), end: m.end.Top(top), ours: ours.Top(top)}); err != nil {
			return nil, err
		}
	}
	for _, path := range r.unsavedChanges(turn) {
		r.plan.keep(path, "it changed, and no snapshot had room for it")
	}
	return m.result, nil
}

// topsOf returns the outermost parts of two trees, less the roots that the settings named for only one of them.
func (r *rewinding) topsOf(a, b *mirror.Tree) (tops []string) {
	all := slices.AppendSeq(slices.Collect(maps.Keys(a.Placed)), maps.Keys(b.Placed))
	slices.Sort(all)
	for _, path := range slices.Compact(all) {
		configured := slices.ContainsFunc(slices.Concat(a.Roots, b.Roots), func(root snapshot.Root) bool { return r.Places.Of(root) == path && !r.Places.Adjoins(root) })
		if !paths.WithinAny(path, tops...) && (!configured || a.Placed[path] != nil && b.Placed[path] != nil) {
			tops = append(tops, path)
		}
	}
	return tops
}

// unsavedChanges returns the files that a turn wrote, and that both of its snapshots left out for their size.
func (r *rewinding) unsavedChanges(turn Turn) (changed []string) {
	const tick = 10 * time.Millisecond // of the clock that stamps files
	for _, skip := range turn.End.Skipped.Entries {
		path := string(skip.Path)
		if !filepath.IsAbs(path) {
			path = filepath.Join(r.Places.Workspace, path)
		}
		if snapshot.ByRule(skip.Reason) || strings.HasPrefix(string(skip.Path), "~/") || !r.isChosen(path) || turn.foreign(path) || r.inUse(path) {
			continue
		}
		resized := slices.ContainsFunc(turn.Start.Skipped.Entries, func(was api.Skip) bool { return was.Path == skip.Path && was.Bytes != skip.Bytes })
		if info, err := os.Lstat(path); resized || err == nil && !info.IsDir() && info.ModTime().After(turn.Started.Add(-tick)) && info.ModTime().Before(turn.Ended) && !turn.savedBefore(skip.Path, info) {
			changed = append(changed, path)
		}
	}
	return changed
}

// savedBefore reports whether a file was last written before the turn's start was captured.
func (t Turn) savedBefore(name api.Path, info fs.FileInfo) bool {
	return info.ModTime().Before(t.Started) && slices.ContainsFunc(t.Start.Skipped.Entries, func(was api.Skip) bool { return was.Path == name })
}

// same compares two nodes, but not what is in a directory.
func same(a, b *mirror.Node) bool {
	if a == nil || b == nil || a.IsDir() || b.IsDir() {
		return a == b || a.IsDir() && b.IsDir()
	}
	return a.Kind == b.Kind && a.ID == b.ID && a.Form == b.Form && (a.Perm == b.Perm || a.Kind == fs.ModeSymlink) && (a.Link == 0) == (b.Link == 0) &&
		(a.Mtime == nil || b.Mtime == nil || a.SameAttributes(b.Entry))
}

// merge returns what a path becomes. If that is v.ours, nothing at or beneath the path changes.
func (m *inverse) merge(ctx context.Context, v versions) (*mirror.Node, error) {
	isGitDir := v.start.IsGitDir() || v.end.IsGitDir()
	switch {
	case m.spared(v.path), !m.isChosen(v.path) && !m.leadsToChosen(v.path), isGitDir && len(m.Paths) > 0:
		return v.ours, nil
	case isGitDir && !v.whole:
		return m.mergeGitDir(ctx, v)
	}
	n, clean, err := m.mergeNode(ctx, v)
	if err != nil {
		return nil, err
	}
	if !clean {
		m.conflict(v)
		return v.ours, nil
	}
	if !v.start.IsDir() && !v.end.IsDir() {
		return n, nil
	}
	return m.mergeDir(ctx, v, n)
}

// mergeNode merges a file, or a directory without what is in it.
func (m *inverse) mergeNode(ctx context.Context, v versions) (n *mirror.Node, clean bool, err error) {
	start, end, ours := v.start, v.end, v.ours
	switch {
	case v.whole:
		return start, true, nil
	case v.gitDir == "" && m.turn.foreign(v.path):
		return ours, true, nil
	case start.IsDir() && end.IsDir() && ours.IsDir():
		n = ours
		if gitDirOf(start) != gitDirOf(end) { // the turn made a repository of it, or took that away
			n = start
		}
		if perm := pick(start.Perm, end.Perm, ours.Perm); perm != n.Perm && start.Part != nil && end.Part != nil {
			entry := *n.Entry
			entry.Perm = perm
			n = &mirror.Node{Entry: &entry, Part: n.Part, Rel: n.Rel}
		}
		return n, true, nil
	case same(start, end), same(ours, start):
		return ours, true, nil
	case same(ours, end):
		return start, true, nil
	case !isFile(start) || !isFile(end) || !isFile(ours):
		return ours, false, nil
	}
	return m.mergeFile(ctx, v)
}

// pick is the merge of one value, in which a later change wins.
func pick[Value comparable](start, end, ours Value) Value {
	if ours == end {
		return start
	}
	return ours
}

func isFile(n *mirror.Node) bool { return n != nil && n.Kind == 0 }

// gitDirOf tells apart the tops of different parts, and those from other directories.
func gitDirOf(n *mirror.Node) string {
	if n.Part == nil || n.Rel != "" {
		return ""
	}
	return "/" + n.Part.GitDir
}

// conflict notes a path that both the turn and someone after it have changed. What Git and running programs write stays as it is.
func (m *inverse) conflict(v versions) {
	switch rel, _ := paths.Beneath(v.path, v.gitDir); {
	case v.gitDir == "" && m.inUse(v.path):
		m.plan.keep(v.path, reasonInUse)
	case v.gitDir == "":
		m.conflicts = append(m.conflicts, v.path)
	case isSetting(rel):
		m.plan.keep(v.path, "it has been changed again since the turn")
	}
}

// mergeDir merges what is in a path that is a directory at either end of the turn. N is what the path itself becomes.
func (m *inverse) mergeDir(ctx context.Context, v versions, n *mirror.Node) (*mirror.Node, error) {
	base, from := m.end, v.end
	if v.whole {
		base, from = m.ours, v.ours
	}
	children, err := mirror.Comparison{From: base, To: m.start}.Children(ctx, mirror.Pair{Path: v.path, From: from, To: v.start})
	if err != nil || len(children) == 0 && n == v.ours {
		return n, err
	}
	ours, err := m.ours.List(ctx, v.path, v.ours)
	if err != nil {
		return nil, err
	}
	l := mirror.Listing{Nodes: map[string]*mirror.Node{}, Omitted: map[string]api.Reason{}}
	maps.Copy(l.Nodes, ours.Nodes)
	maps.Copy(l.Omitted, ours.Omitted)
	delete(l.Nodes, tempName)
	for _, child := range children {
		if err := m.mergeChild(ctx, v, child, l); err != nil {
			return nil, err
		}
	}
	changed := !maps.Equal(l.Nodes, ours.Nodes) || !maps.Equal(l.Omitted, ours.Omitted)
	if _, isWhole := exclude.Whole(v.path, slices.Collect(maps.Keys(l.Nodes))); changed && isWhole && v.gitDir == "" && !v.whole {
		// Its files only work together, so no later change can be kept beside the turn's inverse.
		if later, err := differ(ctx, m.end, m.ours, mirror.Pair{Path: v.path, From: v.end, To: v.ours}, nil); later || err != nil {
			m.conflicts = slices.DeleteFunc(m.conflicts, func(path string) bool { return paths.Within(path, v.path) })
			m.conflict(v)
			return v.ours, err
		}
	}
	switch {
	case !changed && n == v.ours:
		return n, nil
	case len(l.Nodes) == 0 || n.IsDir():
	case n != nil: // a file is to be where someone has put things in a directory, or the other way round
		m.conflict(v)
		return v.ours, nil
	case v.ours.IsDir():
		n = v.ours
	default:
		n = v.start
	}
	return m.result.Put(v.path, n, l), nil
}

// mergeChild merges one name into its directory's listing.
func (m *inverse) mergeChild(ctx context.Context, dir versions, child mirror.Pair, l mirror.Listing) (err error) {
	name := filepath.Base(child.Path)
	v := versions{path: child.Path, start: child.To, end: child.From, ours: l.Nodes[name], gitDir: dir.gitDir, whole: dir.whole}
	if v.gitDir != "" && !v.whole && !v.start.IsGitDir() && !v.end.IsGitDir() {
		var goesBack bool
		if goesBack, v.whole = m.gitFile(v); !goesBack {
			return nil
		}
	}
	if name == tempName {
		return nil
	}
	// The planner leaves alone what the start left out, and says so.
	if child.FromOmitted != child.ToOmitted && !m.turn.foreign(v.path) && m.isChosen(v.path) {
		if delete(l.Omitted, name); child.ToOmitted != "" {
			l.Omitted[name] = child.ToOmitted
		}
		if !v.start.IsDir() && !v.end.IsDir() && (child.ToOmitted != "" || v.ours == nil) {
			v.whole = true
		}
	}
	if l.Nodes[name], err = m.merge(ctx, v); l.Nodes[name] == nil {
		delete(l.Nodes, name)
	}
	return err
}

// differ reports whether anything at or beneath a pair differs, other than the paths that ignored, which may be nil, selects.
func differ(ctx context.Context, from, to *mirror.Tree, at mirror.Pair, ignored func(mirror.Pair) bool) (bool, error) {
	switch {
	case ignored != nil && ignored(at):
		return false, nil
	case !same(at.From, at.To), at.From.IsDir() && at.From.Part != nil && at.To.Part != nil && at.From.Perm != at.To.Perm:
		return true, nil
	case !at.From.IsDir():
		return snapshot.ByRule(at.FromOmitted) == snapshot.ByRule(at.ToOmitted) && (at.FromOmitted == "") != (at.ToOmitted == ""), nil
	}
	children, err := mirror.Comparison{From: from, To: to}.Children(ctx, at)
	for _, child := range children {
		if differs, err := differ(ctx, from, to, child, ignored); differs || err != nil {
			return differs, err
		}
	}
	return false, err
}

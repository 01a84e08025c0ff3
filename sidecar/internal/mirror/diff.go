package mirror

import (
	"context"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// byName places the worktrees of each root under a directory of their own, which is named after the root.
func byName(m *Mirror, p *Part) string {
	if p.Kind != snapshot.Worktree {
		return ""
	}
	return paths.Join("/root"+url.PathEscape(string(m.Roots[p.At.Root].Name(""))), string(p.At.Path))
}

// changedFiles visits the files and links that differ between two snapshots, with their names in reports.
//
// A file that the later snapshot only left out was not deleted. Those are returned instead.
func changedFiles(ctx context.Context, from, to *Mirror, visit func(name api.Path, file Pair)) (leftOut []api.Path, err error) {
	c, top := Comparison{from.Tree(byName), to.Tree(byName)}, &Node{Entry: &Entry{Kind: fs.ModeDir}}
	defer c.From.Close()
	defer c.To.Close()
	var unseen Pair
	err = c.Walk(ctx, Pair{From: top, To: top}, func(at Pair) {
		if !paths.Within(at.Path, unseen.Path) {
			if unseen = (Pair{}); at.ToOmitted != "" && at.FromOmitted != at.ToOmitted {
				unseen = at
			}
		}
		var name api.Path
		file := func(m *Mirror, n *Node) *Node {
			if n == nil || n.IsDir() || n.ID == "" || n.Name == ".git" {
				return nil
			}
			name = m.Roots[n.Part.At.Root].Name(paths.Join(string(n.Part.At.Path), n.Rel))
			return n
		}
		at.From, at.To = file(from, at.From), file(to, at.To)
		switch was, now := at.From, at.To; {
		case was == now:
		case now == nil && (unseen.ToOmitted != "" || at.ToOmitted != ""):
			leftOut = append(leftOut, name)
		case was == nil || now == nil || now.ID != was.ID || now.Kind != was.Kind || now.Perm&0o100 != was.Perm&0o100:
			visit(name, at)
		}
	})
	return leftOut, err
}

// Worktrees returns the worktrees, by their names in reports.
func (m *Mirror) Worktrees() map[api.Path]*Part {
	worktrees := map[api.Path]*Part{}
	for _, r := range m.Repos {
		for _, p := range r.Parts {
			if p.Kind == snapshot.Worktree {
				worktrees[m.Name(p.At)] = p
			}
		}
	}
	return worktrees
}

// Inventory returns the object of each file in a snapshot, and each piece of [snapshot.GitState], by its name in reports.
func (s *Cache) Inventory(ctx context.Context, source Snapshot) (map[api.Path]gitops.ID, error) {
	m, err := s.Open(ctx, source, nil)
	if err != nil {
		return nil, err
	}
	ids := map[api.Path]gitops.ID{}
	_, err = changedFiles(ctx, &Mirror{}, m, func(name api.Path, file Pair) { ids[name] = file.To.ID })
	for _, r := range m.Repos {
		for _, p := range r.Parts {
			if p.Kind == snapshot.Worktree {
				continue
			}
			for rel, value := range snapshot.GitState(p.Commit, string(p.Branch), p.Refs, p.IndexDiff) {
				ids[source.Roots[p.At.Root].Name(paths.Join(string(p.At.Path), rel))] = value
			}
		}
	}
	return ids, err
}

// Diff lists the files that differ between two snapshots. If patch is not nil, it gets the differences themselves.
func (s *Cache) Diff(ctx context.Context, from, to Snapshot, only Selection, patch io.Writer) ([]api.Change, error) {
	was, now, err := s.openPair(ctx, from, to, only)
	if err != nil {
		return nil, err
	}
	changes := []api.Change{}
	leftOut, err := changedFiles(ctx, was, now, func(name api.Path, file Pair) {
		if only.covers(name) {
			changes = append(changes, api.Change{Path: name, Kind: file.Kind()})
		}
	})
	slices.SortFunc(changes, func(a, b api.Change) int { return strings.Compare(string(a.Path), string(b.Path)) })
	if err != nil || patch == nil {
		return changes, err
	}
	return changes, writePatch(ctx, patch, was.Worktrees(), now.Worktrees(), only, leftOut)
}

// openPair opens the selected repositories that differ between two snapshots.
func (s *Cache) openPair(ctx context.Context, from, to Snapshot, only Selection) (was, now *Mirror, err error) {
	differs := Differing(from, to)
	open := func(source Snapshot) (*Mirror, error) {
		selected := only.repositories(source.Manifest)
		return s.Open(ctx, source, func(r *snapshot.Repository) bool { return differs(r) && selected(r) })
	}
	if was, err = open(from); err == nil {
		now, err = open(to)
	}
	return was, now, err
}

// Differing selects the repositories that are not the same in all of some snapshots. No other need be read to compare those.
func Differing(snapshots ...Snapshot) func(*snapshot.Repository) bool {
	first, same := map[string]*snapshot.Repository{}, map[string]int{}
	for _, s := range snapshots {
		for i := range s.Repositories {
			r := &s.Repositories[i]
			if first[r.Key] == nil {
				first[r.Key] = r
			}
			if first[r.Key].State == r.State && slices.Equal(first[r.Key].Parts, r.Parts) {
				same[r.Key]++
			}
		}
	}
	return func(r *snapshot.Repository) bool { return same[r.Key] < len(snapshots) }
}

func writePatch(ctx context.Context, w io.Writer, from, to map[api.Path]*Part, only Selection, leftOut []api.Path) error {
	all := maps.Clone(from)
	maps.Copy(all, to)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		paths, wanted := only.inside(name)
		if !wanted {
			continue
		}
		prefix := strings.TrimPrefix(strings.Trim(string(name), "/")+"/", "./")
		pairs := [][2]*Part{{from[name], to[name]}}
		if from[name] != nil && to[name] != nil && from[name].Repo.Key != to[name].Repo.Key { // they share no objects
			pairs = [][2]*Part{{from[name], nil}, {nil, to[name]}}
		}
		var except []string
		for _, file := range leftOut {
			if rel, inside := beneath(string(file), path.Clean(string(name))); inside {
				except = append(except, rel)
			}
		}
		for _, pair := range pairs {
			if err := patchPair(ctx, w, pair, prefix, paths, except); err != nil {
				return err
			}
		}
	}
	return nil
}

func patchPair(ctx context.Context, w io.Writer, pair [2]*Part, prefix string, paths, except []string) (err error) {
	var trees [2]gitops.ID
	var scratch *gitops.Scratch
	for i, p := range pair {
		if p != nil {
			if err := p.Repo.FetchPromised(ctx); err != nil {
				return err
			}
			if trees[i], err = p.wholeTree(ctx); err != nil {
				return err
			}
			scratch = p.Repo.Scratch
		}
	}
	return scratch.Patch(ctx, w, trees[0], trees[1], prefix, paths, except)
}

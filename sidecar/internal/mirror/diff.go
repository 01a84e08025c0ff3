package mirror

import (
	"context"
	"io"
	"io/fs"
	"maps"
	"net/url"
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
func changedFiles(ctx context.Context, from, to *Mirror, visit func(name api.Path, file Pair)) error {
	c, top := Comparison{from.Tree(byName), to.Tree(byName)}, &Node{Entry: &Entry{Kind: fs.ModeDir}}
	defer c.From.Close()
	defer c.To.Close()
	return c.Walk(ctx, Pair{From: top, To: top}, func(at Pair) {
		var name api.Path
		file := func(m *Mirror, n *Node) *Node {
			if n == nil || n.IsDir() || n.ID == "" || n.Name == ".git" {
				return nil
			}
			name = m.Roots[n.Part.At.Root].Name(paths.Join(string(n.Part.At.Path), n.Rel))
			return n
		}
		at.From, at.To = file(from, at.From), file(to, at.To)
		if was, now := at.From, at.To; was != now && (was == nil || now == nil || now.ID != was.ID || now.Kind != was.Kind || now.Perm&0o100 != was.Perm&0o100) {
			visit(name, at)
		}
	})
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
	err = changedFiles(ctx, &Mirror{}, m, func(name api.Path, file Pair) { ids[name] = file.To.ID })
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
	was, err := s.Open(ctx, from, only.repositories(from.Manifest))
	if err != nil {
		return nil, err
	}
	now, err := s.Open(ctx, to, only.repositories(to.Manifest))
	if err != nil {
		return nil, err
	}
	changes := []api.Change{}
	err = changedFiles(ctx, was, now, func(name api.Path, file Pair) {
		if only.covers(name) {
			changes = append(changes, api.Change{Path: name, Kind: file.Kind()})
		}
	})
	slices.SortFunc(changes, func(a, b api.Change) int { return strings.Compare(string(a.Path), string(b.Path)) })
	if err != nil || patch == nil {
		return changes, err
	}
	return changes, writePatch(ctx, patch, was.Worktrees(), now.Worktrees(), only)
}

func writePatch(ctx context.Context, w io.Writer, from, to map[api.Path]*Part, only Selection) error {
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
		for _, pair := range pairs {
			if err := patchPair(ctx, w, pair, prefix, paths); err != nil {
				return err
			}
		}
	}
	return nil
}

func patchPair(ctx context.Context, w io.Writer, pair [2]*Part, prefix string, paths []string) (err error) {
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
	return scratch.Patch(ctx, w, trees[0], trees[1], prefix, paths)
}

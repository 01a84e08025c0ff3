package mirror

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// files returns the files and links of every worktree, by their names in reports.
func (m *Mirror) files(ctx context.Context) (map[api.Path]*Entry, error) {
	files := map[api.Path]*Entry{}
	for _, p := range m.Worktrees() {
		top, err := p.Load(ctx)
		if err != nil {
			return nil, err
		}
		top.Walk(string(p.At.Path), func(rel string, e *Entry) {
			if !e.IsDir() && e.ID != "" && e.Name != ".git" {
				files[m.Roots[p.At.Root].Name(rel)] = e
			}
		})
	}
	return files, nil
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
func (s *Shelf) Inventory(ctx context.Context, source Source) (map[api.Path]gitops.ID, error) {
	m, err := s.Open(ctx, source, nil)
	if err != nil {
		return nil, err
	}
	files, err := m.files(ctx)
	ids := make(map[api.Path]gitops.ID, len(files))
	for name, e := range files {
		ids[name] = e.ID
	}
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
func (s *Shelf) Diff(ctx context.Context, from, to Source, only Selection, patch io.Writer) ([]api.Change, error) {
	var sides [2]*Mirror
	var files [2]map[api.Path]*Entry
	for i, source := range []Source{from, to} {
		var err error
		if sides[i], err = s.Open(ctx, source, only.repositories(source.Manifest)); err != nil {
			return nil, err
		}
		if files[i], err = sides[i].files(ctx); err != nil {
			return nil, err
		}
		maps.DeleteFunc(files[i], func(name api.Path, _ *Entry) bool { return !only.covers(name) })
	}
	changes := []api.Change{}
	for name, was := range files[0] {
		if now := files[1][name]; now == nil {
			changes = append(changes, api.Change{Path: name, Kind: "deleted"})
		} else if now.ID != was.ID || now.Kind != was.Kind || now.Perm&0o100 != was.Perm&0o100 {
			changes = append(changes, api.Change{Path: name, Kind: "modified"})
		}
	}
	for name := range files[1] {
		if files[0][name] == nil {
			changes = append(changes, api.Change{Path: name, Kind: "added"})
		}
	}
	slices.SortFunc(changes, func(a, b api.Change) int { return strings.Compare(string(a.Path), string(b.Path)) })
	if patch == nil {
		return changes, nil
	}
	return changes, writePatch(ctx, patch, sides[0].Worktrees(), sides[1].Worktrees(), only)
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

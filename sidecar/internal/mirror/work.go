package mirror

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// MostCommits bounds each list of commits in a result.
const MostCommits = 20

// Work sums up what differs between two snapshots, outside home.
func (s *Cache) Work(ctx context.Context, from, to Snapshot) (*api.Work, error) {
	only := Selection{WithoutHome: true}
	was, now, err := s.openPair(ctx, from, to, only)
	if err != nil {
		return nil, err
	}
	work, trees := &api.Work{}, map[[2]gitops.ID]*gitops.Scratch{}
	earlier, later := was.Worktrees(), now.Worktrees()
	_, err = changedFiles(ctx, was, now, func(name api.Path, file Pair) {
		if !only.covers(name) {
			return
		}
		work.Files++
		for m, n := range map[*Mirror]*Node{was: file.From, now: file.To} {
			if n != nil {
				at := m.Name(n.Part.At)
				trees[[2]gitops.ID{earlier[at].filesIn(n.Part.Repo), later[at].filesIn(n.Part.Repo)}] = n.Part.Repo.Scratch
			}
		}
	})
	for pair, scratch := range trees {
		added, removed, _ := scratch.CountLines(ctx, pair[0], pair[1]) // a partial clone may lack a blob
		work.LinesAdded, work.LinesRemoved = work.LinesAdded+added, work.LinesRemoved+removed
	}
	for _, name := range slices.Sorted(maps.Keys(later)) {
		if before, after := earlier[name].gitDir(), later[name].gitDir(); before != nil && after != nil && before.Branch != after.Branch {
			work.Switches = append(work.Switches, api.Switch{Repository: name, From: ShortRef(before.Branch), To: ShortRef(after.Branch)})
		}
	}
	for _, r := range now.Repos {
		// A repository that is new, such as a clone, has only what no remote does.
		known := r.tips(gitops.Ref.Tracking)
		if before := was.Find(r.Key); before != nil {
			known = append(before.tips(func(gitops.Ref) bool { return true }), before.heads()...)
		}
		commits, logErr := r.Scratch.Log(ctx, append(r.tips(IsBranchOrTag), r.heads()...), known)
		work.Commits, work.CommitsTotal, err = append(work.Commits, Commits(commits)...), work.CommitsTotal+len(commits), cmp.Or(err, logErr)
	}
	if work.Commits = work.Commits[:min(len(work.Commits), MostCommits)]; err != nil {
		return nil, err
	}
	return work, nil
}

// IsBranchOrTag reports whether a ref is one that people give commits a name by.
func IsBranchOrTag(ref gitops.Ref) bool {
	return strings.HasPrefix(ref.Name, "refs/heads/") || strings.HasPrefix(ref.Name, "refs/tags/")
}

// ShortRef returns a branch's name as people write it.
func ShortRef(ref api.Path) api.Path { return api.Path(strings.TrimPrefix(string(ref), "refs/heads/")) }

// Commits returns the first of some commits, for a result.
func Commits(commits []gitops.LogEntry) (named []api.Commit) {
	for _, c := range commits[:min(len(commits), MostCommits)] {
		named = append(named, api.Commit{ID: c.ID.String(), Subject: strings.ToValidUTF8(c.Subject, "?")})
	}
	return named
}

// filesIn returns a worktree's tree, if the worktree is there and belongs to a repository.
func (p *Part) filesIn(r *Repository) gitops.ID {
	if p == nil || p.Repo.Key != r.Key {
		return ""
	}
	return p.Files
}

func (p *Part) gitDir() *Part {
	if p == nil {
		return nil
	}
	return p.Repo.Part(p.GitDir)
}

func (r *Repository) tips(selected func(gitops.Ref) bool) (ids []gitops.ID) {
	for _, p := range r.Parts {
		for _, ref := range p.Refs {
			if selected(ref) {
				ids = append(ids, ref.ID)
			}
		}
	}
	return ids
}

func (r *Repository) heads() (ids []gitops.ID) {
	for _, p := range r.Parts {
		if p.Kind != snapshot.Worktree {
			ids = append(ids, p.Commit)
		}
	}
	return ids
}

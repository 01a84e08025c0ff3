package rewind

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Result is what a rewind did, or would do. Its paths are absolute.
type Result struct {
	// Files says of each whether it was "added", "modified" or "deleted". Merged are those in which later edits were kept.
	Files  map[string]string
	Merged []string
	// Git means that Git state changed. The repositories in Refs are paths of worktrees.
	Git  bool
	Refs []api.RefChange
	// Head describes the workspace's Git state afterwards.
	Head snapshot.Part
	// Kept says why each path could not go back.
	Kept map[string]string
	// Resumed means that nothing has changed since [Options.Interrupted] but what that rewind changed itself.
	Resumed  bool
	Warnings []string
}

// reportFiles fills in the files, from the plan as it now stands.
func (r *rewinding) reportFiles() {
	r.Files, r.Kept, r.Git = map[string]string{}, r.plan.kept, len(r.indexes) > 0
	for _, c := range r.plan.changes {
		if r.Kept[c.Path] != "" || strings.Contains(c.Path+"/", "/"+tempName+"/") {
			continue
		}
		if r.Git = r.Git || c.git; !c.git && c.Kind() != "" {
			r.Files[c.Path] = c.Kind()
		}
	}
	r.Git = r.Git || slices.ContainsFunc(r.gitDirs, func(g gitDir) bool { return r.commandsFor(g) != nil })
	r.Merged = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(r.Merged))), func(path string) bool { return r.Files[path] == "" })
}

// reportRefs says what becomes of each branch, tag, stash and HEAD, and which commits leave with it.
func (r *rewinding) reportRefs(ctx context.Context) error {
	if top := r.to.Placed[r.Places.Workspace]; top != nil {
		for _, p := range r.to.Placed {
			if p.Key == top.GitDir {
				r.Head = p.Part
			}
		}
	}
	for _, g := range r.gitDirs {
		where := api.Path(worktreeOf(r.to, g.path))
		if g.from == nil {
			r.Refs = append(r.Refs, api.RefChange{Repository: where, Ref: "HEAD", Kind: "restored"})
			continue
		}
		was, now := localRefs(g.from), localRefs(g.to)
		stashMoved := was[gitops.StashRef] != now[gitops.StashRef]
		stashKind := "moved"
		if stashMoved && now[gitops.StashRef] == "" {
			stashKind = "removed"
		}
		delete(now, gitops.StashRef)
		add := func(ref, kind string, to api.Path, tip gitops.ID) error {
			remaining := []gitops.ID{now[ref]}
			if kind != "moved" {
				remaining = append(slices.Collect(maps.Values(now)), g.to.Commit)
			}
			commits, err := g.to.Repo.Scratch.Log(ctx, []gitops.ID{tip}, remaining)
			r.Refs = append(r.Refs, api.RefChange{Repository: where, Ref: api.Path(ref), Kind: kind, To: to, Commits: mirror.Commits(commits), CommitsTotal: len(commits)})
			return err
		}
		var err error
		if detached := g.from.Branch == ""; !g.shared && (g.from.Branch != g.to.Branch || detached && g.from.Commit != g.to.Commit) {
			err = add("HEAD", "switched", cmp.Or(mirror.ShortRef(g.to.Branch), api.Path(g.to.Commit.String())), map[bool]gitops.ID{true: g.from.Commit}[detached])
		}
		moved := differing(g.from.Refs, g.to.Refs, func(ref gitops.Ref) bool {
			return g.to.Kind == snapshot.CommonDir && mirror.IsBranchOrTag(ref) && (!g.shared || g.ownBranch(ref))
		})
		slices.SortFunc(moved, func(a, b gitops.Ref) int { return strings.Compare(a.Name, b.Name) })
		for i, ref := range moved {
			kind, tip := "moved", was[ref.Name]
			if ref.ID == "" {
				kind = "removed"
			} else if tip == "" {
				kind = "restored"
			}
			if i >= mirror.MostCommits { // each costs a process
				tip = ""
			}
			err = cmp.Or(err, add(ref.Name, kind, "", tip))
		}
		if c := r.commandsFor(g); c != nil && len(c.stashes) > 0 || !g.shared && stashMoved {
			err = cmp.Or(err, add(gitops.StashRef, stashKind, "", ""))
		}
		for _, name := range slices.Compact(slices.Sorted(slices.Values(r.stayed[g.path]))) {
			err = cmp.Or(err, add(name, "stayed", "", ""))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkResumed compares the present with the state before a rewind that was cut off.
func (r *rewinding) checkResumed(ctx context.Context) error {
	before := r.trees[r.Interrupted.ID]
	c := mirror.Comparison{From: before, To: r.from}
	for _, top := range r.topsOf(before, r.from) {
		others, err := differ(ctx, before, r.from, c.At(top), func(at mirror.Pair) bool {
			if at.From.IsGitDir() && at.To.IsGitDir() {
				return !hasOtherWork(at.To.Part, at.From.Part, r.to.Placed[at.Path])
			}
			if r.spared(at.Path) || filepath.Base(at.Path) == tempName || filepath.Base(at.Path) == ".git" {
				return true
			}
			wanted, _ := r.to.Find(ctx, at.Path) // the plan has read it already
			return !(at.From.IsDir() && at.To.IsDir()) && (at.To == nil || same(at.To, wanted))
		})
		if others || err != nil {
			return err
		}
	}
	r.Resumed = true
	return nil
}

// hasOtherWork reports whether a Git directory has a commit or an index that neither of two other versions has.
func hasOtherWork(p, a, b *mirror.Part) bool {
	b = cmp.Or(b, a)
	known := gitops.NewIDSet(slices.Concat(slices.Collect(maps.Values(localRefs(a))), slices.Collect(maps.Values(localRefs(b))), []gitops.ID{a.Commit, b.Commit}))
	tips := gitops.Distinct(slices.Collect(maps.Values(localRefs(p))), []gitops.ID{p.Commit})
	return slices.ContainsFunc(tips, func(id gitops.ID) bool { return !known.Has(id) }) || (p.Commit == a.Commit && a.Commit == b.Commit) && !sameIndex(p, a) && !sameIndex(p, b)
}

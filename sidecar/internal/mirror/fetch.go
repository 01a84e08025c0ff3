package mirror

import (
	"context"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/progress"
)

func (r *Repository) unavailable(commit gitops.ID, why string) *api.Error {
	return api.Errorf(api.CodeHistoryUnavailable, "the snapshot builds on commit %s, which the remote %q %s", commit, r.Remotes[0].URL, scrubbed(why)).
		WithHint("push that commit to the remote from any clone that has it, or restore into such a clone")
}

// fetchPrerequisites gets the history that the bundles build on: from the remote that held it, or else from any other.
func (r *Repository) fetchPrerequisites(ctx context.Context) error {
	_, missing, err := r.Scratch.Partition(ctx, r.Prerequisites)
	if err != nil || len(missing) == 0 {
		return err
	}
	progress.Step(ctx, api.Progress{Step: "fetch history"})
	failure := r.fetchHistory(ctx, 0, missing)
	for i := 1; i < len(r.routes) && api.CodeOf(failure) == api.CodeHistoryUnavailable && !r.partial(); i++ {
		if err := r.fetchHistory(ctx, i, missing); api.CodeOf(err) != api.CodeHistoryUnavailable {
			return err
		}
	}
	return failure
}

func (r *Repository) fetchHistory(ctx context.Context, from int, commits []gitops.ID) error {
	// A question has a shorter time limit than a fetch, so only the workspace's own remote is not asked first.
	direct := r.top && from == 0
	if direct {
		if err := r.Scratch.Fetch(ctx, r.remote(ctx, from), commits, r.Depth); err == nil || Fatal(ctx, err) != nil {
			return err
		}
	}
	answer, err := r.ask(ctx, from)
	if err != nil { // a remote that is down cannot be told from one that was deleted
		return fatalOr(ctx, err, r.unavailable(commits[0], "cannot give: "+err.Error()).
			WithHint("check the network and Git's credentials, or restore into a clone that has that commit"))
	}
	if !direct {
		if err := r.Scratch.Fetch(ctx, r.remote(ctx, from), commits, r.Depth); err == nil || Fatal(ctx, err) != nil {
			return err
		}
	}
	// Some servers give only what they advertise.
	if err := r.Scratch.Fetch(ctx, r.remote(ctx, from), answer.IDs(), 0); err != nil {
		return fatalOr(ctx, err, r.unavailable(commits[0], "cannot give: "+err.Error()))
	}
	_, missing, err := r.Scratch.Partition(ctx, commits)
	if err != nil || len(missing) == 0 {
		return err
	}
	return r.unavailable(missing[0], "no longer has")
}

// fetchWanted gets what it can of the objects that the snapshot did not upload and can do without.
func (r *Repository) fetchWanted(ctx context.Context) error {
	for i := range r.routes {
		_, missing, err := r.Scratch.Partition(ctx, r.Wants)
		if err != nil || len(missing) == 0 {
			return err
		}
		progress.Step(ctx, api.Progress{Step: "fetch remote branches"})
		answer, err := r.ask(ctx, i)
		if err == nil {
			err = r.fetchWhatExists(ctx, r.remote(ctx, i), answer, missing)
		} else {
			err = Fatal(ctx, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fetchWhatExists first asks for the objects that the remote advertises, which cannot fail for want of one. It halves
// the rest until it has found which are gone, within a bound.
func (r *Repository) fetchWhatExists(ctx context.Context, remote gitops.Remote, answer *gitops.Advertised, ids []gitops.ID) error {
	const mostFetches = 24
	advertised := gitops.NewIDSet(answer.IDs())
	queue := [][]gitops.ID{slices.DeleteFunc(slices.Clone(ids), func(id gitops.ID) bool { return !advertised.Has(id) }), ids}
	for fetches := 0; len(queue) > 0 && fetches < mostFetches; queue = queue[1:] {
		_, missing, err := r.Scratch.Partition(ctx, queue[0])
		if err != nil {
			return err
		}
		if len(missing) == 0 {
			continue
		}
		fetches++
		if err := r.Scratch.Fetch(ctx, remote, missing, r.Depth); Fatal(ctx, err) != nil {
			return err
		} else if err != nil && len(missing) > 1 {
			queue = append(queue, missing[:len(missing)/2], missing[len(missing)/2:])
		}
	}
	return nil
}

// FetchPromised gets the trees and blobs of the worktrees that a partial clone's filter left on the remote.
func (r *Repository) FetchPromised(ctx context.Context) error {
	var roots []gitops.ID
	for _, part := range r.Parts {
		roots = append(roots, part.Files)
	}
	// One fetch brings all the trees beneath those that it asks for, and the next their blobs.
	for round := 0; r.partial(); round++ {
		_, missing, err := r.Scratch.Partition(ctx, roots)
		if err == nil && len(missing) == 0 {
			_, missing, err = r.Scratch.Objects(ctx, gitops.Reach{Tips: roots})
		}
		if err != nil || len(missing) == 0 || round == 3 {
			return err
		}
		if err := r.Scratch.FetchPromised(ctx, r.remote(ctx, 0), missing); err != nil {
			return fatalOr(ctx, err, r.unavailable(missing[0], "cannot give: "+err.Error()))
		}
	}
	return nil
}

// fetchHeadTrees gets the trees of each HEAD, which a treeless clone's filter left on the remote.
func (r *Repository) fetchHeadTrees(ctx context.Context) error {
	if !r.partial() {
		return nil
	}
	objects, err := r.Scratch.Reader(ctx)
	if err != nil {
		return err
	}
	defer objects.Close()
	var trees []gitops.ID
	for _, id := range r.Prerequisites {
		tree, err := objects.TreeOf(id)
		if err != nil {
			return Damaged(ctx, err)
		}
		trees = append(trees, tree)
	}
	_, missing, err := r.Scratch.Partition(ctx, gitops.Distinct(trees))
	if err != nil || len(missing) == 0 {
		return err
	}
	if err := r.Scratch.FetchPromised(ctx, r.remote(ctx, 0), missing); err != nil {
		return fatalOr(ctx, err, r.unavailable(missing[0], "cannot give: "+err.Error()))
	}
	return nil
}

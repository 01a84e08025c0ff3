package gitstate

import (
	"context"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
)

// tips are the objects that a repository names, by how much it needs them. Each list is sorted.
type tips struct {
	needed, optional, wanted []gitops.ID
	// targets has, for each needed or optional tip, the object that it leads to past any tags.
	targets map[gitops.ID]gitops.Info
}

// gatherTips resolves all that the Git directories name, and leaves out what does not exist. Tags are the remote's.
// A name that was a tip last time is not looked up again: while it is named, Git does not prune it.
func (r *Repository) gatherTips(ctx context.Context, scratch *gitops.Scratch, tags map[string]gitops.ID, last tips) (tips, error) {
	t := tips{targets: map[gitops.ID]gitops.Info{}}
	var needed, optional, fetched []string
	for _, c := range r.Checkouts {
		needed, optional, fetched = append(needed, c.names.needed...), append(optional, c.names.optional...), append(fetched, c.names.fetched...)
		needed = append(needed, c.Head.String())
		if c.Head != "" {
			t.targets[c.Head] = gitops.Info{ID: c.Head, Type: gitops.Commit}
		}
		for _, ref := range c.Refs {
			switch {
			case ref.Tracking() || tags[ref.Name] == ref.ID:
				t.wanted = append(t.wanted, ref.ID)
			case ref.Name == "ORIG_HEAD":
				optional = append(optional, ref.ID.String())
			default:
				needed = append(needed, ref.ID.String())
			}
		}
	}
	t.wanted = gitops.Distinct(t.wanted)
	// Fetching a branch that has a tracking ref is no reason to upload it.
	optional = append(optional, slices.DeleteFunc(fetched, func(name string) bool {
		id, _ := gitops.ParseID(name)
		return contains(t.wanted, id)
	})...)
	var err error
	if t.needed, err = t.resolve(ctx, scratch, needed, last); err != nil {
		return tips{}, err
	}
	t.optional, err = t.resolve(ctx, scratch, optional, last)
	t.optional = without(t.optional, t.needed)
	return t, err
}

// resolve returns the objects that exist of those named, and notes their targets.
func (t *tips) resolve(ctx context.Context, scratch *gitops.Scratch, names []string, last tips) (ids []gitops.ID, err error) {
	slices.Sort(names)
	var questions []string
	for _, name := range slices.Compact(names) {
		id, _ := gitops.ParseID(name)
		if target, known := last.targets[id]; known {
			t.targets[id] = target
		}
		if _, known := t.targets[id]; known {
			ids = append(ids, id)
		} else if strings.Trim(name, "0") != "" && strings.Trim(name, "0123456789abcdef") == "" {
			questions = append(questions, name, name+"^{}")
		}
	}
	answers, err := scratch.Inspect(ctx, questions)
	for pair := range slices.Chunk(answers, 2) {
		if id, target := pair[0].ID, pair[1]; id != "" && target.ID != "" {
			ids, t.targets[id] = append(ids, id), gitops.Info{ID: target.ID, Type: target.Type}
		}
	}
	return gitops.Distinct(ids), err
}

// commits returns the commits that the ids lead to directly.
func (t *tips) commits(ids ...[]gitops.ID) []gitops.ID {
	var commits []gitops.ID
	for _, id := range slices.Concat(ids...) {
		if target := t.targets[id]; target.Type == gitops.Commit {
			commits = append(commits, target.ID)
		}
	}
	return gitops.Distinct(commits)
}

func contains(sorted []gitops.ID, id gitops.ID) bool {
	_, found := slices.BinarySearch(sorted, id)
	return found
}

// without returns the ids that are in none of the sorted lists.
func without(ids []gitops.ID, sorted ...[]gitops.ID) []gitops.ID {
	return slices.DeleteFunc(slices.Clone(ids), func(id gitops.ID) bool {
		return slices.ContainsFunc(sorted, func(list []gitops.ID) bool { return contains(list, id) })
	})
}

package briefing

import (
	"slices"
	"time"

	"github.com/tuck/tuck/policy/brief"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// OfRewind returns the facts of a rewind that happened at a time. Head is the workspace's Git directory afterwards.
func OfRewind(r api.Rewound, target api.Snapshot, head snapshot.Part, onlyPaths bool, at time.Time) brief.Rewind {
	facts := brief.Rewind{At: at, Point: Point(target, brief.Files{}), Turn: r.Turn, Undo: r.Undo, OnlyPaths: onlyPaths, Git: r.Git}
	facts.Point.Commit, facts.Point.Branch, facts.Point.Operation = head.Commit.String(), string(mirror.ShortRef(head.Branch)), head.Operation
	for _, turn := range r.Turns {
		facts.Turns = append(facts.Turns, brief.Turn{Number: turn.Number, Prompt: turn.Prompt, Started: turn.Started})
	}
	facts.Changed.Total, facts.Kept.Total = r.ChangesTotal, r.KeptTotal
	for _, change := range r.Changes {
		if slices.Contains(r.Merged, change.Path) {
			change.Kind = "merged"
		}
		facts.Changed.First = append(facts.Changed.First, brief.File{Path: string(change.Path), Reason: change.Kind})
	}
	for _, kept := range r.KeptBecause {
		facts.Why = append(facts.Why, brief.Gap{Path: string(kept.Path), Why: kept.Why})
	}
	for _, ref := range r.Refs {
		change := brief.RefChange{Repository: string(ref.Repository), Ref: string(ref.Ref), Kind: ref.Kind, To: string(ref.To), Commits: ref.CommitsTotal}
		for _, commit := range ref.Commits {
			change.Subjects = append(change.Subjects, commit.Subject)
		}
		facts.Refs = append(facts.Refs, change)
	}
	return facts
}

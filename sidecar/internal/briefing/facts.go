// Package briefing is what the agent is told after a wake or a rewind.
//
// [OfWake] and the other functions here turn results into the facts from which package brief words a prompt. A [Box] keeps
// those facts until the agent asks, which may be hours later, and hands each prompt out once.
package briefing

import (
	"github.com/tuck/tuck/policy/brief"
	"github.com/tuck/tuck/sidecar/api"
)

// Files lists a report of what was left out.
func Files(skipped api.Skipped) brief.Files {
	files := brief.Files{Total: skipped.Count}
	for _, e := range skipped.Entries {
		files.First = append(files.First, brief.File{Path: string(e.Path), Reason: string(e.Reason), Bytes: e.Bytes, Stale: e.Stale})
	}
	return files
}

// LostFiles names the first of the paths whose changes a snapshot lacks.
func LostFiles(paths []api.Path, total int) brief.Files {
	files := brief.Files{Total: total}
	for _, path := range paths {
		files.First = append(files.First, brief.File{Path: string(path)})
	}
	return files
}

// Point describes a snapshot.
func Point(s api.Snapshot, leftOut brief.Files) brief.Point {
	return brief.Point{
		ID: s.ID, Time: s.Time, Commit: s.Commit, Branch: string(s.Branch), Operation: s.Operation,
		Complete: s.Complete, Home: s.Home, Files: s.Files, LeftOut: leftOut,
	}
}

package briefing

import (
	"cmp"
	"path"
	"slices"
	"time"

	"github.com/tuck/tuck/policy/brief"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/wake"
)

// OfWake returns the facts of a wake. It joins what the store knows with what only the release event may.
func OfWake(restored wake.Result) brief.Wake {
	release := restored.Release
	known := brief.Wake{
		Point: Point(restored.Shown.Snapshot, Files(restored.Shown.Skipped.Only(isNotCache))), Now: time.Now(),
		Slept: restored.Slept, Fallback: restored.Fallback, Transcript: cmp.Or(restored.Manifest.Transcript, release.Transcript),
		Remote: brief.Remote{
			Known: restored.Remote.Known, Branch: string(restored.Remote.Branch), Was: restored.Remote.Was,
			Now: restored.Remote.Now, Ahead: restored.Remote.Ahead, Rewritten: restored.Remote.Rewritten,
		},
	}
	if release.Snapshot == restored.Shown.ID {
		// A release that the store once held and no longer does was withdrawn.
		known.Slept = known.Slept || !release.Recorded
		known.Fallback = known.Fallback || release.Decision != api.DecisionSleep
		known.Lost = LostFiles(release.Lost, release.LostTotal)
		known.Transcript = cmp.Or(release.Transcript, restored.Manifest.Transcript)
	}
	addDifferences(&known, restored)
	for _, newer := range restored.Newer {
		known.Newer = append(known.Newer, Point(newer, brief.Files{}))
	}
	for _, undo := range restored.Undos {
		known.Rewound = append(known.Rewound, Point(undo, brief.Files{}))
	}
	known.CacheTotal = restored.Shown.Skipped.Count - known.Point.LeftOut.Total
	for _, job := range restored.Manifest.Running {
		known.Running = append(known.Running, brief.Job{Command: job.Command, Dir: string(job.Directory), Ports: job.Ports})
	}
	ready := slices.DeleteFunc(slices.Clone(restored.Caches), func(c api.WarmCache) bool { return c.NeedsInstall })
	for _, c := range ready {
		known.Back = append(known.Back, brief.Returned{Path: string(c.Path), Shared: c.From == api.CacheShared, OtherTime: c.From == api.CacheOwnOtherTime})
	}
	for _, at := range restored.Manifest.Kept {
		if root := restored.Manifest.Roots[at.Root]; root.Kind != snapshot.Conversations {
			known.InCaches = append(known.InCaches, string(root.Name(string(at.Path))))
		}
	}
	var selfFilling []brief.Cache
	var caches []string
	entries := slices.Clone(restored.Shown.Skipped.Entries)
	for _, c := range restored.Caches { // a shared one may be new to the session
		if c.NeedsInstall && !slices.ContainsFunc(entries, func(e api.Skip) bool { return e.Path == c.Path }) {
			entries, known.CacheTotal = append(entries, api.Skip{Path: c.Path, Reason: api.ReasonCache, Rebuild: c.Rebuild}), known.CacheTotal+1
		}
	}
	for _, e := range entries {
		if e.Reason == api.ReasonCache {
			caches = append(caches, string(e.Path))
		}
		switch cache := (brief.Cache{Path: string(e.Path), Rebuild: e.Rebuild}); {
		case e.Reason != api.ReasonCache:
		case slices.ContainsFunc(ready, func(c api.WarmCache) bool { return c.Path == e.Path }):
			known.CacheTotal--
		case e.Rebuild == "":
			selfFilling = append(selfFilling, cache)
		default:
			cache.HeadStart = slices.ContainsFunc(restored.Caches, func(c api.WarmCache) bool { return c.Path == e.Path })
			if slices.ContainsFunc(known.InCaches, func(work string) bool { return paths.Within(work, cache.Path) }) {
				cache.Rebuild = exclude.RebuildAround(path.Base(cache.Path), cache.Rebuild)
			}
			known.Caches = append(known.Caches, cache)
		}
	}
	known.Caches, known.Commands = append(known.Caches, selfFilling...), homeCommands(restored.Places.Workspace, caches, restored.Locks)
	return known
}

func isNotCache(_ api.Tier, reason api.Reason) bool { return reason != api.ReasonCache }

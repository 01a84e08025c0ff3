package restore

import (
	"context"
	"slices"
	"time"

	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// lookStale returns the files that, with their saved times, would look older than what the target may have built
// without them: those that it had a version of, and, if it has build output, the new ones that Git does not ignore.
func (c *change) lookStale(ctx context.Context) (stale []string) {
	if c.Part.Kind != snapshot.Worktree || c.occupant == nil && c.Part.At.Root != 0 {
		return nil
	}
	var added []string
	for _, j := range c.jobs {
		for _, e := range j.write {
			switch rel := paths.Join(j.rel, e.Name); {
			case e.Mtime == nil || e.Kind != 0:
			case !j.fresh && paths.Exists(c.path(rel)):
				stale = append(stale, rel)
			default:
				added = append(added, rel)
			}
		}
	}
	built := slices.ContainsFunc(c.extras, func(rel string) bool { return rel != ".git" && !c.occupant.tracksAll(c.path(""), rel) })
	if !built {
		return stale
	}
	var ignored map[string]bool
	if c.occupant != nil {
		ignored, _ = c.occupant.repo.Ignored(ctx, added) // if Git cannot say, all are taken for sources
	}
	return append(stale, slices.DeleteFunc(added, func(rel string) bool { return ignored[rel] })...)
}

// renew gives files times from now on, in the order of their saved ones: an output that was older than its source
// stays so.
func renew(top *mirror.Entry, paths []string) map[string]int64 {
	renewed := map[string]int64{}
	var times []int64
	for _, rel := range paths {
		if e := top.Find(rel); e != nil && e.Mtime != nil {
			renewed[rel], times = *e.Mtime, append(times, *e.Mtime)
		}
	}
	slices.Sort(times)
	now := time.Now().UnixNano()
	for rel, saved := range renewed {
		rank, _ := slices.BinarySearch(times, saved)
		renewed[rel] = max(saved, now+int64(rank)*int64(time.Microsecond))
	}
	return renewed
}

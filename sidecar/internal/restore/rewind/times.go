package rewind

import (
	"context"
	"errors"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/restore/write"
)

// A file that goes back has the present time, so that it looks newer than all that was built without it, in caches
// too. What Git ignores is taken for build output, and gets its saved time: if it was out of date then, it still is.

// ageOutputs gives the ignored files that were written their saved times. The ignore rules must be in place.
func (a *applier) ageOutputs(ctx context.Context) (err error) {
	for dir, part := range a.to.Placed {
		times := map[string]int64{}
		var paths []string
		for _, c := range a.changes {
			if part.GitDir != "" && a.written[c.Path] && c.To.Part.Key == part.Key && c.To.Kind == 0 && c.To.Mtime != nil {
				times[c.To.Rel], paths = *c.To.Mtime, append(paths, c.To.Rel)
			}
		}
		for rel := range gitops.IgnoredIn(ctx, dir, paths) {
			root, name, failure := a.locate(dir + "/" + rel)
			if failure == nil {
				failure = write.Mtime(root, name, times[rel])
			}
			err = errors.Join(err, failure)
		}
	}
	return err
}

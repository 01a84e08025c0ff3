package rewind

import (
	"context"
	"errors"
	"time"

	"github.com/tuck/tuck/gitops"
)

// A file that goes back has the present time, so that it looks newer than all that was built without it, in caches
// too. What Git ignores is taken for build output, and gets its saved time: if it was out of date then, it still is.

// ageOutputs gives the ignored files that were written their saved times. The ignore rules must be in place.
func (a *applier) ageOutputs(ctx context.Context) (err error) {
	for dir, part := range a.to.parts {
		times := map[string]int64{}
		var paths []string
		for _, c := range a.changes {
			if part.GitDir != "" && a.written[c.path] && c.to.part == part && c.to.Kind == 0 && c.to.Mtime != nil {
				times[c.to.rel], paths = *c.to.Mtime, append(paths, c.to.rel)
			}
		}
		for rel := range ignoredIn(ctx, dir, paths) {
			root, name, failure := a.locate(dir + "/" + rel)
			if failure == nil {
				failure = root.Chtimes(name, time.Time{}, time.Unix(0, times[rel]))
			}
			err = errors.Join(err, failure)
		}
	}
	return err
}

// ignoredIn returns none if Git cannot say.
func ignoredIn(ctx context.Context, worktree string, paths []string) map[string]bool {
	gitDir, found := gitops.GitDirOf(worktree)
	if len(paths) == 0 || !found {
		return nil
	}
	repo, err := gitops.Open(ctx, gitDir, worktree)
	if err != nil {
		return nil
	}
	ignored, _ := repo.Ignored(ctx, paths)
	return ignored
}

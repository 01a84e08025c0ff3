package gitops

import "context"

// IgnoredIn returns which of the paths the worktree at dir ignores. If Git cannot say, that is none.
func IgnoredIn(ctx context.Context, dir string, paths []string) map[string]bool {
	gitDir, found := GitDirOf(dir)
	if !found || len(paths) == 0 {
		return nil
	}
	repo, err := Open(ctx, gitDir, dir)
	if err != nil {
		return nil
	}
	ignored, _ := repo.Ignored(ctx, paths)
	return ignored
}

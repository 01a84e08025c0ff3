package session

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// refuseOtherProject keeps a session that is named after its path from turning another project at that path into its own.
func (s *Session) refuseOtherProject(ctx context.Context, m *snapshot.Manifest, force bool) error {
	workspace := s.options.Workspace
	gitDir, isRepository := gitops.GitDirOf(workspace)
	urls, commits := m.Landmarks()
	if force || !s.options.DerivedName || !isRepository || len(commits) == 0 || paths.Exists(filepath.Join(workspace, snapshot.Unfinished)) {
		return nil
	}
	repo, err := gitops.Open(ctx, gitDir, workspace)
	if err != nil || len(repo.Remotes()) == 0 {
		return nil //nolint:nilerr // it is no clone, and the usual guards protect its work
	}
	for _, remote := range repo.Remotes() {
		if slices.ContainsFunc(urls, func(url string) bool { return mirror.Anonymous(url) == mirror.Anonymous(remote.URL) }) {
			return nil
		}
	}
	scratch, err := gitops.NewScratch(filepath.Join(s.path(tempDir), "project"), repo.Format)
	if err == nil {
		err = scratch.Borrow(repo)
	}
	if err != nil {
		return err
	}
	if present, _, err := scratch.Partition(ctx, commits); err != nil || len(present) > 0 {
		return err
	}
	return api.Errorf(api.CodeTargetHasWork, "%q holds another project than snapshot %s does: they share no remote and no commit", workspace, m.ID).
		WithHint(fmt.Sprintf("restore the snapshot somewhere else, with `tuck restore --session %s --workspace DIR`, or pass --force to replace this project", s.options.Name))
}

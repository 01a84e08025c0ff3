package doctor

import (
	"context"
	"fmt"
	"os"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/config"
)

const (
	git    topic = "git"
	remote topic = "remote"
)

func checkGit(ctx context.Context, cfg *config.Config) []api.Check {
	version, err := gitops.Version(ctx)
	if err != nil {
		return skipAfter(git.failed(err, "install Git 2.39 or later, on the PATH that tuck is started with"), remote)
	}
	return []api.Check{git.ok("version %s", version), checkRemote(ctx, cfg)}
}

func checkRemote(ctx context.Context, cfg *config.Config) api.Check {
	if cfg.Workspace == "" {
		return remote.skipped("no workspace is named, and the current directory is not in a Git repository")
	}
	if _, err := os.Stat(cfg.Workspace); err != nil {
		return remote.warning(err.Error(), "correct --workspace or TUCK_WORKSPACE, unless a clone or a restore is yet to make it")
	}
	ctx, cancel := context.WithTimeout(ctx, cfg.Transfer.Stall.Duration)
	defer cancel()
	url, err := gitops.CheckRemote(ctx, cfg.Workspace)
	url = string(exclude.ScrubURLs([]byte(url)))
	const remedy = "make git ls-remote work for the workspace's owner with no prompt, in the environment that tuck is started with"
	switch {
	case err == nil && url == "":
		return remote.skipped("the workspace has no remote, so snapshots hold its whole history")
	case err == nil:
		return remote.ok("%q answers", url)
	case url == "":
		return remote.failed(err, "make git status work in the workspace for its owner")
	}
	err = fmt.Errorf("ask %q: %s", url, exclude.ScrubURLs([]byte(err.Error())))
	if cfg.Capture.SelfContained {
		return remote.warning(err.Error(), remedy)
	}
	return remote.failed(err, remedy)
}

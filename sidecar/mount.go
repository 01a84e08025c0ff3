package sidecar

import (
	"context"
	"os"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/daemon/ondemand"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/host/mount"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/warm/fill"
)

// Mount describes a workspace that was woken with warm.mount, and is nil for any other. It needs no sidecar, and fails if the
// workspace has lost its mount.
func (l *Local) Mount() (*api.MountStatus, error) {
	if l.config().Workspace == "" {
		return nil, nil //nolint:nilnil // there is nothing to describe
	}
	return fill.Status(l.config().Workspace, l.config().State), mount.Down(l.config().Workspace)
}

// resumeFill takes up a fill that was killed, which a sidecar that is no longer root cannot.
func (l *Local) resumeFill() {
	if cfg := l.config(); os.Geteuid() == 0 {
		if status := fill.Status(cfg.Workspace, cfg.State); status != nil && status.State == api.MountStopped {
			_, _ = access.MendMount(cfg) // the status says whether it has worked
		}
	}
}

// Unmount turns a workspace that was woken with warm.mount into a plain directory.
func (l *Local) Unmount(ctx context.Context) (api.Unmounted, error) {
	if err := access.NeedWorkspace(l.config()); err != nil {
		return api.Unmounted{}, err
	}
	workspace := l.config().Workspace
	result := api.Unmounted{Workspace: api.Path(workspace), WasMounted: mount.Down(workspace) != nil || mount.Find(workspace) != nil}
	if err := l.settings.MendMounts(); err != nil || mount.Find(workspace) == nil {
		return result, err
	}
	ondemand.Stop(ctx, l.config())
	if !session.StateIsFree(l.config().State) {
		return result, api.Errorf(api.CodeWorkspaceInUse, "the sidecar, or another tuck, is at work on %q", workspace).
			WithHint("stop it first, as with `systemctl stop tuck.socket tuck`")
	}
	if err := fill.Await(ctx, workspace, l.config().State); err != nil {
		return result, err
	}
	if err := os.Chdir("/"); err != nil { // this process may be in the workspace
		return result, err
	}
	return result, mount.MakePlain(ctx, workspace)
}

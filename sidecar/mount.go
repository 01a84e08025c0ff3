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

// Mount describes a workspace that was woken with warm.mount, and is nil for any other. It needs no sidecar.
func (l *Local) Mount() *api.MountStatus { return fill.Status(l.config().Workspace, l.config().State) }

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

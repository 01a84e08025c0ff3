package service

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/daemon/server"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/wake"
)

// boot is what the service does before it watches: it restores if it must, and waits for the workspace.
func (r *runner) boot(ctx context.Context) error {
	if r.Config.DefaultStore {
		return api.Errorf(api.CodeConfig, "the service refuses the default store: it is on this VM, and would die with it").
			WithHint("set TUCK_STORE in /etc/tuck/tuck.env, or store in /etc/tuck/tuck.toml")
	}
	if r.Config.Workspace == "" {
		return api.Errorf(api.CodeConfig, "the service has no workspace").
			WithHint("set workspace in /etc/tuck/tuck.toml, or TUCK_WORKSPACE in /etc/tuck/tuck.env")
	}
	if err := r.restoreOnce(ctx); err != nil {
		return err
	}
	if access.Exists(r.Config.Workspace) {
		return r.Reload()
	}
	return r.awaitWorkspace(ctx)
}

// restoreOnce restores the session unless it is new, or this VM still has it.
func (r *runner) restoreOnce(ctx context.Context) error {
	r.systemd.say("looking for a snapshot to restore")
	reply, err := r.inChild(ctx, nil)
	if err == nil && reply.Plan.Action != wake.Nothing {
		r.systemd.say("restoring")
		reply, err = r.inChild(ctx, &reply.Plan)
	}
	switch woken := reply.Woken; {
	case api.CodeOf(err) == api.CodeTargetHasWork:
		// No retry mends this, and that work needs saving. It goes into side snapshots, which bury nothing.
		r.log.Warn("not restoring over the workspace's own work, which is kept in side snapshots until `tuck save --adopt`", "error", err)
	case err != nil:
		return fmt.Errorf("restore: %w", err)
	case woken.ID != "":
		r.log.Info("restored", "snapshot", woken.ID, "agent", woken.Agent, "complete", woken.Complete)
	}
	for _, missing := range reply.Woken.Missing {
		r.log.Warn("restored without a part, which `tuck restore --missing` fills in", "path", missing.Path, "why", missing.Why)
	}
	for _, warning := range reply.Woken.Warnings {
		r.log.Warn("restored with a warning", "warning", warning)
	}
	return nil
}

// awaitWorkspace reports ready first, since what makes the workspace is often ordered after this service.
func (r *runner) awaitWorkspace(ctx context.Context) error {
	workspace := r.Config.Workspace
	r.log.Info("waiting for the workspace", "workspace", workspace)
	if r.activated == nil {
		if err := r.listenEarly(); err != nil {
			return err
		}
	}
	r.systemd.ready(fmt.Sprintf("waiting for the workspace %q", workspace))
	missing := func() bool { return !access.Exists(workspace) }
	for missing() {
		if err := r.refuseWhile(ctx, missing); err != nil {
			return err
		}
		settle(ctx, workspace)
	}
	return errors.Join(ctx.Err(), r.Reload())
}

func (r *runner) refuseWhile(ctx context.Context, missing func() bool) (err error) {
	var listener *net.UnixListener
	switch {
	case r.early != nil:
		listener = r.early.UnixListener
	case r.activated != nil:
		if listener, err = r.activatedListener(); err != nil {
			return err
		}
		defer listener.Close()
	default:
		for missing() && pause(ctx, 200*time.Millisecond) {
		}
		return ctx.Err()
	}
	reason := api.Errorf(api.CodeNoWorkspace, "the sidecar is waiting for the workspace %q, which does not exist yet", r.Config.Workspace).
		WithHint("clone the repository there, or correct the service's workspace")
	return server.Refuse(ctx, r.log, listener, reason, missing)
}

// settle waits, for a few seconds at most, until a new directory has stopped changing: it is often made by root, filled,
// and only then given to its owner.
func settle(ctx context.Context, dir string) {
	var before, now syscall.Stat_t
	for range 10 {
		if syscall.Stat(dir, &now) != nil || now.Ctim == before.Ctim || !pause(ctx, 500*time.Millisecond) {
			return
		}
		before = now
	}
}

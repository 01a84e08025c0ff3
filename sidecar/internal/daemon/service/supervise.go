package service

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/session/engine"
	"github.com/tuck/tuck/sidecar/internal/warm/fill"
)

var errNewOwner = errors.New("the workspace now belongs to another user, for whom the service must start again")

// supervise returns what only a new start can mend, or nil when ctx ends.
func (r *runner) supervise(ctx context.Context, e *engine.Engine, tracking tracking) error {
	var keeperExited <-chan struct{}
	if e.Access.Keeper != nil {
		keeperExited = e.Access.Keeper.Exited()
	}
	var recheck <-chan time.Time
	if r.options.Boot && r.Config.User == "" && os.Geteuid() == 0 {
		recheck = time.Tick(time.Second)
	}
	var refill <-chan time.Time
	// Only root can take a fill up: this process, or else the service's next start. If this start could not, neither could that.
	mendsItself := os.Geteuid() == 0 && tracking.feed == nil // with the overlay, this process has mounts of its own
	mayMend := mendsItself || r.options.Boot && r.startedAsRoot
	if status := fill.Status(r.Config.Workspace, r.Config.State); mayMend && status != nil && status.State != api.MountStopped {
		refill = time.Tick(time.Second)
	}
	// Root's helper replaces a filler at once, so one that is missing twice has lost its helper too.
	for stopped := false; ; {
		select {
		case <-refill:
			status := fill.Status(r.Config.Workspace, r.Config.State)
			wasStopped := stopped
			switch stopped = status != nil && status.State == api.MountStopped; {
			case status == nil || status.State == api.MountFilled:
				refill = nil
			case !stopped || !wasStopped:
			case !mendsItself:
				return errors.New("the process that fills the workspace was killed; the next start takes the fill up")
			default:
				_, _ = access.MendMount(r.Config) // the status says whether it has worked
			}
		case <-ctx.Done():
			return nil
		case <-keeperExited:
			return errors.New("the process that keeps the secrets has died")
		case <-tracking.broken():
			return errors.New("the overlay's server has died; the next start mends the mount")
		case <-recheck:
			var stat syscall.Stat_t
			if syscall.Stat(r.Config.Workspace, &stat) == nil && stat.Uid != 0 {
				return errNewOwner
			}
		}
	}
}

// pause returns false if ctx ends first.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}

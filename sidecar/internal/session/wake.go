package session

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/wake"
)

// Plan says what this machine needs before it saves. Boot means that the service is starting, and event is then the manager's
// release event, which may be empty.
func (s *Session) Plan(ctx context.Context, boot bool, event []byte) (wake.Plan, error) {
	return askStore(ctx, s, func() (wake.Plan, error) {
		rules, roots := s.Disk.Kept.Locate(nil)
		return s.waker.Plan(ctx, boot, event, append(s.options.roots(), roots...), rules)
	})
}

// RefillLostRoots carries out the plan for a workspace that is about to be saved as it is. Only a failure of the store is an
// error: anything else is a warning of the next save, since the workspace's own work must still be saved.
func (s *Session) RefillLostRoots(ctx context.Context) error {
	plan, err := s.Plan(ctx, false, nil)
	var warnings []string
	if plan.Action == wake.Refill {
		warnings, err = s.Refill(ctx, plan.Roots)
	}
	if store.Failed(err) || ctx.Err() != nil {
		return err
	}
	if err != nil {
		warnings = []string{fmt.Sprintf("%q had been replaced and could not be filled again, so only earlier snapshots have its files: %v", plan.Roots, err)}
	}
	s.outcomes.notify(warnings...)
	return nil
}

// Refill restores some roots other than the workspace from the newest snapshot.
func (s *Session) Refill(ctx context.Context, roots []string) (warnings []string, err error) {
	return askStore(ctx, s, func() ([]string, error) { return s.waker.Refill(ctx, roots) })
}

// Restore is as in [wake.Waker.Restore]. It must come before the disk is watched.
func (s *Session) Restore(ctx context.Context, request wake.Request, brief func(wake.Result)) error {
	return s.withStore(ctx, func() error {
		s.waker.Target.Warm = s.options.machine()
		return s.waker.Restore(ctx, request, func(result wake.Result) {
			if result.Mounted {
				_ = s.State().Put(pristineKey, result.Pristine) // without it, the first save fetches all the history
			}
			brief(result)
		})
	})
}

const pristineKey = "session/pristine"

// pristine tells of the files that a mounted wake has put in the workspace.
func (d *stateDir) pristine() (pristine gitops.Pristine) {
	_, _ = d.state.Get(pristineKey, &pristine) // without it, they are looked at as any others
	return pristine
}

// CheckKey fails if the first save would be refused for want of a key.
func (s *Session) CheckKey(ctx context.Context) error {
	return s.withStore(ctx, func() error { return s.Publisher.CheckKey(ctx) })
}

// Fill brings back, in place, the parts that restores have had to leave out. Saves wait only while it writes. One call must
// end before the next begins.
func (s *Session) Fill(ctx context.Context, request api.FillRequest) (api.Filled, error) {
	if paths.Exists(filepath.Join(s.options.Workspace, snapshot.Unfinished)) {
		return api.Filled{}, api.Errorf(api.CodeRestoreUnfinished, "a restore of %q has not finished", s.options.Workspace).WithHint("run `tuck restore`")
	}
	pins, err := askStore(ctx, s, func() ([]publish.Pin, error) {
		err := s.Publisher.Main().Refresh(ctx)
		return s.Publisher.Pins(), err
	})
	if err != nil {
		return api.Filled{}, err
	}
	if request.Forget {
		return askStore(ctx, s, func() (api.Filled, error) { return s.waker.Forget(ctx, pins) })
	}
	filled, err := s.waker.Fill(ctx, wake.Live{Pause: s.pause, OpenRoot: s.Disk.openAsAgent}, pins, request.Force)
	if len(filled.Filled) > 0 {
		s.Disk.tracker.ExpectSave()
	}
	return filled, explain(err)
}

package sleeper

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/tuck/tuck/policy/brief"
	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/briefing"
	"github.com/tuck/tuck/sidecar/internal/hook"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// snapshots is what a proof needs of the store.
type snapshots interface {
	Save(ctx context.Context, o session.SaveOptions) (session.Saved, error)
	LastSave() (api.Saved, error)
	Snapshots(ctx context.Context) ([]api.Snapshot, error)
	Verify(ctx context.Context, id string) (api.Verified, error)
	Lost(ctx context.Context, id string) (paths []api.Path, total int, err error)
}

// finalSaver finds the evidence for a release: a final save that verifies, or else a snapshot to fall back to.
type finalSaver struct {
	*state
	monitor       *monitor
	cacheUploader *cacheUploader
	snapshots     snapshots
	// stopCheckpoint ends the checkpoint in flight. It is under the state's lock.
	stopCheckpoint context.CancelFunc
}

// try makes the final save.
func (v *finalSaver) try(ctx context.Context, p sleep.State) error {
	began := time.Now()
	saved, err := v.saveFinal(ctx)
	if err != nil {
		return err
	}
	if err := requireAll(saved.Skipped); err != nil {
		return err
	}
	if v.opts.Obstacle != nil {
		if obstacle := v.opts.Obstacle(); obstacle != nil {
			return obstacle
		}
	}
	if _, err := v.verify(ctx, saved.ID); err != nil {
		return err
	}
	v.cacheUploader.beforeRelease(ctx, saved.ID, began, p.WindowEnd)
	v.proveComplete(p, saved)
	return nil
}

func (v *finalSaver) verify(ctx context.Context, id string) (api.Verified, error) {
	defer v.opts.OnChecked()
	return v.snapshots.Verify(ctx, id)
}

// saveFinal audits the disk and saves it.
func (v *finalSaver) saveFinal(ctx context.Context) (session.Saved, error) {
	saved, err := v.snapshots.Save(ctx, session.SaveOptions{Kind: session.Final})
	if err == nil && !v.monitor.behind() { // a repository that the save found in a cache is no sign of activity
		v.set(func() { v.monitor.last.work = saved.Work })
	}
	if err == nil && saved.Side {
		err = api.Errorf(api.CodeFenced, "this machine does not own the session, so its work went to the side snapshot %s", saved.ID).
			WithHint("if this machine should own the session, run `tuck save --adopt`")
	}
	return saved, err
}

func (v *finalSaver) proveComplete(p sleep.State, saved session.Saved) {
	evidence, plan := sleep.Evidence{Snapshot: saved.ID, Work: saved.Work}, plan{}
	if leftOut := briefing.Files(saved.Skipped.Only(isWork)); leftOut.Total > 0 {
		plan.Notice = brief.LeftOut(leftOut)
		evidence.Topic = topic(plan.Notice)
	}
	v.prove(p, evidence, plan)
}

func (v *finalSaver) prove(p sleep.State, evidence sleep.Evidence, plan plan) {
	_ = v.update(func(c *change) {
		if c.Policy.Step == p.Step {
			c.Plan = plan
			c.apply(sleep.Proved{Step: p.Step, Evidence: evidence})
		}
	})
}

func topic(notice string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(notice))) }

// fallBack looks for the best snapshot to sleep on after the final save has failed.
func (v *finalSaver) fallBack(ctx context.Context, p sleep.State) error {
	v.set(func() { v.stopCheckpoint() }) // a stalled one would use up the time to verify
	if p.AcceptPartial {
		if err := v.acceptPartial(ctx, p); err == nil || !v.rules.Fallback {
			return err
		}
	}
	point, err := v.newestThatVerifies(ctx, !p.AcceptPartial)
	if err != nil {
		return err
	}
	if unread := point.Skipped.Unread(); unread.Count > 0 && !p.AcceptPartial {
		return fmt.Errorf("%w; %s", partialError{unread}, keepsUnread)
	}
	leavesOut := !point.Complete || p.Cause.Code == string(api.CodePartial)
	if leavesOut && !p.AcceptPartial && v.opts.Config.Sleep.Fallback == "unless-files-left-out" {
		return api.Errorf(api.CodePartial, "files would be left out, and sleep.fallback is set to unless-files-left-out")
	}
	v.proveFallback(ctx, p, point.Shown, v.monitor.work(ctx))
	return nil
}

// acceptPartial sleeps on whatever a save can hold now.
func (v *finalSaver) acceptPartial(ctx context.Context, p sleep.State) error {
	saving, cancel := context.WithTimeout(ctx, v.rules.Verify/2)
	defer cancel()
	began := time.Now()
	saved, err := v.saveFinal(saving)
	if err != nil {
		return err
	}
	point, err := v.verify(ctx, saved.ID)
	if err != nil {
		return err
	}
	v.cacheUploader.beforeRelease(ctx, saved.ID, began, p.PhaseEnd)
	if requireAll(saved.Skipped) == nil {
		v.proveComplete(p, saved)
	} else {
		v.proveFallback(ctx, p, point.Shown, saved.Work)
	}
	return nil
}

// newestThatVerifies may return a partial snapshot. With needPoint, a recovery point must verify too.
func (v *finalSaver) newestThatVerifies(ctx context.Context, needPoint bool) (api.Verified, error) {
	snapshots, err := v.snapshots.Snapshots(ctx)
	if err != nil {
		return api.Verified{}, err
	}
	var newest api.Verified
	var firstErr error
	for _, snapshot := range snapshots {
		if newest.ID != "" && !snapshot.RecoveryPoint {
			continue
		}
		verified, err := v.verify(ctx, snapshot.ID)
		switch {
		case ctx.Err() != nil:
			return api.Verified{}, ctx.Err()
		case err != nil && firstErr == nil:
			firstErr = err
		case err == nil && newest.ID == "":
			newest = verified
		}
		if err == nil && (verified.RecoveryPoint || !needPoint) {
			return newest, nil
		}
	}
	if firstErr != nil {
		return api.Verified{}, fmt.Errorf("no recovery point verifies: %w", firstErr)
	}
	return api.Verified{}, api.Errorf(api.CodeUnknownSnapshot, "no recovery point has been saved")
}

// proveFallback takes a fingerprint from before it lists what is lost, so that a change in between voids the list.
func (v *finalSaver) proveFallback(ctx context.Context, p sleep.State, point api.Shown, work string) {
	lost, total, err := v.snapshots.Lost(ctx, point.ID)
	v.opts.OnChecked()
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		v.opts.Log.Warn("the unsaved paths cannot be listed", "error", err)
		lost, total = nil, -1
	}
	notice := brief.Fallback{
		Point: briefing.Point(point.Snapshot, briefing.Files(point.Skipped.Only(isWork))),
		Cause: p.Cause.Message, Lost: briefing.LostFiles(lost, total),
	}.Notice()
	v.prove(p,
		sleep.Evidence{Snapshot: point.ID, Work: work, Fallback: true, Topic: topic(point.ID + notice)},
		plan{Notice: notice, Lost: hook.Fit(api.Event{Lost: lost}).Lost, LostTotal: total, Unsaved: total != 0})
}

package sleeper

import (
	"context"
	"slices"

	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// Gate is the policy's side of the saves that it does not make itself: it says when one may start, and draws the
// conclusions from each.
type Gate struct {
	*state
	monitor       *monitor
	finalSaver    *finalSaver
	releaseWriter *releaseWriter
	eventSender   *eventSender
	// dueNow is under the state's lock.
	dueNow bool
}

// Pulse returns a channel that is closed at the next change of the policy or the disk.
func (g *Gate) Pulse() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.pulse
}

// Wants says whether a checkpoint is needed, and whether at once. One is needed while a block can be lifted too: all
// may be saved, and only the verification have failed.
func (g *Gate) Wants() (checkpoint, now bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	last, _ := g.finalSaver.snapshots.LastSave()
	mayLift := g.record.Policy.Liftable() && !last.Side && !staysPartial(last.Skipped)
	return g.dueNow || mayLift || g.monitor.disk.Changes().NeedsCheckpoint, g.dueNow
}

// Admit waits until a checkpoint may start, and says what kind of save it must be. The policy calls stop if it needs
// that save out of the way.
func (g *Gate) Admit(ctx context.Context, stop context.CancelFunc) (kind session.Kind, err error) {
	admitted := g.await(ctx, func() bool {
		// A snapshot made after the evidence and before the release would be newer than the one that the VM sleeps on.
		if p := g.record.Policy; p.Task() != sleep.Wait || p.Phase == sleep.Announcing {
			return false
		}
		g.dueNow, g.finalSaver.stopCheckpoint = false, stop
		switch last, _ := g.finalSaver.snapshots.LastSave(); {
		case g.record.Policy.Liftable() && last.Skipped.Only(isHistory).Count > 0:
			kind = session.Final // checkpoints reuse a cached "unreachable", and a final save asks the remote again
		case g.record.Policy.Phase != sleep.Active:
			kind = session.FullCheckpoint // its snapshot may inherit a release, or lift a block
		default:
			kind = session.Checkpoint
		}
		return true
	})
	if !admitted {
		return kind, ctx.Err()
	}
	return kind, nil
}

// Expect is called before a save, and returns the function to call with its snapshot.
func (g *Gate) Expect() (follow func(context.Context, session.Saved) error) {
	before := g.policy()
	return func(ctx context.Context, saved session.Saved) error { return g.follow(ctx, before, saved) }
}

// Conclude follows the last save: it withdraws a release that no longer holds, and hands the manager what it has not
// heard. The sleeper's Run must have returned.
func (g *Gate) Conclude(ctx context.Context) {
	g.monitor.checkRelease(ctx)
	_ = g.releaseWriter.eraseOnce(ctx) // it logs
	g.eventSender.flush(ctx)
}

// follow draws the policy's conclusions from a save outside a try. It fails if the snapshot does not verify,
// or leaves a block in place, so that checkpoints back off.
func (g *Gate) follow(ctx context.Context, before sleep.State, saved session.Saved) error {
	if before.Phase != sleep.Active {
		g.monitor.look(ctx) // activity goes before any conclusion
	}
	switch {
	case saved.Side:
	case before.Phase == sleep.Released:
		return g.inherit(ctx, before, saved)
	case !g.policy().Liftable(), staysPartial(saved.Skipped):
	case requireAll(saved.Skipped) != nil:
		return requireAll(saved.Skipped)
	default:
		if _, err := g.finalSaver.verify(ctx, saved.ID); err != nil {
			return err
		}
		g.apply(sleep.Mended{})
	}
	return nil
}

// inherit passes a release on to a later snapshot, if that is as good as the released one.
func (g *Gate) inherit(ctx context.Context, p sleep.State, saved session.Saved) error {
	switch {
	case saved.ID == p.Release.Snapshot:
		return nil
	case saved.Work != p.Release.Work:
		g.void(p.Step, workChanged)
		return nil
	case requireAll(saved.Skipped) != nil && !p.Release.Fallback:
		g.void(p.Step, "a later snapshot is partial")
		return nil
	}
	_, err := g.finalSaver.verify(ctx, saved.ID)
	if err == nil {
		g.apply(sleep.Inherited{Snapshot: saved.ID, Work: saved.Work})
	} else if slices.Contains(broken, api.CodeOf(err)) {
		g.void(p.Step, "a later snapshot does not verify")
	}
	return err
}

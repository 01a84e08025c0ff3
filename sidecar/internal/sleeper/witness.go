package sleeper

import (
	"context"
	"time"

	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// watched is what the sleeper needs to know of the workspace.
type watched interface {
	Status() session.Status
	Changed() <-chan struct{}
	// Healthy is also a barrier: once it returns, Status covers every earlier write.
	Healthy(ctx context.Context) error
	Work(ctx context.Context) (string, error)
	SetTranscript(location string)
}

// witness tells the policy what happens on the disk, and ends the evidence that no longer holds.
type witness struct {
	*ledger
	disk watched
	// lastWrite is under the ledger's lock.
	lastWrite time.Time
}

// settle is the least time between two looks at a workspace that keeps changing.
const settle = 200 * time.Millisecond

// watch tells the policy and the other loops of changes on the disk.
func (w *witness) watch(ctx context.Context) {
	for ctx.Err() == nil {
		w.noteWrites()
		w.set(func() {}) // something may be unsaved now
		w.checkRelease(ctx)
		pause(ctx, settle)
		select {
		case <-w.disk.Changed():
		case <-ctx.Done():
		}
	}
}

// noteWrites passes on the writes that the watcher has seen since the last call.
func (w *witness) noteWrites() {
	w.mu.Lock()
	defer w.mu.Unlock()
	at := w.disk.Status().LastWrite
	if at.Equal(w.lastWrite) {
		return
	}
	w.lastWrite = at
	if w.record.Policy.Phase != sleep.Active {
		_ = w.updateLocked(func(c *change) { c.apply(sleep.Wrote{}) })
		return
	}
	// This only moves the wait for idleness, which a restart begins again, so it is worth no write to the disk.
	w.record.Policy, _ = sleep.Next(w.rules, w.record.Policy, w.clock.now(), sleep.Wrote{})
}

// checkRelease withdraws the release that stands, if any, unless the work is still what it was.
func (w *witness) checkRelease(ctx context.Context) {
	if p := w.policy(); p.Phase == sleep.Released {
		w.stillHolds(ctx, p.Step, p.Release)
	}
}

// stillHolds reports whether evidence is still good, and tells the policy if it is not.
func (w *witness) stillHolds(ctx context.Context, step int, e sleep.Evidence) bool {
	work := w.work(ctx)
	if ctx.Err() != nil {
		return false
	}
	w.noteWrites()
	if work != e.Work {
		w.void(step, workChanged)
	}
	return w.policy().Step == step
}

const workChanged = "tracked files or Git state changed"

// work returns the fingerprint of the disk, which is empty if it cannot be read. A fallback must be possible then too.
func (w *witness) work(ctx context.Context) string {
	work, err := w.disk.Work(ctx)
	if err != nil {
		if ctx.Err() == nil {
			w.opts.Log.Warn("the workspace cannot be compared with its snapshot", "error", err)
		}
		return ""
	}
	return work
}

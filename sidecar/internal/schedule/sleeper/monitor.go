package sleeper

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/internal/scan/track"
)

// watched is what the sleeper needs to know of the workspace.
type watched interface {
	Changes() track.Status
	Changed() <-chan struct{}
	// Barrier returns once Changes covers every earlier write.
	Barrier(ctx context.Context) error
	Work(ctx context.Context) (string, error)
	Contents(ctx context.Context) (string, error)
	WrittenSince(ctx context.Context, since time.Time) (string, error)
}

// monitor tells the policy what happens on the disk, and ends the evidence that no longer holds.
//
// A write only makes it look. What counts is whether content differs from the last look, so a fetch that brings nothing,
// or a file that is written again as it was, is no activity.
type monitor struct {
	*state
	disk    watched
	looking *semaphore.Weighted
	// last is under the state's lock.
	last observation
}

// observation is what a look found. A fingerprint is empty if it was not taken, or could not be.
type observation struct {
	// write is the last write that it covers.
	write time.Time
	// work covers tracked files and Git state, and contents all the workspace's saved files.
	work, contents string
	taken          bool
}

const (
	// settle is the least time between two looks at a workspace that keeps changing.
	settle = 200 * time.Millisecond
	// rewriteTime is how long a program may take from emptying a file to filling it again.
	rewriteTime = 50 * time.Millisecond
	// lookShare is how many times longer than a look took the next one waits.
	lookShare = 20
	// idleShare spaces the looks while no release is near. One always comes before a final save.
	idleShare = 16
)

// watch tells the policy and the other loops of changes on the disk.
func (w *monitor) watch(ctx context.Context) {
	var looked time.Time
	var rest time.Duration
	for ctx.Err() == nil {
		w.set(func() {}) // something may be unsaved now
		w.checkRelease(ctx)
		wait := rest
		if w.policy().Phase == sleep.Active {
			wait = max(rest, min(w.rules.IdleAfter/idleShare, time.Minute))
		}
		var due <-chan time.Time
		switch wait -= time.Since(looked); {
		case !w.behind():
		case wait > 0 && !looked.IsZero():
			due = time.After(wait)
		default:
			looked = time.Now()
			w.look(ctx)
			rest = lookShare * time.Since(looked)
		}
		pause(ctx, settle)
		select {
		case <-w.disk.Changed():
		case <-due:
		case <-ctx.Done():
		}
	}
}

// behind reports whether a look is needed.
func (w *monitor) behind() bool {
	return w.check(func() bool { return !w.last.taken || !w.disk.Changes().LastWrite.Equal(w.last.write) })
}

// look passes on what has changed since the last one. A disk that cannot be read counts as written to.
func (w *monitor) look(ctx context.Context) {
	if w.looking.Acquire(ctx, 1) != nil {
		return
	}
	defer w.looking.Release(1)
	if !w.behind() {
		return
	}
	var now observation
	w.patiently(ctx, func() (same bool) {
		now = observation{write: w.disk.Changes().LastWrite, taken: true}
		now.work, _ = w.disk.Work(ctx) // a save reports the cause
		if p := w.policy(); !p.Reported || w.clock.now() < p.SignsUntil && w.clock.now() >= p.BusyUntil {
			now.contents, _ = w.disk.Contents(ctx)
		}
		return w.check(func() bool {
			return !w.last.taken || now.work == w.last.work && (now.contents == "" || now.contents == w.last.contents)
		})
	})
	if ctx.Err() != nil {
		return
	}
	w.lookAtUntracked(ctx, now)
	w.mu.Lock()
	defer w.mu.Unlock()
	was := w.last
	if now.write.Before(was.write) { // overlook has come between
		return
	}
	w.last = now
	fact := sleep.Wrote{Work: was.work != "" && now.work != "" && now.work != was.work, Ago: time.Since(now.write)}
	switch {
	case now.write.Equal(was.write), !fact.Work && now.contents != "" && now.contents == was.contents:
	case w.record.Policy.Phase != sleep.Active:
		_ = w.updateLocked(func(c *change) { c.apply(fact) })
	default:
		// This only moves the wait for idleness, which a restart begins again, so it is worth no write to the disk.
		w.record.Policy, _ = sleep.Next(w.rules, w.record.Policy, w.clock.now(), fact)
	}
}

// lookAtUntracked reports a change to a file that Git neither tracks nor ignores. Before a runtime has reported, any file counts.
func (w *monitor) lookAtUntracked(ctx context.Context, now observation) {
	var was observation
	var p sleep.State
	w.check(func() bool {
		was, p = w.last, w.record.Policy
		return true
	})
	if !p.Reported || now.contents == "" || now.contents == was.contents {
		return
	}
	since := w.clock.wall(p.LastActive)
	if was.write.After(since) {
		since = was.write
	}
	if path, _ := w.disk.WrittenSince(ctx, since); path != "" {
		w.apply(sleep.Sign{What: fmt.Sprintf("%q was written", path)})
	}
}

// patiently compares again if a difference may be only a file that is halfway through being written.
func (w *monitor) patiently(ctx context.Context, compare func() (same bool)) {
	if !compare() && time.Since(w.disk.Changes().LastWrite) < rewriteTime {
		pause(ctx, rewriteTime)
		compare()
	}
}

// markWritesSeen makes sure that no later look takes the writes so far for new ones, even if the disk does not answer now.
func (w *monitor) markWritesSeen(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	active := w.policy().Phase == sleep.Active
	if !active { // they may end a block or a release
		w.look(ctx)
	}
	if active && w.behind() || ctx.Err() != nil {
		w.set(func() { w.last = observation{write: w.disk.Changes().LastWrite} })
	}
}

// checkRelease withdraws the release that stands, if any, unless the work is still what it was.
func (w *monitor) checkRelease(ctx context.Context) {
	if p := w.policy(); p.Phase == sleep.Released {
		w.stillHolds(ctx, p.Step, p.Release)
	}
}

// stillHolds reports whether evidence is still good, and tells the policy if it is not.
func (w *monitor) stillHolds(ctx context.Context, step int, e sleep.Evidence) bool {
	var work string
	w.patiently(ctx, func() bool {
		work = w.work(ctx)
		return work == e.Work
	})
	if ctx.Err() != nil {
		return false
	}
	w.look(ctx)
	if work != e.Work {
		w.void(step, workChanged)
	}
	return w.policy().Step == step
}

const workChanged = "tracked files or Git state changed"

// work returns the fingerprint of the disk, which is empty if it cannot be read. A fallback must be possible then too.
func (w *monitor) work(ctx context.Context) string {
	work, err := w.disk.Work(ctx)
	if err != nil {
		if ctx.Err() == nil {
			w.opts.Log.Warn("the workspace cannot be compared with its snapshot", "error", err)
		}
		return ""
	}
	return work
}

// Package checkpoint makes the saves that the sleep policy does not: periodic ones, those that someone asks for, and
// the last one.
//
// The sleep policy is told of each save, because a new snapshot can take over a release, end a release, or let a VM that was
// kept awake sleep again. No timer runs while nothing is unsaved. A failed save is not repeated: the next checkpoint takes
// its place.
package checkpoint

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// policy is what checkpoints need of the sleep policy.
type policy interface {
	// Pulse returns a channel that is closed when the answer of Wants may have changed.
	Pulse() <-chan struct{}
	Wants() (checkpoint, now bool)
	// Admit waits until a checkpoint may start, and says what kind of save it must be. It may call stop later.
	Admit(ctx context.Context, stop context.CancelFunc) (session.Kind, error)
	// Expect comes before a save, and follow after it. Follow fails if the snapshot does not verify or leaves a block in place.
	Expect() (follow func(context.Context, session.Saved) error)
	// Conclude comes after the last save.
	Conclude(ctx context.Context)
}

// saver is what checkpoints need of a session.
type saver interface {
	Save(ctx context.Context, o session.SaveOptions) (session.Saved, error)
	CaptureTurn(ctx context.Context, labels []publish.Label) (store func(context.Context) (session.Saved, error), err error)
	SaveEnded() <-chan struct{}
}

// Checkpoints serves one session. It is safe for concurrent use.
type Checkpoints struct {
	saver    saver
	policy   policy
	interval time.Duration
	cpu      func() time.Duration
}

// New returns checkpoints that come every interval, or never if that is 0. CPU reads a clock of processor time.
func New(saver saver, p policy, interval time.Duration, cpu func() time.Duration) *Checkpoints {
	return &Checkpoints{saver: saver, policy: p, interval: interval, cpu: cpu}
}

// Run saves every interval while anything is unsaved, until ctx ends.
func (c *Checkpoints) Run(ctx context.Context) {
	if c.interval <= 0 {
		return
	}
	pace := newPace(c.interval)
	for c.await(ctx, nil, func(wanted, _ bool) bool { return wanted }) {
		c.await(ctx, time.After(pace.delay(time.Now())), func(_, now bool) bool { return now })
		if wanted, _ := c.policy.Wants(); !wanted { // another save has done the work
			pace.skipped()
			continue
		}
		started, cpu := time.Now(), c.cpu()
		err := c.checkpoint(ctx)
		pace.spent(started, time.Since(started), c.cpu()-cpu, err != nil)
	}
}

// await returns true once what the policy wants satisfies ready, and false if ctx or the limit ends first.
func (c *Checkpoints) await(ctx context.Context, limit <-chan time.Time, ready func(wanted, now bool) bool) bool {
	for ctx.Err() == nil {
		pulse, ended := c.policy.Pulse(), c.saver.SaveEnded()
		if ready(c.policy.Wants()) {
			return true
		}
		select {
		case <-pulse:
		case <-ended:
		case <-ctx.Done():
		case <-limit:
			return false
		}
	}
	return false
}

func (c *Checkpoints) checkpoint(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	kind, err := c.policy.Admit(ctx, stop)
	if err != nil {
		return err
	}
	follow := c.policy.Expect()
	saved, err := c.saver.Save(ctx, session.SaveOptions{Kind: kind})
	if err != nil {
		return err
	}
	return follow(ctx, saved)
}

// Save saves now, as a person asks.
func (c *Checkpoints) Save(ctx context.Context, o session.SaveOptions) (api.Saved, error) {
	follow := c.policy.Expect()
	saved, err := c.saver.Save(ctx, o)
	if err != nil {
		return api.Saved{}, err
	}
	if err := follow(ctx, saved); err != nil && saved.Complete {
		saved.Warnings = append(saved.Warnings, "the snapshot was stored, but did not verify: "+err.Error())
	}
	return saved.Saved, nil
}

// SaveTurn saves the start or the end of a turn. It calls captured once the disk may change again, and then waits for the store.
// The session logs a failure, and `tuck status` shows it.
func (c *Checkpoints) SaveTurn(ctx context.Context, labels []publish.Label, captured func(error)) {
	follow := c.policy.Expect()
	store, err := c.saver.CaptureTurn(ctx, labels)
	if captured(err); err != nil {
		return
	}
	if saved, err := store(ctx); err == nil {
		_ = follow(ctx, saved)
	}
}

// Last makes the last save. Run, and the policy's own loops, must have returned.
//
// What is known to be unsaved goes first, since the audit reads the whole tree and the time may run out. If only the
// audit fails, Last returns the first snapshot and an error, because that snapshot may lack what no watcher reports.
func (c *Checkpoints) Last(ctx context.Context) (api.Saved, error) {
	defer c.policy.Conclude(ctx)
	follow := c.policy.Expect()
	first, firstErr := c.saver.Save(ctx, session.SaveOptions{Kind: session.CheckpointAtShutdown})
	saved, err := c.saver.Save(ctx, session.SaveOptions{Kind: session.FinalAtShutdown})
	switch {
	case err != nil && firstErr != nil:
		if ctx.Err() == nil && (api.CodeOf(err) != api.CodeOf(firstErr) || api.CodeOf(err) == api.CodeFailed && err.Error() != firstErr.Error()) {
			firstErr = fmt.Errorf("%w; the audit after it failed too: %w", firstErr, err)
		}
		return api.Saved{}, firstErr
	case err != nil:
		saved = first
		err = fmt.Errorf("snapshot %s holds every change that was reported, but the audit for others failed: %w", first.ID, err)
	}
	if followErr := follow(ctx, saved); followErr != nil && saved.Complete {
		slog.Warn("the last snapshot was stored, but did not verify", "error", followErr)
	}
	return saved.Saved, err
}

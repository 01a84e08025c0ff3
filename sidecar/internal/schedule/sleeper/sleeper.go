// Package sleeper carries out what package sleep decides. It has one type for each job, and they share the [state]:
//
//	monitor        tells the policy of changes on the disk
//	processWatcher tells it when the workspace's processes are in use
//	finalSaver     makes the final save and verifies it, or finds a snapshot to fall back to
//	cacheUploader  stores the session's caches while the VM is idle
//	releaseWriter  records a release in the store, and erases one that was withdrawn
//	eventSender    delivers the events to the manager
//	Gate           says when a checkpoint may run, and passes its result to the policy
//
// A decision and the events that announce it are stored in one transaction, before anything acts on them. When
// that fails, only a step away from sleep is kept. No lock is held across a call to the store, Git or the hook, and
// no loop has a timer while nothing is due.
package sleeper

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/semaphore"

	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/hook"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// Options configures a Sleeper.
type Options struct {
	Config *config.Config
	// Hook is nil if there is none.
	Hook hook.Sender
	Log  *slog.Logger
	// OnChecked, if not nil, hears that a snapshot's verification, or its comparison with the disk, has ended.
	OnChecked func()
	// Obstacle, if not nil, returns why the workspace is in no state to sleep on, or nil. Only --accept-partial overrides that.
	Obstacle func() *api.Error
}

// Sleeper serves one session. It is safe for concurrent use.
type Sleeper struct {
	*state
	disk          watched
	monitor       *monitor
	processes     *processWatcher
	finalSaver    *finalSaver
	releaseWriter *releaseWriter
	eventSender   *eventSender
	cacheUploader *cacheUploader
	gate          *Gate
	ping          chan struct{}
	// besides are the loops that look at the machine itself.
	besides []func(context.Context)
}

// workspace is all that the parts need of a session.
type workspace interface {
	snapshots
	releases
	caches
}

// New loads what the session's state directory remembers.
func New(sess *session.Session, o Options) (*Sleeper, error) {
	boot, uptime, err := readUptime()
	if err != nil {
		return nil, err
	}
	l, err := loadState(sess.State(), o, boot, uptime)
	if err != nil {
		return nil, err
	}
	s := assemble(l, sess, sess.Disk, sess.Publisher)
	s.besides = append(s.besides, s.processes.watch)
	return s, nil
}

func assemble(l *state, sess workspace, disk watched, p publisher) *Sleeper {
	l.publisher = p
	s := &Sleeper{state: l, disk: disk, ping: make(chan struct{})}
	s.monitor = &monitor{state: l, disk: disk, looking: semaphore.NewWeighted(1)}
	s.processes = newProcessWatcher(l, l.opts.Config)
	s.cacheUploader = &cacheUploader{state: l, disk: disk, caches: sess, uploading: semaphore.NewWeighted(1)}
	s.finalSaver = &finalSaver{state: l, monitor: s.monitor, cacheUploader: s.cacheUploader, snapshots: sess, stopCheckpoint: func() {}}
	s.releaseWriter = &releaseWriter{state: l, monitor: s.monitor, releases: sess, recording: semaphore.NewWeighted(1)}
	s.eventSender = &eventSender{state: l, monitor: s.monitor, releaseWriter: s.releaseWriter}
	s.gate = &Gate{state: l, monitor: s.monitor, finalSaver: s.finalSaver, releaseWriter: s.releaseWriter, eventSender: s.eventSender}
	p.SetTranscript(l.record.Transcript)
	return s
}

// Gate returns the policy's side of checkpoints.
func (s *Sleeper) Gate() *Gate { return s.gate }

// Run carries out the policy until ctx ends. The session must be watching. The loops in beside start with the policy's
// own, once it knows of this start.
func (s *Sleeper) Run(ctx context.Context, beside ...func(context.Context)) {
	s.apply(sleep.Started{Rebooted: s.clock.rebooted})
	var loops sync.WaitGroup
	for _, loop := range append(append(beside, s.besides...), s.decide, s.monitor.watch, s.eventSender.deliver, s.releaseWriter.eraseWithdrawn, s.cacheUploader.whileIdle, s.retryStore) {
		loops.Go(func() { loop(ctx) })
	}
	loops.Wait()
}

func rulesOf(c *config.Config) sleep.Rules {
	var refusal sleep.Cause
	if local := c.LocalStore(); local != nil {
		refusal = causeOf(local)
	}
	return sleep.Rules{
		IdleAfter: c.Sleep.IdleAfter.Duration, BusyFor: c.Sleep.BusyFor.Duration,
		Attempts: c.Sleep.Attempts, Window: c.Sleep.Window.Duration, RetryDelay: c.Sleep.RetryDelay.Duration,
		Verify: c.Sleep.VerifyTimeout.Duration, Announce: c.Hook.Timeout.Duration,
		Fallback: noFallback(c) == "", Refusal: refusal,
	}
}

// noFallback returns the setting that forbids a fallback, if one does.
func noFallback(c *config.Config) string {
	switch {
	case c.Runtime != "vm":
		return fmt.Sprintf("runtime is set to %s, which never falls back", c.Runtime)
	case c.Sleep.Fallback == "never":
		return "sleep.fallback is set to never"
	}
	return ""
}

// Healthy reports whether the loop that decides still answers.
func (s *Sleeper) Healthy(ctx context.Context) error {
	select {
	case s.ping <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for the sleep loop: %w", ctx.Err())
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// newBackoff has jitter, so that a fleet does not come back at once after an outage.
func newBackoff(first, most time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: most, Multiplier: 2, RandomizationFactor: 0.2}
}

// Package service is the running sidecar: its boot, its socket, its dealings with systemd, and its supervision.
//
// A service that starts as root first does what needs root, and then becomes the workspace's owner for good. The socket answers
// only while changes are being tracked. However the service ends, it makes a last save, unless root would have to run Git in
// another user's workspace for that.
package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/dustin/go-humanize/english"

	"github.com/tuck/tuck/overlay"
	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/daemon/metrics"
	"github.com/tuck/tuck/sidecar/internal/daemon/ondemand"
	"github.com/tuck/tuck/sidecar/internal/daemon/server"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/host/beacon"
	"github.com/tuck/tuck/sidecar/internal/host/privilege"
	"github.com/tuck/tuck/sidecar/internal/session/engine"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// Options says how the sidecar runs.
type Options struct {
	// Boot restores the session if this VM has not, waits for the workspace, and refuses the default store.
	Boot bool
	// OnDemand is for a sidecar that a hook started. It ends once it has been idle.
	OnDemand bool
	JSONLog  bool
}

// runner is one run of the sidecar.
type runner struct {
	*access.Settings
	options       Options
	log           *slog.Logger
	systemd       *systemd
	startedAsRoot bool
	// activated is the socket that systemd passed, or nil.
	activated *os.File
	// early is the socket that was bound before there was a workspace, or nil.
	early *earlyListener

	metrics  *metrics.Metrics
	progress lastProgress
}

// Run is the sidecar. When ctx ends it makes a last save, and returns an error if that fails or leaves work out.
func Run(ctx context.Context, settings *access.Settings, options Options) error {
	log := newLog(options.JSONLog)
	slog.SetDefault(log)
	// Losing whoever reads the log must not cost a save.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}

	// The agent may start while the workspace is still awaited, and must not find the keys in this process.
	if options.Boot && os.Geteuid() != 0 && store.IsS3(settings.Config.Store) {
		if err := privilege.Seal(); err != nil {
			return err
		}
	}
	r := &runner{Settings: settings, options: options, log: log, systemd: &systemd{log: log}, startedAsRoot: os.Geteuid() == 0, metrics: metrics.New()}
	if passed := activation.Files(false); len(passed) > 0 {
		r.activated = passed[0]
	}
	var watchdog sync.WaitGroup
	defer watchdog.Wait()
	lifetime, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	watchdog.Go(func() { r.systemd.feedWatchdog(lifetime) })

	err := r.run(ctx)
	if err != nil {
		r.systemd.say(fmt.Sprintf("failed: %q", err))
		if _, inJournal := log.Handler().(journalHandler); inJournal {
			// The command prints it too, but a printed line has neither priority nor fields.
			log.Error("the sidecar failed", "code", api.CodeOf(err), "error", err)
		}
	}
	return err
}

func (r *runner) run(ctx context.Context) error {
	err := r.prepare(ctx)
	if err != nil && ctx.Err() != nil {
		if !r.systemd.wasReady.Load() || !access.Exists(r.Config.Workspace) {
			return nil // stopped with nothing to save yet
		}
		// The workspace that was awaited came just before the stop.
		if err = r.Reload(); err == nil {
			err = r.Config.NeedSession()
		}
	}
	if err != nil {
		return err
	}
	tracking := r.track()
	defer tracking.close()
	marked := r.options.OnDemand && ondemand.IsOwn(r.Config)
	listener, e, err := r.open()
	if err != nil {
		return err
	}
	defer e.Close()
	defer listener.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	beacon.Serve(ctx, r.Config.Workspace, r.socketPath(), r.options.OnDemand)
	if !marked {
		ondemand.Keep(r.Config)
	} else if err := ondemand.Mark(r.Config); err != nil {
		return err
	}

	// None of these is cut short by a signal: the last save needs them anyway.
	if err := e.Session.CheckKey(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	if err := e.Session.RefillLostRoots(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	r.systemd.say("scanning the workspace")
	if err := e.Session.Disk.Watch(r.progress.follow(context.WithoutCancel(ctx)), tracking.source()); err != nil {
		return err
	}
	r.progress.clear()
	cause := r.serve(ctx, listener, e, tracking)
	// Whoever comes now must not wait for an answer that never comes.
	if stop(); errors.Is(cause, errIdle) {
		cause, _ = nil, listener.Close()
	}
	if errors.Is(cause, errNewOwner) {
		return cause // root must not run Git there again
	}
	if err := r.lastSave(ctx, e); cause == nil {
		return err
	} else if err != nil {
		r.log.Error("the last save failed", "code", api.CodeOf(err), "error", err)
	}
	return cause
}

// prepare ends with a workspace that exists, whose owner is known.
func (r *runner) prepare(ctx context.Context) error {
	if !overlay.Entered() {
		if err := r.MendMounts(); err != nil {
			return err
		}
		if err := r.refuseSecond(ctx); err != nil {
			return err
		}
		if r.options.Boot {
			if err := r.boot(ctx); err != nil {
				return err
			}
		}
	}
	if err := access.NeedWorkspace(r.Config); err != nil {
		return err
	}
	return r.Config.NeedSession()
}

// open leaves this process the owner, with the state directory locked and the socket bound.
func (r *runner) open() (net.Listener, *engine.Engine, error) {
	listener, err := r.listenFirst()
	if err != nil {
		return nil, nil, err
	}
	onSave := func(saved api.Saved, took time.Duration, err error) {
		r.progress.clear()
		r.metrics.Observe(saved, took, err)
	}
	e, err := engine.Open(r.Config, access.Needs{Hook: true}, engine.Options{Log: r.log, OnSave: onSave, OnChecked: r.progress.clear})
	switch {
	case err != nil && listener != nil:
		_ = listener.Close()
	case err == nil && listener == nil:
		if listener, err = r.listenAsOwner(); err != nil {
			e.Close()
		}
	}
	return listener, e, err
}

// serve runs the policy and the socket until ctx ends. It returns an error if it had to stop for another cause.
func (r *runner) serve(ctx context.Context, listener net.Listener, e *engine.Engine, tracking tracking) error {
	status := func() api.Status {
		status := e.Status()
		status.Progress = r.progress.current()
		status.Tracker, status.TrackerNote = tracking.describe()
		return status
	}
	socket := &server.Server{
		Status: status, Engine: e, Sleeper: e.Sleeper, Prompts: e.Prompts, Stored: engine.NewStored(e.Session),
		Metrics: r.metrics.Handler(status), UID: os.Geteuid(), Log: r.log,
	}
	serving, stop := context.WithCancelCause(r.progress.follow(ctx))
	defer stop(nil)

	var loops sync.WaitGroup
	loops.Go(func() { e.Run(serving) })
	answer := func(listener net.Listener) { loops.Go(func() { stop(socket.Serve(serving, listener)) }) }
	answer(listener)
	loops.Go(func() { r.relisten(serving, answer) })
	loops.Go(func() { stop(r.supervise(serving, e, tracking)) })
	loops.Go(func() { r.systemd.showStatus(serving, status) })
	if r.options.OnDemand {
		loops.Go(func() { stop(r.untilIdle(serving, e)) })
	}
	health := e.Healthy
	r.systemd.health.Store(&health)

	r.log.Info("watching", "workspace", r.Config.Workspace, "store", r.Config.Store, "session", r.Config.Session, "tracker", status().Tracker)
	if local := r.Config.LocalStore(); local != nil {
		r.log.Warn("the VM will never be released", "warning", local.Message, "hint", local.Hint)
	}
	r.systemd.ready(statusLine(status()))

	<-serving.Done()
	r.systemd.stopping(r.Config.Service.ShutdownDeadline.Duration)
	loops.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(serving)
}

var errIdle = errors.New("the sidecar is idle")

// untilIdle removes old sessions, and then waits until the policy would let a VM sleep.
func (r *runner) untilIdle(ctx context.Context, e *engine.Engine) error {
	if err := ondemand.Prune(ctx, r.Config, r.log); err != nil {
		r.log.Warn("remove old sessions", "error", err)
	}
	for wasActive := false; ; {
		pulse := e.Sleeper.Gate().Pulse()
		active := e.Sleeper.Status().State == api.SleepState(sleep.Active)
		if wasActive && !active {
			return errIdle
		}
		wasActive = active
		select {
		case <-pulse:
		case <-ctx.Done():
			return nil
		}
	}
}

func (r *runner) lastSave(ctx context.Context, e *engine.Engine) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.Config.Service.ShutdownDeadline.Duration)
	defer cancel()
	saved, err := e.Checkpoints.Last(ctx)
	if err != nil && ctx.Err() != nil {
		return api.Errorf(api.CodeDeadline, "the last save did not end within service.shutdown_deadline (%v): %w", r.Config.Service.ShutdownDeadline, err)
	}
	if err != nil {
		return fmt.Errorf("make the last save: %w", err)
	}
	r.log.Info("stopped", "snapshot", saved.ID, "complete", saved.Complete)
	pending := saved.Skipped.Only(func(_ api.Tier, reason api.Reason) bool { return reason == api.ReasonPending })
	switch {
	case saved.Side:
		return api.Errorf(api.CodeFenced, "this VM does not own the session, so its work is only in the side snapshot %s, which a wake does not take", saved.ID)
	case pending.Count > 0:
		return api.Errorf(api.CodePartial, "the last snapshot, %s, is partial: time ran out with %s still to upload", saved.ID, english.Plural(pending.Count, "path", "")).
			WithHint("`tuck show` names them; run `tuck sleep` before stopping tuck, or raise service.shutdown_deadline")
	case saved.Skipped.Unsaved().Count > 0:
		return api.Errorf(api.CodePartial, "the last snapshot, %s, is partial; `tuck show` names what it lacks", saved.ID).WithHint(saved.Skipped.Hint())
	}
	return nil
}

package sidecar

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/daemon/ondemand"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/session/engine"
)

// Save makes a snapshot: through the sidecar if one serves this workspace, and otherwise by itself.
func (l *Local) Save(ctx context.Context, adopt bool) (api.Saved, error) {
	defer ondemand.Keep(l.config())
	l.resumeFill()
	stop := l.relayProgress(ctx)
	saved, err := l.Client().Save(ctx, l.saveRequest(adopt))
	stop()
	if !l.onItsOwn(err) {
		return saved, err
	}

	e, err := l.openInsteadOf(ctx, err)
	if err != nil {
		return api.Saved{}, err
	}
	defer e.Close()
	saved, err = e.Save(ctx, api.SaveRequest{Adopt: adopt})
	if local := l.config().LocalStore(); err == nil && local != nil {
		saved.Warnings = append(saved.Warnings, local.Message+": "+local.Hint)
	}
	return saved, err
}

// saveRequest insists on the settings that the caller chose.
func (l *Local) saveRequest(adopt bool) api.SaveRequest {
	cfg := l.config()
	request := api.SaveRequest{Adopt: adopt, Workspace: api.Path(cfg.Workspace)}
	if cfg.Chosen("home") {
		request.Home = api.Path(cfg.Home)
	}
	if cfg.Chosen("store") && !cfg.DefaultStore {
		request.Store = api.Path(cfg.Store)
	}
	if cfg.Chosen("session") && !cfg.DefaultSession {
		request.Session = cfg.Session
	}
	return request
}

// Sleep runs the sleep policy to its end: in the sidecar, or by itself if there is none.
func (l *Local) Sleep(ctx context.Context, request api.SleepRequest) (api.Decided, error) {
	l.resumeFill()
	stop := l.relayProgress(ctx)
	decided, err := l.Client().Sleep(ctx, request)
	stop()
	// The caller may only be missing the settings of a service that is down, and the default store dies with the VM.
	if api.CodeOf(err) != api.CodeNoSidecar || l.config().DefaultStore {
		return decided, err
	}

	e, err := l.openWorkspace(ctx)
	if err != nil {
		return api.Decided{}, err
	}
	defer e.Close()
	if err := e.Session.CheckKey(ctx); err != nil {
		return api.Decided{}, err
	}
	if err := e.Session.Disk.Watch(ctx, nil); err != nil {
		return api.Decided{}, err
	}
	var policy sync.WaitGroup
	defer policy.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	policy.Go(func() { e.Run(ctx) })
	return e.Sleeper.Sleep(ctx, request)
}

// onItsOwn says whether the socket's answer shows that no sidecar serves this workspace.
func (l *Local) onItsOwn(answer error) bool {
	switch api.CodeOf(answer) {
	case api.CodeNoSidecar, api.CodeOtherWorkspace:
		return true
	case api.CodeForbidden, api.CodeNoWorkspace:
		// The VM's service works for someone else, or waits for a workspace that is not this one.
		return l.config().DefaultSocket && l.config().ClientSocket() == config.ServiceSocket && unix.Access(l.config().Workspace, unix.W_OK) == nil
	}
	return false
}

// openInsteadOf is openWorkspace after the socket's answer has shown that no sidecar will do the work.
func (l *Local) openInsteadOf(ctx context.Context, answer error) (*engine.Engine, error) {
	e, err := l.openWorkspace(ctx)
	if api.CodeOf(err) == api.CodeStateLocked && api.CodeOf(answer) == api.CodeOtherWorkspace {
		return nil, api.Errorf(api.CodeStateLocked, "%w; %w", err, answer).WithHint(api.ErrorOf(answer).Hint)
	}
	return e, err
}

// openWorkspace opens the session of a workspace that must exist, ready to be saved.
func (l *Local) openWorkspace(ctx context.Context) (*engine.Engine, error) {
	if err := l.settings.MendMounts(); err != nil {
		return nil, err
	}
	if err := access.NeedWorkspace(l.config()); err != nil {
		return nil, err
	}
	e, err := engine.Open(l.config(), access.Needs{Hook: true}, engine.Options{})
	if err != nil {
		return nil, err
	}
	if err := e.Session.RefillLostRoots(ctx); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// relayProgress passes on the sidecar's progress, if anyone is looking, until stop is called.
func (l *Local) relayProgress(ctx context.Context) (stop func()) {
	report, wanted := ctx.Value(progressKey{}).(func(api.Progress))
	if !wanted {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	sidecar := l.Client()
	var relay sync.WaitGroup
	relay.Go(func() {
		for tick := time.Tick(250 * time.Millisecond); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			if status, err := sidecar.Status(ctx); err == nil && status.Progress != nil {
				report(*status.Progress)
			}
		}
	})
	return func() {
		cancel()
		relay.Wait()
	}
}

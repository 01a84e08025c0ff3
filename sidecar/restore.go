package sidecar

import (
	"context"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/daemon/ondemand"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/session/engine"
	"github.com/tuck/tuck/sidecar/internal/wake"
)

// RestoreOptions chooses what is restored.
type RestoreOptions struct {
	// Snapshot is an id, or the start of one. Empty means the one that the release names, or else the newest.
	Snapshot string
	// Fork names another session to restore from, which is left as it is.
	Fork string
	// Turn, if not 0, chooses the start of that turn.
	Turn int
	// Force overwrites work of the target's own.
	Force bool
}

// Restore puts a snapshot back, and writes the wake prompt. It needs no sidecar, and fails beside one that no hook started.
func (l *Local) Restore(ctx context.Context, options RestoreOptions) (api.Woken, error) {
	if err := config.CheckSession(options.Fork); err != nil && options.Fork != "" {
		return api.Woken{}, api.Errorf(api.CodeUsage, "--fork: %w", err)
	}
	if err := l.settings.AssumeVacantWorkspace(); err != nil {
		return api.Woken{}, err
	}
	ondemand.Stop(ctx, l.config())
	return engine.Restore(ctx, l.settings, wake.Request{Snapshot: options.Snapshot, From: options.Fork, Turn: options.Turn, Force: options.Force})
}

// Fill brings back, in place, what restores have had to leave out: through the sidecar if one serves this workspace,
// and otherwise by itself.
func (l *Local) Fill(ctx context.Context, request api.FillRequest) (api.Filled, error) {
	meant := l.saveRequest(false)
	request.Workspace, request.Home, request.Store, request.Session = meant.Workspace, meant.Home, meant.Store, meant.Session
	stop := l.relayProgress(ctx)
	filled, err := l.Client().Fill(ctx, request)
	stop()
	if !l.onItsOwn(err) {
		return filled, err
	}
	e, err := l.openInsteadOf(ctx, err)
	if err != nil {
		return api.Filled{}, err
	}
	defer e.Close()
	return e.Fill(ctx, request)
}

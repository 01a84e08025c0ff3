package sidecar

import (
	"context"
	"path/filepath"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/access"
	"github.com/tuck/tuck/sidecar/internal/config"
	"github.com/tuck/tuck/sidecar/internal/engine"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// RestoreOptions chooses what is restored.
type RestoreOptions struct {
	// Snapshot is an id, or the start of one. Empty means the one that the release names, or else the newest.
	Snapshot string
	// Fork names another session to restore from, which is left as it is.
	Fork string
	// Force overwrites work of the target's own.
	Force bool
}

// Restore puts a snapshot back, and writes the wake prompt. It needs no sidecar, and fails beside one.
func (l *Local) Restore(ctx context.Context, options RestoreOptions) (api.Woken, error) {
	if err := config.CheckSession(options.Fork); err != nil && options.Fork != "" {
		return api.Woken{}, api.Errorf(api.CodeUsage, "--fork: %w", err)
	}
	return engine.Restore(ctx, l.settings, session.RestoreOptions{Snapshot: options.Snapshot, From: options.Fork, Force: options.Force})
}

// Prompt returns what the last restore had to tell the agent.
func (l *Local) Prompt(ctx context.Context) (api.Briefing, error) {
	briefing, err := l.Client().Prompt(ctx)
	if api.CodeOf(err) != api.CodeNoSidecar || l.config().NeedSession() != nil {
		return briefing, err
	}
	if !access.Exists(filepath.Join(l.config().State, "state.db")) {
		return api.Briefing{}, api.Errorf(api.CodeNoPrompt, "the session %q was not restored on this machine", l.config().Session)
	}
	e, err := engine.Open(l.config(), access.Needs{}, engine.Options{})
	if err != nil {
		return api.Briefing{}, err
	}
	defer e.Close()
	return e.Waker.Prompt()
}

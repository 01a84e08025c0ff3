package engine

import (
	"context"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/wake"
)

// Restore opens the session only to restore it, to the manager's release event if the settings give one.
func Restore(ctx context.Context, settings *access.Settings, o session.RestoreOptions) (api.Woken, error) {
	if err := settings.MendOverlay(); err != nil {
		return api.Woken{}, err
	}
	if err := settings.Config.NeedWorkspace(); err != nil {
		return api.Woken{}, err
	}
	options := wake.Options{RestoreOptions: o}
	options.Release, options.ReleaseErr = settings.ReadRelease()
	e, err := Open(settings.Config, access.Needs{Roots: true, Hook: true}, Options{})
	if err != nil {
		return api.Woken{}, err
	}
	defer e.Close()
	return e.Wake(ctx, options)
}

// Wake restores the session. It reads the prompt's template now, as the owner, since that text goes to the agent.
func (e *Engine) Wake(ctx context.Context, o wake.Options) (api.Woken, error) {
	o.Template, o.TemplateErr = access.ReadTemplate(e.cfg.Wake.Template)
	return e.Waker.Wake(ctx, o)
}

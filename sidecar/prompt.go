package sidecar

import (
	"context"
	"path/filepath"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/briefing"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/session/engine"
)

// Prompt returns what the last restore or rewind had to tell the agent.
func (l *Local) Prompt(ctx context.Context) (api.Briefing, error) {
	given, err := l.Client().Prompt(ctx)
	if api.CodeOf(err) != api.CodeNoSidecar || l.config().NeedSession() != nil {
		return given, err
	}
	return l.promptAlone((*briefing.Box).Latest)
}

// TakePrompt returns what the agent has not been told yet, and marks it as given.
func (l *Local) TakePrompt(ctx context.Context) (api.Briefing, error) {
	given, err := l.Client().TakePrompt(ctx)
	if api.CodeOf(err) != api.CodeNoSidecar || l.config().NeedSession() != nil {
		return given, err
	}
	return l.promptAlone(func(box *briefing.Box) (api.Briefing, error) { return box.Take(time.Now()) })
}

func (l *Local) promptAlone(get func(*briefing.Box) (api.Briefing, error)) (api.Briefing, error) {
	if !paths.Exists(filepath.Join(l.config().State, "state.db")) {
		return api.Briefing{}, api.Errorf(api.CodeNoPrompt, "the session %q was not restored on this machine", l.config().Session)
	}
	e, err := engine.Open(l.config(), access.Needs{}, engine.Options{})
	if err != nil {
		return api.Briefing{}, err
	}
	defer e.Close()
	return get(e.Prompts)
}

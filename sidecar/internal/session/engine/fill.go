package engine

import (
	"context"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// Fill brings back what restores have had to leave out, tells the agent, and saves it, which lets go of the snapshots
// that held it.
func (e *Engine) Fill(ctx context.Context, request api.FillRequest) (api.Filled, error) {
	if request.Force && request.Forget {
		return api.Filled{}, api.Errorf(api.CodeUsage, "what is missing can be forced back or forgotten, but not both")
	}
	if err := e.serves(request.Workspace, request.Home, request.Store, request.Session); err != nil {
		return api.Filled{}, err
	}
	e.filling.Lock()
	defer e.filling.Unlock()
	filled, err := e.Session.Fill(ctx, request)
	if err != nil || len(filled.Filled) == 0 {
		return filled, err
	}
	if err := e.Prompts.Filled(filled.Filled); err != nil {
		filled.Warnings = append(filled.Warnings, "the agent will not be told what came back: "+err.Error())
	}
	if _, err := e.Checkpoints.Save(ctx, session.SaveOptions{}); err != nil {
		filled.Warnings = append(filled.Warnings, "what came back is not in a new snapshot yet, so the old one is still kept: "+err.Error())
	}
	return filled, nil
}

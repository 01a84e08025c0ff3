package sidecar

import (
	"context"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/access"
)

// Doctor checks the set-up, as the user who would do the work. What would stop another verb is a failed check here.
func (l *Local) Doctor(ctx context.Context) (api.Diagnosis, error) {
	return access.Diagnose(ctx, l.settings.Config)
}

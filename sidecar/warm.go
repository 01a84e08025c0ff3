package sidecar

import (
	"context"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// Warm publishes the default branch of the workspace's remote, and the workspace's caches, to the shared store.
func (l *Local) Warm(ctx context.Context) (api.Warmed, error) {
	if l.config().Warm.Store == "" {
		return api.Warmed{}, api.Errorf(api.CodeConfig, "no shared store is named").
			WithHint("set warm.store in the config file, or TUCK_WARM_STORE, to a directory or s3://bucket/prefix")
	}
	if err := access.NeedWorkspace(l.config()); err != nil {
		return api.Warmed{}, err
	}
	options, done, err := access.OpenShared(l.config())
	if err != nil {
		return api.Warmed{}, err
	}
	defer done()
	return session.Warm(ctx, options)
}

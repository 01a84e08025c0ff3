package sidecar

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/client"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// orThroughSidecar reads the store itself, or has the sidecar do it for a caller who lacks the settings or the keys.
// Whoever names both the store and the session goes there first, and so depends on no sidecar.
func orThroughSidecar[Result any](ctx context.Context, l *Local, own func(session.Options) (Result, error), ask func(*client.Client) (Result, error)) (Result, error) {
	sidecar := l.Client()
	if cfg := l.config(); cfg.DefaultStore || cfg.DefaultSession {
		if l.servedBy(ctx, sidecar) {
			return ask(sidecar)
		}
		return onStore(l, own)
	}
	result, err := onStore(l, own)
	lacksKeys := slices.Contains([]api.Code{api.CodeStoreDenied, api.CodeWrongKey, api.CodeConfig}, api.CodeOf(err))
	if lacksKeys && l.servedBy(ctx, sidecar) {
		return ask(sidecar)
	}
	return result, err
}

// sidecarFirst is orThroughSidecar for what depends on turns. A sidecar knows of those that the store does not have yet.
func sidecarFirst[Result any](ctx context.Context, l *Local, own func(session.Options) (Result, error), ask func(*client.Client) (Result, error)) (Result, error) {
	brief, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if sidecar := l.Client(); l.servedBy(brief, sidecar) {
		return ask(sidecar)
	}
	return orThroughSidecar(ctx, l, own, ask)
}

// servedBy says whether a sidecar answers, and works on the session that the caller means.
func (l *Local) servedBy(ctx context.Context, sidecar *client.Client) bool {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	status, err := sidecar.Status(ctx)
	if err != nil {
		return false
	}
	meant := l.saveRequest(false)
	sameStore := meant.Store == "" || strings.TrimRight(string(meant.Store), "/") == strings.TrimRight(string(status.Store), "/")
	if meant.Session != "" {
		return sameStore && meant.Session == status.Session
	}
	return sameStore && (meant.Workspace == "" || paths.Within(string(meant.Workspace), string(status.Workspace)))
}

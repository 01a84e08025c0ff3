package publish

import (
	"context"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// RefuseClear keeps a VM that has no key from starting a session in a bucket, and from adding clear snapshots to an
// encrypted session on any line. A key can go missing unnoticed, as when an older systemd does not look for the credential.
func (p *Publisher) RefuseClear(ctx context.Context, line *snapshot.Line) error {
	if len(p.options.Keys) > 0 || p.options.AllowClear {
		return nil
	}
	if store.IsS3(p.options.Location) && p.main.Head.Newest() == "" {
		return NeedsKey(p.options.Session)
	}
	for _, l := range []*snapshot.Line{p.main, line} {
		id := l.Head.Newest()
		// This process has no key, so a manifest that it has read or written is clear.
		if id == "" || p.base.manifest != nil && p.base.manifest.ID == id {
			continue
		}
		switch _, _, err := l.Manifest(ctx, id); {
		case api.CodeOf(err) == api.CodeWrongKey:
			return api.Errorf(api.CodeWrongKey, "session %q is encrypted and no key is set, so this save would be stored in the clear", p.options.Session).
				WithHint("set encryption.identity_file, or encryption.allow_clear to stop encrypting")
		case err != nil && !snapshot.Damage(err):
			return err
		}
	}
	return nil
}

// NeedsKey returns the error for a new session in a bucket that has neither a key nor leave to do without one.
func NeedsKey(session string) error {
	return api.Errorf(api.CodeConfig, "the new session %q has no key, so whoever can read the bucket could read its work and its secrets", session).
		WithHint("run `tuck keygen FILE`, keep a copy of FILE off this machine, and set TUCK_IDENTITY_FILE=FILE; " +
			"or set TUCK_ALLOW_CLEAR=true to save without encryption")
}

// CheckKey fails if the first save would be refused for want of a key. If the store does not answer soon, that save checks.
func (p *Publisher) CheckKey(ctx context.Context) error {
	if len(p.options.Keys) > 0 || p.options.AllowClear || !store.IsS3(p.options.Location) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if p.main.Refresh(ctx) == nil && p.main.Head.Newest() == "" {
		return NeedsKey(p.options.Session)
	}
	return nil
}

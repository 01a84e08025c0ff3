package session

import (
	"context"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// refuseClear keeps a VM that has no key from adding clear snapshots to an encrypted session, on any line. A key can go
// missing unnoticed, as when an older systemd does not look for the credential.
func (p *publisher) refuseClear(ctx context.Context, line *snapshot.Line) error {
	if len(p.options.Identities) > 0 || p.options.AllowClear {
		return nil
	}
	for _, l := range []*snapshot.Line{p.main, line} {
		id := l.Head.Newest()
		// This process has no key, so a manifest that it has read or written is clear.
		if id == "" || p.last.manifest != nil && p.last.manifest.ID == id {
			continue
		}
		switch _, _, err := l.Manifest(ctx, id); {
		case api.CodeOf(err) == api.CodeWrongKey:
			return api.Errorf(api.CodeWrongKey, "session %q is encrypted and no key is set, so this save would be stored in the clear", p.options.Name).
				WithHint("set encryption.identity_file, or encryption.allow_clear to stop encrypting")
		case err != nil && !snapshot.Damage(err):
			return err
		}
	}
	return nil
}

package doctor

import (
	"context"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/store"
)

const newestSnapshot topic = "session"

// checkSession opens the newest manifest, which is the only way to tell that the key is the session's.
func checkSession(ctx context.Context, in Inputs, earlier []api.Check) api.Check {
	cfg := in.Config
	unreadable := slices.ContainsFunc(earlier, func(check api.Check) bool {
		return (topic(check.Name) == storeList || topic(check.Name) == storeRead) && check.Verdict == api.VerdictFailed
	})
	switch {
	case cfg.Session == "" && store.IsS3(cfg.Store):
		return newestSnapshot.warning("no session is named, and an s3:// store requires one", "set --session or TUCK_SESSION on each VM")
	case cfg.Session == "":
		return newestSnapshot.skipped("no session is named")
	case unreadable || in.IdentityErr != nil:
		return newestSnapshot.skipped("the store or the key cannot be read")
	}
	opened, err := store.Open(cfg.StoreOptions(in.Credentials))
	if err != nil {
		return newestSnapshot.failed(err, storeRemedy)
	}
	newest, err := session.Show(ctx, session.Options{Name: cfg.Session, Store: opened, StoreName: cfg.Store, Identities: in.Identities}, "")
	switch {
	case api.CodeOf(err) == api.CodeUnknownSession && store.IsS3(cfg.Store) && len(in.Identities) == 0 && !cfg.Encryption.AllowClear:
		return newestSnapshot.failed(publish.NeedsKey(cfg.Session), makeKey)
	case api.CodeOf(err) == api.CodeUnknownSession:
		return newestSnapshot.ok("%q has no snapshot yet", cfg.Session)
	case err != nil:
		return newestSnapshot.failed(err, "find a sound snapshot with tuck list and tuck verify")
	}
	return newestSnapshot.ok("the manifest of %q's newest snapshot, %s, opens", cfg.Session, newest.ID)
}

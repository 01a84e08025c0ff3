package access

import (
	"cmp"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// OpenStore is for a verb that works on the store alone, with no session of its own. If the server has to be probed,
// that is done under the given session's prefix, or else under one that is no session's. Done must be called.
//
// Root stays root for a directory, whose sessions may each have another owner: see [store.AsOwnerOf].
func OpenStore(cfg *config.Config, session string) (opened store.Store, done func(), err error) {
	if cfg.Store == "" {
		return nil, nil, api.Errorf(api.CodeConfig, "the user has no home directory to hold the default store").WithHint("set --store or TUCK_STORE")
	}
	a := &Access{cfg: cfg}
	if err = a.keepSecrets(false); err == nil && store.IsS3(cfg.Store) {
		err = a.dropPrivileges()
	}
	if err == nil {
		opened, err = store.Open(cfg.StoreOptions(a.credentials))
	}
	if err != nil {
		a.Close()
		return nil, nil, err
	}
	return store.Guard(opened, cmp.Or(session, store.NoSession), ""), a.Close, nil
}

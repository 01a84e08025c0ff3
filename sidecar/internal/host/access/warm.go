package access

import (
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/host/privilege"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/warm"
)

// warmSettings opens the shared store, which is reached as the session's is.
func (a *Access) warmSettings() (s warm.Settings, err error) {
	cfg := a.cfg
	s = warm.Settings{
		Caches: cfg.Warm.Caches, MaxSize: int64(cfg.Warm.MaxSize), Timeout: cfg.Warm.Timeout.Duration, AsWritten: cfg.AsWritten(cfg.Workspace),
		Location: cfg.Store, SharedLocation: cfg.Warm.Store, Mounter: a.mounter, Unmountable: a.unmountable,
	}
	if cfg.Warm.Store != "" {
		options := cfg.StoreOptions(a.credentials)
		options.Location, options.Public = cfg.Warm.Store, true
		s.Shared, err = store.Open(options)
	}
	return s, err
}

// OpenShared becomes the owner in order to publish to the shared store, which takes no session. Done must be called.
func OpenShared(cfg *config.Config) (o session.Options, done func(), err error) {
	a := &Access{cfg: cfg}
	if a.identities, err = cfg.Encryption.ReadIdentities(); err != nil {
		return o, nil, err
	}
	if cfg.Owner != nil && !store.IsS3(cfg.Warm.Store) {
		err = privilege.Grant(cfg.Owner, cfg.AsWritten(cfg.Warm.Store), 0o755, "")
	}
	if err == nil {
		err = a.keepSecrets(false)
	}
	if err == nil {
		err = a.dropPrivileges()
	}
	o = session.Options{Workspace: cfg.Workspace, Home: cfg.Home, Private: cfg.Private(), Identities: a.identities}
	if err == nil {
		o.Rules, err = cfg.Rules()
	}
	if err == nil {
		o.Warm, err = a.warmSettings()
	}
	if err != nil {
		a.Close()
		return o, nil, err
	}
	return o, a.Close, nil
}

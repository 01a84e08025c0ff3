// Package access prepares a process to work on a session. It reads the key files that the settings name, makes the directories
// that only root can make, opens the store, and switches the process to the workspace's owner.
//
// Whatever opens the owner's files or runs Git comes after [BecomeOwner], which a process calls once.
package access

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"filippo.io/age"

	"github.com/tuck/tuck/sidecar/internal/hook"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/host/mount"
	"github.com/tuck/tuck/sidecar/internal/host/privilege"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/store/awskeys"
)

// Access is what a process that has become the workspace's owner still has of the secrets.
type Access struct {
	cfg         *config.Config
	identities  []age.Identity
	credentials func() (awskeys.Keys, error)
	// Hook is nil if there is none, or the verb has nothing to tell it.
	Hook hook.Sender
	// Keeper is nil unless root started this process for another user, and there are secrets.
	Keeper *privilege.Keeper
	// mounter is nil unless a restore is to mount the workspace. Unmountable says why it cannot.
	mounter     *mount.Helper
	unmountable error
}

// Needs says what a verb does beyond reading the store.
type Needs struct {
	// State is for a verb that opens the session: it writes the state directory and the store.
	State bool
	// Roots is for a verb that writes the workspace, home and the extra roots.
	Roots bool
	// Hook is for a verb that has something to tell the manager.
	Hook bool
}

// BecomeOwner is the end of root's part.
func BecomeOwner(cfg *config.Config, need Needs) (*Access, error) {
	if err := cfg.NeedSession(); err != nil {
		return nil, err
	}
	a := &Access{cfg: cfg}
	var err error
	if a.identities, err = cfg.Encryption.ReadIdentities(); err != nil {
		return nil, err
	}
	if err := grantDirectories(cfg, need); err != nil {
		return nil, err
	}
	if need.State {
		if _, err := MendMount(cfg); err != nil {
			return nil, err
		}
	}
	if need.Roots && cfg.Warm.Mount {
		a.startMounter()
	}
	if err := a.keepSecrets(need.Hook); err != nil {
		a.Close()
		return nil, err
	}
	if err := a.dropPrivileges(); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

func (a *Access) keepSecrets(withHook bool) (err error) {
	var options hook.Options
	if configured := a.cfg.Hook; withHook {
		options = hook.Options{URL: configured.URL, Command: configured.Command, SecretFile: configured.SecretFile, Timeout: configured.Timeout.Duration}
	}
	hooked := options.URL != "" || len(options.Command) > 0
	if a.cfg.Owner == nil || !hooked && !a.cfg.UsesS3() {
		a.credentials = awskeys.Fetcher(a.cfg.KeyOptions())
		a.Hook, err = hook.New(options)
		return err
	}
	if a.Keeper, err = privilege.StartKeeper(privilege.Secrets{Keys: a.cfg.KeyOptions(), Hook: options}, HelperEnvironment()); err != nil {
		return err
	}
	a.credentials = a.Keeper.Credentials
	if hooked {
		a.Hook = a.Keeper
	}
	return nil
}

func (a *Access) dropPrivileges() error {
	switch {
	case a.cfg.Owner != nil:
		return privilege.Drop(a.cfg.Owner)
	case a.cfg.UsesS3() || a.Hook != nil || len(a.identities) > 0:
		// Git runs the user's programs, which could read the secrets out of their parent.
		return privilege.Seal()
	}
	return nil
}

// Close ends the process that keeps the secrets, and leaves a mount to itself.
func (a *Access) Close() {
	if a.mounter != nil {
		a.mounter.Close()
	}
	if a.Keeper != nil {
		a.Keeper.Close()
	}
}

// grantDirectories makes what the owner needs and only root could make, such as /var/lib/tuck or /workspace.
func grantDirectories(cfg *config.Config, need Needs) error {
	if cfg.Owner == nil {
		return nil
	}
	var errs []error
	grant := func(dir string, mode fs.FileMode, marker string) {
		// A home that is missing is for the system to make, not for tuck to make root's.
		if home := cfg.Owner.Home; dir != "" && (home == "" || dir == home || !paths.Within(dir, home) || Exists(home)) {
			errs = append(errs, privilege.Grant(cfg.Owner, dir, mode, marker))
		}
	}
	if need.State {
		grant(cfg.AsWritten(cfg.State), 0o700, "state.db")
	}
	if need.State && !store.IsS3(cfg.Store) {
		grant(filepath.Join(cfg.AsWritten(cfg.Store), cfg.Session), 0o700, "head")
	}
	if need.Roots {
		// Home goes first, in case the workspace lies inside it.
		for _, root := range slices.Concat([]string{cfg.Home, cfg.Workspace}, cfg.Capture.ExtraRoots) {
			grant(cfg.AsWritten(root), 0o755, "")
		}
	}
	return errors.Join(errs...)
}

// probeMemo is the file in the state directory that says which server has been probed.
const probeMemo = "probed.json"

// SessionOptions opens the store, and describes the session in it.
func (a *Access) SessionOptions() (session.Options, error) {
	cfg := a.cfg
	opened, err := store.Open(cfg.StoreOptions(a.credentials))
	if err != nil {
		return session.Options{}, err
	}
	opened = store.Guard(opened, cfg.Session, filepath.Join(cfg.State, probeMemo))
	rules, err := cfg.Rules()
	if err != nil {
		return session.Options{}, err
	}
	warm, err := a.warmSettings()
	if err != nil {
		return session.Options{}, err
	}
	return session.Options{
		Name: cfg.Session, Workspace: cfg.Workspace, Home: cfg.Home, State: cfg.State, ExtraRoots: cfg.Capture.ExtraRoots,
		Store: opened, StoreName: cfg.Store, Private: cfg.Private(), Identities: a.identities, AllowClear: cfg.Encryption.AllowClear, Rules: rules,
		Limits: cfg.Limits(), Budget: cfg.Budget(), Archives: cfg.Archives, LocalStore: cfg.LocalStore() != nil, DerivedName: cfg.DefaultSession,
		SelfContained: cfg.Capture.SelfContained, Keep: cfg.Retention.Keep, Turns: cfg.Retention.Turns, Warm: warm,
	}, nil
}

// HelperEnvironment leaves out what systemd meant for the main process alone.
func HelperEnvironment() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "NOTIFY_SOCKET=") || strings.HasPrefix(entry, "LISTEN_") || strings.HasPrefix(entry, "WATCHDOG_")
	})
}

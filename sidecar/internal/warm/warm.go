// Package warm keeps caches, pushed history and a checkout of that beside the snapshots, so that a wake need not make them again.
// A wake unpacks them, or else mounts them as an image whose pieces arrive later.
//
// A session's own caches lie under its prefix, and only that session reads them. The shared store is written by
// [Machine.Publish] alone, and holds only what comes from pushed commits.
//
// A wake never depends on a warm object: a failure is a warning, and the wake goes on without that object. A cache is put in
// place whole or not at all, and only on a machine where it can work. Its files get times older than any source file that they
// may not have been built from, so that build tools rebuild them.
package warm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/internal/host/mount"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// Settings are the operator's.
type Settings struct {
	// Caches turns on the session's own caches.
	Caches bool
	// Shared is nil if there is no shared store.
	Shared store.Store
	// Location is that of the session's store, and SharedLocation that of the shared one.
	Location, SharedLocation string
	// Mounter, if not nil, mounts the workspace at a wake. If that was asked for and cannot be, Unmountable says why.
	Mounter     *mount.Helper
	Unmountable error
	// MaxSize bounds the caches together, as they are on a disk.
	MaxSize int64
	// Timeout bounds the wait for them before a release, and for each warm object in a wake.
	Timeout time.Duration
	// AsWritten is the workspace's path before its links were resolved, which tools may have recorded.
	AsWritten string
}

// Machine is one workspace, with what may be done for it.
type Machine struct {
	Settings
	Workspace string
	// Home may be empty. Private are absolute paths that are neither read nor written.
	Home    string
	Private []string
	// Rules are located on this machine.
	Rules *exclude.Rules
	Keys  snapshot.Keys
	// Store and Session say where the session's own caches are.
	Store   store.Store
	Session string
	// NoHistory and NoCheckout keep a wake from taking those from the shared store.
	NoHistory, NoCheckout bool
}

func (m Machine) own() archive.PieceStore {
	return archive.PieceStore{Store: m.Store, Keys: m.Keys, Prefix: m.Session + "/" + snapshot.WarmDir}
}

func (m Machine) shared(url string) archive.PieceStore {
	return archive.PieceStore{Store: m.Shared, Keys: m.Keys, Prefix: remoteName(url) + "/"}
}

func (m Machine) path(rel string) string { return filepath.Join(m.Workspace, rel) }

// names returns the paths by which a cache may refer to the workspace.
func (m Machine) names() []string {
	if m.AsWritten == "" || m.AsWritten == m.Workspace {
		return []string{m.Workspace}
	}
	return []string{m.Workspace, m.AsWritten}
}

// withheld returns a function that selects the paths in the workspace that never leave the machine.
func (m Machine) withheld() func(rel string) bool {
	rules := m.Rules.In(m.Workspace)
	var private []string
	for _, path := range m.Private {
		if rel, inside := strings.CutPrefix(path, m.Workspace+"/"); inside {
			private = append(private, rel)
		}
	}
	return func(rel string) bool {
		place := exclude.Place{Path: rel}
		return rules.Credential(place) || rules.Excluded(place) || slices.Contains(private, rel) ||
			m.Workspace == m.Home && rules.Credential(exclude.Place{Path: rel, InHome: true})
	}
}

// isCache reports whether the rules would take the directory dir for a cache if it stood at rel.
func (m Machine) isCache(rel, dir string) (rebuild string, ok bool) {
	rules, e := m.Rules.In(m.Workspace), evidence{inside: dir, beside: m.path(path.Dir(rel))}
	rebuild, ok = rules.Cache(exclude.Place{Path: rel}, e)
	if !ok && m.Workspace == m.Home {
		return rules.Cache(exclude.Place{Path: rel, InHome: true}, e)
	}
	return rebuild, ok
}

// evidence looks in one directory, and around another.
type evidence struct{ inside, beside string }

func (e evidence) Inside(name string) bool { return paths.Exists(filepath.Join(e.inside, name)) }

func (e evidence) Beside(name string) bool { return paths.Exists(filepath.Join(e.beside, name)) }

func (e evidence) CacheTag() bool {
	tag, _ := readFile(filepath.Join(e.inside, "CACHEDIR.TAG"))
	return strings.HasPrefix(string(tag), "Signature: 8a477f597d28d172789f06886806bc55")
}

// maxLockFile bounds a file that is read whole.
const maxLockFile = 32 << 20

// readFile does not wait on a pipe, or read a device.
func readFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxLockFile {
		return nil, fmt.Errorf("%q is not a file of a usual size", path)
	}
	return os.ReadFile(path)
}

// within returns a context that ends after a time, with a cause that names the setting.
func withTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, limit, errors.New("it took too long (see warm.timeout)"))
}

// cause replaces the error of work that was cut off.
func cause(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

package warm

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// indexTime bounds the wait for an index, so that a store that is down costs a wake little.
const indexTime = 10 * time.Second

// Wake brings the warm objects to one restore, which calls Start; Seed for each repository; Expect once it can read
// the snapshot; Saw for each file; Install when all are written; and Stop in any case.
type Wake struct {
	machine  Machine
	manifest *snapshot.Manifest
	// released is the snapshot whose release the restored one has inherited, if it has.
	released string
	// replaced is where a cache goes that was in the way.
	replaced string
	unpacker *archive.Unpacker

	// These are set by Start. Stage is a directory on the workspace's file system.
	ctx   context.Context
	stop  context.CancelFunc
	stage string
	tasks sync.WaitGroup
	// ownFound is closed when offers has the session's own.
	ownFound chan struct{}
	// offers has, by path, the caches that may go there, the best first.
	offers  map[string][]*offer
	sources sources
	// room is how much more of MaxSize may be unpacked.
	room int64

	seeded atomic.Bool

	mu       sync.Mutex
	indexes  map[string]func() index
	warnings []string
	// done counts the caches' bytes, and advance reports them once the restore waits for them.
	done    int64
	advance func(int64)
}

// NewWake returns the wake of a snapshot, or nil if the settings give it nothing to do. Released is the snapshot whose
// release that one has inherited, and replaced is the directory that takes what is overwritten.
func (m Machine) NewWake(manifest *snapshot.Manifest, released, replaced string) *Wake {
	if !m.Caches && m.Shared == nil {
		return nil
	}
	return &Wake{
		machine: m, manifest: manifest, released: released, replaced: replaced, unpacker: archive.NewUnpacker(), room: m.MaxSize,
		ownFound: make(chan struct{}), offers: map[string][]*offer{}, indexes: map[string]func() index{}, advance: func(int64) {},
	}
}

// Start begins to unpack the session's own caches beneath stage, which must not exist.
func (w *Wake) Start(ctx context.Context, stage string) {
	w.ctx, w.stop = context.WithCancel(ctx)
	w.stage = stage
	w.tasks.Go(func() {
		defer close(w.ownFound)
		if w.machine.Caches {
			w.addOffers(w.machine.own(), w.index(w.machine.own(), "the session's caches"), true)
		}
	})
	top, _ := w.manifest.Top()
	w.tasks.Go(func() { w.sharedFor(top) })
}

// Stop ends the work, and removes the stage.
func (w *Wake) Stop() {
	if w.stop != nil {
		w.stop()
		w.tasks.Wait()
		removeAll(w.stage)
	}
}

// Seeded reports whether any history may have come from the shared store.
func (w *Wake) Seeded() bool { return w.seeded.Load() }

func (w *Wake) warn(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	const most = 20
	if len(w.warnings) < most {
		w.warnings = append(w.warnings, fmt.Sprintf(format, args...))
	}
}

// index reads a depot's index, once. It is empty if it cannot be read.
func (w *Wake) index(depot archive.Depot, what string) index {
	w.mu.Lock()
	if w.indexes[depot.Prefix] == nil {
		w.indexes[depot.Prefix] = sync.OnceValue(func() index {
			ctx, cancel := within(w.ctx, min(indexTime, w.machine.Timeout))
			defer cancel()
			x, err := readIndex(ctx, depot)
			if err != nil {
				w.warn("%s could not be used: %v", what, cause(ctx, err))
				return index{version: "unknown"}
			}
			return x
		})
	}
	read := w.indexes[depot.Prefix]
	w.mu.Unlock()
	return read()
}

// sharedFor returns what the shared store has for a repository's first remote, by either of its addresses.
func (w *Wake) sharedFor(repository *snapshot.Repository) (depot archive.Depot, x index) {
	if w.machine.Shared == nil || len(repository.Remotes) == 0 {
		return depot, x
	}
	remote := repository.Remotes[0]
	for _, url := range []api.Path{remote.URL, remote.Resolved} {
		if url != "" && x.version == "" {
			depot = w.machine.shared(string(url))
			x = w.index(depot, "warm.store")
		}
	}
	return depot, x
}

// Seed adds the shared store's history to a repository's scratch, unless that has the commits already. A shallow or
// partial clone gets none, since it would come back as something else.
func (w *Wake) Seed(ctx context.Context, repository *snapshot.Repository, scratch *gitops.Scratch, commits []gitops.ID) {
	if w.machine.Shared == nil || len(repository.Remotes) == 0 || len(repository.Shallow) > 0 || repository.Remotes[0].Filter != "" {
		return
	}
	if _, missing, err := scratch.Partition(ctx, commits); err != nil || len(missing) == 0 {
		return
	}
	depot, x := w.sharedFor(repository)
	if top, _ := w.manifest.Top(); x.version == "" && repository.Key == top.Key {
		w.warn("warm.store has nothing for the remote %q; `tuck warm` publishes it", repository.Remotes[0].URL)
	}
	if len(x.History) == 0 {
		return
	}
	ctx, cancel := within(ctx, w.machine.Timeout)
	defer cancel()
	if err := fetchHistory(ctx, w.unpacker, depot, x.History, scratch); err != nil {
		w.warn("the history in warm.store was not used: %v", err)
	}
	if packs, _ := scratch.Packs(); len(packs) > 0 {
		w.seeded.Store(true)
	}
}

// Expect begins to unpack the shared caches that will be wanted, by the snapshot's lock files. Read takes paths in the
// workspace.
func (w *Wake) Expect(read func(rel string) ([]byte, error)) {
	<-w.ownFound
	top, _ := w.manifest.Top()
	depot, x := w.sharedFor(top)
	w.addOffers(depot, x, false)
	for rel, offers := range w.offers {
		if len(offers) > 0 && offers[0].done == nil {
			locks := locksOf(rel, read)
			if i := slices.IndexFunc(offers, func(o *offer) bool { return o.Locks == locks }); i >= 0 {
				w.unpack(offers[i])
			}
		}
	}
}

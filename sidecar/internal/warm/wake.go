package warm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// indexTime bounds the wait for an index, so that a store that is down costs a wake little.
const indexTime = 10 * time.Second

// Request is what a wake is for.
type Request struct {
	Manifest *snapshot.Manifest
	// Released is the snapshot whose release this one has inherited, if it has.
	Released string
	// Stage is a directory to make and work in, on the workspace's file system. Replaced takes a cache that is in the way.
	Stage, Replaced string
	// Empty means that the workspace has nothing in it, so that it can take the checkout, or be mounted.
	Empty bool
}

// Wake brings the warm objects to one restore, which calls Seed for each repository; Expect once it can read the
// snapshot; Lay before it writes to an empty workspace; Install when all files are written; Commit when they are on the disk;
// and Stop and Close in any case.
type Wake struct {
	Request
	machine Machine
	reader  *archive.Reader
	// image is nil unless the wake is a mounted one. Chosen are the caches that go in it. Relink, if not nil, tells the scratch
	// repository that the image has been mounted.
	image  *image
	chosen []*offer
	relink func() error
	// These do their work once, and begin it early.
	checkout   func() checkout
	findOffers func()

	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	// offers has, by path, the caches that may go there, the best first.
	offers map[string][]*offer
	// room is how much more of MaxSize may be unpacked.
	room int64

	mu       sync.Mutex
	indexes  map[string]func() index
	warnings []string
	packs    []string
	// done counts the caches' bytes, and advance reports them once the restore waits for them.
	done    int64
	advance func(int64)
}

// Wake begins to unpack the session's own caches. With no setting on, it and its methods do nothing.
func (m Machine) Wake(ctx context.Context, e Request) *Wake {
	w := &Wake{
		Request: e, machine: m, reader: archive.NewReader(), room: m.MaxSize,
		offers: map[string][]*offer{}, indexes: map[string]func() index{}, advance: func(int64) {},
	}
	switch {
	case m.Unmountable != nil:
		w.warn("%s", notMounted(m.Unmountable))
	case m.Mounter != nil && !e.Empty:
		w.warn("%s", notMounted(ErrNotEmpty))
	case m.Mounter != nil:
		w.image = newImage(m.Mounter)
		w.tasks.Go(w.image.begin)
	}
	w.ctx, w.stop = context.WithCancel(ctx)
	top, _ := w.Manifest.Top()
	w.checkout, w.findOffers = sync.OnceValue(w.readCheckout), sync.OnceFunc(func() {
		if w.machine.Caches {
			w.addOffers(w.machine.own(), w.index(w.machine.own(), "the session's caches"), true)
		}
		pieceStore, x := w.sharedFor(top)
		w.addOffers(pieceStore, x, false)
	})
	w.tasks.Go(w.findOffers)
	w.tasks.Go(func() { w.checkout() })
	w.tasks.Go(func() { w.sharedFor(top) })
	return w
}

// ErrNotEmpty is why a workspace that has files is not mounted.
var ErrNotEmpty = errors.New("the workspace is not empty")

// Stop ends the work, and removes the stage.
func (w *Wake) Stop() {
	w.stop()
	w.tasks.Wait()
	removeAll(w.Stage)
}

// Packs returns the files that Seed has put in scratch repositories.
func (w *Wake) Packs() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.packs)
}

func (w *Wake) warn(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	const most = 20
	if len(w.warnings) < most {
		w.warnings = append(w.warnings, fmt.Sprintf(format, args...))
	}
}

// index reads a piece store's index, once. It is empty if it cannot be read.
func (w *Wake) index(pieceStore archive.PieceStore, what string) index {
	w.mu.Lock()
	if w.indexes[pieceStore.Prefix] == nil {
		w.indexes[pieceStore.Prefix] = sync.OnceValue(func() index {
			ctx, cancel := withTimeout(w.ctx, min(indexTime, w.machine.Timeout))
			defer cancel()
			x, err := readIndex(ctx, pieceStore)
			if err != nil {
				w.warn("%s could not be used: %v", what, cause(ctx, err))
				return index{version: "unknown"}
			}
			return x
		})
	}
	read := w.indexes[pieceStore.Prefix]
	w.mu.Unlock()
	return read()
}

// sharedFor returns what the shared store has for a repository's first remote, by either of its addresses.
func (w *Wake) sharedFor(repository *snapshot.Repository) (pieceStore archive.PieceStore, x index) {
	if w.machine.Shared == nil || len(repository.Remotes) == 0 {
		return pieceStore, x
	}
	remote := repository.Remotes[0]
	for _, url := range []api.Path{remote.URL, remote.Resolved} {
		if url != "" && x.version == "" {
			pieceStore = w.machine.shared(string(url))
			x = w.index(pieceStore, "warm.store")
		}
	}
	return pieceStore, x
}

// takesShared reports whether a repository takes history and files from the shared store. A shallow or partial clone does not,
// since it would come back as something else.
func takesShared(repository *snapshot.Repository) bool {
	return len(repository.Remotes) > 0 && len(repository.Shallow) == 0 && repository.Remotes[0].Filter == ""
}

// Seed adds the shared store's history to a repository's scratch, unless that has the commits already. It fails only if the
// image has.
func (w *Wake) Seed(ctx context.Context, repository *snapshot.Repository, scratch *gitops.Scratch, commits []gitops.ID) error {
	if w.machine.Shared == nil || w.machine.NoHistory || !takesShared(repository) || len(commits) == 0 {
		return nil
	}
	mounts := w.mountsHistory(repository)
	if !mounts {
		if _, missing, err := scratch.Partition(ctx, commits); err != nil || len(missing) == 0 {
			return nil //nolint:nilerr // the fetch asks again
		}
	}
	pieceStore, x := w.sharedFor(repository)
	if top, _ := w.Manifest.Top(); x.version == "" && repository.Key == top.Key {
		w.warn("warm.store, at %q, has nothing for the remote %q; `tuck warm` publishes it", w.machine.SharedLocation, repository.Remotes[0].URL)
	}
	ctx, cancel := withTimeout(ctx, w.machine.Timeout)
	defer cancel()
	bring := w.fetchHistory
	if mounts {
		bring = w.addHistory
	}
	var packs []string
	layers, err := lackedLayers(ctx, x.History, scratch)
	if len(layers) > 0 {
		packs, err = bring(ctx, pieceStore, layers, scratch)
	}
	if err != nil {
		w.warn("the history in warm.store was not used: %v", err)
	}
	w.mu.Lock()
	w.packs = append(w.packs, packs...)
	w.mu.Unlock()
	return w.failure()
}

// Expect chooses the caches that will be wanted, by the snapshot's lock files, and begins to unpack the shared ones. Read takes
// paths in the workspace.
func (w *Wake) Expect(read func(rel string) ([]byte, error)) {
	w.findOffers()
	for rel, offers := range w.offers {
		if offers[0].done != nil {
			continue
		}
		locks := sync.OnceValue(func() string { return locksOf(rel, read) })
		i := slices.IndexFunc(offers, func(o *offer) bool { return o.volume == "" && (o.from == api.CacheOwn || o.Locks == locks()) })
		switch {
		case i < 0:
		case w.image == nil:
			w.unpack(offers[i])
		case offers[i].lacks() == nil && w.takeRoom(offers[i]) == nil:
			w.chosen = append(w.chosen, offers[i])
			w.tasks.Go(func() { _, _ = offers[i].table() })
		}
	}
}

package warm

import (
	"cmp"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// offer is a stored cache that a wake may use.
type offer struct {
	cache
	pieceStore archive.PieceStore
	from       api.CacheSource
	// faithful means that the snapshot's files have the times that they had beside this cache, or later ones.
	faithful bool
	// occupied means that something stood at its path before the restore.
	occupied bool
	// volume, if not empty, is the empty mount at its path, inside which it is unpacked.
	volume string

	// table reads its table of contents, once.
	table func() (*archive.Entry, error)

	// done is nil until the unpacking into dir begins, and is closed when that has ended with err.
	done chan struct{}
	dir  string
	err  error
}

// addOffers adds those of an index's caches that can work here, and begins to unpack the session's own.
func (w *Wake) addOffers(pieceStore archive.PieceStore, x index, own bool) {
	misfits := map[string]error{}
	for _, c := range x.Caches {
		rel := string(c.Path)
		o := &offer{cache: c, pieceStore: pieceStore, from: api.CacheShared, occupied: !vacant(w.machine.path(rel))}
		o.table = sync.OnceValues(func() (*archive.Entry, error) {
			ctx, cancel := withTimeout(w.ctx, w.machine.Timeout)
			defer cancel()
			top, err := w.reader.Top(ctx, pieceStore, c.Archive)
			return top, cause(ctx, err)
		})
		if !o.occupied && paths.IsMount(w.machine.path(rel)) {
			o.volume = w.machine.path(rel)
		}
		if own {
			o.from, o.faithful = api.CacheOwnOtherTime, c.Writer == w.Manifest.Writer && w.Manifest.Time.After(c.Changed)
			if c.Snapshot == w.Manifest.ID || c.Snapshot != "" && c.Snapshot == w.Released {
				o.from, o.faithful = api.CacheOwn, true
			}
		}
		switch misfit := w.machine.misfit(c); {
		case !w.machine.mayHold(rel):
			misfits[rel] = errors.New("no cache can be at that path")
		case o.occupied && !own: // the machine's own is as good
		case misfit != nil:
			misfits[rel] = misfit
		default:
			w.offers[rel] = append(w.offers[rel], o)
			if own && w.image != nil && o.Bytes <= w.room {
				w.tasks.Go(func() { _, _ = o.table() })
			} else if own && o.volume == "" {
				w.unpack(o)
			}
		}
	}
	for rel, err := range misfits {
		if len(w.offers[rel]) == 0 {
			w.refuse(rel, err)
		}
	}
}

// volumeStage is where a cache is unpacked inside a volume. It goes last, so a volume that has it holds only part of a cache.
const volumeStage = ".tuck-unpacking"

// vacant reports whether nothing of value is at a path.
func vacant(dir string) bool {
	entries, err := os.ReadDir(dir)
	info, statErr := os.Lstat(dir)
	return statErr != nil || err == nil && info.IsDir() &&
		(paths.Exists(filepath.Join(dir, volumeStage)) || !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() != "lost+found" }))
}

func (w *Wake) refuse(rel string, err error) {
	w.warn("the cache %.200q was not restored: %v", rel, err)
}

// mayHold reports whether a path from an index is one where a cache could be.
func (m Machine) mayHold(rel string) bool {
	target := m.path(rel) + "/"
	overlaps := func(private string) bool {
		return strings.HasPrefix(private+"/", target) || strings.HasPrefix(target, private+"/")
	}
	reserved := func(name string) bool {
		return name == "." || strings.EqualFold(name, ".git") || name == snapshot.Unfinished || name == snapshot.Layers
	}
	return filepath.IsLocal(rel) && path.Clean(rel) == rel && !slices.ContainsFunc(strings.Split(rel, "/"), reserved) &&
		!slices.ContainsFunc(m.Private, overlaps) && !m.withheld()(rel)
}

// unpack begins to unpack an offer, unless that has begun.
func (w *Wake) unpack(o *offer) {
	if o.done != nil {
		return
	}
	stage := w.Stage
	if o.volume != "" {
		stage = filepath.Join(o.volume, volumeStage)
	}
	o.done, o.dir = make(chan struct{}), filepath.Join(stage, snapshot.NewID())
	if o.err = w.takeRoom(o); o.err != nil {
		close(o.done)
		return
	}
	w.tasks.Go(func() {
		defer close(o.done)
		ctx, cancel := withTimeout(w.ctx, w.machine.Timeout)
		defer cancel()
		top, err := o.table()
		if o.err = cmp.Or(err, os.MkdirAll(o.dir, 0o700), checkRoom(stage, o.Bytes)); o.err == nil {
			o.err = cause(ctx, w.reader.Unpack(ctx, o.pieceStore, o.Archive, top, o.dir, w.count))
		}
		if o.err != nil {
			removeAll(o.dir) // at once, since the restore may need the room
		}
	})
}

func (w *Wake) takeRoom(o *offer) error {
	if o.Bytes < 0 || o.Bytes > w.room {
		return errors.New("it does not fit in warm.max_size")
	}
	w.room -= o.Bytes
	return nil
}

func (w *Wake) count(bytes int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.done += bytes
	w.advance(bytes)
}

// checkRoom leaves some over, for the work that the cache is meant for.
func checkRoom(dir string, size int64) error {
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) == nil && disk.Blocks > 0 && uint64(size+size/4) > disk.Bavail*uint64(disk.Bsize) {
		return errors.New("the disk has too little room for it")
	}
	return nil
}

// removeAll also removes read-only directories, as Go's modules are. What it leaves goes with the restore's stage.
func removeAll(dir string) {
	if os.RemoveAll(dir) == nil {
		return
	}
	_ = filepath.WalkDir(dir, func(path string, entry os.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	_ = os.RemoveAll(dir)
}

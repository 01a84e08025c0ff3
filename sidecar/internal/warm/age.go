package warm

import (
	"io/fs"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/paths"
)

// Sources is what a wake has to know of the restored files.
type Sources struct {
	Times Times
	// Beneath returns the paths that the snapshot has beneath a directory. All paths are relative to the workspace.
	Beneath func(dir string) []string
}

// Times has the oldest modification times of some files: of those that came from the snapshot, and of the others.
type Times struct{ saved, other time.Time }

// Add counts a file in. Saved means that its time came from the snapshot.
func (t *Times) Add(mtime time.Time, saved bool) {
	if saved {
		t.Merge(Times{saved: mtime})
	} else {
		t.Merge(Times{other: mtime})
	}
}

// Merge counts more files in.
func (t *Times) Merge(more Times) {
	t.saved, t.other = earlier(t.saved, more.saved), earlier(t.other, more.other)
}

// earlier takes the zero time for none.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// excess returns how far a cache's times must move back, so that it is older than each source that it may not have been built
// from: make, Cargo and others skip a source that is older than their output. Those of a faithful cache move only if this
// machine's clock is behind, or the sources were here already.
func (t Times) excess(o *offer, python bool) time.Duration {
	horizon := earlier(time.Now(), t.other)
	if !o.faithful {
		horizon = earlier(horizon, t.saved)
	}
	// Python compares times for equality alone, and would compile every module again.
	if o.Modified.Before(horizon) || python {
		return 0
	}
	const coarsest = 2 * time.Second // of the clocks that tools and file systems have
	return o.Modified.Sub(horizon) + coarsest
}

// aged moves one of the cache's times back. All move by the same amount, so that their order stays.
func (c cache) aged(mtime int64, by time.Duration) int64 {
	return min(mtime, c.Modified.UnixNano()) - int64(by)
}

// age moves an unpacked cache's times back by their excess.
func (t Times) age(o *offer) error {
	by := t.excess(o, paths.Exists(filepath.Join(o.dir, "pyvenv.cfg")))
	if by == 0 {
		return nil
	}
	moved := map[uint64]bool{} // the files with several names
	return filepath.WalkDir(o.dir, func(path string, _ fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err == nil {
			err = unix.Lstat(path, &st)
		}
		if err != nil || moved[st.Ino] {
			return err
		}
		if st.Nlink > 1 {
			moved[st.Ino] = true
		}
		mtime := unix.NsecToTimespec(o.aged(st.Mtim.Nano(), by))
		return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, mtime}, unix.AT_SYMLINK_NOFOLLOW)
	})
}

package warm

import (
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// sources is what a wake has to know of the restored files.
type sources struct {
	mu sync.Mutex
	// oldestSaved is the oldest time that came from the snapshot, and oldestOther the oldest of this machine's making.
	oldestSaved, oldestOther time.Time
	// inCaches has, by a cache's path, the files beneath it.
	inCaches map[string][]string
}

// Saw hears of a file in the workspace that is as the snapshot has it. Saved means that its time is the snapshot's too.
// It is safe for concurrent use.
func (w *Wake) Saw(rel string, mtime time.Time, saved bool) {
	s := &w.sources
	s.mu.Lock()
	defer s.mu.Unlock()
	for end := strings.LastIndexByte(rel, '/'); end > 0 && len(w.offers) > 0; end = strings.LastIndexByte(rel[:end], '/') {
		if w.offers[rel[:end]] != nil {
			if s.inCaches == nil {
				s.inCaches = map[string][]string{}
			}
			s.inCaches[rel[:end]] = append(s.inCaches[rel[:end]], rel)
		}
	}
	if saved {
		s.oldestSaved = earlier(s.oldestSaved, mtime)
	} else {
		s.oldestOther = earlier(s.oldestOther, mtime)
	}
}

// earlier takes the zero time for none.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// age makes an unpacked cache older than each source that it may not have been built from, since make, Cargo and
// others skip a source that is older than their output. All its times move back by the same amount, so that their
// order stays. Those of a faithful cache move only if this machine's clock is behind, or the sources were here already.
func (s *sources) age(o *offer) error {
	horizon := earlier(time.Now(), s.oldestOther)
	if !o.faithful {
		horizon = earlier(horizon, s.oldestSaved)
	}
	// Python compares times for equality alone, and would compile every module again.
	if o.Modified.Before(horizon) || exists(filepath.Join(o.dir, "pyvenv.cfg")) {
		return nil
	}
	const coarsest = 2 * time.Second // of the clocks that tools and file systems have
	by := o.Modified.Sub(horizon) + coarsest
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
		mtime := unix.NsecToTimespec(min(st.Mtim.Nano(), o.Modified.UnixNano()) - int64(by))
		return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, mtime}, unix.AT_SYMLINK_NOFOLLOW)
	})
}

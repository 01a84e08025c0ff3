package track

import (
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/paths"
)

// mountTable follows the mounts in the roots and above them. The kernel sends no inotify event for a mount, and a watch on
// the mount point stays on the directory that is now covered. It is safe for concurrent use.
type mountTable struct {
	mu sync.Mutex
	// file polls as urgent once after each change of the process's mounts. It is -1 without /proc.
	file   int
	roots  []string
	mounts map[string]mount
}

// mount is what is on top at a mount point.
type mount struct {
	id     uint64
	isFile bool
}

func openMountTable(roots []string) *mountTable {
	file, _ := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return &mountTable{file: file, roots: roots, mounts: readMounts(roots)}
}

func (t *mountTable) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = unix.Close(t.file)
	t.file = -1
}

// readMounts touches no mount point that has nothing to do with the roots, since such a mount may hang.
func readMounts(roots []string) map[string]mount {
	all, _ := mountinfo.GetMounts(nil) // without /proc, the audit finds what a mount holds
	mounts := map[string]mount{}
	for _, m := range all {
		if len(affected(m.Mountpoint, roots)) == 0 {
			continue
		}
		// The table's own IDs are used again, so they can miss an unmount and a mount at the same place.
		var st unix.Statx_t
		_ = unix.Statx(unix.AT_FDCWD, m.Mountpoint, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE|unix.STATX_MNT_ID_UNIQUE, &st)
		mounts[m.Mountpoint] = mount{id: max(st.Mnt_id, uint64(m.ID)), isFile: st.Mode&unix.S_IFMT == unix.S_IFREG}
	}
	return mounts
}

// affected returns the paths in the roots that show something else when a mount comes or goes at a point.
func affected(point string, roots []string) []string {
	if paths.WithinAny(point, roots...) {
		return []string{point}
	}
	return slices.DeleteFunc(slices.Clone(roots), func(root string) bool { return !paths.WithinAny(root, point) })
}

// refresh calls changed with each path that a mount or an unmount has affected since the last call. From then on, it
// follows the given roots.
func (t *mountTable) refresh(roots []string, changed func(path string)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ready, err := unix.Poll([]unix.PollFd{{Fd: int32(t.file), Events: unix.POLLPRI}}, 0); ready > 0 || err != nil {
		now := readMounts(t.roots)
		either := maps.Clone(now)
		maps.Copy(either, t.mounts)
		for point := range either {
			if now[point] != t.mounts[point] {
				for _, path := range affected(point, t.roots) {
					changed(path)
				}
			}
		}
		t.mounts = now
	}
	if !slices.Equal(roots, t.roots) {
		mounts := readMounts(roots)
		maps.Copy(mounts, t.mounts) // a change since the poll is still to be found
		t.roots, t.mounts = roots, mounts
	}
}

// holdersOfFiles returns the directories that have a single file mounted in them. A write to such a file raises its event
// in the directory that the file was mounted from.
func (t *mountTable) holdersOfFiles() (dirs []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for point, m := range t.mounts {
		if m.isFile {
			dirs = append(dirs, filepath.Dir(point))
		}
	}
	return dirs
}

// markMounts marks what has been mounted or unmounted, so that it is listed and watched anew.
func (t *Tracker) markMounts(w *watcher) {
	t.mu.Lock()
	roots := t.roots
	t.mu.Unlock()
	w.mounts.refresh(roots, func(path string) {
		w.Drop(path)
		t.mark(path, true)
	})
}

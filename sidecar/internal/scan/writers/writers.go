// Package writers finds the files that processes have open or mapped for writing. It only reads /proc: a lease would
// tell the same, but makes another process's non-blocking open fail while it is held.
//
// A process may open or map a file just after the search. The search also leaves out the processes
// that this one may not examine, which are other users' unless it is root, and those outside its pid namespace.
// [Expose] covers for both.
package writers

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/overlay/procfs"
)

// A File is a regular file that some process can write to without opening it again.
type File struct {
	// Path, Device and Inode are as this process sees them, wherever the writer has the file mounted.
	Path          string
	Device, Inode uint64
	// Mapped means that the file can change with no event and no change of its status. Otherwise it is merely open.
	Mapped bool
}

// A Finder remembers enough to pass over the processes that have not run since it last looked. The zero value is
// ready, and is for one goroutine at a time.
type Finder struct {
	processes map[int]process
	reader    procfs.Reader
}

// Find returns the files at or beneath the roots, each once and in the order of their paths. Roots are absolute and
// free of links. Nothing outside them is touched, so a mount that hangs elsewhere does not matter.
func (f *Finder) Find(roots ...string) ([]File, error) {
	pids, err := procfs.PIDs()
	if err != nil {
		return nil, err
	}
	locator := newLocator(roots)
	known := f.processes
	f.processes = make(map[int]process, len(known))
	var files []File
	for _, pid := range pids {
		p, held := f.examine(pid, known[pid])
		f.processes[pid] = p
		for _, h := range held {
			if file, found := locator.locate(p, h); found {
				files = append(files, file)
			}
		}
	}
	return merge(files), nil
}

// merge keeps one entry for each path, which is mapped if any was.
func merge(files []File) []File {
	slices.SortFunc(files, func(a, b File) int { return cmp.Or(strings.Compare(a.Path, b.Path), cmp.Compare(rank(a), rank(b))) })
	return slices.CompactFunc(files, func(a, b File) bool { return a.Path == b.Path })
}

func rank(f File) int {
	if f.Mapped {
		return 0
	}
	return 1
}

// Expose makes the next store through any mapping of a file move its times, so that a status taken after the call
// vouches for content read after that, even against a writer that [Finder.Find] cannot see.
//
// The kernel notices only the first store to a clean page. So this starts writing the dirty pages out, and does not
// wait for the disk, except on overlayfs, which passes on only a request to wait. It has no effect on a file system
// without a disk, such as tmpfs.
func Expose(file *os.File) error {
	const everyDirtyPage = unix.SYNC_FILE_RANGE_WAIT_BEFORE | unix.SYNC_FILE_RANGE_WRITE
	fd := int(file.Fd())
	var system unix.Statfs_t
	err := unix.Fstatfs(fd, &system)
	if err == nil && system.Type == unix.OVERLAYFS_SUPER_MAGIC {
		err = unix.Fdatasync(fd)
	} else {
		err = unix.SyncFileRange(fd, 0, 0, everyDirtyPage)
	}
	if err != nil {
		return fmt.Errorf("write out %q: %w", file.Name(), err)
	}
	return nil
}

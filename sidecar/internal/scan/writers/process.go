package writers

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/overlay/procfs"
)

// A process is what need not be found out again until the process has run.
type process struct {
	ran       time.Duration
	dir       string // in /proc
	namespace string
	// descriptors and hasMappings say where it holds files. Their paths are not kept, since others can rename them.
	descriptors []descriptor
	hasMappings bool
}

type descriptor struct {
	link  string
	inode uint64
}

// A holding is a file as its writer sees it.
type holding struct {
	path   string
	inode  uint64
	mapped bool
}

const deleted = " (deleted)"

// examine returns nothing for a process that has ended or may not be examined.
func (f *Finder) examine(pid int, p process) (process, []holding) {
	var held []holding
	if ran := runTime(pid); ran == 0 || ran != p.ran {
		p = process{ran: ran}
		var mappings []procfs.Mapping
		if mappings, p.dir = f.reader.SharedMappings(procfs.Dir(pid)); p.dir == "" {
			return p, nil
		}
		held = writableFiles(mappings)
		p.descriptors, p.hasMappings = writableDescriptors(p.dir), len(held) > 0
		if p.hasMappings || len(p.descriptors) > 0 {
			p.namespace, _ = os.Readlink(p.dir + "/ns/mnt")
		}
	} else if p.hasMappings {
		mappings, _ := f.reader.SharedMappings(p.dir)
		held = writableFiles(mappings)
	}
	for _, d := range p.descriptors {
		if path, err := os.Readlink(d.link); err == nil {
			held = append(held, holding{path: path, inode: d.inode})
		}
	}
	return p, held
}

// runTime returns the processor time of all a process's threads, or zero if a short run might not show in it.
func runTime(pid int) time.Duration {
	const schedulerClock = 2 // clock_getcpuclockid(3) makes its ids this way
	var t unix.Timespec
	if unix.ClockGettime(int32(^pid<<3|schedulerClock), &t) != nil || t.Nsec%1e6 == 0 {
		return 0
	}
	return time.Duration(t.Nano())
}

func writableFiles(mappings []procfs.Mapping) (held []holding) {
	for _, m := range mappings {
		// Shared memory with no file looks like a mapped file too.
		if !m.Writable || !strings.HasPrefix(m.Path, "/") || m.Path == "/dev/zero"+deleted || strings.HasPrefix(m.Path, "/memfd:") {
			continue
		}
		held = append(held, holding{m.Path, m.Inode, true})
		// The table spells a newline this way, and a backslash as itself.
		if other := strings.ReplaceAll(m.Path, `\012`, "\n"); other != m.Path {
			held = append(held, holding{other, m.Inode, true})
		}
	}
	return held
}

func writableDescriptors(dir string) (found []descriptor) {
	for _, link := range procfs.Descriptors(dir) {
		// With these flags no file system is asked, so none can hang.
		var file unix.Statx_t
		err := unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE|unix.STATX_INO, &file)
		if err == nil && file.Mode&unix.S_IFMT == unix.S_IFREG && procfs.Writable(link) {
			found = append(found, descriptor{link, file.Ino})
		}
	}
	return found
}

package writers

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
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
		var maps []byte
		p.dir, maps = f.liveThread(pid)
		if len(maps) == 0 {
			return p, nil
		}
		held = sharedMappings(maps)
		p.descriptors, p.hasMappings = writableDescriptors(p.dir), len(held) > 0
		if p.hasMappings || len(p.descriptors) > 0 {
			p.namespace, _ = os.Readlink(p.dir + "/ns/mnt")
		}
	} else if p.hasMappings {
		maps, _ := f.read(p.dir + "/maps")
		held = sharedMappings(maps)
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

// liveThread returns a directory that speaks for a process, and the table of mappings there. The process's own
// directory shows nothing once its first thread has ended, though others may go on.
func (f *Finder) liveThread(pid int) (dir string, maps []byte) {
	id := strconv.Itoa(pid)
	dir = "/proc/" + id
	maps, err := f.read(dir + "/maps")
	if err != nil || len(maps) > 0 {
		return dir, maps
	}
	threads, _ := list(dir + "/task")
	if last := len(threads) - 1; last > 0 {
		dir += "/task/" + threads[last]
		maps, _ = f.read(dir + "/maps")
	}
	return dir, maps
}

// read returns a file's content, which is valid until the next read.
func (f *Finder) read(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	for f.buffer = f.buffer[:0]; ; {
		f.buffer = slices.Grow(f.buffer, 16<<10)
		n, err := unix.Read(fd, f.buffer[len(f.buffer):cap(f.buffer)])
		if n <= 0 {
			return f.buffer, err
		}
		f.buffer = f.buffer[:len(f.buffer)+n]
	}
}

// sharedMappings picks the writable ones from lines of the form "range access offset device inode path".
func sharedMappings(maps []byte) (held []holding) {
	for line := range bytes.Lines(maps) {
		_, rest, _ := bytes.Cut(line, []byte(" "))
		if len(rest) < 4 || rest[1] != 'w' || rest[3] != 's' {
			continue
		}
		fields := strings.SplitN(strings.TrimSuffix(string(rest), "\n"), " ", 5)
		if len(fields) < 5 {
			continue
		}
		inode, _ := strconv.ParseUint(fields[3], 10, 64)
		path := strings.TrimLeft(fields[4], " ")
		// Shared memory with no file looks like this too.
		if !strings.HasPrefix(path, "/") || path == "/dev/zero"+deleted || strings.HasPrefix(path, "/memfd:") {
			continue
		}
		held = append(held, holding{path, inode, true})
		// The table spells a newline this way, and a backslash as itself.
		if other := strings.ReplaceAll(path, `\012`, "\n"); other != path {
			held = append(held, holding{other, inode, true})
		}
	}
	return held
}

func writableDescriptors(dir string) (found []descriptor) {
	names, _ := list(dir + "/fd")
	for _, name := range names {
		link := dir + "/fd/" + name
		// With these flags no file system is asked, so none can hang.
		var file unix.Statx_t
		err := unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE|unix.STATX_INO, &file)
		if err != nil || file.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		// The link's own mode is the descriptor's access mode.
		var access unix.Stat_t
		if unix.Lstat(link, &access) == nil && access.Mode&unix.S_IWUSR != 0 {
			found = append(found, descriptor{link, file.Ino})
		}
	}
	return found
}

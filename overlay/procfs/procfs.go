// Package procfs reads from /proc which processes there are, and which files they hold. The overlay uses it to find writers
// that bypass the mount, and the sidecar to find the files that can change without an event.
//
// A save makes these calls for every process, so they use plain system calls and reuse a buffer, which the libraries for
// /proc do not.
package procfs

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// PIDs lists the processes.
func PIDs() (pids []int, err error) {
	names, err := Names("/proc")
	if err != nil {
		return nil, fmt.Errorf("list the processes: %w", err)
	}
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, nil
}

// Dir returns a process's directory.
func Dir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

// Names returns a directory's names, unsorted.
func Names(dir string) (names []string, err error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var buffer [8 << 10]byte
	for {
		n, err := unix.ReadDirent(fd, buffer[:])
		if n <= 0 {
			return names, err
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
	}
}

// Descriptors returns the links to the open files of the process at dir.
func Descriptors(dir string) []string {
	links, _ := Names(dir + "/fd") // the process may have ended
	for i, name := range links {
		links[i] = dir + "/fd/" + name
	}
	return links
}

// Writable reports whether a descriptor was opened for writing. Its link's own mode says so.
func Writable(link string) bool {
	var st unix.Stat_t
	return unix.Lstat(link, &st) == nil && st.Mode&unix.S_IWUSR != 0
}

// Mapping is a part of a process's memory that is shared with a file.
type Mapping struct {
	Start, End    uint64
	Device, Inode uint64
	Writable      bool
	// Path has a newline as `\012`.
	Path string
}

// Reader reads tables of mappings. The zero value is ready, and is for one goroutine at a time.
type Reader struct{ buffer []byte }

// SharedMappings returns those of the process at dir, and the directory that showed them. That is a thread's once the first
// thread has ended, and "" for a process that has ended, is the kernel's, or may not be examined.
func (r *Reader) SharedMappings(dir string) (mappings []Mapping, shownBy string) {
	if r.read(dir+"/maps") == nil && len(r.buffer) == 0 {
		if threads, _ := Names(dir + "/task"); len(threads) > 1 {
			dir += "/task/" + threads[len(threads)-1]
			_ = r.read(dir + "/maps")
		}
	}
	if len(r.buffer) == 0 {
		return nil, ""
	}
	for line := range bytes.Lines(r.buffer) { // "start-end access offset major:minor inode path"
		if _, access, _ := bytes.Cut(line, []byte(" ")); len(access) < 4 || access[3] != 's' {
			continue
		}
		var m Mapping
		var access string
		var offset uint64
		var major, minor uint32
		text := strings.TrimSuffix(string(line), "\n")
		if _, err := fmt.Sscanf(text, "%x-%x %s %x %x:%x %d", &m.Start, &m.End, &access, &offset, &major, &minor, &m.Inode); err == nil {
			fields := append(strings.SplitN(text, " ", 6), "")
			m.Device, m.Writable, m.Path = unix.Mkdev(major, minor), access[1] == 'w', strings.TrimLeft(fields[5], " ")
			mappings = append(mappings, m)
		}
	}
	return mappings, dir
}

func (r *Reader) read(path string) error {
	r.buffer = r.buffer[:0]
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for {
		r.buffer = slices.Grow(r.buffer, 16<<10)
		n, err := unix.Read(fd, r.buffer[len(r.buffer):cap(r.buffer)])
		if n <= 0 {
			return err
		}
		r.buffer = r.buffer[:len(r.buffer)+n]
	}
}

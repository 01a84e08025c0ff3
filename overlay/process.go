package overlay

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// processes yields every other process, beginning with first unless that is zero. It lists them until no new one
// appears, since one may fork and exit while the others are examined.
func processes(first int) iter.Seq2[int, error] {
	const maxRounds = 100
	return func(yield func(int, error) bool) {
		examined := map[int]bool{os.Getpid(): true, 0: true}
		pids := []int{first}
		for round := range maxRounds {
			pids = slices.DeleteFunc(pids, func(pid int) bool { return examined[pid] })
			if len(pids) == 0 && round > 1 {
				return
			}
			for _, pid := range pids {
				examined[pid] = true
				if !yield(pid, nil) {
					return
				}
			}
			entries, err := os.ReadDir("/proc")
			if err != nil {
				yield(0, fmt.Errorf("processes cannot be listed: %w", err))
				return
			}
			pids = pids[:0]
			for _, entry := range entries {
				if pid, err := strconv.Atoi(entry.Name()); err == nil {
					pids = append(pids, pid)
				}
			}
		}
		yield(0, errors.New("processes start faster than they can be examined"))
	}
}

// A mapping is a part of a process's memory that is shared with a file.
type mapping struct {
	start, end uint64
	file       inode
	writable   bool
}

// sharedMappings returns none for a process that has ended or may not be examined.
func sharedMappings(pid int) (all []mapping) {
	table, _ := os.ReadFile(procPath(pid, "maps"))
	for line := range strings.Lines(string(table)) {
		if _, access, _ := strings.Cut(line, " "); len(access) < 4 || access[3] != 's' {
			continue
		}
		var m mapping
		var access string
		var offset uint64
		var major, minor uint32
		_, err := fmt.Sscanf(line, "%x-%x %s %x %x:%x %d", &m.start, &m.end, &access, &offset, &major, &minor, &m.file.number)
		if err == nil {
			m.file.device, m.writable = unix.Mkdev(major, minor), access[1] == 'w'
			all = append(all, m)
		}
	}
	return all
}

// gone tells the refusal that a process gives while it exits from one that will last.
func gone(pid int) bool {
	_, err := os.Readlink(procPath(pid, "cwd"))
	return !errors.Is(err, fs.ErrPermission)
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// namespaceOf names a process's mount namespace.
func namespaceOf(pid int) string {
	if name, err := os.Readlink(procPath(pid, "ns/mnt")); err == nil {
		return name
	}
	return "unknown to " + strconv.Itoa(pid)
}

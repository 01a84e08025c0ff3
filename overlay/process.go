package overlay

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"slices"
	"strconv"

	"github.com/tuck/tuck/overlay/procfs"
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
			var err error
			if pids, err = procfs.PIDs(); err != nil {
				yield(0, err)
				return
			}
		}
		yield(0, errors.New("processes start faster than they can be examined"))
	}
}

// gone tells the refusal that a process gives while it exits from one that will last.
func gone(pid int) bool {
	_, err := os.Readlink(procPath(pid, "cwd"))
	return !errors.Is(err, fs.ErrPermission)
}

func procPath(pid int, name string) string { return procfs.Dir(pid) + "/" + name }

// namespaceOf names a process's mount namespace.
func namespaceOf(pid int) string {
	if name, err := os.Readlink(procPath(pid, "ns/mnt")); err == nil {
		return name
	}
	return "unknown to " + strconv.Itoa(pid)
}

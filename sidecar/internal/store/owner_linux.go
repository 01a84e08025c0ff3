package store

import (
	"errors"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// AsOwnerOf lets root work on a part of a directory store that is another user's, with no more than that user's rights:
// what it writes stays theirs, and a link that they plant leads nowhere that they could not go. Work must start no
// goroutine. For any other store or user, it is just called.
func AsOwnerOf(s Store, dir string, work func() error) (err error) {
	d, local := s.(*directory)
	var stat unix.Stat_t
	if !local || os.Geteuid() != 0 || unix.Lstat(d.path(dir), &stat) != nil || stat.Uid == 0 {
		return work()
	}
	// These ids belong to the thread, which ends with this goroutine since it is never unlocked.
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := errors.Join(unix.Setgroups(nil), unix.Setfsgid(int(stat.Gid)), unix.Setfsuid(int(stat.Uid)))
		if err == nil {
			err = work()
		}
		done <- err
	}()
	return <-done
}

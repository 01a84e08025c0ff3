package restore

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// flushMeanwhile sends what is written beneath a directory to the disk while the writing goes on, so that the last
// flush finds little to do. Stop returns the errors of writes that failed, which no later flush reports again.
func flushMeanwhile(dir string) (stop func() error) {
	const pause = 50 * time.Millisecond
	stopping, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		defer func() { ended <- err }()
		for err == nil {
			select {
			case <-stopping:
				return
			case <-time.After(pause):
				if err = syncFileSystem(dir); errors.Is(err, os.ErrPermission) {
					err = nil // the directory has been given its mode
				}
			}
		}
	}()
	return sync.OnceValue(func() error {
		close(stopping)
		return <-ended
	})
}

func syncFileSystem(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}

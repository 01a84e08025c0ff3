package restore

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const flushPause = 50 * time.Millisecond

// flushMeanwhile sends what is written on a directory's disk to that disk while the writing goes on, so that the last
// flush finds little to do. It holds the directory open, since a mounted wake moves that. Stop returns the errors of
// writes that failed, which no later flush reports again.
func flushMeanwhile(root *os.Root) (stop func() error) {
	stopping, ended := make(chan struct{}), make(chan error, 1)
	dir, err := root.Open(".")
	go func() {
		defer func() { ended <- err }()
		defer dir.Close()
		for err == nil {
			select {
			case <-stopping:
				return
			case <-time.After(flushPause):
				err = unix.Syncfs(int(dir.Fd()))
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

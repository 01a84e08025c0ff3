package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// write stores body in a temporary file, and has install move that into place.
func (d *directory) write(ctx context.Context, key string, body *io.SectionReader, install func(temp, path string) error) (string, error) {
	if err := checkCall(ctx, key); err != nil {
		return "", err
	}
	path := d.path(key)
	file, err := create(path+".tmp-"+rand.Text(), d.mode)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if err = fill(ctx, file, body); err == nil {
		err = install(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name()) // if it stays, List shows it
		return "", err
	}
	// Only now, since a rename moves the change time.
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	return describeFile(key, info).Version, syncDir(filepath.Dir(path))
}

// create makes the parents only when they are missing, and again if a Delete has just taken an empty one away.
func create(path string, mode fs.FileMode) (*os.File, error) {
	for tries := 0; ; tries++ {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode&0o666)
		if !errors.Is(err, fs.ErrNotExist) || tries == 100 {
			return file, err
		}
		if err := makeDirs(filepath.Dir(path), mode); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
}

// makeDirs is [os.MkdirAll], made durable.
func makeDirs(dir string, mode fs.FileMode) error {
	err := os.Mkdir(dir, mode)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err = makeDirs(parent, mode); err == nil {
			err = os.Mkdir(dir, mode)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(filepath.Dir(dir))
}

func fill(ctx context.Context, file *os.File, body *io.SectionReader) error {
	for left := body.Size(); left > 0; {
		copied, err := io.CopyN(file, body, min(left, PartSize))
		left -= copied
		if err != nil {
			return fmt.Errorf("copy the last %d of %d bytes: %w", left, body.Size(), err)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	// The kernel's own stamp moves once a tick, and inode numbers are reused, so two writes could share a version.
	if err := os.Chtimes(file.Name(), time.Time{}, time.Now()); err != nil {
		return err
	}
	return file.Sync()
}

func syncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func installNew(temp, path string) error {
	err := os.Link(temp, path)
	if errors.Is(err, fs.ErrExist) {
		return ErrConflict
	}
	if err == nil {
		_ = os.Remove(temp) // if it stays, List shows it
	}
	return err
}

// installOver locks the file that it replaces, so no lock file is left in the store.
func (d *directory) installOver(ctx context.Context, temp, path, old string) error {
	current, _, err := openRegular(path, os.O_RDWR)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrConflict
	}
	if err != nil {
		return err
	}
	defer current.Close()
	if err := d.lock(ctx, current); err != nil {
		return err
	}
	// By name: whoever held the lock before may have put another file there.
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && describeFile("", info).Version != old {
		return ErrConflict
	}
	if err != nil {
		return err
	}
	return os.Rename(temp, path)
}

// lock polls, because a blocking flock cannot be cancelled.
func (d *directory) lock(ctx context.Context, file *os.File) error {
	pauses := &backoff.ExponentialBackOff{InitialInterval: time.Millisecond, Multiplier: 2, MaxInterval: 100 * time.Millisecond}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return struct{}{}, fmt.Errorf("wait for the lock: %w", errStalled)
		}
		return struct{}{}, backoff.Permanent(err)
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(d.stall))
	return err
}

package rewind

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/restore/write"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// tempName is what a killed rewind may leave. That is in the next rewind's snapshot of the present, and in no target, so that
// rewind removes it.
const tempName = write.TempName

// disk changes absolute paths, each through the root that it lies in, and in one step that a reader cannot see half of.
type disk struct {
	// roots are by their paths.
	roots map[string]*os.Root
	// modes has what each directory gets at the end. Until then its owner can write in it.
	modes map[string]fs.FileMode
	// ready are the directories that are known to be writable.
	ready map[string]bool
	// touched are the paths that have been changed.
	touched []string
}

func newDisk() *disk {
	return &disk{roots: map[string]*os.Root{}, modes: map[string]fs.FileMode{}, ready: map[string]bool{}}
}

func (d *disk) close() {
	for _, root := range d.roots {
		_ = root.Close() // nothing was written through the descriptor itself
	}
}

// locate returns the innermost root that holds a path, and the path's name there.
func (d *disk) locate(path string) (root *os.Root, name string, err error) {
	for dir, last := path, ""; dir != last; dir, last = filepath.Dir(dir), dir {
		if root := d.roots[dir]; root != nil {
			return root, filepath.Join(".", path[len(dir):]), nil
		}
	}
	return nil, "", snapshot.Unsafe("it would change %q, which is outside its roots", path)
}

// enter is locate for a path that is about to be made or removed.
func (d *disk) enter(path string) (*os.Root, string, error) {
	root, name, err := d.locate(path)
	dir := filepath.Dir(path)
	d.touched = append(d.touched, path)
	if err != nil || d.ready[dir] {
		return root, name, err
	}
	info, err := root.Lstat(filepath.Dir(name))
	if err == nil && info.Mode()&0o700 != 0o700 {
		if _, planned := d.modes[dir]; !planned {
			d.modes[dir] = info.Mode()
		}
		_ = root.Chmod(filepath.Dir(name), info.Mode()|0o700) // another user's directory may let this one write anyway
	}
	d.ready[dir] = err == nil
	return root, name, err
}

// at makes one change at a path.
func (d *disk) at(path string, change func(root *os.Root, name string) error) error {
	root, name, err := d.enter(path)
	if err != nil {
		return err
	}
	return change(root, name)
}

// put has create make something under a temporary name, and moves that to a path.
func (d *disk) put(path string, create func(root *os.Root, temp string) error) error {
	return d.at(path, func(root *os.Root, name string) error {
		return write.Replace(root, name, func(temp string) error {
			defer fault.Point("rewind.step")
			return create(root, temp)
		})
	})
}

func (d *disk) putBytes(path string, mode fs.FileMode, data []byte) error {
	fault.Point("rewind.step")
	return d.at(path, func(root *os.Root, name string) error { return write.Bytes(root, name, data, mode) })
}

// overwrite writes a file in place.
func (d *disk) overwrite(path string, mode fs.FileMode, fill func(io.Writer) error) error {
	return d.at(path, func(root *os.Root, name string) error {
		f, err := root.OpenFile(name, os.O_WRONLY|os.O_TRUNC|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		_ = f.Chmod(mode) // a mounted file may be another user's
		return errors.Join(fill(f), f.Close())
	})
}

// announce makes an overlay notice that Git has written or removed files beneath it.
func (d *disk) announce(files []string) (err error) {
	for _, path := range files {
		data, readErr := os.ReadFile(path)
		if info, statErr := os.Lstat(path); readErr == nil && statErr == nil {
			err = errors.Join(err, d.putBytes(path, info.Mode(), data))
		} else if root, name, _ := d.locate(path); root != nil && errors.Is(statErr, fs.ErrNotExist) {
			_ = root.Remove(name) // it is gone already, unless the overlay remembers it
		}
	}
	return err
}

// flush makes the changes outlast a power cut. A few files are flushed one by one, so as not to wait for all that a build has written.
func (d *disk) flush() (err error) {
	const few = 200
	files, flush := slices.Clone(d.touched), unix.Fsync
	for _, path := range d.touched {
		files = append(files, filepath.Dir(path))
	}
	if files = slices.Compact(slices.Sorted(slices.Values(files))); len(files) > few {
		files, flush = slices.Collect(maps.Keys(d.roots)), unix.Syncfs
	}
	var group errgroup.Group
	group.SetLimit(16) // a journal commits those that wait together
	for _, path := range files {
		group.Go(func() error {
			fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
			if err != nil {
				return nil // it was removed, or is a link: its directory is flushed
			}
			defer unix.Close(fd)
			if err := flush(fd); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EROFS) {
				return fmt.Errorf("flush %q: %w", path, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// makeDir makes a directory, unless one is there.
func (d *disk) makeDir(path string) error {
	return d.at(path, func(root *os.Root, name string) error { return root.MkdirAll(name, 0o777) })
}

// remove removes a file or an empty directory. It returns false for a directory that still holds something.
func (d *disk) remove(path string) (gone bool, err error) {
	fault.Point("rewind.step")
	root, name, err := d.enter(path)
	if err == nil {
		err = root.Remove(name)
	}
	if errors.Is(err, syscall.ENOTEMPTY) || errors.Is(err, syscall.EBUSY) {
		return false, nil
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	delete(d.modes, path)
	return true, nil
}

// removeAll moves a directory out of the way first, so that no kill leaves half of it under its name.
func (d *disk) removeAll(path string) error {
	root, name, err := d.enter(path)
	if err != nil {
		return err
	}
	temp := filepath.Join(filepath.Dir(name), tempName)
	if err := errors.Join(root.RemoveAll(temp), root.Rename(name, temp)); err != nil {
		return err
	}
	fault.Point("rewind.step")
	return root.RemoveAll(temp)
}

// setModes gives the directories their modes, innermost first, since a mode may forbid entering.
func (d *disk) setModes() (err error) {
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(d.modes))) {
		root, name, failure := d.locate(path)
		if failure == nil {
			failure = root.Chmod(name, d.modes[path])
		}
		if name != "." && !errors.Is(failure, fs.ErrNotExist) { // a root may be someone else's mount point
			err = errors.Join(err, failure)
		}
	}
	return err
}

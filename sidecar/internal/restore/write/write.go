// Package write puts a snapshot's entries on the disk, for a restore and for a rewind alike: files with their holes, owners,
// attributes and times, links and pipes, Git's packs, and the small files that are edited on the way, such as a config that
// gets its secrets back. Every write goes through an [os.Root]. What to write is for the caller's planner to say.
package write

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// File makes a regular file under a name that is free. Fill writes the content. It returns the status that the file had
// before it got its mode.
func File(root *os.Root, name string, e *mirror.Entry, fill func(io.Writer) error) (st unix.Stat_t, err error) {
	perm := fs.FileMode(e.Perm & 0o777)
	if len(e.Attributes) > 0 {
		perm |= 0o200 // setting them takes the right to write
	}
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|unix.O_NONBLOCK, perm)
	if err != nil {
		return st, err
	}
	defer f.Close()
	out := &sparse{file: f}
	if err := fill(out); err != nil {
		return st, err
	}
	if err := errors.Join(out.finish(), unix.Fstat(int(f.Fd()), &st)); err != nil {
		return st, err
	}
	if st.Mode&0o7777 != e.Perm || e.Owner != nil || len(e.Attributes) > 0 {
		err = setAttributes(f, e)
	}
	return st, errors.Join(err, f.Close())
}

// setAttributes gives a new file the extended attributes, the owner and the mode of its entry. What this process or the
// file system does not allow is left out, and a set-id bit with it: that would lend the rights of another user.
func setAttributes(f *os.File, e *mirror.Entry) error {
	for name, value := range e.Attributes {
		if !strings.HasPrefix(string(name), snapshot.AttributePrefix) {
			return snapshot.Unsafe("it has the extended attribute %.200q", name)
		}
		_ = unix.Fsetxattr(int(f.Fd()), string(name), value, 0)
	}
	perm := e.Perm
	// An earlier tuck recorded no owner, so its set-id files may have been anyone's.
	if e.Owner != nil && f.Chown(int(e.Owner.UID), int(e.Owner.GID)) != nil || e.Owner == nil && os.Geteuid() == 0 {
		perm &^= unix.S_ISUID | unix.S_ISGID
	}
	return f.Chmod(snapshot.FileMode(perm))
}

// HasAttributes reports whether what is on the disk has the owner and the attributes that it would be written with.
func HasAttributes(st *unix.Stat_t, e *mirror.Entry) bool {
	return len(e.Attributes) == 0 && (e.Owner == nil || os.Geteuid() != 0 || *e.Owner == snapshot.Owner{UID: st.Uid, GID: st.Gid})
}

// Owner gives a directory, a link or a pipe the owner of its entry, if this process may.
func Owner(root *os.Root, name string, e *mirror.Entry) {
	if e.Owner != nil {
		_ = root.Lchown(name, int(e.Owner.UID), int(e.Owner.GID))
	}
}

// Mtime sets a file's time of modification, in nanoseconds.
func Mtime(root *os.Root, name string, mtime int64) error {
	return root.Chtimes(name, time.Time{}, time.Unix(0, mtime))
}

// LinkOrPipe makes a symbolic link or a named pipe, under a name that is free.
func LinkOrPipe(objects *gitops.Reader, root *os.Root, name string, e *mirror.Entry) error {
	defer Owner(root, name, e)
	if e.Kind == fs.ModeSymlink {
		target, err := objects.Read(e.ID, gitops.Blob, unix.PathMax)
		if err != nil {
			return err
		}
		return root.Symlink(string(target), name)
	}
	dir, err := root.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Mkfifoat(int(dir.Fd()), filepath.Base(name), 0o600); err != nil {
		return err
	}
	return root.Chmod(name, snapshot.FileMode(e.Perm))
}

// TempName is where something is made before it gets its name. The next write in that directory removes one that a killed
// process has left.
const TempName = ".tuck-rewind"

// Replace has create make something under a temporary name, and moves that to a name in one step.
func Replace(root *os.Root, name string, create func(temp string) error) error {
	temp := filepath.Join(filepath.Dir(name), TempName)
	err := create(temp)
	if errors.Is(err, fs.ErrExist) && root.RemoveAll(temp) == nil {
		err = create(temp)
	}
	if err == nil {
		err = root.Rename(temp, name)
	}
	if err != nil {
		return errors.Join(err, root.RemoveAll(temp))
	}
	return nil
}

// Bytes writes a small file in place of whatever file has its name.
func Bytes(root *os.Root, name string, data []byte, perm fs.FileMode) error {
	return Replace(root, name, func(temp string) error {
		_, err := File(root, temp, &mirror.Entry{Perm: uint32(perm.Perm())}, func(w io.Writer) error {
			_, err := w.Write(data)
			return err
		})
		return err
	})
}

// Object gives a Git directory a pack, a pack's index or LFS content, from the file at an absolute path. Those are named
// by their content, so one that is there already is the same.
func Object(root *os.Root, name, from string) error {
	if _, err := root.Lstat(name); err == nil {
		return nil
	}
	if inRoot, inside := paths.Beneath(from, root.Name()); inside && root.Link(inRoot, name) == nil {
		return nil
	}
	return Replace(root, name, func(temp string) error {
		f, err := root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
		if err != nil {
			return err
		}
		return errors.Join(mirror.CopyFile(f, from), f.Sync(), f.Close()) // refs are about to rely on it
	})
}

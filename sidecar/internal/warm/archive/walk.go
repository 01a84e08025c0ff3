package archive

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Dir is a directory to pack.
type Dir struct {
	Path string
	// Skip, if not nil, selects the paths to leave out.
	Skip func(rel string) bool
	// Sought are texts to look for. See [Piece.Mentions].
	Sought []string
}

// entry is what a walk finds.
type entry struct {
	record
	size, ctime int64
	inode       uint64
}

// addTo adds all that moves when the entry changes.
func (e *entry) addTo(sum hash.Hash) {
	var room [256]byte
	status := e.appendHeader(room[:0], len(e.data))
	for _, number := range []uint64{uint64(e.size), uint64(e.ctime), e.inode} {
		status = binary.LittleEndian.AppendUint64(status, number)
	}
	sum.Write(append(status, e.data...))
}

// walker visits a directory's entries in the order of their names, each directory before its own.
type walker struct {
	Dir
	visit func(*entry) error
	// firstPaths has the files with several names.
	firstPaths map[[2]uint64]string
}

func (s Dir) walk(ctx context.Context, visit func(*entry) error) error {
	w := walker{Dir: s, visit: visit, firstPaths: map[[2]uint64]string{}}
	return w.entry(ctx, unix.AT_FDCWD, s.Path, ".")
}

func (w *walker) entry(ctx context.Context, parent int, name, rel string) error {
	var st unix.Stat_t
	if err := unix.Fstatat(parent, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return w.failed("lstat", rel, err)
	}
	e := &entry{record: record{path: rel, mode: st.Mode & 0o7777, mtime: st.Mtim.Nano()}, ctime: st.Ctim.Nano(), inode: st.Ino}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		e.kind = directory
		if err := w.visit(e); err != nil {
			return err
		}
		return w.directory(ctx, parent, name, rel)
	case unix.S_IFREG:
		e.kind, e.size = file, st.Size
		id := [2]uint64{st.Dev, st.Ino}
		if first, seen := w.firstPaths[id]; seen {
			e.kind, e.size, e.data = hardLink, 0, []byte(first)
		} else if st.Nlink > 1 {
			w.firstPaths[id] = rel
		}
	case unix.S_IFLNK:
		target, err := os.Readlink(filepath.Join(w.Path, rel))
		if err != nil {
			return err
		}
		e.kind, e.data = symlink, []byte(target)
	case unix.S_IFIFO:
		e.kind = pipe
	default: // a socket or a device means nothing on another machine
		return nil
	}
	return w.visit(e)
}

func (w *walker) directory(ctx context.Context, parent int, name, rel string) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return w.failed("open", rel, err)
	}
	dir := os.NewFile(uintptr(fd), filepath.Join(w.Path, rel))
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if child := path.Join(rel, name); w.Skip == nil || !w.Skip(child) {
			if err := w.entry(ctx, fd, name, child); err != nil {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

func (s Dir) failed(op, rel string, err error) error {
	return &os.PathError{Op: op, Path: filepath.Join(s.Path, rel), Err: err}
}

// Survey is what a directory's statuses say, with no file read.
type Survey struct {
	// Status changes whenever the directory does.
	Status string
	// Bytes is as in [Archive].
	Bytes int64
	// Changed is when an entry last changed in any way, and Modified is the newest modification time up to then.
	Changed, Modified time.Time
	// Links are the absolute paths that symbolic links lead to.
	Links []string
}

// Survey walks the directory.
func (s Dir) Survey(ctx context.Context) (Survey, error) {
	var survey Survey
	var changed, modified int64
	sum := sha256.New()
	err := s.walk(ctx, func(e *entry) error {
		e.addTo(sum)
		survey.Bytes += weigh(e.path, e.size+int64(len(e.data)))
		changed, modified = max(changed, e.ctime), max(modified, min(e.mtime, e.ctime))
		if e.kind == symlink && filepath.IsAbs(string(e.data)) {
			survey.Links = append(survey.Links, string(e.data))
		}
		return nil
	})
	survey.Status, survey.Changed, survey.Modified = string(sum.Sum(nil)), time.Unix(0, changed).UTC(), time.Unix(0, modified).UTC()
	return survey, err
}

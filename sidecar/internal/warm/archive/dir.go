package archive

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/policy/exclude"
)

// Dir is a directory to pack.
type Dir struct {
	Path string
	// Skip, if not nil, selects the paths to leave out.
	Skip func(rel string) bool
	// Sought are texts to look for. See [Piece.Mentions].
	Sought []string
	// Fine asks for smaller pieces, for files that are read here and there.
	Fine bool
}

// errChanged means that a directory changed while it was packed, so that the pieces may not belong together.
var errChanged = errors.New("it changed while it was read")

// Pack stores a directory, which must still be as surveyed when that is done. It brings memory up to date,
// with what it has stored even if it fails.
func (p *Packer) Pack(ctx context.Context, dir Dir, survey Survey, memory Memory) (a Archive, err error) {
	// The kernel's clock moves in ticks, and a second write within one would not show.
	const tick = 20 * time.Millisecond
	time.Sleep(min(tick, time.Until(survey.Changed.Add(tick))))
	var made Memory
	s, err := dir.source(ctx)
	if err == nil {
		a, made, err = p.pack(ctx, s, memory)
	}
	if after, afterErr := dir.Survey(ctx); errors.Is(afterErr, os.ErrNotExist) || afterErr == nil && after.Status != survey.Status {
		err = errChanged
	} else if err == nil {
		err = afterErr
	}
	if err == nil {
		clear(memory)
	}
	maps.Copy(memory, made)
	return a, err
}

// source lists the directory. Git's config files are read at once, since they lose their secrets and so change their size.
func (d Dir) source(ctx context.Context) (source, error) {
	s, scrubbed, links := source{grain: usualGrain, sought: d.Sought}, map[*item][]byte{}, uint32(0)
	if d.Fine {
		s.grain = fineGrain
	}
	err := d.walk(ctx, func(it *item) error {
		s.items = append(s.items, it)
		if it.twin != nil {
			if it.twin.Link == 0 {
				links++
				it.twin.Link = links
			}
			it.Link = it.twin.Link
		} else if it.Kind() == unix.S_IFREG && it.Size <= MaxPiece && isGitConfig(it.path) { // pip, for one, clones into an environment
			content := make([]byte, it.Size)
			if err := d.readFile(extent{item: it}, content); err != nil {
				return err
			}
			scrubbed[it] = exclude.ScrubGitConfig(content)
			it.Size = int64(len(scrubbed[it]))
		}
		return nil
	})
	s.read = func(extents []extent, content []byte) error {
		for _, x := range extents {
			if data, found := scrubbed[x.item]; found {
				copy(content[:x.length], data[x.from:])
			} else if err := d.readFile(x, content[:x.length]); err != nil {
				return err
			}
			content = content[Padded(x.length):]
		}
		return nil
	}
	return s, err
}

func isGitConfig(rel string) bool {
	name := path.Base(rel)
	return (name == "config" || name == "config.worktree") && strings.Contains(rel, ".git/")
}

func (d Dir) readFile(x extent, content []byte) error {
	fd, err := unix.Open(filepath.Join(d.Path, x.path), unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return d.failed("open", x.path, err)
	}
	defer unix.Close(fd)
	for done := 0; done < len(content); {
		n, err := unix.Pread(fd, content[done:], x.from+int64(done))
		if err == nil && n == 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return d.failed("read", x.path, err)
		}
		done += n
	}
	return nil
}

// addTo adds all that moves when the item changes, and one more number.
func (it *item) addTo(sum hash.Hash, more int64) {
	var room [256]byte
	status := room[:0]
	for _, number := range [...]int64{int64(it.Mode), it.Size, it.Mtime, it.Ctime, int64(it.Inode), int64(len(it.path)), int64(len(it.Target)), more} {
		status = binary.LittleEndian.AppendUint64(status, uint64(number))
	}
	sum.Write(append(append(status, it.path...), it.Target...))
}

// walker visits a directory's entries in the order of their names, each directory before its own.
type walker struct {
	Dir
	visit func(*item) error
	// linked has the first name of each file that has several.
	linked map[[2]uint64]*item
}

func (d Dir) walk(ctx context.Context, visit func(*item) error) error {
	w := walker{Dir: d, visit: visit, linked: map[[2]uint64]*item{}}
	return w.entry(ctx, unix.AT_FDCWD, new(item), d.Path, ".")
}

func (w *walker) entry(ctx context.Context, parentFD int, parent *item, name, rel string) (err error) {
	var st unix.Stat_t
	if err := unix.Fstatat(parentFD, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return w.failed("lstat", rel, err)
	}
	it := &item{path: rel, Entry: Entry{Name: path.Base(rel), Mode: st.Mode, Mtime: st.Mtim.Nano(), Ctime: st.Ctim.Nano(), Inode: st.Ino}}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		id := [2]uint64{st.Dev, st.Ino}
		if it.twin = w.linked[id]; it.twin == nil {
			it.Size = st.Size
		}
		if it.twin == nil && st.Nlink > 1 {
			w.linked[id] = it
		}
	case unix.S_IFLNK:
		if it.Target, err = os.Readlink(filepath.Join(w.Path, rel)); err != nil {
			return err
		}
	case unix.S_IFDIR, unix.S_IFIFO:
	default: // a socket or a device means nothing on another machine
		return nil
	}
	parent.children++
	if err := w.visit(it); err != nil || !it.IsDir() {
		return err
	}
	return w.directory(ctx, parentFD, it, name)
}

func (w *walker) directory(ctx context.Context, parentFD int, it *item, name string) error {
	fd, err := unix.Openat(parentFD, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return w.failed("open", it.path, err)
	}
	dir := os.NewFile(uintptr(fd), filepath.Join(w.Path, it.path))
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if child := path.Join(it.path, name); w.Skip == nil || !w.Skip(child) {
			if err := w.entry(ctx, fd, it, name, child); err != nil {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

func (d Dir) failed(op, rel string, err error) error {
	return &os.PathError{Op: op, Path: filepath.Join(d.Path, rel), Err: err}
}

// Survey is what a directory's statuses say, with no file read.
type Survey struct {
	// Status changes whenever the directory does.
	Status string
	// Bytes is as in [Archive].
	Bytes int64
	// Changed is when an entry last changed in any way, and Modified is the newest modification time up to then.
	Changed, Modified time.Time
	// Touched is Changed but for a move of the directory itself, in nanoseconds.
	Touched int64
	// Links are the absolute paths that symbolic links lead to.
	Links []string
}

// Survey walks the directory.
func (d Dir) Survey(ctx context.Context) (Survey, error) {
	var survey Survey
	var changed, modified int64
	sum := sha256.New()
	err := d.walk(ctx, func(it *item) error {
		it.addTo(sum, 0)
		survey.Bytes += weigh(&it.Entry)
		changed, modified = max(changed, it.Ctime), max(modified, min(it.Mtime, it.Ctime))
		if survey.Touched = max(survey.Touched, it.Mtime); it.path != "." {
			survey.Touched = max(survey.Touched, it.Ctime)
		}
		if filepath.IsAbs(it.Target) {
			survey.Links = append(survey.Links, it.Target)
		}
		return nil
	})
	survey.Status, survey.Changed, survey.Modified = string(sum.Sum(nil)), time.Unix(0, changed).UTC(), time.Unix(0, modified).UTC()
	return survey, err
}

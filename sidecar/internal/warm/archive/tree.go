package archive

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// mostHeldBack bounds the memory of the records that wait for the last piece.
const mostHeldBack = 64 << 20

// tree is a directory that is being made. Until its last piece is in it holds only directories and files, so no path
// in it can lead out of it; the links come last, and no link is made in another's place or beneath one. That allows
// plain system calls, of which an [os.Root] would make several for each one here.
type tree struct {
	fd   int
	size int64
	// masked are the permission bits that the umask takes from a new file.
	masked uint32
	// weight counts what has been added.
	weight atomic.Int64

	mu sync.Mutex
	// heldBack are the records that finish deals with, and heldBytes is their memory.
	heldBack  []record
	heldBytes int
}

func newTree(dir string, size int64) (*tree, error) {
	if err := os.Mkdir(dir, 0o777); err != nil {
		return nil, err
	}
	t := &tree{size: size}
	var st unix.Stat_t
	var err error
	if t.fd, err = unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
		err = unix.Fstat(t.fd, &st)
	}
	t.masked = 0o7000 | 0o777&^st.Mode
	return t, t.failed(".", err)
}

func (t *tree) close() { _ = unix.Close(t.fd) }

func (t *tree) failed(rel string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("write %.200q: %w", rel, err)
}

// add writes a piece's records.
func (t *tree) add(records []byte) error {
	parent, fd := "", -1
	defer func() { _ = unix.Close(fd) }()
	for len(records) > 0 {
		r, rest, err := nextRecord(records)
		if err != nil {
			return err
		}
		records = rest
		if t.weight.Add(weigh(r.path, int64(len(r.data)))) > t.size || r.offset < 0 || r.offset > t.size {
			return errors.New("it holds more than it declares")
		}
		dir := path.Dir(r.path)
		if r.kind == directory {
			dir = r.path
		}
		if dir != parent {
			_ = unix.Close(fd)
			parent = dir
			if fd, err = t.openDir(dir); err != nil {
				return t.failed(dir, err)
			}
		}
		if r.kind == file || r.kind == extent {
			err = t.write(fd, r)
		}
		if err == nil && r.kind != file && r.offset == 0 {
			err = t.holdBack(r)
		}
		if err != nil {
			return t.failed(r.path, err)
		}
	}
	return nil
}

// openDir makes the directory if no piece has yet.
func (t *tree) openDir(rel string) (int, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC
	fd, err := unix.Openat(t.fd, rel, flags, 0)
	if !errors.Is(err, fs.ErrNotExist) {
		return fd, err
	}
	if err := t.makeDir(rel); err != nil {
		return -1, err
	}
	return unix.Openat(t.fd, rel, flags, 0)
}

func (t *tree) makeDir(rel string) error {
	err := unix.Mkdirat(t.fd, rel, 0o777)
	if errors.Is(err, fs.ErrNotExist) && rel != "." {
		if err = t.makeDir(path.Dir(rel)); err == nil {
			err = unix.Mkdirat(t.fd, rel, 0o777)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

var zeros [64 << 10]byte

func (t *tree) write(dir int, r record) error {
	name, flags, mode := path.Base(r.path), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, r.mode&0o777
	if r.kind == extent {
		flags, mode = flags&^unix.O_EXCL, 0o600
	}
	fd, err := unix.Openat(dir, name, flags, mode)
	if err != nil {
		return err
	}
	for done := 0; done < len(r.data) && err == nil; {
		// A stretch of zeros stays a hole. The last stretch is written in any case, since it gives the file its size.
		end := min(len(r.data), done+len(zeros))
		n := end - done
		if end == len(r.data) && bytes.Equal(r.data[done:], zeros[:n]) && n > 1 {
			n--
		} else if end == len(r.data) || !bytes.Equal(r.data[done:end], zeros[:]) {
			n, err = unix.Pwrite(fd, r.data[done:end], r.offset+int64(done))
		}
		done += n
	}
	if err == nil && r.kind == file && r.mode&t.masked != 0 {
		err = unix.Fchmod(fd, r.mode)
	}
	if err = errors.Join(err, unix.Close(fd)); err != nil || r.kind != file {
		return err
	}
	return setTime(dir, name, r.mtime)
}

func setTime(dir int, name string, mtime int64) error {
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(mtime)}, unix.AT_SYMLINK_NOFOLLOW)
}

func (t *tree) holdBack(r record) error {
	const recordSize = 80
	if r.kind == extent {
		r.data = nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.heldBytes += recordSize + len(r.path) + len(r.data)
	if t.heldBytes > mostHeldBack {
		return errors.New("it holds too many directories and links")
	}
	r.data = slices.Clone(r.data)
	t.heldBack = append(t.heldBack, r)
	return nil
}

// finish makes the links and pipes, and then gives the directories their modes and times, the deepest first.
func (t *tree) finish() error {
	order := string([]kind{extent, hardLink, pipe, symlink, directory})
	rank := func(r record) int { return strings.IndexByte(order, byte(r.kind)) }
	slices.SortFunc(t.heldBack, func(a, b record) int {
		if a.kind != b.kind {
			return rank(a) - rank(b)
		}
		return depth(b.path) - depth(a.path)
	})
	for _, r := range t.heldBack {
		if err := t.settle(r); err != nil {
			return t.failed(r.path, err)
		}
	}
	return nil
}

func depth(rel string) int {
	if rel == "." {
		return -1
	}
	return strings.Count(rel, "/")
}

func (t *tree) settle(r record) (err error) {
	switch r.kind {
	case hardLink:
		return unix.Linkat(t.fd, string(r.data), t.fd, r.path, 0)
	case symlink:
		err = unix.Symlinkat(string(r.data), t.fd, r.path)
	case pipe:
		err = unix.Mkfifoat(t.fd, r.path, 0o600)
	case directory, extent:
	default:
		return fmt.Errorf("it is of the unknown kind %q", r.kind)
	}
	if err == nil {
		err = setTime(t.fd, r.path, r.mtime)
	}
	if err == nil && r.kind != symlink {
		err = unix.Fchmodat(t.fd, r.path, r.mode, 0)
	}
	return err
}

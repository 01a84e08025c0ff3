package archive

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
)

// placed is an entry, with the path of the directory that it goes in.
type placed struct {
	dir string
	*Entry
}

func (p placed) path() string { return path.Join(p.dir, p.Name) }

func (p placed) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("write %.200q: %w", p.path(), err)
}

// unpacking is a directory that is being filled. Until its last piece is in it holds only directories and files, so no
// path in it can lead out of it; the links come last, and each has a name of its own. That allows plain system calls, of
// which an [os.Root] would make several for each one here.
type unpacking struct {
	fd      int
	offsets []int64
	// masked are the permission bits that the umask takes from a new file.
	masked uint32
	// files has the files that have content in each piece. Empty has the other files and the directories, and later all that
	// finish deals with. In both, each directory comes before its own.
	files        [][]placed
	empty, later []placed
	// firstNames has the first path of each file that has several.
	firstNames map[uint32]string
	// records has the content of the hidden files at the top, which are written last. A package manager keeps its record of an
	// install there, and whatever is born after that record is taken for someone's work.
	records     map[*Entry][]byte
	recordBytes int64
}

// Unpack writes the entries beneath top, which are all or some of an archive's, into a directory that has none of their
// names. An entry with an ID is checked against it, gets the present time, and is told its status. Advance hears of the stored
// bytes that have been dealt with. After a failure, what has been made is for the caller to remove.
func (r *Reader) Unpack(ctx context.Context, from PieceStore, a Archive, top *Entry, dir string, advance func(int64)) (err error) {
	u := &unpacking{offsets: a.Offsets(), files: make([][]placed, len(a.Data)), firstNames: map[uint32]string{}, masked: 0o7000 | umask()}
	u.records = map[*Entry][]byte{}
	if u.fd, err = unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
		return &os.PathError{Op: "open", Path: dir, Err: err}
	}
	defer unix.Close(u.fd)
	u.sort(".", top)
	// Neighbouring pieces fill the same directories, and the kernel adds one name at a time to each.
	order := make([]int, len(a.Data))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int { return strings.Compare(a.Data[i].Name, a.Data[j].Name) })
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(1 + Downloads)
	group.Go(func() error { return u.makeEmpty(groupCtx) })
	for _, i := range order {
		group.Go(func() error {
			defer advance(a.Data[i].Size)
			if len(u.files[i]) == 0 {
				return nil
			}
			return r.Read(groupCtx, from, a, a.Data[i], func(content []byte) error { return u.writePiece(i, content) })
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	var checks errgroup.Group
	checks.SetLimit(cores())
	for _, p := range u.later {
		if p.Kind() == unix.S_IFREG && p.ID != "" {
			checks.Go(func() error { return p.failed(u.checkBlob(p.path(), p.Entry)) })
		}
	}
	if err := checks.Wait(); err != nil {
		return err
	}
	for _, p := range slices.Backward(u.later) {
		if err := u.finish(p); err != nil {
			return p.failed(err)
		}
	}
	if top.ID != "" {
		return nil
	}
	for e, content := range u.records {
		if err := u.writeFile(u.fd, e.Name, e, content, 0); err != nil {
			return placed{".", e}.failed(err)
		}
	}
	return u.settle(".", top)
}

// umask reads it where that takes no change to it, which other goroutines would notice.
func umask() (mask uint32) {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "Umask:")
	if _, err := fmt.Sscanf(strings.TrimSpace(rest), "%o", &mask); err != nil {
		return 0o777
	}
	return mask
}

// sort divides the entries beneath a directory by when they are made.
func (u *unpacking) sort(rel string, dir *Entry) {
	const mostRecordBytes = 16 << 20
	for i := range dir.Children {
		p := placed{rel, &dir.Children[i]}
		first, end := Span(u.offsets, p.Offset, p.Size)
		_, twin := u.firstNames[p.Link]
		switch {
		case p.IsDir():
			u.empty, u.later = append(u.empty, p), append(u.later, p)
			u.sort(p.path(), p.Entry)
		case p.Kind() != unix.S_IFREG || twin:
			u.later, end = append(u.later, p), first
		case p.Size == 0:
			u.empty = append(u.empty, p)
		case rel == "." && p.Name[0] == '.' && p.ID == "" && p.Link == 0 && u.recordBytes+p.Size <= mostRecordBytes:
			u.records[p.Entry], u.recordBytes = make([]byte, p.Size), u.recordBytes+p.Size
		case end-first > 1:
			u.later = append(u.later, p)
		}
		for piece := first; piece < end; piece++ {
			u.files[piece] = append(u.files[piece], p)
		}
		if p.Link != 0 && !twin {
			u.firstNames[p.Link] = p.path()
		}
	}
}

// makeEmpty makes what needs no piece.
func (u *unpacking) makeEmpty(ctx context.Context) (err error) {
	for _, p := range u.empty {
		if p.IsDir() {
			err = u.makeDir(p.path())
		} else {
			err = u.writeFile(u.fd, p.path(), p.Entry, nil, 0)
		}
		if err != nil || ctx.Err() != nil {
			return cmp.Or(p.failed(err), context.Cause(ctx))
		}
	}
	return nil
}

// makeDir makes a directory and those above it, unless another goroutine has.
func (u *unpacking) makeDir(rel string) error {
	err := unix.Mkdirat(u.fd, rel, 0o777)
	if errors.Is(err, unix.ENOENT) && rel != "." {
		if err = u.makeDir(path.Dir(rel)); err == nil {
			err = unix.Mkdirat(u.fd, rel, 0o777)
		}
	}
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

func (u *unpacking) openDir(rel string) (int, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC
	if fd, err := unix.Openat(u.fd, rel, flags, 0); !errors.Is(err, unix.ENOENT) {
		return fd, err
	}
	if err := u.makeDir(rel); err != nil {
		return -1, err
	}
	return unix.Openat(u.fd, rel, flags, 0)
}

func (u *unpacking) writePiece(piece int, content []byte) (err error) {
	dir, fd, start := "", -1, u.offsets[piece]
	defer func() { _ = unix.Close(fd) }()
	for _, p := range u.files[piece] {
		if p.dir != dir {
			_ = unix.Close(fd)
			if fd, err = u.openDir(p.dir); err != nil {
				return p.failed(err)
			}
			dir = p.dir
		}
		from, to := max(p.Offset, start), min(p.Offset+p.Size, u.offsets[piece+1])
		if record, held := u.records[p.Entry]; held {
			copy(record[from-p.Offset:], content[from-start:to-start])
		} else if err := u.writeFile(fd, p.Name, p.Entry, content[from-start:to-start], from-p.Offset); err != nil {
			return p.failed(err)
		}
	}
	return nil
}

var zeros [64 << 10]byte

// nextData returns the next bytes to write, from an offset on. A stretch of zeros stays a hole. The last byte is written in any
// case, since it gives the file its size.
func nextData(data []byte, from int) (start, end int) {
	zero := func(at int) bool {
		stretch := data[at:min(len(data), at+len(zeros))]
		return bytes.Equal(stretch, zeros[:len(stretch)])
	}
	for start = from; start < len(data) && zero(start); {
		start += len(zeros)
	}
	for end = start; end < len(data) && !zero(end); {
		end += len(zeros)
	}
	return min(start, len(data)-1), min(end, len(data))
}

// writeFile writes all of a file, or else the part of it at an offset. Finish completes a file that came in parts.
func (u *unpacking) writeFile(dir int, name string, e *Entry, data []byte, offset int64) error {
	whole, flags, mode := int64(len(data)) == e.Size, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, uint32(0o600)
	if whole {
		flags, mode = flags|unix.O_EXCL, e.Mode&0o777
	}
	if whole && e.ID != "" && gitops.FormatOf(e.ID).Sum(gitops.Blob, data) != e.ID {
		return errNotItsBlob
	}
	fd, err := unix.Openat(dir, name, flags, mode)
	if err != nil {
		return err
	}
	for done := 0; done < len(data) && err == nil; {
		start, end := nextData(data, done)
		var n int
		n, err = unix.Pwrite(fd, data[start:end], offset+int64(start))
		done = start + n
	}
	if err == nil && whole && e.Mode&u.masked != 0 {
		err = unix.Fchmod(fd, e.Mode&0o7777)
	}
	if err == nil && whole && e.ID != "" {
		err = noteStatus(fd, "", e)
	}
	if err = errors.Join(err, unix.Close(fd)); err != nil || !whole || e.ID != "" {
		return err
	}
	return setTime(dir, name, e.Mtime)
}

var errNotItsBlob = errors.New("it does not match its ID")

func setTime(dir int, name string, mtime int64) error {
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(mtime)}, unix.AT_SYMLINK_NOFOLLOW)
}

func noteStatus(dir int, name string, e *Entry) error {
	var st unix.Stat_t
	err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
	e.Inode, e.Mtime, e.Ctime = st.Ino, st.Mtim.Nano(), st.Ctim.Nano()
	return err
}

// finish makes a link or a pipe, or completes a directory or a file that came in parts.
func (u *unpacking) finish(p placed) (err error) {
	rel := p.path()
	switch first := u.firstNames[p.Link]; {
	case p.Link != 0 && first != rel:
		return unix.Linkat(u.fd, first, u.fd, rel, 0)
	case p.Kind() == unix.S_IFLNK:
		err = unix.Symlinkat(p.Target, u.fd, rel)
	case p.Kind() == unix.S_IFIFO:
		err = unix.Mkfifoat(u.fd, rel, 0o600)
	}
	if err != nil {
		return err
	}
	return u.settle(rel, p.Entry)
}

func (u *unpacking) checkBlob(rel string, e *Entry) error {
	fd, err := unix.Openat(u.fd, rel, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	f, sum := os.NewFile(uintptr(fd), rel), gitops.FormatOf(e.ID).Hasher(gitops.Blob, e.Size)
	defer f.Close()
	if _, err := io.Copy(sum, f); err != nil || gitops.ID(sum.Sum(nil)) == e.ID {
		return err
	}
	return errNotItsBlob
}

// settle gives an entry its time and its mode.
func (u *unpacking) settle(rel string, e *Entry) (err error) {
	if e.ID == "" {
		err = setTime(u.fd, rel, e.Mtime)
	}
	// A directory of a commit keeps the set-group-ID bit that it may have inherited.
	if err == nil && e.Kind() != unix.S_IFLNK && (!e.IsDir() || e.ID == "" || e.Mode&0o777 != 0o777&^u.masked) {
		err = unix.Fchmodat(u.fd, rel, e.Mode&0o7777, 0)
	}
	if err == nil && e.ID != "" && !e.IsDir() {
		err = noteStatus(u.fd, rel, e)
	}
	return err
}

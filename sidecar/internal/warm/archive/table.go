package archive

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Entry is one name in a table of contents.
type Entry struct {
	Name string
	// Mode is as in a file's status: the type of a directory, a file, a link or a pipe, and the permissions. A submodule in
	// a commit has Git's type for it, and is an empty directory on a disk.
	Mode uint32
	// Link is not 0 for a file that has several names, and is then the same for all of them.
	Link uint32
	// Size and Offset say where a file's content lies in the data. Mtime is in nanoseconds.
	Size, Offset, Mtime int64
	// ID is the Git object, in the archive of a commit.
	ID gitops.ID
	// Target is a symbolic link's.
	Target string
	// Children are sorted by name.
	Children []Entry
	// Inode and Ctime are not stored. Whatever puts the entry on a disk fills them in, for Git's index.
	Inode uint64
	Ctime int64
}

// Kind returns the entry's type on a disk, such as [unix.S_IFREG].
func (e *Entry) Kind() uint32 {
	if gitops.Mode(e.Mode&unix.S_IFMT) == gitops.ModeGitlink {
		return unix.S_IFDIR
	}
	return e.Mode & unix.S_IFMT
}

// IsDir reports whether the entry is a directory. A nil one is not.
func (e *Entry) IsDir() bool { return e != nil && e.Kind() == unix.S_IFDIR }

func compareName(e Entry, name string) int { return strings.Compare(e.Name, name) }

// Child returns the entry with a name, or nil. So does a nil entry.
func (e *Entry) Child(name string) *Entry {
	if e != nil {
		if i, found := slices.BinarySearchFunc(e.Children, name, compareName); found {
			return &e.Children[i]
		}
	}
	return nil
}

// Put adds an entry beneath some directories, which it makes with the receiver's mode and time if they are missing.
func (e *Entry) Put(dirs []string, added Entry) {
	name := added.Name
	if len(dirs) > 0 {
		name = dirs[0]
	}
	i, found := slices.BinarySearchFunc(e.Children, name, compareName)
	if !found {
		e.Children = slices.Insert(e.Children, i, Entry{Name: name, Mode: e.Mode, Mtime: e.Mtime})
	}
	if len(dirs) == 0 {
		e.Children[i] = added
	} else {
		e.Children[i].Put(dirs[1:], added)
	}
}

// Each visits the entry and all that is beneath it, each directory before its own.
func (e *Entry) Each(visit func(*Entry)) {
	visit(e)
	for i := range e.Children {
		e.Children[i].Each(visit)
	}
}

const (
	// entryWeight is added to each entry's size. It stands for the work and the space of making the entry.
	entryWeight = 2 << 10
	// deepest and longestName are about what a path on a disk allows.
	deepest, longestName = 2048, 255
)

func weigh(e *Entry) int64 { return entryWeight + int64(len(e.Name)+len(e.Target)) + e.Size }

// A table is a record for each entry, each directory before its own. A record is these numbers as varints: the mode, the
// link, the size, the number of children, and the offset and the time as differences from what the last record leads to.
// Then come the name, the ID and the target, each after its length.
type tableWriter struct {
	data        []byte
	next, mtime int64
}

func (w *tableWriter) add(e *Entry, children int) {
	offset := int64(0)
	if e.Size > 0 {
		offset, w.next = e.Offset-w.next, e.Offset+Padded(e.Size)
	}
	for _, number := range [...]int64{int64(e.Mode), int64(e.Link), e.Size, int64(children), offset, e.Mtime - w.mtime} {
		w.data = binary.AppendVarint(w.data, number)
	}
	for _, text := range [...]string{e.Name, string(e.ID), e.Target} {
		w.data = append(binary.AppendVarint(w.data, int64(len(text))), text...)
	}
	w.mtime = e.Mtime
}

// tableReader keeps the first failure. The entries' texts are parts of rest.
type tableReader struct {
	rest        string
	next, mtime int64
	// length is the data's. Room is what is left of the bytes that the archive declares.
	length, room int64
	// linked has the first name of each file that has several. Only that one's record has the file's size and offset.
	linked map[uint32]*Entry
	err    error
}

var errOverstated = errors.New("it holds more than it declares")

// ParseTable returns the top directory of an archive, given the content of the table's pieces.
func (a Archive) ParseTable(table string) (*Entry, error) {
	r := &tableReader{rest: table, length: a.Offsets()[len(a.Data)], room: a.Bytes - entryWeight, linked: map[uint32]*Entry{}}
	top := new(Entry)
	if r.entry(top, 0); r.err == nil && (!top.IsDir() || r.rest != "") {
		r.err = errors.New("it is not of one directory")
	}
	if r.err != nil {
		return nil, fmt.Errorf("read the table of contents: %w", r.err)
	}
	return top, nil
}

func (r *tableReader) fail(err error) {
	if r.err == nil {
		r.rest, r.err = "", err
	}
}

var errCutShort = errors.New("it is cut short")

func (r *tableReader) number() int64 {
	var folded uint64
	for i := 0; i < len(r.rest) && i < binary.MaxVarintLen64; i++ {
		if folded |= uint64(r.rest[i]&0x7f) << (7 * i); r.rest[i] < 0x80 {
			r.rest = r.rest[i+1:]
			return int64(folded>>1) ^ -int64(folded&1)
		}
	}
	r.fail(errCutShort)
	return 0
}

func (r *tableReader) text() (text string) {
	if length := r.number(); length < 0 || length > int64(len(r.rest)) {
		r.fail(errCutShort)
	} else {
		text, r.rest = r.rest[:length], r.rest[length:]
	}
	return text
}

func (r *tableReader) entry(e *Entry, depth int) {
	e.Mode, e.Link, e.Size = uint32(r.number())&0xffff, uint32(r.number()), r.number()
	children, offset := r.number(), r.number()
	r.mtime += r.number()
	e.Mtime, e.Name, e.ID, e.Target = r.mtime, r.text(), gitops.ID(r.text()), r.text()
	if e.Size > 0 {
		e.Offset = r.next + offset
		r.next = e.Offset + Padded(e.Size)
	}
	if err := r.check(e, children, depth); err != nil {
		r.fail(err)
	}
	if first := r.linked[e.Link]; first != nil {
		e.Mode, e.Size, e.Offset, e.Mtime = first.Mode, first.Size, first.Offset, first.Mtime
	} else if e.Link != 0 {
		r.linked[e.Link] = e
	}
	if r.err != nil || children == 0 {
		return
	}
	e.Children = make([]Entry, children)
	for i := 0; i < len(e.Children) && r.err == nil; i++ {
		r.entry(&e.Children[i], depth+1)
		if name := e.Children[i].Name; !snapshot.ValidName(name) || len(name) > longestName || i > 0 && name <= e.Children[i-1].Name {
			r.fail(fmt.Errorf("it has a file named %.200q", name))
		}
	}
}

// check charges a directory for its children before they are read, so that they take no memory unless they were declared.
func (r *tableReader) check(e *Entry, children int64, depth int) error {
	const shortestRecord = 10
	kind := e.Kind()
	switch {
	case kind != unix.S_IFDIR && kind != unix.S_IFREG && kind != unix.S_IFLNK && kind != unix.S_IFIFO,
		children != 0 && e.Mode&unix.S_IFMT != unix.S_IFDIR, (e.Size != 0 || e.Link != 0) && kind != unix.S_IFREG,
		(e.Target != "") != (kind == unix.S_IFLNK), len(e.Target) >= unix.PathMax, strings.Contains(e.Target, "\x00"):
		return fmt.Errorf("%.200q is not a directory, a file, a link or a pipe", e.Name)
	case children < 0 || children > int64(len(r.rest))/shortestRecord || depth > deepest,
		e.Size < 0 || e.Offset < 0 || e.Offset%BlockSize != 0 || e.Size > r.length-e.Offset:
		return errOverstated
	}
	if r.room -= children*entryWeight + e.Size; r.room < 0 {
		return errOverstated
	}
	return nil
}

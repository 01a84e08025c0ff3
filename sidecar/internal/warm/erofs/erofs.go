// Package erofs writes the metadata of an EROFS image whose files' content is in place already, or will be.
//
// It writes the least of the format: no compression, no extended attributes, and each file as one run of blocks. The libraries
// that write EROFS copy the content themselves. The layout is that of the kernel's fs/erofs/erofs_fs.h.
//
//	block 0   the superblock
//	then      the files' content, where the entries' offsets say
//	then      the inodes, each with the last part of a directory or of a link after it
//	last      the other blocks of large directories and long links
package erofs

import (
	"bufio"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

const (
	block = archive.BlockSize
	// An inode's number is its offset among the inodes, in slots.
	slot = 32
	// A compact inode has no time of its own.
	compactSize, extendedSize = 32, 64
	direntSize                = 12
)

var le = binary.LittleEndian

// Image is laid out by [New], and then written.
type Image struct {
	Options
	top *archive.Entry
	// inodes is the length of the inodes, and blocks of what follows them.
	inodes, blocks int64
	count          uint64
	// linked has the files with several names, by their link.
	linked map[uint32]*linked
	names  []name
}

// Options describes an image.
type Options struct {
	// Start is where the content ends, and the metadata begins. It is a whole number of blocks.
	Start int64
	// UID and GID own every entry.
	UID, GID uint32
	// Mtime is the time that most entries have. An entry's ctime is always its mtime.
	Mtime int64
}

type linked struct {
	first *archive.Entry
	names uint32
}

// name is one entry of a directory.
type name struct {
	text string
	*archive.Entry
}

// New gives each entry its Inode and its Ctime.
func New(top *archive.Entry, o Options) *Image {
	m := &Image{Options: o, top: top, inodes: 2 * slot, linked: map[uint32]*linked{}} // no inode has the number 0
	m.place(top)
	m.placeBeneath(top)
	m.inodes = archive.Padded(m.inodes)
	return m
}

// Size returns the length of the whole image.
func (m *Image) Size() int64 { return m.Start + m.inodes + m.blocks }

// placeBeneath keeps a directory's inodes together, since they are looked at together.
func (m *Image) placeBeneath(dir *archive.Entry) {
	for i := range dir.Children {
		m.place(&dir.Children[i])
	}
	for i := range dir.Children {
		m.placeBeneath(&dir.Children[i])
	}
}

func (m *Image) place(e *archive.Entry) {
	if e.Link != 0 {
		if l := m.linked[e.Link]; l != nil {
			e.Inode, e.Ctime, l.names = l.first.Inode, l.first.Ctime, l.names+1
			return
		}
		m.linked[e.Link] = &linked{first: e, names: 1}
	}
	size := int64(len(e.Target))
	if e.IsDir() {
		for _, used := range m.dirBlocks(e, e) {
			size = archive.Padded(size) + int64(used)
		}
	}
	inline := m.inline(e, size)
	if length := m.inodeSize(e) + inline; m.inodes%block+length > block {
		m.inodes = archive.Padded(m.inodes)
	}
	e.Inode, e.Ctime = uint64(m.inodes/slot), e.Mtime
	m.inodes += (m.inodeSize(e) + inline + slot - 1) &^ (slot - 1)
	m.blocks, m.count = m.blocks+archive.Padded(size-inline), m.count+1
}

func (m *Image) inodeSize(e *archive.Entry) int64 {
	if e.Mtime == m.Mtime && e.Link == 0 && e.Size <= math.MaxUint32 && len(e.Children) < math.MaxUint16-2 && max(m.UID, m.GID) <= math.MaxUint16 {
		return compactSize
	}
	return extendedSize
}

// inline returns how many bytes of a directory or a link follow its inode, in the same block.
func (m *Image) inline(e *archive.Entry, size int64) int64 {
	if m.inodeSize(e)+size%block > block {
		return 0
	}
	return size % block
}

// dirBlocks yields the names in each of a directory's blocks, and the bytes that they take. The kernel searches the names by
// halves, so the dots are sorted among the others.
func (m *Image) dirBlocks(dir, parent *archive.Entry) iter.Seq2[[]name, int] {
	names := m.names[:0]
	for i := range dir.Children {
		names = append(names, name{dir.Children[i].Name, &dir.Children[i]})
	}
	for _, dots := range []name{{".", dir}, {"..", parent}} {
		at, _ := slices.BinarySearchFunc(names, dots.text, func(n name, text string) int { return strings.Compare(n.text, text) })
		names = slices.Insert(names, at, dots)
	}
	m.names = names
	return func(yield func([]name, int) bool) {
		for len(names) > 0 {
			count, used := 0, 0
			for ; count < len(names) && used+direntSize+len(names[count].text) <= block; count++ {
				used += direntSize + len(names[count].text)
			}
			if !yield(names[:count], used) {
				return
			}
			names = names[count:]
		}
	}
}

// dirTypes are the types in a directory's entries, by the type in a mode.
var dirTypes = [16]byte{unix.S_IFREG >> 12: 1, unix.S_IFDIR >> 12: 2, unix.S_IFIFO >> 12: 5, unix.S_IFLNK >> 12: 7}

func (m *Image) appendDir(data []byte, dir, parent *archive.Entry) []byte {
	for names := range m.dirBlocks(dir, parent) {
		data = append(data, make([]byte, archive.Padded(int64(len(data)))-int64(len(data)))...)
		offset := direntSize * len(names)
		for _, n := range names {
			data = append(le.AppendUint16(le.AppendUint64(data, n.Inode), uint16(offset)), dirTypes[n.Kind()>>12], 0)
			offset += len(n.text)
		}
		for _, n := range names {
			data = append(data, n.text...)
		}
	}
	return data
}

// writer writes the inodes and the blocks, each in the order in which they were placed.
type writer struct {
	*Image
	inodesOut, blocksOut *bufio.Writer
	// inodesDone and blocksDone count bytes. Data and inode are buffers.
	inodesDone, blocksDone int64
	data, inode            []byte
}

// Write writes the metadata, and nothing where the content goes.
func (m *Image) Write(to io.WriterAt) error {
	if m.Size()/block > math.MaxUint32 {
		return errors.New("the image would be too large")
	}
	const buffer = 256 << 10
	w := &writer{
		Image: m, inodesOut: bufio.NewWriterSize(io.NewOffsetWriter(to, m.Start), buffer),
		blocksOut: bufio.NewWriterSize(io.NewOffsetWriter(to, m.Start+m.inodes), buffer),
	}
	w.write(m.top, m.top)
	w.writeBeneath(m.top)
	_, _ = w.inodesOut.Write(make([]byte, m.inodes-w.inodesDone)) // Flush reports a failure
	_, err := to.WriteAt(m.superblock(), 0)
	return errors.Join(err, w.inodesOut.Flush(), w.blocksOut.Flush())
}

func (w *writer) writeBeneath(dir *archive.Entry) {
	for i := range dir.Children {
		w.write(&dir.Children[i], dir)
	}
	for i := range dir.Children {
		w.writeBeneath(&dir.Children[i])
	}
}

var zeros [block]byte

func (w *writer) write(e, parent *archive.Entry) {
	names, size, at := uint32(1), e.Size, e.Offset
	w.data = append(w.data[:0], e.Target...)
	switch {
	case e.Link != 0 && w.linked[e.Link].first != e:
		return
	case e.Link != 0:
		names = w.linked[e.Link].names
	case e.IsDir():
		w.data, names = w.appendDir(w.data, e, parent), 2
		for i := range e.Children {
			if e.Children[i].IsDir() {
				names++
			}
		}
	}
	if len(w.data) > 0 {
		size, at = int64(len(w.data)), w.Start+w.inodes+w.blocksDone
	}
	inline := w.inline(e, int64(len(w.data)))
	whole := int64(len(w.data)) - inline
	inode := append(w.appendInode(w.inode[:0], e, names, size, at, inline > 0), w.data[whole:]...)
	// Flush reports a failure.
	_, _ = w.inodesOut.Write(zeros[:int64(e.Inode)*slot-w.inodesDone])
	_, _ = w.inodesOut.Write(inode)
	_, _ = w.blocksOut.Write(w.data[:whole])
	_, _ = w.blocksOut.Write(zeros[:archive.Padded(whole)-whole])
	w.inode, w.inodesDone, w.blocksDone = inode, int64(e.Inode)*slot+int64(len(inode)), w.blocksDone+archive.Padded(whole)
}

func (m *Image) appendInode(to []byte, e *archive.Entry, names uint32, size, at int64, inline bool) []byte {
	const extended, flatInline = 1, 2 << 1
	format, inode := uint16(0), append(to, zeros[:m.inodeSize(e)]...)
	if inline {
		format = flatInline
	}
	le.PutUint16(inode[4:], uint16(e.Kind()|e.Mode&0o7777))
	if e.Kind() != unix.S_IFIFO {
		le.PutUint32(inode[16:], uint32(at/block))
	}
	le.PutUint32(inode[20:], uint32(e.Inode))
	if len(inode) == compactSize {
		le.PutUint16(inode, format)
		le.PutUint16(inode[6:], uint16(names))
		le.PutUint32(inode[8:], uint32(size))
		le.PutUint16(inode[24:], uint16(m.UID))
		le.PutUint16(inode[26:], uint16(m.GID))
		return inode
	}
	le.PutUint16(inode, format|extended)
	le.PutUint64(inode[8:], uint64(size))
	le.PutUint32(inode[24:], m.UID)
	le.PutUint32(inode[28:], m.GID)
	putTime(inode[32:], e.Mtime)
	le.PutUint32(inode[44:], names)
	return inode
}

func putTime(to []byte, nanoseconds int64) {
	t := time.Unix(0, nanoseconds)
	le.PutUint64(to, uint64(t.Unix()))
	le.PutUint32(to[8:], uint32(t.Nanosecond()))
}

func (m *Image) superblock() []byte {
	const offset, magic, blockBits = 1024, 0xE0F5E1E2, 12
	first := make([]byte, block)
	s := first[offset:]
	le.PutUint32(s, magic)
	s[12] = blockBits
	le.PutUint16(s[14:], uint16(m.top.Inode))
	le.PutUint64(s[16:], m.count)
	putTime(s[24:], m.Mtime)
	le.PutUint32(s[36:], uint32(m.Size()/block))
	le.PutUint32(s[40:], uint32(m.Start/block))
	_, _ = rand.Read(s[48:64]) // a UUID, by which overlayfs knows the image again; it never fails
	return first
}

package gitops

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sort"
	"strings"
)

// unpacker reads the objects that a repository's fetched packs hold whole, as they do most of a branch's newest files.
// For a checkout, that costs half as much as passing them through Git and a pipe. It checks no digest.
type unpacker struct {
	packs    []indexedPack
	inflater *inflater
	buffer   []byte
}

// indexedPack is a pack with an index of version 2. The index is not mapped, since a large one would fill memory.
type indexedPack struct {
	pack, index *os.File
	// fanout has, for each first byte of an ID, how many objects have that one or a lower.
	fanout [256]uint32
	// loaded is the whole of a small index, once there have been enough lookups to pay for reading it.
	loaded  []byte
	lookups int
}

// newUnpacker passes over the packs that it cannot read, which leaves them to Git. With none left it returns nil, which
// has no objects.
func newUnpacker(gitDir string) *unpacker {
	u := &unpacker{}
	dir := filepath.Join(gitDir, "objects", "pack")
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if name, isIndex := strings.CutSuffix(entry.Name(), ".idx"); isIndex && packName().MatchString(entry.Name()) {
			var p indexedPack
			if p.open(filepath.Join(dir, name)) {
				u.packs = append(u.packs, p)
			} else {
				p.close()
			}
		}
	}
	if len(u.packs) == 0 {
		return nil
	}
	u.inflater, u.buffer = new(inflater), make([]byte, atOnce*SHA256.Size())
	return u
}

func (p *indexedPack) open(base string) bool {
	p.pack, _ = os.Open(base + ".pack")
	p.index, _ = os.Open(base + ".idx")
	magic := make([]byte, len(indexMagic))
	_, err := io.ReadFull(p.index, magic)
	return p.pack != nil && err == nil && string(magic) == indexMagic && binary.Read(p.index, binary.BigEndian, &p.fanout) == nil
}

func (p *indexedPack) close() { _ = errors.Join(p.pack.Close(), p.index.Close()) }

func (u *unpacker) close() {
	for i := 0; u != nil && i < len(u.packs); i++ {
		u.packs[i].close()
	}
}

// atOnce is how many of an index's names are as cheap to read as one.
const atOnce = 512

// offset returns where an object is in the pack, or 0. It uses buffer for the index's bytes.
func (p *indexedPack) offset(id ID, buffer []byte) int64 {
	be, size := binary.BigEndian, int64(len(id))
	count, low, high := int64(p.fanout[255]), int64(0), int64(p.fanout[id[0]])
	if id[0] > 0 {
		low = int64(p.fanout[id[0]-1])
	}
	const often, small = 1000, 1 << 17
	if p.lookups++; p.lookups == often && count <= small {
		p.loaded = make([]byte, count*(size+8))
		n, _ := p.index.ReadAt(p.loaded, int64(indexHeader))
		p.loaded = p.loaded[:n]
	}
	read := func(at, length int64) []byte {
		if at+length <= int64(len(p.loaded)) {
			return p.loaded[at : at+length]
		}
		if _, err := p.index.ReadAt(buffer[:length], int64(indexHeader)+at); err != nil {
			clear(buffer[:length])
		}
		return buffer[:length]
	}
	for high-low > atOnce {
		if middle := (low + high) / 2; string(read(middle*size, size)) <= string(id) {
			low = middle
		} else {
			high = middle
		}
	}
	names := read(low*size, max(0, high-low)*size)
	i, found := sort.Find(len(names)/len(id), func(i int) int { return bytes.Compare([]byte(id), names[i*len(id):][:len(id)]) })
	if !found {
		return 0
	}
	const large = 1 << 31
	offsets := count * (size + 4)
	offset := int64(be.Uint32(read(offsets+4*(low+int64(i)), 4)))
	if offset >= large {
		offset = int64(be.Uint64(read(offsets+4*count+8*(offset-large), 8)))
	}
	return max(0, offset)
}

// whole is an object that a pack holds as no delta.
type whole struct {
	pack         *os.File
	offset, size int64
}

// find reports whether an object of a type is here whole.
func (u *unpacker) find(id ID, t Type) (whole, bool) {
	for i := 0; u != nil && i < len(u.packs) && id != ""; i++ {
		offset := u.packs[i].offset(id, u.buffer)
		var header [1 + binary.MaxVarintLen64]byte
		if offset == 0 {
			continue
		}
		if _, err := u.packs[i].pack.ReadAt(header[:], offset); err != nil || header[0]>>4&7 != packTypes[t] {
			continue
		}
		more, length := uint64(0), 0
		if header[0]&0x80 != 0 {
			more, length = binary.Uvarint(header[1:])
		}
		const zlibHeader = 2
		if length >= 0 && more < 1<<58 {
			return whole{u.packs[i].pack, offset + 1 + int64(length) + zlibHeader, int64(more<<4) | int64(header[0]&15)}, true
		}
	}
	return whole{}, false
}

func (u *unpacker) copy(w io.Writer, object whole) error {
	err := u.inflater.inflate(w, object.pack, object.offset, object.size)
	if errors.Is(err, errDeflate) {
		return fmt.Errorf("%w: %w", ErrMissing, err)
	}
	return err
}

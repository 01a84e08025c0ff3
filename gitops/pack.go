package gitops

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/klauspost/compress/zlib"
)

const packHeaderSize = 12

var (
	packTypes = map[Type]byte{Commit: 1, Tree: 2, Blob: 3, Tag: 4}
	deflaters = sync.Pool{New: func() any { return zlib.NewWriter(nil) }}
	storers   = sync.Pool{New: func() any {
		w, _ := zlib.NewWriterLevel(nil, zlib.NoCompression) // the level is valid
		return w
	}}
)

func packHeader(count int) []byte {
	return binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(count))
}

// Pack collects objects in a file. It is safe for concurrent use.
type Pack struct {
	scratch *Scratch

	mu      sync.Mutex
	file    *os.File
	buffer  *bufio.Writer
	size    int64
	objects map[ID]packed
}

type packed struct {
	offset, length int64
	crc            uint32
}

// NewPack returns an empty pack, which must be closed. Its file is made by the first Add.
func (s *Scratch) NewPack() *Pack {
	return &Pack{scratch: s, size: packHeaderSize, objects: map[ID]packed{}}
}

// Has reports whether the object was added.
func (p *Pack) Has(id ID) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, found := p.objects[id]
	return found
}

// IDs returns the objects, sorted.
func (p *Pack) IDs() []ID { return slices.Sorted(maps.Keys(p.objects)) }

// Add adds an object whose ID is id, and returns its compressed size.
func (p *Pack) Add(id ID, t Type, data []byte) (int64, error) {
	return p.add(id, entryHeader(packTypes[t], len(data)), data, &deflaters)
}

// AddBase adds an object without compressing it, for a pack that is only read on this machine.
func (p *Pack) AddBase(id ID, t Type, data []byte) error {
	_, err := p.add(id, entryHeader(packTypes[t], len(data)), data, &storers)
	return err
}

// AddDelta adds an object as a delta on one that is not in the pack, which can then only go into a bundle.
func (p *Pack) AddDelta(id, base ID, delta []byte) error {
	const refDelta, worthCompressing = 7, 100
	writers := &deflaters
	if len(delta) < worthCompressing {
		writers = &storers
	}
	_, err := p.add(id, append(entryHeader(refDelta, len(delta)), base...), delta, writers)
	return err
}

func entryHeader(kind byte, size int) []byte {
	header := []byte{kind<<4 | byte(size&15)}
	for size >>= 4; size > 0; size >>= 7 {
		header[len(header)-1] |= 0x80
		header = append(header, byte(size&0x7f))
	}
	return header
}

func (p *Pack) add(id ID, header, data []byte, writers *sync.Pool) (int64, error) {
	entry := bytes.NewBuffer(slices.Grow(header, len(data)+64))
	deflater, _ := writers.Get().(*zlib.Writer)
	defer writers.Put(deflater)
	deflater.Reset(entry)
	_, err := deflater.Write(data)
	if err := errors.Join(err, deflater.Close()); err != nil {
		return 0, err
	}
	return int64(entry.Len()), p.append(id, entry.Bytes())
}

func (p *Pack) append(id ID, entry []byte) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, found := p.objects[id]; found {
		return nil
	}
	if p.file == nil {
		if p.file, err = os.CreateTemp(p.scratch.Dir+"/objects/pack", "tmp_"); err != nil {
			return err
		}
		p.buffer = bufio.NewWriterSize(io.NewOffsetWriter(p.file, packHeaderSize), 64<<10)
	}
	p.objects[id] = packed{p.size, int64(len(entry)), crc32.ChecksumIEEE(entry)}
	p.size += int64(len(entry))
	_, err = p.buffer.Write(entry)
	return err
}

// Retain forgets the objects for which keep is false. The pack can then only go into a bundle.
func (p *Pack) Retain(keep func(ID) bool) {
	maps.DeleteFunc(p.objects, func(id ID, _ packed) bool { return !keep(id) })
}

// copyEntries writes the pack without its header and checksum.
func (p *Pack) copyEntries(w io.Writer) error {
	if p.file == nil {
		return nil
	}
	if err := p.buffer.Flush(); err != nil {
		return err
	}
	entries := slices.SortedFunc(maps.Values(p.objects), func(a, b packed) int { return cmp.Compare(a.offset, b.offset) })
	for len(entries) > 0 {
		run := entries[0]
		for entries = entries[1:]; len(entries) > 0 && entries[0].offset == run.offset+run.length; entries = entries[1:] {
			run.length += entries[0].length
		}
		if _, err := io.Copy(w, io.NewSectionReader(p.file, run.offset, run.length)); err != nil {
			return err
		}
	}
	return nil
}

// Install makes the objects part of the scratch repository, as the pack with this name.
func (p *Pack) Install(name string) error {
	if p.file == nil {
		return nil
	}
	header, sum := packHeader(len(p.objects)), p.scratch.Format.hash()
	sum.Write(header)
	if err := p.copyEntries(sum); err != nil {
		return err
	}
	_, headerErr := p.file.WriteAt(header, 0)
	_, trailerErr := p.file.WriteAt(sum.Sum(nil), p.size)
	if err := errors.Join(headerErr, trailerErr, os.Rename(p.file.Name(), p.scratch.packPath(name, ".pack"))); err != nil {
		return err
	}
	return os.WriteFile(p.scratch.packPath(name, ".idx"), p.index(sum.Sum(nil)), 0o600)
}

// Close removes the file, unless it was installed.
func (p *Pack) Close() {
	if p.file != nil {
		_ = p.file.Close()
		_ = os.Remove(p.file.Name())
	}
}

const (
	indexMagic  = "\xfftOc\x00\x00\x00\x02"
	indexHeader = len(indexMagic) + 256*4
)

// index returns a version 2 pack index.
func (p *Pack) index(packSum []byte) []byte {
	be, ids := binary.BigEndian, p.IDs()
	var names, crcs, offsets, large []byte
	var fanout [256]uint32
	for _, id := range ids {
		object := p.objects[id]
		fanout[id[0]]++
		names, crcs = append(names, id...), be.AppendUint32(crcs, object.crc)
		if object.offset < 1<<31 {
			offsets = be.AppendUint32(offsets, uint32(object.offset))
		} else {
			offsets = be.AppendUint32(offsets, 1<<31|uint32(len(large)/8))
			large = be.AppendUint64(large, uint64(object.offset))
		}
	}
	data, total := []byte(indexMagic), uint32(0)
	for _, count := range fanout {
		total += count
		data = be.AppendUint32(data, total)
	}
	data = slices.Concat(data, names, crcs, offsets, large, packSum)
	sum := p.scratch.Format.hash()
	sum.Write(data)
	return sum.Sum(data)
}

// PackIDs returns the objects in the named pack.
func (s *Scratch) PackIDs(name string) (IDSet, error) {
	data, err := os.ReadFile(s.packPath(name, ".idx"))
	if err != nil {
		return "", err
	}
	if len(data) >= indexHeader && bytes.HasPrefix(data, []byte(indexMagic)) {
		if end := indexHeader + int(binary.BigEndian.Uint32(data[indexHeader-4:]))*s.Format.Size(); end <= len(data) {
			return IDSet(data[indexHeader:end]), nil
		}
	}
	return "", fmt.Errorf("malformed pack index %q", s.packPath(name, ".idx"))
}

package gitops

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"io"

	"golang.org/x/sync/errgroup"
)

// prefetchBases reads, all at once, the objects that a pack's deltas build on. Git would read them one by one, and each may have
// to be downloaded first. It returns a reader of the whole pack, and leaves any failure for Git to meet.
func (s *Scratch) prefetchBases(pack io.Reader) io.Reader {
	const mostBytes, atOnce, usualSize = 4 << 20, 64, 64 << 10
	var start bytes.Buffer
	bases := deltaBases(bufio.NewReader(io.TeeReader(io.LimitReader(pack, mostBytes), &start)), s.Format)
	packs := newUnpacker(s.Dir)
	defer packs.close()
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i := 0; packs != nil && i < len(packs.packs); i++ {
		p := &packs.packs[i]
		for _, id := range bases {
			if offset := p.offset(id, packs.buffer); offset != 0 {
				group.Go(func() error { return touchChain(p.pack, offset) })
				group.Go(func() error { // it may run on into another download
					_, err := p.pack.ReadAt(make([]byte, 1), offset+usualSize)
					return err
				})
			}
		}
	}
	_ = group.Wait()
	return io.MultiReader(&start, pack)
}

// The types of a pack's deltas, by how they name their bases.
const offsetDelta, namedDelta = 6, 7

// touchChain reads the start of the object at an offset in a pack, and of those that it is a delta on.
func touchChain(pack io.ReaderAt, offset int64) error {
	const deepest = 64
	var buffer [2 * binary.MaxVarintLen64]byte
	for range deepest {
		if _, err := pack.ReadAt(buffer[:], offset); err != nil || buffer[0]>>4&7 != offsetDelta {
			return err
		}
		_, sizeLength := binary.Uvarint(buffer[:])
		back := int64(-1)
		for _, b := range buffer[max(0, sizeLength):] {
			if back = (back+1)<<7 | int64(b&0x7f); b < 0x80 {
				break
			}
		}
		offset -= back
	}
	return nil
}

// deltaBases returns the objects that a pack's deltas name, as far as it can be read.
func deltaBases(pack *bufio.Reader, f Format) (bases []ID) {
	const largest = 64 << 20
	header := make([]byte, packHeaderSize)
	_, err := io.ReadFull(pack, header)
	skipNumber := func() (first byte) {
		first, err = pack.ReadByte()
		for b := first; err == nil && b&0x80 != 0; {
			b, err = pack.ReadByte()
		}
		return first
	}
	var content io.ReadCloser
	for left := binary.BigEndian.Uint32(header[8:]); left > 0 && err == nil; left-- {
		switch skipNumber() >> 4 & 7 {
		case offsetDelta:
			skipNumber()
		case namedDelta:
			id := make([]byte, f.Size())
			_, err = io.ReadFull(pack, id)
			bases = append(bases, ID(id))
		}
		if resetter, used := content.(zlib.Resetter); used {
			err = resetter.Reset(pack, nil)
		} else {
			content, err = zlib.NewReader(pack)
		}
		if err == nil {
			_, err = io.Copy(io.Discard, io.LimitReader(content, largest))
		}
	}
	return bases
}

package gitops

import (
	"encoding/binary"
	"errors"
	"io"
)

// inflater decodes DEFLATE (RFC 1951) from a pack. Inflating is the largest part of a checkout, and the libraries,
// which take their input a byte at a time so as never to read past its end, need twice as long. This one reads ahead by
// words, and counts on the checksums that follow every stream in a pack.
type inflater struct {
	from io.ReaderAt
	// next is the offset in from that follows in, and ahead is how much to read there.
	next  int64
	ahead int
	in    []byte
	// held has count bits of input, the next one lowest.
	held  uint64
	count uint

	to io.Writer
	// out is filled up to end. What lies before sent has been written, and left is how much more may be.
	out       [outSize]byte
	sent, end int
	left      int64

	literals, distances code
	input               [128 << 10]byte
}

const (
	window = 32 << 10
	// Out is emptied at outFull, which leaves room for the longest match and for copying too much of it.
	outFull = window + 256<<10
	outSize = outFull + 512
)

var errDeflate = errors.New("its compressed data is damaged")

// inflate writes the stream at an offset, which must hold size bytes.
func (f *inflater) inflate(to io.Writer, from io.ReaderAt, offset, size int64) error {
	f.from, f.next, f.in, f.held, f.count = from, offset, nil, 0, 0
	f.ahead = int(min(size/3+256, int64(len(f.input))-8))
	f.to, f.sent, f.end, f.left = to, 0, 0, size
	for last := false; !last; {
		header, err := f.take(3)
		switch last = header&1 != 0; {
		case err != nil:
		case header>>1 == 0:
			err = f.storedBlock()
		case header>>1 == 1:
			f.literals, f.distances = fixedCodes()[0], fixedCodes()[1]
			err = f.codedBlock()
		case header>>1 == 2:
			if err = f.readCodes(); err == nil {
				err = f.codedBlock()
			}
		default:
			err = errDeflate
		}
		if err != nil {
			return err
		}
	}
	if int64(f.end-f.sent) != f.left {
		return errDeflate
	}
	return f.send()
}

// read makes sure that in has a word.
func (f *inflater) read() error {
	kept := copy(f.input[:], f.in)
	n, err := f.from.ReadAt(f.input[kept:kept+f.ahead], f.next)
	f.in, f.next = f.input[:kept+n], f.next+int64(n)
	if len(f.in) < 8 {
		return errors.Join(errDeflate, err)
	}
	return nil
}

// topUp returns held with at least 56 bits, their count, and what is left of in, which must have a word.
func topUp(held uint64, count uint, in []byte) (uint64, uint, []byte) {
	return held | binary.LittleEndian.Uint64(in)<<(count&63), count | 56, in[(63-count)>>3&7:]
}

// take returns the next n bits, at most 32, and leaves at least 16 more in held.
func (f *inflater) take(n uint) (int, error) {
	if len(f.in) < 8 {
		if err := f.read(); err != nil {
			return 0, err
		}
	}
	f.held, f.count, f.in = topUp(f.held, f.count, f.in)
	value := f.held & (1<<n - 1)
	f.held, f.count = f.held>>n, f.count-n
	return int(value), nil
}

// send writes what is new in out. If that is full, it keeps only what a match may still refer to.
func (f *inflater) send() error {
	f.left -= int64(f.end - f.sent)
	if f.left < 0 {
		return errDeflate
	}
	_, err := f.to.Write(f.out[f.sent:f.end])
	if f.end >= outFull {
		f.end = copy(f.out[:], f.out[f.end-window:f.end])
	}
	f.sent = f.end
	return err
}

func (f *inflater) storedBlock() error {
	f.held, f.count = f.held>>(f.count%8), f.count&^7
	sizes, err := f.take(32)
	if err != nil || uint16(sizes) != ^uint16(sizes>>16) {
		return errors.Join(errDeflate, err)
	}
	// The whole bytes in held go back, and the block is read straight into out.
	f.next, f.in, f.held, f.count = f.next-int64(len(f.in))-int64(f.count/8), nil, 0, 0
	for size := int(uint16(sizes)); size > 0; {
		if f.end >= outFull {
			if err := f.send(); err != nil {
				return err
			}
		}
		n, err := f.from.ReadAt(f.out[f.end:min(f.end+size, outFull)], f.next)
		if err != nil {
			return errors.Join(errDeflate, err)
		}
		f.next, f.end, size = f.next+int64(n), f.end+n, size-n
	}
	return nil
}

// readCodes reads the two codes with which a dynamic block begins.
func (f *inflater) readCodes() error {
	counts, err := f.take(14)
	literals, distances := 257+counts&31, 1+counts>>5&31
	var lengths [288 + 32 + 138]uint8
	for _, symbol := range []int{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15}[:4+counts>>10] {
		length, lengthErr := f.take(3)
		lengths[symbol], err = uint8(length), errors.Join(err, lengthErr)
	}
	if err != nil || !f.distances.build(lengths[:19], lengthMeanings) {
		return errors.Join(errDeflate, err)
	}
	for i := 0; i < literals+distances; {
		m := f.distances.decode(f.held)
		value, err := f.take(m.length() + m.extra())
		if err != nil || m&invalid != 0 || m&repeats != 0 && i == 0 {
			return errors.Join(errDeflate, err)
		}
		length, times := uint8(0), m.base()+value>>m.length()
		if m&literal != 0 {
			length, times = uint8(m.base()), 1
		} else if m&repeats != 0 {
			length = lengths[i-1]
		}
		for ; times > 0; times, i = times-1, i+1 {
			lengths[i] = length
		}
	}
	if !f.literals.build(lengths[:literals], literalMeanings) || !f.distances.build(lengths[literals:][:distances], distanceMeanings) {
		return errDeflate
	}
	return nil
}

func (f *inflater) codedBlock() (err error) {
	for ended := false; !ended && err == nil; {
		switch {
		case len(f.in) < 8:
			err = f.read()
		case f.end >= outFull:
			err = f.send()
		default:
			ended, err = f.decode()
		}
	}
	return err
}

// decode goes on until the block ends, or in or out does. One top-up has enough bits for a match: 15+5+15+13.
func (f *inflater) decode() (ended bool, err error) {
	held, count, in, end := f.held, f.count, f.in, f.end
	for len(in) >= 8 && uint(end) < outFull {
		held, count, in = topUp(held, count, in)
		m := f.literals.decode(held)
		held, count = held>>m.length(), count-m.length()
		if m&literal != 0 {
			f.out[end] = byte(m.base())
			end++
			m = f.literals.table[held%tableSize]
			if m&literal != 0 { // literals come in runs
				held, count, f.out[end] = held>>m.length(), count-m.length(), byte(m.base())
				end++
			}
			continue
		}
		if m&(endOfBlock|invalid) != 0 {
			ended = true
			if m&invalid != 0 {
				err = errDeflate
			}
			break
		}
		stop := end + m.base() + int(held&(1<<m.extra()-1))
		held, count = held>>m.extra(), count-m.extra()
		m = f.distances.decode(held)
		held >>= m.length()
		distance := m.base() + int(held&(1<<m.extra()-1))
		held, count = held>>m.extra(), count-m.length()-m.extra()
		switch {
		case m&invalid != 0 || distance > end:
			return false, errDeflate
		case distance >= 16:
			for ; end < stop; end += 16 {
				*(*[16]byte)(f.out[end : end+16]) = [16]byte(f.out[end-distance : end-distance+16])
			}
		default: // the match overlaps itself, so each copy can be twice as long as the last
			for start := end - distance; end < stop; {
				end += copy(f.out[end:stop], f.out[start:end])
			}
		}
		end = stop
	}
	f.held, f.count, f.in, f.end = held, count, in, end
	return ended, err
}

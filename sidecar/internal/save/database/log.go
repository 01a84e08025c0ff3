package database

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"time"
)

// A write-ahead log is a header and then frames, each a header and a page. It only grows, until all of it is in the
// database. Then a new generation, with a new salt, overwrites it from the start.
const (
	logHeaderSize   = 32
	frameHeaderSize = 24
)

// throughLog copies the database while following its log, and then applies the log to the copy. A checkpoint may write
// pages meanwhile, but only pages of the log. Those of a generation that has ended are read from the database again.
func (c *copier) throughLog(ctx context.Context, log *follower, deadline time.Time) error {
	if log.pageSize != pageSize(readHeader(c.source, HeaderSize)) {
		return ErrPlain
	}
	if err := log.catchUp(); err != nil {
		return err
	}
	if err := c.pass(ctx, log.catchUp); err != nil {
		return err
	}
	for ctx.Err() == nil && time.Now().Before(deadline) {
		salt := log.salt()
		if err := c.readRetired(log); err != nil {
			return err
		}
		if log.salt() != salt {
			continue
		}
		if err := c.applyLog(log); !errors.Is(err, errMoved) {
			return err
		}
		if err := log.catchUp(); err != nil {
			return err
		}
	}
	return errMoved
}

// readRetired reads the pages of past generations, and ends with the follower up to date.
func (c *copier) readRetired(log *follower) error {
	pages := log.retired
	log.retired = map[uint32]bool{}
	if err := c.resize(statusOf(c.source).size); err != nil {
		return err
	}
	for number := range pages {
		page, err := c.read(int64(number-1)*log.pageSize, log.pageSize)
		if err == nil && int64(len(page)) == log.pageSize {
			err = c.put(number, page)
		}
		if err != nil {
			return err
		}
		if delete(pages, number); len(pages)%64 == 0 {
			if err := log.catchUp(); err != nil {
				return err
			}
		}
	}
	return log.catchUp()
}

// applyLog writes the committed frames to the copy. It fails with errMoved if one has been overwritten.
func (c *copier) applyLog(log *follower) error {
	for at := log.start(); at.offset < log.committed.offset; {
		next, valid, err := log.readFrame(at)
		if err != nil {
			return err
		}
		at = next
		if !valid {
			return errMoved
		}
		if number := at.page(); number <= log.committed.databasePages() {
			if err := c.put(number, log.frame[frameHeaderSize:]); err != nil {
				return err
			}
		}
	}
	size := int64(log.committed.databasePages()) * log.pageSize
	if size == 0 {
		return nil
	}
	return c.resize(size)
}

// A follower reads a log as it is written, and knows every page that was in it since it began.
type follower struct {
	file     *os.File
	header   []byte
	pageSize int64
	frame    []byte
	// read and committed are after the last valid frame, and after the last that ends a transaction.
	read, committed position
	// current and retired are the pages of this generation and of earlier ones.
	current, retired map[uint32]bool
}

// A position is a place between two frames.
type position struct {
	offset int64
	// before is the header of the frame that ends there. It is zero, but for the checksum, at the start.
	before [frameHeaderSize]byte
}

func (p position) page() uint32 { return binary.BigEndian.Uint32(p.before[0:]) }

// databasePages is zero unless the frame ends a transaction.
func (p position) databasePages() uint32 { return binary.BigEndian.Uint32(p.before[4:]) }

// followLog returns nil for a log that has no valid header, and so holds nothing.
func followLog(file *os.File) *follower {
	f := &follower{file: file, retired: map[uint32]bool{}}
	if !f.begin(readHeader(file, logHeaderSize)) {
		return nil
	}
	return f
}

func (f *follower) begin(header []byte) bool {
	const magic = 0x377f0682 // its lowest bit gives the checksums' byte order
	f.header, f.pageSize = header, int64(binary.BigEndian.Uint32(header[8:]))
	if binary.BigEndian.Uint32(header)&^1 != magic || !validSize(f.pageSize) ||
		f.sum([8]byte{}, header[:24]) != [8]byte(header[24:]) {
		return false
	}
	f.frame, f.current = make([]byte, frameHeaderSize+f.pageSize), map[uint32]bool{}
	f.read, f.committed = f.start(), f.start()
	return true
}

func (f *follower) salt() [8]byte { return [8]byte(f.header[16:]) }

func (f *follower) start() position {
	p := position{offset: logHeaderSize}
	copy(p.before[16:], f.header[24:])
	return p
}

// catchUp reads the frames that have come since the last call. It fails with errMoved if it may have missed one.
func (f *follower) catchUp() error {
	if err := f.readOn(); err != nil {
		return err
	}
	header := readHeader(f.file, logHeaderSize)
	if !linked(f.file) {
		return errMoved
	}
	if bytes.Equal(header, f.header) {
		return nil
	}
	// The end of the old generation is still there, unless the new one has come that far or the file was cut short.
	if err := f.readOn(); err != nil {
		return err
	}
	uncut := (statusOf(f.file).size-logHeaderSize)%int64(len(f.frame)) == 0
	successor := binary.BigEndian.Uint32(header[16:]) == binary.BigEndian.Uint32(f.header[16:])+1
	if !uncut || !successor || f.read.offset == logHeaderSize || !f.intact(f.read) {
		return errMoved
	}
	maps.Copy(f.retired, f.current)
	if size := f.pageSize; !f.begin(header) || f.pageSize != size {
		return errMoved
	}
	return f.catchUp()
}

// readOn reads the valid frames of this generation.
func (f *follower) readOn() error {
	for {
		next, valid, err := f.readFrame(f.read)
		switch {
		case err != nil:
			return err
		case valid:
			f.read, f.current[next.page()] = next, true
			if next.databasePages() != 0 {
				f.committed = next
			}
		case f.read != f.committed && !f.intact(f.read):
			// Frames that are not committed may be written again, or dropped.
			f.read = f.committed
		default:
			return nil
		}
	}
}

// intact reports whether the frame before a position is the one that was read there.
func (f *follower) intact(p position) bool {
	var header [frameHeaderSize]byte
	_, err := f.file.ReadAt(header[:], p.offset-int64(len(f.frame)))
	return err == nil && header == p.before
}

// readFrame leaves the frame in f.frame. Each frame's checksum continues the one before.
func (f *follower) readFrame(at position) (next position, valid bool, err error) {
	if _, err := f.file.ReadAt(f.frame, at.offset); err != nil {
		return next, false, unlessEnd(err)
	}
	next = position{at.offset + int64(len(f.frame)), [frameHeaderSize]byte(f.frame)}
	return next, [8]byte(f.frame[8:]) == f.salt() && next.page() != 0 &&
		f.sum(f.sum([8]byte(at.before[16:]), f.frame[:8]), f.frame[frameHeaderSize:]) == [8]byte(f.frame[16:]), nil
}

// sum has to keep up with the writer, which it cannot if the race detector checks each word.
//
//go:norace
func (f *follower) sum(previous [8]byte, data []byte) (sum [8]byte) {
	a, b := binary.BigEndian.Uint32(previous[:]), binary.BigEndian.Uint32(previous[4:])
	for bigEndian := f.header[3]&1 == 1; len(data) >= 8; data = data[8:] {
		x, y := binary.LittleEndian.Uint32(data), binary.LittleEndian.Uint32(data[4:])
		if bigEndian {
			x, y = binary.BigEndian.Uint32(data), binary.BigEndian.Uint32(data[4:])
		}
		a += x + b
		b += y + a
	}
	binary.BigEndian.PutUint32(sum[:], a)
	binary.BigEndian.PutUint32(sum[4:], b)
	return sum
}

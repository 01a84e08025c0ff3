package database

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
)

// A rollback journal is made of segments. Each has a header that fills a sector, and then records: a page's number, the
// page as it was before the transaction, and a checksum.
const (
	journalMagic      = "\xd9\xd5\x05\xf9\x20\xa1\x63\xd7"
	journalHeaderSize = 28
)

type segment struct {
	records uint32
	// nonce is drawn anew for each segment.
	nonce                       uint32
	pages, sectorSize, pageSize int64
}

func parseSegment(header []byte) (s segment, valid bool) {
	word := func(at int) uint32 { return binary.BigEndian.Uint32(header[at:]) }
	s = segment{word(8), word(12), int64(word(16)), int64(word(20)), int64(word(24))}
	return s, bytes.HasPrefix(header, []byte(journalMagic)) && validSize(s.pageSize) && s.sectorSize >= journalHeaderSize
}

// hot reports whether a journal belongs to a transaction that may have written to the database.
func hot(header []byte) bool {
	_, valid := parseSegment(header)
	return valid
}

// throughJournal copies the database while one transaction is in flight, or was abandoned, and undoes it in the copy.
// A page is in the journal before it changes, so a journal that is read last covers whatever the pass saw change.
func (c *copier) throughJournal(ctx context.Context, journal *os.File, header []byte) error {
	first, _ := parseSegment(header)
	inFlight := func() error {
		now, valid := parseSegment(readHeader(journal, journalHeaderSize))
		if !valid || now.nonce != first.nonce || !linked(journal) {
			return errMoved
		}
		return nil
	}
	if err := c.pass(ctx, inFlight); err != nil {
		return err
	}
	if err := errors.Join(c.rollBack(ctx, journal, first), inFlight()); err != nil {
		return err
	}
	// A transaction only removes pages that it has put in the journal.
	if first.pages*first.pageSize > statusOf(c.target).size+statusOf(journal).size {
		return ErrPlain
	}
	return c.resize(first.pages * first.pageSize)
}

// rollBack stops at the first thing that is not valid, as SQLite does: that is where the journal ends.
func (c *copier) rollBack(ctx context.Context, journal *os.File, first segment) error {
	header, record := make([]byte, journalHeaderSize), make([]byte, 4+first.pageSize+4)
	page := record[4 : 4+first.pageSize]
	for offset := int64(0); ; offset = (offset + first.sectorSize - 1) / first.sectorSize * first.sectorSize {
		if _, err := journal.ReadAt(header, offset); err != nil {
			return unlessEnd(err)
		}
		s, valid := parseSegment(header)
		if !valid {
			return nil
		}
		offset += first.sectorSize
		// A writer that does not sync gives the largest count, for "all that follow".
		for range s.records {
			if _, err := journal.ReadAt(record, offset); err != nil {
				return unlessEnd(err)
			}
			offset += int64(len(record))
			number := binary.BigEndian.Uint32(record)
			if number == 0 || binary.BigEndian.Uint32(record[4+first.pageSize:]) != recordSum(s.nonce, page) {
				return nil
			}
			if int64(number) > first.pages {
				continue
			}
			if err := errors.Join(context.Cause(ctx), c.put(number, page)); err != nil {
				return err
			}
		}
	}
}

func recordSum(nonce uint32, page []byte) uint32 {
	for i := len(page) - 200; i > 0; i -= 200 {
		nonce += uint32(page[i])
	}
	return nonce
}

func unlessEnd(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

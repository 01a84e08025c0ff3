// Package database copies a SQLite database that others may be writing to.
//
// It does not go through SQLite, whose readers take locks that fail a writer with no busy timeout, make files beside
// the database, and are not seen by a writer on the other side of the overlay. It only reads, and then checks that
// what it read belongs to one moment, by the rules of https://www.sqlite.org/fileformat2.html:
//
//   - With a write-ahead log, only pages that are in the log change. See [copier.throughLog].
//   - With a hot journal, only pages that are in the journal change. See [copier.throughJournal].
//   - With neither, nothing may change. See [copier.whileQuiet].
//
// No page is interpreted, and each keeps its place. So damage within pages is copied as it is, and two copies of one
// database share most of their bytes.
package database

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// HeaderSize is how much of a file [Is] needs.
const HeaderSize = 100

var (
	// ErrPlain means that a file is at rest, or is no database that can be followed. It is to be saved byte for byte,
	// and so are its companions.
	ErrPlain = errors.New("it is not a database in use")
	// ErrBusy means that no moment could be caught. The file's bytes are not a database, and are not to be saved.
	ErrBusy = errors.New("it changes faster than it can be copied")
)

// Is reports whether a file that begins with these bytes is a SQLite database.
func Is(header []byte) bool { return pageSize(header) != 0 }

// pageSize returns zero unless the header is valid.
func pageSize(header []byte) int64 {
	if len(header) < HeaderSize || !bytes.HasPrefix(header, []byte("SQLite format 3\x00")) {
		return 0
	}
	size := int64(binary.BigEndian.Uint16(header[16:]))
	if size == 1 {
		size = 1 << 16
	}
	if !validSize(size) {
		return 0
	}
	return size
}

func validSize(size int64) bool { return size >= 512 && size <= 1<<16 && size&(size-1) == 0 }

const journalSuffix, logSuffix = "-journal", "-wal"

// Companions returns the paths of the files that SQLite may keep beside a database. A copy takes their place: restored
// beside it, they would damage it.
func Companions(path string) []string {
	return []string{path + journalSuffix, path + "-shm", path + logSuffix}
}

// Of returns the database that a file of this name would be a companion of, or "".
func Of(path string) string {
	for _, suffix := range Companions("") {
		if database, found := strings.CutSuffix(path, suffix); found {
			return database
		}
	}
	return ""
}

// A Stamp is the status of a database and its companions. Plain copies of those files fit together if the stamps from
// before and after them are equal.
type Stamp struct{ database, journal, log status }

// StampOf takes a file that is missing as a state like any other.
func StampOf(path string) Stamp {
	return Stamp{statusAt(path), statusAt(path + journalSuffix), statusAt(path + logSuffix)}
}

type status struct {
	inode       uint64
	size, ctime int64
}

func statusAt(path string) status {
	var st unix.Stat_t
	if unix.Lstat(path, &st) != nil {
		return status{}
	}
	return status{st.Ino, st.Size, st.Ctim.Nano()}
}

func statusOf(f *os.File) status {
	var st unix.Stat_t
	if unix.Fstat(int(f.Fd()), &st) != nil {
		return status{}
	}
	return status{st.Ino, st.Size, st.Ctim.Nano()}
}

// Copy returns the database at path with every transaction that was committed before the call, and no part of any
// that was not committed. The copy is a file in dir that has no name.
//
// InUse says that the database is known to be open for writing, or to have changed while it was read. Without that or
// a lock on it, it is at rest, and the error is [ErrPlain].
func Copy(ctx context.Context, path, dir string, inUse bool) (*os.File, error) {
	copied, err := copyInto(ctx, path, dir, inUse)
	if err != nil {
		return nil, fmt.Errorf("copy database %q: %w", path, err)
	}
	return copied, nil
}

func copyInto(ctx context.Context, path, dir string, inUse bool) (*os.File, error) {
	source, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	if !Is(readHeader(source, HeaderSize)) || !inUse && !lockedByOthers(source, unix.F_WRLCK) {
		return nil, ErrPlain
	}
	target, err := os.CreateTemp(dir, "database-")
	if err != nil {
		return nil, err
	}
	c := &copier{path: path, replica: newReplica(source, target)}
	if err := errors.Join(c.run(ctx), os.Remove(target.Name())); err != nil {
		return nil, errors.Join(err, target.Close())
	}
	return target, nil
}

// A copier makes one copy, in as many attempts as it takes.
type copier struct {
	path string
	*replica
	// guessAfter is when the copier stops waiting for a writer that keeps no journal to give up its lock.
	guessAfter time.Time
}

// errMoved ends an attempt that a writer has overtaken.
var errMoved = errors.New("the database changed")

// patience is how long the attempts go on, beyond the time that the database's size calls for.
var patience = 2 * time.Second

func (c *copier) run(ctx context.Context) error {
	const slowRead = 20 << 20 // bytes a second
	c.guessAfter = time.Now().Add(patience / 8)
	size := statusOf(c.source).size + statusAt(c.path+logSuffix).size
	deadline := time.Now().Add(patience + time.Duration(size/slowRead)*time.Second)
	for {
		if err := c.attempt(ctx, deadline); !errors.Is(err, errMoved) {
			return err
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return ErrBusy
		}
		time.Sleep(100 * time.Microsecond)
	}
}

func (c *copier) attempt(ctx context.Context, deadline time.Time) error {
	// This comes first: that there is no journal or log says something only about what is read afterwards.
	before := c.glance()
	if pageSize(before.header[:]) == 0 {
		return ErrPlain
	}
	journal, err := openCompanion(c.path + journalSuffix)
	if err != nil {
		return err
	}
	if journal != nil {
		defer journal.Close()
		if header := readHeader(journal, journalHeaderSize); hot(header) {
			return c.throughJournal(ctx, journal, header)
		}
	}
	file, err := openCompanion(c.path + logSuffix)
	if err != nil {
		return err
	}
	if file != nil {
		defer file.Close()
		if log := followLog(file); log != nil {
			return c.throughLog(ctx, log, deadline)
		}
	}
	return c.whileQuiet(ctx, before, journal != nil || file != nil)
}

var errNotRegular = errors.New("not a regular file")

func openRegular(path string) (*os.File, error) {
	// A named pipe would notice being opened.
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errNotRegular
	}
	return os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

// openCompanion returns nil if there is none.
func openCompanion(path string) (*os.File, error) {
	f, err := openRegular(path)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, errNotRegular) || errors.Is(err, unix.ENAMETOOLONG) {
		return nil, nil
	}
	return f, err
}

// readHeader fills with zeros what it cannot read, which makes no valid header.
func readHeader(f *os.File, size int) []byte {
	header := make([]byte, size)
	if _, err := f.ReadAt(header, 0); err != nil {
		clear(header)
	}
	return header
}

// linked reports whether a file still has the name by which it was opened.
func linked(f *os.File) bool { return statusAt(f.Name()).inode == statusOf(f).inode }

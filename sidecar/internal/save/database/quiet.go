package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/mattn/go-sqlite3"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/overlay"
)

// A glance is what shows that the database has been written to. Its header counts the commits, except with a log or in
// exclusive locking mode.
type glance struct {
	status
	header [HeaderSize]byte
	// racy means that the file changed within the clock's current tick, and could do so again under the same time.
	racy bool
}

func (c *copier) glance() glance {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // the clock that files go by; every kernel has it
	g := glance{status: statusOf(c.source), header: [HeaderSize]byte(readHeader(c.source, HeaderSize))}
	age := time.Duration(now.Nano() - g.ctime)
	wholeSeconds := g.ctime%int64(time.Second) == 0
	g.racy = age > -time.Second && (age <= 0 || wholeSeconds && age < 2*time.Second)
	return g
}

// whileQuiet copies a database that had no transaction in a journal or a log after the glance, provided that nothing
// writes to it. Journaled says that there was such a file, if an empty one.
func (c *copier) whileQuiet(ctx context.Context, before glance, journaled bool) error {
	locked := writeLocked(c.source)
	const withLog = 2
	if counted := before.header[18] != withLog && !locked; before.racy && !counted {
		return errMoved
	}
	// With journal_mode OFF or MEMORY, only the lock shows a transaction that is half written.
	unproven := locked && !journaled
	if unproven && time.Now().Before(c.guessAfter) {
		return errMoved
	}
	err := c.pass(ctx, func() error {
		if before.racy && statusAt(c.path+journalSuffix).size > 0 && writeLocked(c.source) {
			return errMoved
		}
		if now := c.glance(); now.status != before.status || now.header != before.header {
			return errMoved
		}
		return nil
	})
	if err != nil || !unproven {
		return err
	}
	// In exclusive locking mode the lock never goes, so SQLite's own check is all that there is to go by.
	return checkIntegrity(ctx, c.target.Name())
}

// checkIntegrity fails with errMoved on a finding. A database that needs its program's extensions cannot be checked.
func checkIntegrity(ctx context.Context, path string) error {
	db, err := sql.Open("sqlite3", (&url.URL{Scheme: "file", Path: path, RawQuery: "mode=ro&immutable=1"}).String())
	if err != nil {
		return err
	}
	defer db.Close()
	var verdict string
	err = db.QueryRowContext(ctx, "PRAGMA integrity_check(1)").Scan(&verdict)
	failure, fromSQLite := errors.AsType[sqlite3.Error](err)
	switch {
	case err == nil && verdict == "ok", fromSQLite && failure.Code == sqlite3.ErrError:
		return nil
	case err == nil, fromSQLite && failure.Code == sqlite3.ErrCorrupt:
		return errMoved
	}
	return fmt.Errorf("check the copy: %w", err)
}

// SQLite's readers share a lock on these bytes. A writer has it alone from its first write to its last.
const sharedFirst, sharedSize = 1<<30 + 2, 510

// lockedByOthers asks whether a lock of this type would be refused, and takes none.
func lockedByOthers(f *os.File, lockType int16) bool {
	lock := unix.Flock_t{Type: lockType, Start: sharedFirst, Len: sharedSize}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// beneathOverlay is a variable for the tests.
var beneathOverlay = overlay.Entered

func writeLocked(f *os.File) bool {
	if !beneathOverlay() {
		return lockedByOthers(f, unix.F_RDLCK)
	}
	// The agent's locks are on the overlay's inode, which has the same number. The kernel's table is slower to ask.
	// Its lines end in "WRITE pid major:minor:inode first last".
	table, _ := os.ReadFile("/proc/locks")
	inode, last := ":"+strconv.FormatUint(statusOf(f).inode, 10), strconv.Itoa(sharedFirst+sharedSize-1)
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if n := len(fields); n >= 5 && fields[n-5] == "WRITE" && strings.HasSuffix(fields[n-3], inode) && fields[n-1] == last {
			return true
		}
	}
	return false
}

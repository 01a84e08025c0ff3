package session

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
)

// The names in the state directory.
const (
	lockFile    = "lock"
	journalFile = "journal.db"
	stateFile   = "state.db"
	reposDir    = "repos"
	tempDir     = "tmp"
	mirrorsDir  = "tmp/verified"
	cookieDir   = "barriers"
	replacedDir = "replaced"
	vaultDir    = "rewound"
	stageDir    = "filling"
	waitingDir  = "waiting"
)

const trimAfter = 2 * time.Second

// stateDir is a state directory that this process has to itself, with its two databases.
type stateDir struct {
	dir     string
	state   *journal.State
	journal *journal.Journal
	// journalLost means that the journal has been lost since the last snapshot's files were recorded.
	journalLost atomic.Bool
	// trim returns memory to the system once the work has stopped, since a sidecar may then idle for hours.
	trim *time.Timer

	// used means that there has been work since the directory was last measured.
	used                atomic.Bool
	measuring           sync.Mutex
	allBytes, copyBytes int64

	repairing sync.Mutex
	held      *os.File
}

// openStateDir returns a directory that must be closed, even with an error. The notice is of a damaged journal.
func openStateDir(dir string) (d *stateDir, notice string, err error) {
	d = &stateDir{dir: dir, trim: time.AfterFunc(trimAfter, trimHeap)}
	if err := d.take(); err != nil {
		return d, "", err
	}
	d.used.Store(true)
	err = d.withReserve(func() (err error) {
		if d.journal == nil {
			d.journal, notice, err = journal.Open(d.path(journalFile))
		}
		if err == nil {
			d.state, err = journal.OpenState(d.path(stateFile))
		}
		return err
	})
	return d, notice, explainState(err)
}

func explainState(err error) error {
	switch {
	case errors.Is(err, journal.ErrNewer):
		return api.Errorf(api.CodeNewerFormat, "%w", err).WithHint("upgrade tuck")
	case err != nil && !journal.Full(err):
		return api.Errorf(api.CodeStateUnwritable, "%w", err).
			WithHint("if it is damaged, move it away, and run `tuck save --adopt` to own the session again")
	}
	return err
}

func (d *stateDir) path(name string) string { return filepath.Join(d.dir, name) }

func (d *stateDir) take() error {
	err := os.MkdirAll(d.dir, 0o700)
	var lock *os.File
	if err == nil {
		lock, err = os.OpenFile(d.path(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		if errors.Is(err, syscall.ENOSPC) {
			return err
		}
		return api.Errorf(api.CodeStateUnwritable, "use the state directory %q: %w", d.dir, err).
			WithHint("name a directory that this user can write, with --state")
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = lock.Close()
		return api.Errorf(api.CodeStateLocked, "another tuck is using the state directory %q: %w", d.dir, err).
			WithHint("stop it, or wait for it to finish")
	}
	if d.held != nil {
		_ = d.held.Close()
	}
	d.held = lock
	return errors.Join(os.RemoveAll(d.path(tempDir)), os.RemoveAll(d.path(cookieDir)))
}

// StateIsFree reports whether no process has a state directory locked.
func StateIsFree(dir string) bool {
	lock, err := os.OpenFile(filepath.Join(dir, lockFile), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return true
	}
	defer lock.Close()
	return unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil
}

// repair puts back what is missing of the state directory, which may have been deleted.
func (d *stateDir) repair() error {
	d.repairing.Lock()
	defer d.repairing.Unlock()
	locked, _ := d.held.Stat()
	if now, err := os.Stat(d.path(lockFile)); err != nil || !os.SameFile(locked, now) {
		if err := d.take(); err != nil {
			return err
		}
	}
	if _, err := os.Stat(d.path(journalFile)); err != nil {
		d.journalLost.Store(true)
	}
	return errors.Join(os.MkdirAll(d.path(mirrorsDir), 0o700), os.MkdirAll(d.path(reposDir), 0o700), d.state.Reopen(), d.journal.Reopen())
}

func (d *stateDir) close() (err error) {
	d.trim.Stop()
	if d.journal != nil {
		_ = d.journal.Close() // what it could not write costs a sweep
	}
	if d.state != nil {
		err = d.state.Close()
	}
	if d.held != nil {
		err = errors.Join(err, os.RemoveAll(d.path(tempDir)), d.held.Close())
	}
	return err
}

func (d *stateDir) repairWithReserve() error {
	err := d.repair()
	if d.spendReserve(err) {
		err = d.repair()
	}
	return explain(err)
}

// use readies the directory for the work under a lock that has just been taken. It returns the function that ends the work
// and gives the lock up. After an error, the lock has been given up.
func (d *stateDir) use(unlock func()) (end func(), err error) {
	if err := d.repairWithReserve(); err != nil {
		unlock()
		return nil, err
	}
	d.trim.Stop()
	return func() {
		d.trim.Reset(trimAfter)
		d.used.Store(true)
		unlock()
	}, nil
}

// Package session saves, verifies and restores one session's snapshots.
//
// Only the session's owner moves its head. A VM owns a session if it saved the first snapshot, restored it or adopted
// it, and the head has not moved without it since. Any other writer saves to a side line. Marks are acknowledged only
// once a snapshot that covers them is stored.
package session

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"filippo.io/age"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/budget"
	"github.com/tuck/tuck/sidecar/internal/capture"
	"github.com/tuck/tuck/sidecar/internal/carry"
	"github.com/tuck/tuck/sidecar/internal/layout"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/track"
	"github.com/tuck/tuck/sidecar/internal/warm"
)

// Options describes a session. Paths are absolute.
type Options struct {
	Name, Workspace, Home, State string
	ExtraRoots                   []string
	Store                        store.Store
	// StoreName is the store's location, which tells stores apart.
	StoreName string
	// Private are paths that are never saved or overwritten.
	Private []string
	// Identities decrypt snapshots, and the first encrypts them.
	Identities                     []age.Identity
	Rules                          *exclude.Rules
	MaxFile, MaxTotal, MaxOptional int64
	SelfContained                  bool
	// AllowClear lets a save with no identity add to an encrypted session.
	AllowClear bool
	// Keep is how many snapshots are retained, besides those of the last Turns turns.
	Keep, Turns int
	Warm        warm.Settings

	// waiting are labels for a reader to add to the store's.
	waiting map[string][]snapshot.Label
}

func (o Options) line() *snapshot.Line { return snapshot.Main(o.Store, o.Identities, o.Name) }

func (o Options) places() mirror.Places {
	return mirror.Places{Workspace: o.Workspace, Home: o.Home, ExtraRoots: o.ExtraRoots}
}

func (o Options) roots() []snapshot.Root {
	roots := []snapshot.Root{{Kind: snapshot.Workspace, Path: api.Path(o.Workspace)}}
	add := func(kind snapshot.RootKind, path string) {
		if path != "" && !slices.ContainsFunc(roots, func(r snapshot.Root) bool { return string(r.Path) == path }) {
			roots = append(roots, snapshot.Root{Kind: kind, Path: api.Path(path)})
		}
	}
	add(snapshot.Home, o.Home)
	for _, path := range o.ExtraRoots {
		add(snapshot.Extra, path)
	}
	return roots
}

func (s *Session) newCapturer() *capture.Capturer {
	o := s.options
	return capture.New(capture.Options{
		Settings: layout.Settings{Roots: o.roots(), Home: o.Home, Private: o.Private, Rules: o.locateRules, Watcher: s.tracker},
		Limits:   budget.Limits{File: o.MaxFile, Total: o.MaxTotal, Optional: o.MaxOptional},
		Keys:     o.Identities, SelfContained: o.SelfContained,
		Dir: s.path(reposDir), TempDir: s.path(tempDir), Journal: s.journal, Answered: s.tracker.ExpectSave,
	})
}

// WithProgress returns a context under which long work is reported.
func WithProgress(ctx context.Context, report func(api.Progress)) context.Context {
	return progress.With(ctx, report)
}

// The names in the state directory.
const (
	lockFile    = "lock"
	journalFile = "journal.db"
	stateFile   = "state.db"
	reposDir    = "repos"
	tempDir     = "tmp"
	shelfDir    = "tmp/verified"
	cookieDir   = "barriers"
	replacedDir = "replaced"
)

const trimAfter = 2 * time.Second

// Session is a session with its state directory. It is safe for concurrent use.
//
// It has two locks that can be held for long, and each is a channel, so that waiting for it can be given up. The store
// lock is for work with the store, and comes first. The disk lock is for the capturer, and never waits for a network.
type Session struct {
	options Options
	state   *journal.State
	journal *journal.Journal
	tracker *track.Tracker
	carrier *carry.Carrier
	queue   queue
	// trim returns memory to the system once the work has stopped, since a sidecar may then idle for hours.
	trim         *time.Timer
	settling     sync.WaitGroup
	stopSettling func()
	// keeper works outside the store lock, for one caller at a time.
	keeper warm.Keeper
	// expectedStart is the token of the last turn's start that this process was asked to capture.
	expectedStart atomic.Pointer[string]

	diskLock chan struct{}
	capturer *capture.Capturer

	storeLock chan struct{}
	main      *snapshot.Line
	side      *snapshot.Line
	claim     claim
	last      last
	// labels are kept apart from the claim, which a restore replaces.
	labels labelBook
	pins   pinBook
	// sent is nil until it is first needed. Learned is the capture that the journal last learned from.
	sent    []journal.Sent
	learned capture.Stored
	shelf   mirror.Shelf

	mending sync.Mutex
	lock    *os.File
	// forgetful means that the journal has been lost since the last snapshot's files were recorded.
	forgetful atomic.Bool

	ordering sync.Mutex
	order    *releaseOrder

	mu         sync.Mutex
	transcript string
	fenced     bool
	newest     *api.Snapshot
	// works has the fingerprints of the snapshots that this process made.
	works map[string]string
	// notices are warnings for the next save.
	notices []string
}

// Open takes the state directory, which it creates if need be. It makes no request to the store.
func Open(options Options) (*Session, error) {
	s := &Session{
		options: options, storeLock: make(chan struct{}, 1), diskLock: make(chan struct{}, 1), stopSettling: func() {},
		main: options.line(), works: map[string]string{},
	}
	s.options.Private = append(slices.Clone(options.Private), options.State)
	s.shelf = mirror.Shelf{Dir: s.path(shelfDir), Places: options.places(), Versions: map[string]string{}}
	s.trim = time.AfterFunc(trimAfter, func() {
		runtime.GC() // what is in a sync.Pool outlasts one collection
		debug.FreeOSMemory()
	})
	if err := s.open(); err != nil {
		return nil, errors.Join(explain(err), s.Close())
	}
	s.tracker = track.New(track.Options{Workspace: options.Workspace, Private: s.options.Private, CookieDir: s.path(cookieDir), Journal: s.journal})
	s.capturer, s.carrier = s.newCapturer(), s.newCarrier()
	return s, nil
}

func (s *Session) path(name string) string { return filepath.Join(s.options.State, name) }

func (s *Session) open() (err error) {
	if err := s.takeDirectory(); err != nil {
		return err
	}
	var setAside string
	if s.journal, setAside, err = journal.Open(s.path(journalFile)); setAside != "" {
		s.notices = append(s.notices, setAside)
	}
	if err == nil {
		s.state, err = journal.OpenState(s.path(stateFile))
	}
	if err == nil {
		_, err = s.state.Get(s.claimKey(), &s.claim)
	}
	if err == nil {
		_, err = s.state.Get(s.labelsKey(), &s.labels)
	}
	if err == nil {
		_, err = s.state.Get(s.pinsKey(), &s.pins)
	}
	if err == nil {
		_, err = s.state.Get(s.orderKey(), &s.order)
	}
	switch {
	case errors.Is(err, journal.ErrNewer):
		return api.Errorf(api.CodeNewerFormat, "%w", err).WithHint("upgrade tuck")
	case err != nil && !journal.Full(err):
		return api.Errorf(api.CodeStateUnwritable, "%w", err).
			WithHint("if it is damaged, move it away, and run `tuck save --adopt` to own the session again")
	}
	return err
}

func (s *Session) takeDirectory() error {
	err := os.MkdirAll(s.options.State, 0o700)
	var lock *os.File
	if err == nil {
		lock, err = os.OpenFile(s.path(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		if errors.Is(err, syscall.ENOSPC) {
			return err
		}
		return api.Errorf(api.CodeStateUnwritable, "use the state directory %q: %w", s.options.State, err).
			WithHint("name a directory that this user can write, with --state")
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = lock.Close()
		return api.Errorf(api.CodeStateLocked, "another tuck is using the state directory %q: %w", s.options.State, err).
			WithHint("stop it, or wait for it to finish")
	}
	if s.lock != nil {
		_ = s.lock.Close()
	}
	s.lock = lock
	return errors.Join(os.RemoveAll(s.path(tempDir)), os.RemoveAll(s.path(cookieDir)))
}

// mendDirectory puts back what is missing of the state directory, which may have been deleted.
func (s *Session) mendDirectory() error {
	s.mending.Lock()
	defer s.mending.Unlock()
	held, _ := s.lock.Stat()
	if now, err := os.Stat(s.path(lockFile)); err != nil || !os.SameFile(held, now) {
		if err := s.takeDirectory(); err != nil {
			return err
		}
	}
	if _, err := os.Stat(s.path(journalFile)); err != nil {
		s.forgetful.Store(true)
	}
	return errors.Join(os.MkdirAll(s.path(shelfDir), 0o700), os.MkdirAll(s.path(reposDir), 0o700), s.state.Reopen(), s.journal.Reopen())
}

// take waits for one of the two locks, and returns the function that gives it up.
func (s *Session) take(ctx context.Context, lock chan struct{}) (release func(), err error) {
	select {
	case lock <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if err := s.mendDirectory(); err != nil {
		<-lock
		return nil, explain(err)
	}
	s.trim.Stop()
	if lock == s.storeLock {
		s.obeyOrder()
	}
	return func() {
		if lock == s.storeLock {
			s.queue.setBase(s.base())
		}
		s.trim.Reset(trimAfter)
		<-lock
	}, nil
}

// atStore does work under the store lock, and gives its error a code.
func atStore[Result any](ctx context.Context, s *Session, work func() (Result, error)) (result Result, err error) {
	release, err := s.take(ctx, s.storeLock)
	if err != nil {
		return result, err
	}
	defer release()
	result, err = work()
	return result, explain(err)
}

// Close stops watching, and gives up the state directory.
func (s *Session) Close() (err error) {
	if s.tracker != nil {
		s.stopSettling()
		s.settling.Wait()
		s.carrier.Stop()
		s.capturer.Close()
		s.tracker.Stop()
		s.queue.trim(0)
	}
	s.trim.Stop()
	if s.journal != nil {
		_ = s.journal.Close() // what it could not write costs a sweep
	}
	if s.state != nil {
		err = s.state.Close()
	}
	if s.lock != nil {
		err = errors.Join(err, os.RemoveAll(s.path(tempDir)), s.lock.Close())
	}
	return err
}

// Options returns what the session was opened with.
func (s *Session) Options() Options { return s.options }

// State returns the database of what cannot be rebuilt. The keys that start with "session/" are taken.
func (s *Session) State() *journal.State { return s.state }

// SetTranscript says where the chat is, for later snapshots to record.
func (s *Session) SetTranscript(location string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.transcript = location
}

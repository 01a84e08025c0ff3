// Package session saves, verifies and restores one session's snapshots.
//
// Only the session's owner moves its head. A VM owns a session if it saved the first snapshot, restored it or adopted
// it, and the head has not moved without it since. Any other writer saves to a side line. Marks are acknowledged only
// once a snapshot that covers them is stored.
package session

import (
	"context"
	"errors"
	"slices"

	"filippo.io/age"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/scan/track"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/warm"
)

// Options describes a session. Paths are absolute.
type Options struct {
	Name, Workspace, Home, State string
	ExtraRoots                   []string
	// Archives are where the agents keep their conversations.
	Archives []agent.Archive
	// DerivedName means that the session is named after the workspace's path. LocalStore means that the store will be lost
	// with this machine.
	DerivedName, LocalStore bool
	Store                   store.Store
	// StoreName is the store's location, which tells stores apart.
	StoreName string
	// Private are paths that are never saved or overwritten.
	Private []string
	// Identities decrypt snapshots, and the first encrypts them.
	Identities []age.Identity
	Rules      *exclude.Rules
	// Limits are the operator's, and hold for every save. Budget holds for all but the full ones.
	Limits, Budget budget.Limits
	SelfContained  bool
	// AllowClear lets a save with no identity start a session in a bucket, or add to an encrypted one.
	AllowClear bool
	// Keep is how many snapshots are retained, besides those of the last Turns turns.
	Keep, Turns int
	Warm        warm.Settings

	// waiting are labels for a reader to add to the store's.
	waiting map[string][]snapshot.Label
}

func (o Options) line() *snapshot.Line { return snapshot.Main(o.Store, o.Identities, o.Name) }

func (o Options) places() mirror.Places {
	return mirror.Places{Workspace: o.Workspace, Home: o.Home, ExtraRoots: o.ExtraRoots, Archives: o.Archives}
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

// WithProgress returns a context under which long work is reported.
func WithProgress(ctx context.Context, report func(api.Progress)) context.Context {
	return progress.With(ctx, report)
}

// Session is a session with its state directory. It is safe for concurrent use.
//
// It joins two sides, each with a lock of its own. The publisher's comes first, and is held across requests to the store.
// The disk's is held across those only by a rewind or a fill, while it changes the files.
type Session struct {
	*stateDir
	*disk
	*publisher
	options Options
	tracker *track.Tracker
	// shelf is used under the publisher's lock. The keeper works outside it, for one caller at a time.
	shelf  mirror.Shelf
	keeper warm.Keeper
}

// Open takes the state directory, which it creates if need be. It makes no request to the store.
func Open(options Options) (*Session, error) {
	dir, notice, err := openStateDir(options.State)
	if err != nil {
		return nil, errors.Join(explain(err), dir.close())
	}
	options.Private = append(slices.Clone(options.Private), options.State)
	s := &Session{stateDir: dir, options: options}
	s.shelf = mirror.Shelf{Dir: dir.path(shelfDir), Places: options.places(), Versions: map[string]string{}}
	s.tracker = track.New(track.Options{Workspace: options.Workspace, Private: options.Private, CookieDir: dir.path(cookieDir), Journal: dir.journal})
	kept, err := loadKept(options, dir.state)
	if err != nil {
		return nil, errors.Join(explain(explainState(err)), dir.close())
	}
	s.disk = newDisk(options, dir, s.tracker, kept)
	if s.publisher, err = newPublisher(options, dir, s.tracker, s.tidyAtDisk); err != nil {
		return nil, errors.Join(explain(explainState(err)), dir.close())
	}
	if notice != "" {
		s.notify(notice)
	}
	return s, nil
}

// Close stops watching, and gives up the state directory.
func (s *Session) Close() error {
	s.stopSettling()
	s.settling.Wait()
	s.carrier.Stop()
	s.capturer.Close()
	s.tracker.Stop()
	s.queue.trim(0)
	return s.close()
}

// Options returns what the session was opened with.
func (s *Session) Options() Options { return s.options }

// State returns the database of what cannot be rebuilt. The keys that start with "session/" are taken.
func (s *Session) State() *journal.State { return s.state }

// Status is what is known without looking at the disk or the store.
type Status struct {
	track.Status
	Fenced bool
	// Last is the newest snapshot that this process made, found unchanged or restored.
	Last *api.Snapshot
	// Pending is what that snapshot left to be uploaded.
	Pending api.Skipped
	// StoreBytes is what the session took in the store at that time.
	StoreBytes int64
}

// Status never waits for a save.
func (s *Session) Status() Status {
	status := Status{Status: s.tracker.Status()}
	s.mu.Lock()
	defer s.mu.Unlock()
	status.Fenced, status.Last, status.Pending, status.StoreBytes = s.fenced, s.newest, s.pending, s.storeBytes
	return status
}

// holdStill takes both locks, with no draft waiting. So whatever is stored later is captured later.
func (s *Session) holdStill(ctx context.Context) (release func(), err error) {
	releaseStore, err := s.lockStore(ctx)
	if err != nil {
		return nil, err
	}
	_ = s.publishThrough(ctx, nil) // their own saves hear of a failure
	releaseDisk, err := s.acquire(ctx, s.diskLock)
	if err != nil {
		releaseStore()
		return nil, err
	}
	s.queue.trim(0)
	return func() {
		releaseDisk()
		releaseStore()
	}, nil
}

// Package session joins the parts that save and restore one workspace.
//
// A save captures the [Disk], hands the capture to the publisher, and acknowledges to the disk's tracker what the receipt
// covers. So a change counts as saved only once a stored snapshot holds it. A wake and a rewind are carried out by their own
// packages, and the session keeps saves out of their way.
//
// There are two locks. The publisher's is taken first, and is held across requests to the store. The disk's is held across
// such requests only while a rewind or a fill changes the files.
package session

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"time"

	"filippo.io/age"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/scan/kept"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/wake"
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

	// Log, if not nil, gets a line for each save. OnSave, if not nil, is called after each.
	Log    *slog.Logger
	OnSave func(saved api.Saved, took time.Duration, err error)

	// own is what a sidecar knows of the turns and the store may not, and fenced means that the store's are another machine's.
	own    publish.Labels
	fenced bool
}

func (o Options) sessions() mirror.Sessions {
	return mirror.Sessions{Store: o.Store, Location: o.StoreName, Keys: o.Identities}
}

// rules returns the rules as this machine's links now place them.
func (o Options) rules() *exclude.Rules {
	return kept.Options{Places: o.places(), Rules: o.Rules}.Locate(nil, nil)
}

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

// Session is one workspace's session, with its state directory locked. It is safe for concurrent use.
type Session struct {
	// summed has the ends of the turns that storeTimeline has last tried to sum up, so that it tries each once.
	summed map[string]bool

	Disk      *Disk
	Publisher *publish.Publisher

	options Options
	dir     *stateDir
	// The waker and the mirrors are used under the publisher's lock. The caches go up outside it, for one caller at a time.
	waker    *wake.Waker
	mirrors  mirror.Cache
	caches   warm.Uploader
	outcomes outcomes
}

// Open locks the state directory, which it creates if need be. It makes no request to the store.
func Open(o Options) (*Session, error) {
	dir, notice, err := openStateDir(o.State)
	if err != nil {
		return nil, errors.Join(explain(err), dir.close())
	}
	o.Private, o.Log = append(slices.Clone(o.Private), o.State), cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	s := &Session{options: o, dir: dir, mirrors: mirror.Cache{Dir: dir.path(mirrorsDir), Places: o.places(), Versions: map[string]string{}}}
	var publishErr error
	s.Publisher, publishErr = publish.New(publish.Options{
		Session: o.Name, Store: o.Store, Location: o.StoreName, Keys: o.Identities, AllowClear: o.AllowClear, DerivedName: o.DerivedName,
		Keep: o.Keep, Turns: o.Turns, MaxFile: o.Limits.File, State: dir.state, Journal: dir.journal, TempDir: dir.path(tempDir), WaitingDir: dir.path(waitingDir),
	})
	s.Disk, err = newDisk(o, dir)
	if err = errors.Join(publishErr, err); err != nil {
		return nil, errors.Join(explain(explainState(err)), dir.close())
	}
	s.waker = &wake.Waker{
		Session: o.Name, Sessions: o.sessions(), Publisher: s.Publisher, Mirrors: &s.mirrors, Kept: s.Disk.Kept, StageDir: dir.path(stageDir), DerivedName: o.DerivedName,
		Target: restore.Options{Places: o.places(), Private: o.Private, Rules: o.Rules, Replaced: dir.path(replacedDir), Journal: dir.journal, Temp: dir.path(tempDir)},
	}
	if notice != "" {
		s.outcomes.notify(notice)
	}
	return s, nil
}

// Close stops watching, and unlocks the state directory.
func (s *Session) Close() error {
	s.Disk.stopSettling()
	s.Publisher.Close()
	s.Disk.capturer.Close()
	s.Disk.tracker.Stop()
	return s.dir.close()
}

// Options returns what the session was opened with.
func (s *Session) Options() Options { return s.options }

// State returns the database of what cannot be rebuilt. The keys that start with "session/" are taken.
func (s *Session) State() *journal.State { return s.dir.state }

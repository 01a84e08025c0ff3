// Package publish stores captures as a session's snapshots. It takes an [Upload] and returns a [Receipt], and knows nothing
// of the disk that the capture came from.
//
// The package decides three things: who owns the session, in which order uploads reach the store, and which snapshots the
// head retains. Only the session's owner moves the main line's head. A machine owns a session if it saved the first
// snapshot, restored the session or adopted it, and no other machine has moved the head since. Any other machine saves to a
// side line of its own.
package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/publish/pieces"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// Options describes a session in a store.
type Options struct {
	Session string
	Store   store.Store
	// Location tells stores apart.
	Location string
	Keys     snapshot.Keys
	// AllowClear lets a machine with no key start a session in a bucket, or add to an encrypted one.
	AllowClear bool
	// DerivedName means that the session is named after the workspace's path, so another project may come to use it.
	DerivedName bool
	// Keep is how many snapshots are retained, besides those of the last Turns turns.
	Keep, Turns int
	MaxFile     int64

	State   *journal.State
	Journal *journal.Journal
	// WaitingDir keeps the starts and ends of turns until they are stored.
	TempDir, WaitingDir string
}

// The records that a session has in the state database.
const (
	ownershipKey = ""
	labelsKey    = "/labels"
	pinsKey      = "/pins"
	releaseKey   = "/release"
	unnamedKey   = "/spares"
)

// StateKey returns the key of one of a session's records in the state database.
func StateKey(location, session, record string) string {
	return "session/" + location + "/" + session + record
}

func (o Options) key(record string) string { return StateKey(o.Location, o.Session, record) }

// Publisher writes one session. Its methods need the lock, unless their comments say that they do not.
type Publisher struct {
	options Options
	lock    *semaphore.Weighted

	main, side *snapshot.Line
	ownership  ownership
	base       base
	labels     labeller
	pins       pinRecord
	// expected is not nil while an ownership record is being written ahead.
	expected <-chan *ownership

	// These have locks of their own.
	pieces  *pieces.Uploader
	queue   queue
	release pendingRelease
	shared  shared
}

// shared holds what may be read while an upload has the publisher's lock.
type shared struct {
	sync.Mutex
	Status
	transcript, conversation string
	// running is nil until it is set.
	running *[]api.Job
	// works has the fingerprint of each snapshot that this process made.
	works map[string]string
	inUse []string
}

// Status is what is known of the session without a request.
type Status struct {
	// Fenced means that another machine owns the session.
	Fenced bool
	// Last is the newest snapshot that this process made, found unchanged or restored. Pending is what that snapshot left to be
	// uploaded, and StoreBytes what the session then took in the store.
	Last       *api.Snapshot
	Pending    api.Skipped
	StoreBytes int64
}

// New batches what the state database remembers of the session. It makes no request.
func New(o Options) (*Publisher, error) {
	p := &Publisher{
		options: o, lock: semaphore.NewWeighted(1), main: snapshot.Main(o.Store, o.Keys, o.Session), pieces: newUploader(o),
		labels: labeller{state: o.State, key: o.key(labelsKey)}, release: pendingRelease{state: o.State, key: o.key(releaseKey)},
		shared: shared{works: map[string]string{}},
	}
	_, ownershipErr := o.State.Get(o.key(ownershipKey), &p.ownership)
	_, labelsErr := o.State.Get(p.labels.key, &p.labels.record)
	_, pinsErr := o.State.Get(o.key(pinsKey), &p.pins)
	_, orderErr := o.State.Get(p.release.key, &p.release.waiting)
	p.loadWaiting()
	return p, errors.Join(ownershipErr, labelsErr, pinsErr, orderErr)
}

// Close stops the pieces that are on their way, and leaves the turns that wait for the next process. It needs no lock.
func (p *Publisher) Close() {
	p.pieces.Stop()
	for _, u := range p.queue.waiting() {
		u.Close()
	}
}

// Lock waits for the publisher's lock, which is held across requests to the store.
func (p *Publisher) Lock(ctx context.Context) (unlock func(), err error) {
	if p.lock.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	p.release.apply(func(order releaseChange) error {
		p.ownership.Release, p.ownership.Work = order.Release, order.Work
		return p.setOwnership(p.ownership)
	})
	return func() {
		p.awaitExpected()
		p.queue.setBase(p.captureBase())
		p.lock.Release(1)
	}, nil
}

// Main returns the session's main line.
func (p *Publisher) Main() *snapshot.Line { return p.main }

// Status needs no lock.
func (p *Publisher) Status() Status {
	p.shared.Lock()
	defer p.shared.Unlock()
	return p.shared.Status
}

// SetTranscript says where the conversation is, for later snapshots to record. It needs no lock.
func (p *Publisher) SetTranscript(location string) {
	p.shared.Lock()
	defer p.shared.Unlock()
	p.shared.transcript = location
}

// SetConversation says which agent the transcript is of. It needs no lock.
func (p *Publisher) SetConversation(id string) {
	p.shared.Lock()
	defer p.shared.Unlock()
	p.shared.conversation = id
}

// SetRunning says what runs in the workspace, for later snapshots to record. It needs no lock.
func (p *Publisher) SetRunning(jobs []api.Job) {
	p.shared.Lock()
	defer p.shared.Unlock()
	p.shared.running = &jobs
}

// describeWork adds what was set to a manifest, and reports whether the last snapshot has other jobs than those that were set.
func (p *Publisher) describeWork(m *snapshot.Manifest) (jobsDiffer bool) {
	p.shared.Lock()
	defer p.shared.Unlock()
	last := cmp.Or(p.base.manifest, &snapshot.Manifest{})
	if m.Conversation = cmp.Or(p.shared.conversation, last.Conversation); p.shared.running == nil {
		return false
	}
	m.Running = *p.shared.running
	return fmt.Sprint(m.Running) != fmt.Sprint(last.Running)
}

// Transcript returns the location that was set, or else the last snapshot's.
func (p *Publisher) Transcript() string {
	p.shared.Lock()
	defer p.shared.Unlock()
	if p.shared.transcript == "" && p.base.manifest != nil {
		return p.base.manifest.Transcript
	}
	return p.shared.transcript
}

func (p *Publisher) setFenced(fenced bool) {
	p.shared.Lock()
	defer p.shared.Unlock()
	p.shared.Fenced = fenced
}

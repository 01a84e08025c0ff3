package session

import (
	"context"
	"errors"
	"sync"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/publish/carry"
	"github.com/tuck/tuck/sidecar/internal/save/capture"
	"github.com/tuck/tuck/sidecar/internal/scan/track"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// publisher is a session's side that faces the store: who owns it, what the last snapshot holds, and the drafts that
// wait. It never looks at the roots.
type publisher struct {
	options Options
	dir     *stateDir
	tracker *track.Tracker
	// tidy is called when a draft has ended.
	tidy    func(context.Context)
	carrier *carry.Carrier
	queue   queue
	orders  orders

	// storeLock guards the fields up to mu.
	storeLock  lock
	main, side *snapshot.Line
	claim      claim
	last       last
	// labels are kept apart from the claim, which a restore replaces.
	labels labeller
	pins   pinBook
	// sent is nil until it is first needed. Learned is the capture that the journal last learned from.
	sent    []journal.Sent
	learned capture.Stored

	mu         sync.Mutex
	transcript string
	fenced     bool
	newest     *api.Snapshot
	pending    api.Skipped
	storeBytes int64
	// works has the fingerprints of the snapshots that this process made.
	works map[string]string
	// notices are warnings for the next save.
	notices []string
}

func newPublisher(o Options, dir *stateDir, tracker *track.Tracker, tidy func(context.Context)) (*publisher, error) {
	p := &publisher{
		options: o, dir: dir, tracker: tracker, tidy: tidy, storeLock: make(lock, 1), main: o.line(), works: map[string]string{},
		labels: labeller{state: dir.state, key: o.key(labelsKey)}, orders: orders{state: dir.state, key: o.key(orderKey)},
	}
	_, claimErr := dir.state.Get(o.key(claimKey), &p.claim)
	_, labelsErr := dir.state.Get(p.labels.key, &p.labels.book)
	_, pinsErr := dir.state.Get(o.key(pinsKey), &p.pins)
	_, orderErr := dir.state.Get(p.orders.key, &p.orders.waiting)
	p.carrier = newCarrier(o, dir, tracker.ExpectSave)
	return p, errors.Join(claimErr, labelsErr, pinsErr, orderErr)
}

// What a session has in the state database.
const (
	claimKey  = ""
	labelsKey = "/labels"
	pinsKey   = "/pins"
	orderKey  = "/release"
	sparesKey = "/spares"
	keptKey   = "/kept"
)

func (o Options) key(name string) string { return "session/" + o.StoreName + "/" + o.Name + name }

// lockStore returns the function that gives the lock up.
func (p *publisher) lockStore(ctx context.Context) (release func(), err error) {
	unlock, err := p.dir.acquire(ctx, p.storeLock)
	if err != nil {
		return nil, err
	}
	p.orders.obey(func(order releaseOrder) error {
		p.claim.Release, p.claim.Work = order.Release, order.Work
		return p.setClaim(p.claim)
	})
	return func() {
		p.queue.setBase(p.base())
		unlock()
	}, nil
}

// atStore does work under the store lock, and gives its error a code.
func atStore[Result any](ctx context.Context, s interface {
	lockStore(context.Context) (func(), error)
}, work func() (Result, error)) (result Result, err error) {
	release, err := s.lockStore(ctx)
	if err != nil {
		return result, err
	}
	defer release()
	result, err = work()
	return result, explain(err)
}

// persistAtStore is [persist] with the store lock held for each attempt.
func (p *publisher) persistAtStore(ctx context.Context, attempt func() error) error {
	return persist(ctx, func() error {
		release, err := p.lockStore(ctx)
		if err != nil {
			return err
		}
		defer release()
		return attempt()
	})
}

// SetTranscript says where the chat is, for later snapshots to record.
func (p *publisher) SetTranscript(location string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.transcript = location
}

// notify keeps a warning for the next save's result.
func (p *publisher) notify(warning string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.notices = append(p.notices, warning)
}

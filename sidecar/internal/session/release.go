package session

import (
	"context"
	"sync"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Release says that the VM may sleep on a snapshot.
type Release struct {
	Snapshot string
	Fallback bool
	// Unsaved means that changes are known to be missing from the snapshot.
	Unsaved bool
}

// releaseOrder is a release, or its withdrawal, that has yet to reach the claim. The claim belongs to whoever has the
// store lock, who may be in the middle of an upload.
type releaseOrder struct {
	Release *snapshot.Release `json:"release,omitempty"`
	Work    string            `json:"work,omitempty"`
}

// SetRelease records a release, or with nil withdraws it: here at once, even if ctx has ended, and then in the store.
// If ctx ends or the store fails first, the next save writes it.
func (p *publisher) SetRelease(ctx context.Context, release *Release) error {
	if err := p.orderRelease(release); err != nil {
		return explain(err)
	}
	_, err := atStore(ctx, p, func() (none struct{}, err error) { return none, p.writeClaim(ctx) })
	if err != nil {
		p.tracker.ExpectSave()
	}
	return err
}

func (p *publisher) orderRelease(release *Release) error {
	if err := p.dir.mend(); err != nil {
		return err
	}
	order := &releaseOrder{}
	if release != nil {
		order.Release = &snapshot.Release{Snapshot: release.Snapshot, Origin: release.Snapshot, Fallback: release.Fallback, Unsaved: release.Unsaved}
		p.mu.Lock()
		order.Work = p.works[release.Snapshot]
		p.mu.Unlock()
	}
	return p.orders.give(order)
}

// orders holds the last order until it has been obeyed. It is safe for concurrent use.
type orders struct {
	state *journal.State
	key   string

	mu      sync.Mutex
	waiting *releaseOrder
}

func (o *orders) give(order *releaseOrder) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err := o.state.Put(o.key, order); err != nil {
		return err
	}
	o.waiting = order
	return nil
}

// obey has the order put in the claim. Until that is on disk, the order stands.
func (o *orders) obey(do func(releaseOrder) error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.waiting != nil && do(*o.waiting) == nil && o.state.Put(o.key, nil) == nil {
		o.waiting = nil
	}
}

// writeClaim makes the main line's head say what the claim does.
func (p *publisher) writeClaim(ctx context.Context) error {
	return persist(ctx, func() error {
		if err := p.refreshOwn(ctx); err != nil || p.claim.current(p.main) || len(p.main.Head.Snapshots) == 0 {
			return err
		}
		return p.main.Swap(ctx, p.claim.head(p.main))
	})
}

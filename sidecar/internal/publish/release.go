package publish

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

// releaseChange is a release, or its withdrawal, that has yet to reach the ownership record. The ownership record belongs to whoever has the
// store lock, who may be in the middle of an upload.
type releaseChange struct {
	Release *snapshot.Release `json:"release,omitempty"`
	Work    string            `json:"work,omitempty"`
}

// SetRelease records a release on this machine, or with nil withdraws it. It needs no lock. The head follows at the next
// save, or at [Publisher.WriteRelease].
func (p *Publisher) SetRelease(release *Release) error {
	order := &releaseChange{}
	if release != nil {
		order.Release = &snapshot.Release{Snapshot: release.Snapshot, Origin: release.Snapshot, Fallback: release.Fallback, Unsaved: release.Unsaved}
		p.shared.Lock()
		order.Work = p.shared.works[release.Snapshot]
		p.shared.Unlock()
	}
	return p.release.set(order)
}

// pendingRelease holds the last order until it has been obeyed. It is safe for concurrent use.
type pendingRelease struct {
	state *journal.State
	key   string

	mu      sync.Mutex
	waiting *releaseChange
}

func (o *pendingRelease) set(order *releaseChange) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err := o.state.Put(o.key, order); err != nil {
		return err
	}
	o.waiting = order
	return nil
}

// apply has the order put in the ownership record. Until that is on disk, the order stands.
func (o *pendingRelease) apply(do func(releaseChange) error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.waiting != nil && do(*o.waiting) == nil && o.state.Put(o.key, nil) == nil {
		o.waiting = nil
	}
}

// WriteRelease makes the main line's head say what the ownership record does.
func (p *Publisher) WriteRelease(ctx context.Context) error {
	return untilWon(ctx, func() error {
		if err := p.RefreshOwned(ctx); err != nil || p.ownership.current(p.main) || len(p.main.Head.Snapshots) == 0 {
			return err
		}
		return p.main.Swap(ctx, p.ownership.head(p.main))
	})
}

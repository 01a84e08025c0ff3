package publish

import (
	"context"

	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Timeline returns the turns and rewinds of this machine and, if it owns the session, those from before.
func (p *Publisher) Timeline(ctx context.Context) (snapshot.Timeline, error) {
	if r := p.labels.record; !r.Joined && p.Owns() {
		stored, err := p.main.ReadTimeline(ctx)
		if err != nil {
			return stored, err
		}
		r.Timeline, r.Joined = stored.Followed(r.Timeline), true
		p.labels.set(r) // if that is lost, the store is read again
	}
	return p.labels.record.Timeline, nil
}

// SetTimeline replaces what Timeline returned. [Publisher.StoreTimeline] takes it to the store.
func (p *Publisher) SetTimeline(t snapshot.Timeline) (warnings []string) {
	r := p.labels.record
	r.Timeline, r.Unstored = t.Last(p.options.Turns), true
	return p.labels.set(r)
}

// StoreTimeline writes the timeline beside the head, if this machine owns the session.
func (p *Publisher) StoreTimeline(ctx context.Context) error {
	t, err := p.Timeline(ctx)
	if err == nil && p.Owns() {
		err = p.main.WriteTimeline(ctx, t)
	}
	if r := p.labels.record; err == nil {
		r.Unstored = false
		p.labels.set(r) // if that is lost, the timeline is written again
	}
	return err
}

// forgetTurns follows a takeover, after which the turns are the store's.
func (p *Publisher) forgetTurns() {
	r := p.labels.record
	r.Timeline, r.Joined, r.Unstored = snapshot.Timeline{}, false, false
	p.labels.set(r) // a record that does not match the head's labels is ignored
}

// Use keeps some snapshots from being pruned, until the next call. It needs no lock.
func (p *Publisher) Use(ids ...string) {
	p.shared.Lock()
	defer p.shared.Unlock()
	p.shared.inUse = ids
}

func (p *Publisher) snapshotsInUse() []string {
	p.shared.Lock()
	defer p.shared.Unlock()
	return p.shared.inUse
}

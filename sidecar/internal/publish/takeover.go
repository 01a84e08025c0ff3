package publish

import (
	"context"
	"errors"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// Takeover makes this machine the session's owner in the course of a restore.
type Takeover struct {
	publisher *Publisher
	next      ownership
	// Refusal is why the store did not take the last write of the head. The first save then tries again.
	Refusal error
}

// Takeover begins one. It changes nothing yet.
func (p *Publisher) Takeover() *Takeover {
	return &Takeover{publisher: p, next: ownership{Writer: snapshot.NewID()}}
}

// Fence keeps the session's last writer from moving the head again, and pins the parts that the restore will lack.
func (t *Takeover) Fence(ctx context.Context, pins []Pin) error {
	main := t.publisher.main
	for range Tries { // the old machine may be saving as fast as it can
		head := pinRecord{Open: pins}.applied(t.publisher.options.Session, main.Head, false)
		t.next.From, t.next.Known, head.Writer = head.Writer, []string{head.Newest()}, t.next.Writer
		if t.Refusal = main.Swap(ctx, head); t.Refusal == nil {
			t.next.From = ""
		}
		if !errors.Is(t.Refusal, store.ErrConflict) {
			break
		}
		if err := main.Refresh(ctx); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// Commit records on this machine that the disk now holds a snapshot, but for the open pins. Released is the snapshot that the
// release event named, if there was one.
func (t *Takeover) Commit(restored, released string, open, closed []Pin) error {
	t.next.Restored, t.next.WokeOn = restored, released
	t.publisher.queue.trim(0)
	t.publisher.forgetTurns()
	return errors.Join(t.publisher.setPins(pinRecord{Open: open}.closing(closed)), t.publisher.setOwnership(t.next))
}

// Finish follows a restore that is complete. The release stood until now, so that a second try would have found it too.
func (t *Takeover) Finish(ctx context.Context, restored api.Snapshot) {
	p := t.publisher
	p.side, p.base = nil, base{}
	if t.next.From == "" && p.main.Head.Release != nil {
		// The head is most likely as the fence left it.
		if !p.Owns() || p.main.Swap(ctx, p.ownership.head(p.main)) != nil {
			_ = p.WriteRelease(ctx) // or else the first save does
		}
	}
	p.shared.Lock()
	defer p.shared.Unlock()
	p.shared.Last = &restored
}

package session

import (
	"context"
	"errors"
	"time"

	"github.com/tuck/tuck/sidecar/internal/save/capture"
	"github.com/tuck/tuck/sidecar/internal/scan/track"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// draft is a capture that has yet to be stored.
type draft struct {
	*capture.Capture
	// id names the snapshot and its payload, and packs the copy of that in the state directory.
	id, packs string
	time      time.Time
	position  track.Position
	// These are its save's.
	checkpoint, lasting bool
	labels              []Label
	interim             string
	uploadLimit         time.Duration

	// What follows belongs to whoever has the store lock. Listed means that the store was listed just before the capture.
	listed, ended bool
	outcome       outcome
	failure       error
}

// rename readies a draft for another try. What was uploaded under its old name may be being deleted.
func (d *draft) rename() {
	id := snapshot.NewID()
	for i := range d.Sent {
		if d.Sent[i].Payload == d.id {
			d.Sent[i].Payload = id
		}
	}
	d.id, d.Payload.ID = id, id
}

// draft captures the present state, and queues it.
func (s *Session) draft(ctx context.Context, run *saving) (d *draft, err error) {
	err = s.atDisk(ctx, func() error {
		if err := s.look(ctx, run); err != nil {
			return err
		}
		s.tidyCopies()
		if run.labelAt != nil && !run.labelAt.SameDisk(s.tracker.Position()) {
			run.Labels = nil
		}
		id := snapshot.NewID()
		d = &draft{
			id: id, packs: id, time: time.Now().UTC(), position: s.tracker.Position(),
			checkpoint: run.Checkpoint, lasting: run.lasting, labels: run.Labels, interim: run.interim, uploadLimit: run.uploadLimit,
		}
		// A spare joins the base before it leaves the hold, so read in this order it is in one of them.
		spares := s.carrier.Hold().Spares
		base, _ := s.queue.nextBase()
		d.Capture, err = s.capturer.Capture(ctx, capture.Request{
			Base: base, ID: id, Spares: spares, Carried: s.carrier.Carried,
			Allowance: run.allowance, Patience: run.patience(), Full: run.Full || run.Final, KeepChain: run.Last || run.uploadLimit > 0,
		})
		_, run.looked = errors.AsType[capture.Waiting](err)
		if err != nil {
			return err
		}
		if run.closing || run.Final && !d.Pending { // a release waits for no compaction
			d.Load = nil
		}
		if d.Pending && d.Load != nil && !d.lasting {
			d.labels = nil // they are for a later round's snapshot
		}
		s.queue.add(d)
		return nil
	})
	return d, err
}

// tidyCopies removes the local copies of what is neither stored nor on its way. The caller is at the disk.
func (s *Session) tidyCopies() {
	s.capturer.Tidy(func(payload string) bool { return s.queue.needs(payload) || s.carrier.Spares(payload) }, !s.carrier.Busy())
}

// tidyAtDisk waits for the disk. If ctx ends first, the next capture tidies.
func (s *Session) tidyAtDisk(ctx context.Context) {
	_ = s.atDisk(ctx, func() error { s.tidyCopies(); return nil })
}

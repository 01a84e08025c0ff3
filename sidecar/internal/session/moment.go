package session

import (
	"context"
	"errors"
	"time"

	"github.com/tuck/tuck/sidecar/internal/save/capture"
)

// A turn's start or end is one moment, after which the agent changes the files. So all of it has to be read at once,
// and cannot go up in rounds. If that is much, it is captured twice: as an interim snapshot, which is stored first, and
// in full. The labels pass from the one to the other.
const (
	momentAllowance = 16 << 20
	// largestMoment bounds the copy in the state directory, and the time that the agent waits for it.
	largestMoment = 256 << 20
	// momentUpload bounds how long the full capture stands between later edits and the store.
	momentUpload = 10 * time.Second
)

// Capture reads the present state, and returns without waiting for the store. Publish stores it, after the captures
// that came before. If the store fails, it is left for the next save to store.
func (s *Session) Capture(ctx context.Context, o SaveOptions) (publish func(context.Context) (Saved, error), err error) {
	const lookAtStore = 2 * time.Second
	o.Labels = s.labels.expect(o.Labels)
	if _, known := s.queue.nextBase(); !known {
		brief, cancel := context.WithTimeout(ctx, lookAtStore)
		// If the store does not answer, the capture builds on nothing.
		_, _ = atStore(brief, s, func() (none struct{}, err error) { return none, s.chooseLine(brief, false) })
		cancel()
	}
	d, err := s.draftMoment(ctx, &saving{SaveOptions: o, allowance: momentAllowance, lasting: true})
	if err != nil {
		return nil, explain(err)
	}
	if d.Pending && d.PendingBytes() <= largestMoment {
		// Without it, as on a full disk, the interim one keeps the labels.
		if full, err := s.draftMoment(ctx, &saving{SaveOptions: o, allowance: capture.Unlimited, lasting: true, uploadLimit: momentUpload}); err == nil {
			d = full
		}
	}
	return func(ctx context.Context) (Saved, error) { return s.publishMoment(ctx, o, d) }, nil
}

func (s *Session) draftMoment(ctx context.Context, run *saving) (d *draft, err error) {
	run.closing = true // a load is for the save that follows
	attempt := func() (err error) {
		d, err = s.draft(ctx, run)
		return err
	}
	if err = persist(ctx, attempt); s.spendReserve(err) {
		err = persist(ctx, attempt)
	}
	return d, err
}

// publishMoment stores a moment's drafts, up to its last. If that is given up, or is an interim one, an ordinary save follows,
// which gets the labels as long as the disk has not changed.
func (s *Session) publishMoment(ctx context.Context, o SaveOptions, d *draft) (Saved, error) {
	defer s.takeReserve()
	err := s.persistAtStore(ctx, func() error { return s.publishThrough(ctx, d) })
	switch {
	case errors.Is(err, errDropped), err == nil && d.Pending, s.spendReserve(err):
		return s.save(ctx, &saving{SaveOptions: o, labelAt: &d.position})
	case err != nil:
		s.tracker.ExpectSave()
		return Saved{}, explain(err)
	}
	return s.conclude(d.outcome.Saved), nil
}

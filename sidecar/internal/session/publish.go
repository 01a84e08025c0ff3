package session

import (
	"context"
	"errors"

	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/save/capture"
)

// lockStore takes the publisher's lock, and returns the function that gives it up.
func (s *Session) lockStore(ctx context.Context) (unlock func(), err error) {
	if err := s.dir.repairWithReserve(); err != nil { // the publisher may write to the state as it is locked
		return nil, err
	}
	if unlock, err = s.Publisher.Lock(ctx); err != nil {
		return nil, err
	}
	return s.dir.use(unlock)
}

// withStore does work under the publisher's lock, and gives its error a code.
func (s *Session) withStore(ctx context.Context, work func() error) error {
	unlock, err := s.lockStore(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return explain(work())
}

// askStore is [Session.withStore] for work that has a result.
func askStore[Result any](ctx context.Context, s *Session, work func() (Result, error)) (result Result, err error) {
	err = s.withStore(ctx, func() (err error) {
		result, err = work()
		return err
	})
	return result, err
}

// pause takes both locks, with no upload waiting. So whatever is stored later is captured later.
func (s *Session) pause(ctx context.Context) (resume func(), err error) {
	unlockStore, err := s.lockStore(ctx)
	if err != nil {
		return nil, err
	}
	_ = s.publish(ctx, nil) // each upload's own save reports a failure
	unlockDisk, err := s.Disk.lock(ctx)
	if err != nil {
		unlockStore()
		return nil, err
	}
	s.Publisher.Trim(0)
	return func() {
		unlockDisk()
		unlockStore()
	}, nil
}

// publish stores the uploads that wait, up to one of them or with nil all, and tells the tracker what is saved now. The
// caller has the publisher's lock.
func (s *Session) publish(ctx context.Context, last *publish.Upload) error {
	receipts, err := s.Publisher.Publish(ctx, last)
	for _, receipt := range receipts {
		if receipt.Pending {
			s.Disk.tracker.ExpectSave()
		} else {
			s.Disk.tracker.Acknowledge(receipt.Position, receipt.Writing)
		}
	}
	if len(receipts) > 0 || last != nil && err != nil {
		_ = s.Disk.with(ctx, func() error { s.tidyCopies(); return nil }) // if ctx ends first, the next capture tidies
	}
	if labels := s.Publisher.Labels(); err == nil && len(receipts) > 0 && labels.Unstored && len(labels.Waiting) == 0 && !s.Publisher.TurnsWaiting() {
		s.storeTimeline(ctx)
	}
	return err
}

// tidyCopies removes the local copies of what is neither stored nor on its way. The caller has the disk's lock.
func (s *Session) tidyCopies() {
	s.Disk.capturer.Tidy(s.Publisher.Needs, !s.Publisher.Pieces().Busy())
}

// SetRelease records a release, or with nil withdraws it: on this machine at once, even if ctx has ended, and then in the
// store. If that second step fails, the next save makes it.
func (s *Session) SetRelease(ctx context.Context, release *publish.Release) error {
	if err := s.dir.repair(); err != nil {
		return explain(err)
	}
	if err := s.Publisher.SetRelease(release); err != nil {
		return explain(err)
	}
	err := s.withStore(ctx, func() error { return s.Publisher.WriteRelease(ctx) })
	if err != nil {
		s.Disk.tracker.ExpectSave()
	}
	return err
}

// retry makes an attempt again for as long as it loses a race: the disk changed under it, a remote has yet to answer, the head
// was rewritten, or the state directory was deleted. No lock is held between attempts, which is when it waits for a remote.
func retry(ctx context.Context, attempt func() error) error {
	for try := 1; ; try++ {
		err := attempt()
		waiting, waits := errors.AsType[capture.Waiting](err)
		if try == publish.Tries || ctx.Err() != nil || !waits && !errors.Is(err, capture.ErrAgain) && !publish.LostRace(err) {
			return err
		}
		for _, answered := range waiting {
			select {
			case <-answered:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

package session

import (
	"context"
	"errors"
	"time"

	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/save/capture"
	"github.com/tuck/tuck/sidecar/internal/scan/usage"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// The agent changes the files straight after a turn's start. So a turn's start or end has to be read at once, and cannot go up
// in rounds. If there is much to read, it is captured twice: as an interim snapshot, which is stored first, and in full. The
// labels pass from the first to the second.
const (
	turnAllowance = 16 << 20
	// largestTurn bounds the copy in the state directory, and the time that the agent waits for it.
	largestTurn = 256 << 20
	// turnUpload bounds how long the full capture stands between later edits and the store.
	turnUpload = 10 * time.Second
)

// CaptureTurn reads the present state for a checkpoint with a turn's labels, and returns without waiting for the store. Store
// then stores the capture, after those that came before. If the store fails, the capture is left for the next save to store.
func (s *Session) CaptureTurn(ctx context.Context, labels []publish.Label) (store func(context.Context) (Saved, error), err error) {
	const lookAtStore = 2 * time.Second
	o, started := SaveOptions{Kind: Checkpoint, Labels: s.Publisher.ExpectLabels(labels)}, time.Now()
	if len(labels) == 1 && labels[0].Kind == snapshot.TurnEnd {
		s.noteJobs(false)
	}
	if !s.Publisher.HasBase() {
		brief, cancel := context.WithTimeout(ctx, lookAtStore)
		// If the store does not answer, the capture builds on nothing.
		_, _ = askStore(brief, s, func() (bool, error) { return s.Publisher.Prepare(brief, false) })
		cancel()
	}
	upload, err := s.captureAtOnce(ctx, o, turnAllowance, 0)
	if err != nil {
		_, err = s.conclude(ctx, started, Saved{}, err)
		return nil, err
	}
	if upload.Pending && upload.PendingBytes() <= largestTurn {
		// Without the full capture, as on a full disk, the interim one keeps the labels.
		if full, err := s.captureAtOnce(ctx, o, capture.Unlimited, turnUpload); err == nil {
			upload = full
		}
	}
	return func(ctx context.Context) (Saved, error) {
		saved, err := s.storeTurn(ctx, o, upload)
		return s.conclude(ctx, started, saved, err)
	}, nil
}

// noteJobs records what runs in the workspace. At a shutdown the jobs have often been stopped first, so finding none then leaves
// those that were last seen.
func (s *Session) noteJobs(atShutdown bool) {
	if jobs := usage.Jobs(append([]string{s.options.Workspace}, s.options.ExtraRoots...)...); len(jobs) > 0 || !atShutdown {
		s.Publisher.SetRunning(jobs)
	}
}

func (s *Session) captureAtOnce(ctx context.Context, o SaveOptions, allowance int64, timeLimit time.Duration) (upload *publish.Upload, err error) {
	p := newRounds(o, allowance)
	p.closing, p.terms.Keep, p.terms.TimeLimit = true, true, timeLimit
	attempt := func() (err error) {
		upload, err = s.capture(ctx, snapshot.NewID(), o.Kind, p)
		return err
	}
	if err = retry(ctx, attempt); s.dir.spendReserve(err) {
		err = retry(ctx, attempt)
	}
	return upload, err
}

// storeTurn stores the uploads up to a turn's. If that upload is given up, or is an interim one, an ordinary save follows,
// which gets the labels as long as the disk has not changed.
func (s *Session) storeTurn(ctx context.Context, o SaveOptions, upload *publish.Upload) (Saved, error) {
	defer s.dir.takeReserve()
	err := retry(ctx, func() error {
		unlock, err := s.lockStore(ctx)
		if err != nil {
			return err
		}
		defer unlock()
		return s.publish(ctx, upload)
	})
	if errors.Is(err, publish.ErrDropped) || err == nil && upload.Pending || s.dir.spendReserve(err) {
		p := newRounds(o, firstAllowance)
		p.labelAt = &upload.Position
		return s.save(ctx, o, p)
	}
	return Saved{Saved: upload.Receipt.Saved, Work: upload.Receipt.Work}, err
}

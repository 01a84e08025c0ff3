package session

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/save/capture"
	"github.com/tuck/tuck/sidecar/internal/scan/track"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// SaveOptions says which save to make.
type SaveOptions struct {
	Kind Kind
	// Adopt takes the session from whoever owns it.
	Adopt bool
	// Labels go on the snapshot that holds the present state, whether or not that is new.
	Labels []publish.Label
}

// Saved is the result of a save.
type Saved struct {
	api.Saved
	// Work is a fingerprint of the tracked files and the Git state that were saved.
	Work string
}

// A save goes in rounds. Each round stores a snapshot with the commits, the edits and an allowance of other content. If that
// leaves something pending, the snapshot is an interim one. The most precious of the rest then goes up in pieces, for the next
// round's snapshot to name.
const (
	firstAllowance = 2 << 20
	laterAllowance = 8 << 20
	// lastRound sends all that is left in one payload, so that a save ends however fast the files grow.
	lastRound = 8
	// checkpointWait is how long a checkpoint waits for pieces. They go on without it.
	checkpointWait = 5 * time.Second
)

// rounds is how far a save has come.
type rounds struct {
	started time.Time
	// allowance is for the next capture. Closing means that no pieces are to follow that capture.
	allowance int64
	closing   bool
	// reached is the last of the steps that a save makes only once. Missed counts the changes that only its audit found.
	reached step
	missed  int
	// scanned means that the last capture stopped only to wait for a remote, so the disk need not be swept again.
	scanned bool
	// terms are for the next upload. If labelAt is not nil, only that state of the disk may get their labels.
	terms   publish.Terms
	labelAt *track.Position
}

type step int

const (
	retriedBroken step = iota + 1
	audited
)

func newRounds(o SaveOptions, allowance int64) *rounds {
	return &rounds{started: time.Now(), allowance: allowance, terms: publish.Terms{Checkpoint: o.Kind.isCheckpoint(), Labels: o.Labels}}
}

// Save stores the present state. A partial snapshot is no error, and neither is one on a side line.
func (s *Session) Save(ctx context.Context, o SaveOptions) (Saved, error) {
	p := newRounds(o, firstAllowance)
	saved, err := s.save(ctx, o, p)
	return s.conclude(ctx, p.started, saved, err)
}

func (s *Session) save(ctx context.Context, o SaveOptions, p *rounds) (saved Saved, err error) {
	if o.Kind == Final || o.Kind == CheckpointAtShutdown {
		s.noteJobs(o.Kind != Final)
	}
	err = s.dir.withReserve(func() (err error) {
		saved, err = s.saveInRounds(ctx, o, p)
		return err
	})
	saved.Missed = p.missed
	return saved, err
}

func (s *Session) saveInRounds(ctx context.Context, o SaveOptions, p *rounds) (Saved, error) {
	unchanged, uploaded := true, int64(0)
	for round := 1; ; round++ {
		var receipt publish.Receipt
		if err := retry(ctx, func() (err error) {
			receipt, err = s.round(ctx, o, p)
			return err
		}); err != nil {
			return Saved{}, err
		}
		saved := Saved{Saved: receipt.Saved, Work: receipt.Work}
		unchanged, uploaded = unchanged && saved.Unchanged, uploaded+saved.UploadedBytes
		saved.Unchanged, saved.UploadedBytes = unchanged, uploaded
		if receipt.Job == nil {
			return saved, nil
		}
		inPieces, goOn, err := s.awaitPieces(ctx, o.Kind, p, receipt)
		if uploaded += inPieces; !goOn {
			go func() { <-receipt.Job.Ended(); s.Disk.tracker.ExpectSave() }() // a later save names the pieces
		}
		switch {
		case err != nil && receipt.Pending:
			return Saved{}, err
		case err != nil:
			saved.Warnings = append(saved.Warnings, "the stored history could not be shortened: "+err.Error())
		}
		if !goOn {
			return saved, nil
		}
		if receipt.Pending && !receipt.Unchanged {
			p.terms.Interim = receipt.ID
		}
		switch {
		case p.closing:
			p.allowance = 0
		case round+1 < lastRound:
			p.allowance = laterAllowance
		default:
			p.allowance, p.closing = capture.Unlimited, true
		}
	}
}

// round stores the uploads that wait, and then a capture of the present state.
func (s *Session) round(ctx context.Context, o SaveOptions, p *rounds) (receipt publish.Receipt, err error) {
	unlock, err := s.lockStore(ctx)
	if err != nil {
		return receipt, err
	}
	defer unlock()
	if o.Kind.atShutdown() {
		s.Publisher.Trim(firstAllowance)
	}
	if err := s.publish(ctx, nil); err != nil {
		return receipt, err
	}
	if p.terms.Listed, err = s.Publisher.Prepare(ctx, o.Adopt); err != nil {
		return receipt, err
	}
	id := snapshot.NewID()
	if s.Disk.Changes().DirtyPaths > 0 {
		s.Publisher.Expect(id)
	}
	upload, err := s.capture(ctx, id, o.Kind, p)
	if err != nil {
		return receipt, err
	}
	defer s.Publisher.Drop(upload)
	if upload.Unversioned {
		if learned, err := s.relearn(ctx); learned || err != nil {
			return receipt, cmp.Or(err, capture.ErrAgain)
		}
	}
	err = s.publish(ctx, upload)
	return upload.Receipt, err
}

// capture reads the present state, and queues it with the publisher as the snapshot with this ID.
func (s *Session) capture(ctx context.Context, id string, kind Kind, p *rounds) (upload *publish.Upload, err error) {
	err = s.Disk.with(ctx, func() error {
		if err := s.Disk.scan(ctx, kind, p); err != nil {
			return err
		}
		s.tidyCopies()
		at, position, request := time.Now(), s.Disk.tracker.Position(), s.Publisher.CaptureRequest(id)
		if p.labelAt != nil && !p.labelAt.SameDisk(position) {
			p.terms.Labels = nil
		}
		request.Allowance, request.Patience, request.Full = p.allowance, kind.patience(p.started), !kind.hasBudget()
		request.KeepChain = kind.atShutdown() || p.terms.TimeLimit > 0
		captured, err := s.Disk.capturer.Capture(ctx, request)
		if _, p.scanned = errors.AsType[capture.Waiting](err); err != nil {
			return err
		}
		upload = &publish.Upload{Capture: captured, Terms: p.terms, Position: position}
		if p.closing || kind.isFinal() && !upload.Pending { // a release waits for no compaction
			upload.Batch = nil
		}
		if upload.Pending && upload.Batch != nil {
			upload.Labels = nil // they are for a later round's snapshot
		}
		s.Publisher.Enqueue(upload, request, at)
		return nil
	})
	return upload, err
}

// awaitPieces waits for a receipt's job as long as this kind of save should, and reports whether another round is to follow.
func (s *Session) awaitPieces(ctx context.Context, kind Kind, p *rounds, receipt publish.Receipt) (uploaded int64, goOn bool, err error) {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	deadline, limited := ctx.Deadline()
	switch leaves := kind.isCheckpoint() && len(p.terms.Labels) == 0; {
	case leaves && (kind.atShutdown() || !receipt.Pending):
		return 0, false, nil
	case leaves:
		defer time.AfterFunc(checkpointWait, cancel).Stop()
	case kind.atShutdown() && limited: // leave time to name the pieces that are up
		defer time.AfterFunc(time.Until(deadline)-min(deadline.Sub(p.started)/5, 5*time.Second), cancel).Stop()
	}
	uploaded, err = receipt.Job.Wait(waiting)
	if err == nil || waiting.Err() == nil || ctx.Err() != nil {
		return uploaded, err == nil, err
	}
	if p.closing = kind.atShutdown(); p.closing {
		s.Publisher.Pieces().Stop()
	}
	return uploaded, p.closing, nil
}

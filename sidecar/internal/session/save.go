package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/publish/carry"
	"github.com/tuck/tuck/sidecar/internal/save/capture"
	"github.com/tuck/tuck/sidecar/internal/save/upstream"
	"github.com/tuck/tuck/sidecar/internal/scan/track"
)

// SaveOptions says what kind of save to make.
type SaveOptions struct {
	// Adopt takes the session from whoever owns it.
	Adopt bool
	// Checkpoint makes no request to the store if nothing has changed. Without labels, it also leaves a long upload
	// running, and returns the interim snapshot.
	Checkpoint bool
	// Full takes all that the operator's limits allow, whatever the budget. So does a final save.
	Full bool
	// Final audits the disk and, unless it is the last save, asks the remotes afresh.
	Final bool
	// Last means that the VM is going down at the context's deadline. What has not been uploaded by then stays pending.
	Last bool
	// Labels go on the snapshot that holds the present state, whether or not it is new.
	Labels []Label
}

// Saved is the result of a save.
type Saved struct {
	api.Saved
	// Work is a fingerprint of the tracked files and the Git state that were saved.
	Work string
}

// A save goes in rounds. Each stores a snapshot with the commits, the edits and an allowance of other content. If that
// leaves something pending, the snapshot is an interim one, and the most precious of the rest is carried up in pieces
// for the next round to name.
const (
	firstAllowance = 2 << 20
	laterAllowance = 8 << 20
	// lastRound sends all that is left in one payload, so that a save ends however fast the files grow.
	lastRound = 8
	// checkpointWait is how long a checkpoint waits for pieces. They go on without it.
	checkpointWait = 5 * time.Second
)

// saving is one save under way.
type saving struct {
	SaveOptions
	started time.Time
	// allowance is for the next capture. Closing means that no load is to follow that.
	allowance int64
	closing   bool
	// looked means that the disk need not be swept again. The other two steps are made once.
	looked, pardoned, audited bool
	missed                    int
	// interim is the snapshot that an earlier round stored.
	interim string
	// lasting means that its draft is kept when the store fails, since no later capture could stand in for it.
	lasting bool
	// uploadLimit, if not 0, is how long its draft may take to store before it is given up.
	uploadLimit time.Duration
	// labelAt, if not nil, is the only state of the disk that may get the labels.
	labelAt *track.Position
}

// Save stores the present state. A partial snapshot is no error, nor is one on a side line.
func (s *Session) Save(ctx context.Context, o SaveOptions) (Saved, error) {
	return s.save(ctx, &saving{SaveOptions: o})
}

func (s *Session) save(ctx context.Context, run *saving) (Saved, error) {
	run.started, run.allowance = time.Now(), firstAllowance
	var saved Saved
	err := s.withReserve(func() (err error) {
		saved, err = s.saveInRounds(ctx, run)
		return err
	})
	if err != nil {
		s.tracker.ExpectSave()
		return Saved{}, explain(err)
	}
	saved.Missed = run.missed
	return s.conclude(saved), nil
}

func (s *Session) saveInRounds(ctx context.Context, run *saving) (Saved, error) {
	unchanged, uploaded := true, int64(0)
	for round := 1; ; round++ {
		var stored outcome
		if err := persist(ctx, func() (err error) {
			stored, err = s.round(ctx, run)
			return err
		}); err != nil {
			return Saved{}, err
		}
		unchanged, uploaded = unchanged && stored.Unchanged, uploaded+stored.UploadedBytes
		stored.Unchanged, stored.UploadedBytes = unchanged, uploaded
		if stored.job == nil {
			return stored.Saved, nil
		}
		carried, goOn, err := s.awaitLoad(ctx, run, stored)
		switch uploaded += carried; {
		case err != nil && stored.pending:
			return Saved{}, err
		case err != nil:
			stored.Warnings = append(stored.Warnings, "the stored history could not be shortened: "+err.Error())
		}
		if !goOn {
			return stored.Saved, nil
		}
		if stored.pending && !stored.reused {
			run.interim = stored.ID
		}
		switch {
		case run.closing:
			run.allowance = 0
		case round+1 < lastRound:
			run.allowance = laterAllowance
		default:
			run.allowance, run.closing = capture.Unlimited, true
		}
	}
}

// round stores the drafts that are waiting, and then one of the present state.
func (s *Session) round(ctx context.Context, run *saving) (outcome, error) {
	release, err := s.lockStore(ctx)
	if err != nil {
		return outcome{}, err
	}
	defer release()
	if run.Last {
		s.queue.trim(firstAllowance)
	}
	if err := s.publishThrough(ctx, nil); err != nil {
		return outcome{}, err
	}
	listed := run.Adopt || !s.lastIsCurrent()
	if listed {
		if err := s.chooseLine(ctx, run.Adopt); err != nil {
			return outcome{}, err
		}
	}
	s.queue.setBase(s.base())
	d, err := s.draft(ctx, run)
	if err != nil {
		return outcome{}, err
	}
	defer s.queue.drop(d, errDropped)
	if d.Unversioned {
		if learned, err := s.relearn(ctx); learned || err != nil {
			return outcome{}, cmp.Or(err, capture.ErrAgain)
		}
	}
	d.listed = listed && len(s.queue.waiting()) == 1
	err = s.publishThrough(ctx, d)
	return d.outcome, err
}

// awaitLoad waits for a load as long as this kind of save should, and reports whether another round is to follow.
func (s *Session) awaitLoad(ctx context.Context, run *saving, stored outcome) (uploaded int64, goOn bool, err error) {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	deadline, limited := ctx.Deadline()
	switch {
	case run.leavesLoad() && (run.Last || !stored.pending):
		return 0, false, nil
	case run.leavesLoad():
		defer time.AfterFunc(checkpointWait, cancel).Stop()
	case run.Last && limited: // leave time to name the pieces that are up
		defer time.AfterFunc(time.Until(deadline)-min(deadline.Sub(run.started)/5, 5*time.Second), cancel).Stop()
	}
	uploaded, err = stored.job.Wait(waiting)
	if err == nil || waiting.Err() == nil || ctx.Err() != nil {
		return uploaded, err == nil, err
	}
	run.closing = run.Last
	if run.closing {
		s.carrier.Stop()
	}
	return uploaded, run.closing, nil
}

func (r *saving) leavesLoad() bool { return r.Checkpoint && len(r.Labels) == 0 }

// patience says how good an answer of the remotes the save needs.
func (r *saving) patience() upstream.Patience {
	switch {
	case r.Checkpoint || r.Last:
		return upstream.Patience{}
	case r.Final:
		return upstream.Patience{Answer: true, Since: r.started}
	}
	return upstream.Patience{Answer: true}
}

// conclude adds what the caller of a save should hear besides.
func (s *Session) conclude(saved Saved) Saved {
	saved.Scan = s.tracker.Scan()
	s.mu.Lock()
	defer s.mu.Unlock()
	saved.Warnings, s.notices = slices.Concat(s.notices, saved.Warnings), nil
	if saved.Side {
		saved.Warnings = append(saved.Warnings, fmt.Sprintf("this VM does not own session %q, so its work was kept as a side snapshot; %s", s.options.Name, adoptHint))
	}
	return saved
}

// outcome is what storing one draft came to.
type outcome struct {
	Saved
	// pending means that the snapshot is an interim one, and reused that it was there before.
	pending, reused bool
	// job, if not nil, is uploading what the next round needs.
	job *carry.Job
}

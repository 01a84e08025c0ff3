package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// The caller of all that is here has the store lock.

// queueRoom bounds the drafts that outlast a failure of the store.
const queueRoom = 32 << 20

// publishThrough stores the drafts in order, up to one of them. With nil, it stores all.
func (s *Session) publishThrough(ctx context.Context, last *draft) error {
	for _, d := range s.queue.waiting() {
		if last != nil && last.ended {
			break
		}
		err := s.publishInTime(ctx, d)
		if err != nil {
			s.last.checked = false
		}
		if err != nil && d.lasting && (ctx.Err() != nil || passing(err) || fromStore(err)) {
			d.rename()
			s.queue.trim(queueRoom)
			return err
		}
		s.queue.drop(d, err)
		_ = s.atDisk(ctx, func() error { s.tidy(); return nil }) // or else the next capture does
	}
	if last == nil {
		return nil
	}
	return last.failure
}

// publishInTime gives a draft up if it takes longer than it may.
func (s *Session) publishInTime(ctx context.Context, d *draft) error {
	if d.uploadLimit == 0 {
		return s.publish(ctx, d)
	}
	limited, cancel := context.WithTimeout(ctx, d.uploadLimit)
	defer cancel()
	err := s.publish(limited, d)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return errDropped
	}
	return err
}

// publish makes the store hold a draft, and starts to carry what that is waiting for.
func (s *Session) publish(ctx context.Context, d *draft) (err error) {
	listed := d.listed
	quiet := d.checkpoint && !s.labelsNeedHead(d.labels) && (d.Load != nil) == (s.carrier.Hold().Token != "")
	switch unchanged := s.unchanged(d); {
	case unchanged && quiet && !listed && s.lastIsCurrent():
		d.Warnings = append(d.Warnings, s.labelLater(d.labels)...)
		s.stored(d, 0, true)
		return s.carry(d)
	// A new snapshot on the main line is checked against a listing that is made beside its upload.
	case !listed && (unchanged || !s.lastIsCurrent() || s.last.line.Side()):
		if err := s.chooseLine(ctx, false); err != nil {
			return err
		}
		listed = true
		if !s.supports(d) {
			if d.lasting {
				return errDropped
			}
			return fmt.Errorf("what the save builds on has gone: %w", store.ErrConflict)
		}
	}
	if s.unchanged(d) {
		err = s.confirm(ctx, d)
	} else {
		err = s.add(ctx, d, listed)
	}
	if err != nil {
		return err
	}
	return s.carry(d)
}

// nextHead returns the head for a draft's sake: this writer's, with a token if there are to be spares.
func (s *Session) nextHead(d *draft, c claim) snapshot.Head {
	head := c.head(s.last.line)
	switch {
	case d.Load != nil:
		head.Carrying = s.carrier.Open()
	case d.Pending || len(s.queue.waiting()) > 1:
		head.Carrying = s.carrier.Hold().Token
	default:
		s.carrier.Stop()
		head.Carrying = ""
	}
	return head
}

// keep returns how many snapshots to retain. None goes while a later draft may be building on it.
func (s *Session) keep() int {
	if len(s.queue.waiting()) > 1 {
		return math.MaxInt
	}
	return s.options.Keep
}

// confirm ends a save that found nothing new. The head is written only if it is out of date or there is litter.
func (s *Session) confirm(ctx context.Context, d *draft) error {
	line := s.last.line
	head := s.nextHead(d, s.claim)
	if s.claim.current(line) && head.Carrying == line.Head.Carrying && !line.Untidy(s.carrier.Spares) && len(d.labels) == 0 && !s.labelsNeedHead(nil) {
		s.stored(d, 0, true)
		return nil
	}
	head, written := s.retaining(head, d.labels)
	if err := line.Swap(ctx, head); err != nil {
		return err
	}
	d.Warnings = append(d.Warnings, written()...)
	s.stored(d, 0, true)
	s.prune(ctx, d)
	return nil
}

// add stores a draft as a new snapshot.
func (s *Session) add(ctx context.Context, d *draft, listed bool) error {
	line := s.last.line
	m := &snapshot.Manifest{
		ID: d.id, Time: d.time, Writer: s.claim.Writer, Key: snapshot.Keys(s.options.Identities).Name(),
		Content: d.Content, Payloads: d.Chain, Transcript: s.transcriptNow(), User: snapshot.CurrentUser(),
	}
	publication := snapshot.Publication{Manifest: m}
	if d.Spool != nil {
		m.Payloads = append(slices.Clip(m.Payloads), d.Payload)
		publication.Body = reporting{d.Spool, progress.Step(ctx, api.Progress{Step: "upload", Total: d.Payload.Size, Bytes: true})}
	}
	if !listed || line.Head.Carrying != "" { // pieces may have arrived since the listing
		publication.Check = func() bool { return s.supports(d) }
	}
	intent, entry := s.claim, m.Entry()
	if !line.Side() {
		intent = intent.knowing(line.Head.Newest(), m.ID)
	}
	if err := s.setClaim(intent); err != nil {
		return err
	}
	after, head := intent, s.nextHead(d, intent)
	if !line.Side() {
		if after = intent.inheriting(&head, entry, d.Work); after.Release != nil && after.Release.Snapshot == m.ID {
			entry.Heir = after.Release.Origin
		}
		head.Release, after.From = after.Release, ""
	}
	if s.keep() == s.options.Keep {
		head = head.Superseding(d.interim, entry)
	}
	head.Snapshots = slices.Insert(slices.Clone(head.Snapshots), 0, entry)
	var written func() []string
	publication.Head, written = s.retaining(head, d.labels)
	uploaded, err := line.Publish(ctx, publication)
	if err != nil {
		return err
	}
	d.Warnings = append(d.Warnings, written()...)
	if s.claim = after; after.Release != intent.Release {
		_ = s.setClaim(after) // after a restart, the next save comes to the same conclusion
	}
	s.last = last{line: line, manifest: m, version: line.ManifestVersion(m.ID), checked: true}
	s.stored(d, uploaded, false)
	s.prune(ctx, d)
	fault.Point("publish.pruned")
	return nil
}

// prune cannot fail a save: what it leaves, the next one removes.
func (s *Session) prune(ctx context.Context, d *draft) {
	if err := s.last.line.Prune(ctx, s.carrier.Spares); err != nil {
		d.outcome.Warnings = append(d.outcome.Warnings, "old objects were not removed from the store: "+err.Error())
	}
}

// stored teaches the journal, the tracker and the carrier that the last snapshot holds a draft, and gives that its outcome.
func (s *Session) stored(d *draft, uploaded int64, unchanged bool) {
	line, m := s.last.line, s.last.manifest
	var update journal.Update
	update, s.learned = d.Learn(s.learned)
	s.replaceSent(d.Sent, &update)
	s.queue.setBase(s.base())
	s.releaseSpares(d)
	if d.Pending {
		s.tracker.ExpectSave()
	} else {
		s.tracker.Acknowledge(d.position, d.Writing)
	}
	if err := s.journal.Record(update); err != nil {
		d.Warnings, s.learned = append(d.Warnings, err.Error()), nil
	}
	saved := api.Saved{Snapshot: line.Describe(m), Unchanged: unchanged, UploadedBytes: uploaded, Skipped: m.Skipped, Warnings: d.Warnings}
	d.outcome = outcome{Saved: Saved{Saved: saved, Work: d.Work}, pending: d.Pending, reused: unchanged}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.works) > 2*s.options.Keep {
		clear(s.works)
	}
	s.works[m.ID], s.newest = d.Work, &saved.Snapshot
}

// carry starts to upload a stored draft's load. A checkpoint first reports the failure of one that it left running.
func (s *Session) carry(d *draft) error {
	if d.Load == nil {
		return nil
	}
	if err := s.carrier.Unheard(); err != nil && d.checkpoint && !d.lasting && !errors.Is(err, context.Canceled) {
		return err
	}
	d.outcome.job = s.carrier.Start(s.last.line, *d.Load)
	return nil
}

// reporting counts the bytes that are read.
type reporting struct {
	io.ReaderAt
	advance func(int64)
}

func (r reporting) ReadAt(p []byte, offset int64) (int, error) {
	n, err := r.ReaderAt.ReadAt(p, offset)
	r.advance(int64(n))
	return n, err
}

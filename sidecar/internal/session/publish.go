package session

import (
	"cmp"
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
func (p *publisher) publishThrough(ctx context.Context, last *draft) error {
	for _, d := range p.queue.waiting() {
		if last != nil && last.ended {
			break
		}
		err := p.publishInTime(ctx, d)
		if err != nil {
			p.last.checked = false
		}
		if err != nil && d.lasting && (ctx.Err() != nil || passing(err) || fromStore(err)) {
			d.rename()
			p.queue.trim(queueRoom)
			return err
		}
		p.queue.drop(d, err)
		p.tidy(ctx)
	}
	if last == nil {
		return nil
	}
	return last.failure
}

// publishInTime gives a draft up if it takes longer than it may.
func (p *publisher) publishInTime(ctx context.Context, d *draft) error {
	if d.uploadLimit == 0 {
		return p.publish(ctx, d)
	}
	limited, cancel := context.WithTimeout(ctx, d.uploadLimit)
	defer cancel()
	err := p.publish(limited, d)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return errDropped
	}
	return err
}

// publish makes the store hold a draft, and starts to carry what that is waiting for.
func (p *publisher) publish(ctx context.Context, d *draft) (err error) {
	listed := d.listed
	quiet := d.checkpoint && !p.labels.needHead(d.labels) && (d.Load != nil) == (p.carrier.Hold().Token != "")
	switch unchanged := p.unchanged(d); {
	case unchanged && quiet && !listed && p.lastIsCurrent():
		d.Warnings = append(d.Warnings, p.labelLater(d.labels)...)
		p.stored(d, 0, true)
		return p.carry(d)
	// A new snapshot on the main line is checked against a listing that is made beside its upload.
	case !listed && (unchanged || !p.lastIsCurrent() || p.last.line.Side()):
		if err := p.chooseLine(ctx, false); err != nil {
			return err
		}
		listed = true
		if !p.supports(d) {
			if d.lasting {
				return errDropped
			}
			return fmt.Errorf("what the save builds on has gone: %w", store.ErrConflict)
		}
	}
	if p.unchanged(d) {
		err = p.confirm(ctx, d)
	} else {
		err = p.add(ctx, d, listed)
	}
	if err != nil {
		return err
	}
	return p.carry(d)
}

// nextHead returns the head for a draft's sake: this writer's, with a token if there are to be spares.
func (p *publisher) nextHead(d *draft, c claim) snapshot.Head {
	head := c.head(p.last.line)
	switch {
	case d.Load != nil:
		head.Carrying = p.carrier.Open()
	case d.Pending || len(p.queue.waiting()) > 1:
		head.Carrying = p.carrier.Hold().Token
	default:
		p.carrier.Stop()
		head.Carrying = ""
	}
	return head
}

// keep returns how many snapshots to retain. None goes while a later draft may be building on it.
func (p *publisher) keep() int {
	if len(p.queue.waiting()) > 1 {
		return math.MaxInt
	}
	return p.options.Keep
}

// confirm ends a save that found nothing new. The head is written only if it is out of date or there is litter.
func (p *publisher) confirm(ctx context.Context, d *draft) error {
	line := p.last.line
	head := p.nextHead(d, p.claim)
	if p.claim.current(line) && head.Carrying == line.Head.Carrying && !line.Untidy(p.carrier.Spares) && len(d.labels) == 0 && !p.labels.needHead(nil) {
		p.stored(d, 0, true)
		return nil
	}
	head, written := p.retaining(head, d.labels)
	if err := line.Swap(ctx, head); err != nil {
		return err
	}
	d.Warnings = append(d.Warnings, written()...)
	p.stored(d, 0, true)
	p.prune(ctx, d)
	return nil
}

// add stores a draft as a new snapshot.
func (p *publisher) add(ctx context.Context, d *draft, listed bool) error {
	line := p.last.line
	m := &snapshot.Manifest{
		ID: d.id, Time: d.time, Writer: p.claim.Writer, Key: snapshot.Keys(p.options.Identities).Name(),
		Content: d.Content, Payloads: d.Chain, Transcript: p.transcriptNow(), User: snapshot.CurrentUser(),
	}
	publication := snapshot.Publication{Manifest: m}
	if d.Spool != nil {
		m.Payloads = append(slices.Clip(m.Payloads), d.Payload)
		publication.Body = reporting{d.Spool, progress.Step(ctx, api.Progress{Step: "upload", Total: d.Payload.Size, Bytes: true})}
	}
	if !listed || line.Head.Carrying != "" { // pieces may have arrived since the listing
		publication.Check = func() bool { return p.supports(d) }
	}
	intent, entry := p.claim, m.Entry()
	if !line.Side() {
		intent = intent.knowing(line.Head.Newest(), m.ID)
	}
	if err := cmp.Or(p.carryForward(m), p.setClaim(intent)); err != nil {
		return err
	}
	after, head := intent, p.nextHead(d, intent)
	if !line.Side() {
		after = intent.inheriting(&head, entry, d.Work)
		if after.Release != nil && after.Release.Snapshot == m.ID {
			entry.Heir = after.Release.Origin
		}
		head.Release, after.From = after.Release, ""
	}
	if p.keep() == p.options.Keep {
		head = head.Superseding(d.interim, entry)
	}
	head.Snapshots = slices.Insert(slices.Clone(head.Snapshots), 0, entry)
	var written func() []string
	publication.Head, written = p.retaining(head, d.labels)
	uploaded, err := line.Publish(ctx, publication)
	if err != nil {
		return err
	}
	d.Warnings = append(d.Warnings, written()...)
	p.claim = after
	if after.Release != intent.Release {
		_ = p.setClaim(after) // after a restart, the next save comes to the same conclusion
	}
	p.last = last{line: line, manifest: m, version: line.ManifestVersion(m.ID), checked: true}
	p.stored(d, uploaded, false)
	p.prune(ctx, d)
	fault.Point("publish.pruned")
	return nil
}

// prune cannot fail a save: what it leaves, the next one removes.
func (p *publisher) prune(ctx context.Context, d *draft) {
	if err := p.last.line.Prune(ctx, p.carrier.Spares); err != nil {
		d.outcome.Warnings = append(d.outcome.Warnings, "old objects were not removed from the store: "+err.Error())
	}
}

// stored teaches the journal, the tracker and the carrier that the last snapshot holds a draft, and gives that its outcome.
func (p *publisher) stored(d *draft, uploaded int64, unchanged bool) {
	line, m := p.last.line, p.last.manifest
	var update journal.Update
	update, p.learned = d.Learn(p.learned)
	p.replaceSent(d.Sent, &update)
	p.queue.setBase(p.base())
	p.releaseSpares(d)
	if d.Pending {
		p.tracker.ExpectSave()
	} else {
		p.tracker.Acknowledge(d.position, d.Writing)
	}
	if err := p.dir.journal.Record(update); err != nil {
		d.Warnings, p.learned = append(d.Warnings, err.Error()), nil
	}
	saved := api.Saved{Snapshot: line.Describe(m), Unchanged: unchanged, UploadedBytes: uploaded, Skipped: m.Skipped, Warnings: d.Warnings}
	d.outcome = outcome{Saved: Saved{Saved: saved, Work: d.Work}, pending: d.Pending, reused: unchanged}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.works) > 2*p.options.Keep {
		clear(p.works)
	}
	p.works[m.ID], p.newest = d.Work, &saved.Snapshot
	p.storeBytes = p.main.Bytes()
	p.pending = m.Skipped.Only(func(_ api.Tier, reason api.Reason) bool { return reason == api.ReasonPending })
}

// carry starts to upload a stored draft's load. A checkpoint first reports the failure of one that it left running.
func (p *publisher) carry(d *draft) error {
	if d.Load == nil {
		return nil
	}
	if err := p.carrier.Unheard(); err != nil && d.checkpoint && !d.lasting && !errors.Is(err, context.Canceled) {
		return err
	}
	d.outcome.job = p.carrier.Start(p.last.line, *d.Load)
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

package publish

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

// queueRoom bounds the uploads that outlast a failure of the store.
const queueRoom = 32 << 20

// Publish stores the uploads that wait, in order, up to one of them; with nil, it stores all. It returns a receipt for each
// one that was stored, with an error too. The failure of an earlier upload is left for that upload's own save to report.
func (p *Publisher) Publish(ctx context.Context, last *Upload) (receipts []Receipt, err error) {
	waiting := p.queue.waiting()
	for _, u := range waiting {
		if last != nil && last.ended {
			break
		}
		u.Listed = u.Listed && len(waiting) == 1
		err := p.publishInTime(ctx, u)
		if u.Receipt.ID != "" {
			receipts = append(receipts, u.Receipt)
		}
		if err != nil {
			p.base.checked = false
		}
		if err != nil && u.Keep && (ctx.Err() != nil || LostRace(err) || store.Failed(err)) {
			u.rename()
			p.queue.trim(queueRoom)
			return receipts, err
		}
		p.queue.drop(u, err)
	}
	if last == nil {
		return receipts, nil
	}
	return receipts, last.failure
}

// publishInTime gives an upload up if it takes longer than it may.
func (p *Publisher) publishInTime(ctx context.Context, u *Upload) error {
	if u.TimeLimit == 0 {
		return p.publish(ctx, u)
	}
	limited, cancel := context.WithTimeout(ctx, u.TimeLimit)
	defer cancel()
	err := p.publish(limited, u)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return ErrDropped
	}
	return err
}

// publish makes the store hold an upload, and starts to carry what that is waiting for.
func (p *Publisher) publish(ctx context.Context, u *Upload) (err error) {
	listed := u.Listed
	quiet := u.Checkpoint && !p.labels.needHead(u.Labels) && (u.Batch != nil) == (p.pieces.Uploaded().Token != "")
	switch unchanged := p.unchanged(u); {
	case unchanged && quiet && !listed && p.baseIsCurrent():
		u.Warnings = append(u.Warnings, p.labelLater(u.Labels)...)
		p.stored(u, 0, true)
		return p.startPieces(u)
	// A new snapshot on the main line is checked against a listing that is made beside its upload.
	case !listed && (unchanged || !p.baseIsCurrent() || p.base.line.Side()):
		if err := p.chooseLine(ctx, false); err != nil {
			return err
		}
		listed = true
		if !p.supports(u) {
			if u.Keep {
				return ErrDropped
			}
			return fmt.Errorf("what the save builds on has gone: %w", store.ErrConflict)
		}
	}
	if p.unchanged(u) {
		err = p.confirm(ctx, u)
	} else {
		err = p.add(ctx, u, listed)
	}
	if err != nil {
		return err
	}
	return p.startPieces(u)
}

// nextHead returns the head for an upload's sake: this writer's, with a token if there are to be unnamed pieces.
func (p *Publisher) nextHead(u *Upload, c ownership) snapshot.Head {
	head := c.head(p.base.line)
	switch {
	case u.Batch != nil:
		head.Carrying = p.pieces.Open()
	case u.Pending || len(p.queue.waiting()) > 1:
		head.Carrying = p.pieces.Uploaded().Token
	default:
		p.pieces.Stop()
		head.Carrying = ""
	}
	return head
}

// keep returns how many snapshots to retain. None goes while a later upload may be building on it.
func (p *Publisher) keep() int {
	if len(p.queue.waiting()) > 1 {
		return math.MaxInt
	}
	return p.options.Keep
}

// confirm ends a save that found nothing new. The head is written only if it is out of date or there is litter.
func (p *Publisher) confirm(ctx context.Context, u *Upload) error {
	line := p.base.line
	head := p.nextHead(u, p.ownership)
	if p.ownership.current(line) && head.Carrying == line.Head.Carrying && !line.Untidy(p.pieces.Protects) && len(u.Labels) == 0 && !p.labels.needHead(nil) {
		p.stored(u, 0, true)
		return nil
	}
	head, written := p.retaining(head, u.Labels)
	if err := line.Swap(ctx, head); err != nil {
		return err
	}
	u.Warnings = append(u.Warnings, written()...)
	p.stored(u, 0, true)
	p.prune(ctx, u)
	return nil
}

// add stores an upload as a new snapshot.
func (p *Publisher) add(ctx context.Context, u *Upload, listed bool) error {
	line := p.base.line
	m := &snapshot.Manifest{
		ID: u.id, Time: u.time, Writer: p.ownership.Writer, Key: p.options.Keys.Name(),
		Content: u.Content, Payloads: u.Chain, Transcript: p.Transcript(), User: snapshot.CurrentUser(),
	}
	p.describeWork(m)
	publication := snapshot.Publication{Manifest: m}
	if u.Spool != nil {
		m.Payloads = append(slices.Clip(m.Payloads), u.Payload)
		publication.Body = reporting{u.Spool, progress.Step(ctx, api.Progress{Step: "upload", Total: u.Payload.Size, Bytes: true})}
	}
	if !listed || line.Head.Carrying != "" { // pieces may have arrived since the listing
		publication.Check = func() bool { return p.supports(u) }
	}
	intent, entry := p.ownership, m.Entry()
	if !line.Side() {
		intent = intent.knowing(line.Head.Newest(), m.ID)
	}
	if err := cmp.Or(p.carryForward(m), p.setOwnership(intent)); err != nil {
		return err
	}
	after, head := intent, p.nextHead(u, intent)
	if !line.Side() {
		after = intent.inheriting(&head, entry, u.Work)
		if after.Release != nil && after.Release.Snapshot == m.ID {
			entry.Heir = after.Release.Origin
		}
		head.Release, after.From = after.Release, ""
	}
	if p.keep() == p.options.Keep {
		head = head.Superseding(u.Interim, entry)
	}
	head.Snapshots = slices.Insert(slices.Clone(head.Snapshots), 0, entry)
	var written func() []string
	publication.Head, written = p.retaining(head, u.Labels)
	uploaded, err := line.Publish(ctx, publication)
	if err != nil {
		return err
	}
	u.Warnings = append(u.Warnings, written()...)
	p.ownership = after
	if after.Release != intent.Release {
		_ = p.setOwnership(after) // after a restart, the next save comes to the same conclusion
	}
	p.base.line, p.base.manifest, p.base.version, p.base.checked = line, m, line.ManifestVersion(m.ID), true
	p.stored(u, uploaded, false)
	p.prune(ctx, u)
	fault.Point("publish.pruned")
	return nil
}

// prune cannot fail a save: what it leaves, the next one removes.
func (p *Publisher) prune(ctx context.Context, u *Upload) {
	if err := p.base.line.Prune(ctx, p.pieces.Protects); err != nil {
		u.Receipt.Warnings = append(u.Receipt.Warnings, "old objects were not removed from the store: "+err.Error())
	}
}

// stored records that the newest snapshot holds an upload, and gives the upload its receipt.
func (p *Publisher) stored(u *Upload, uploaded int64, unchanged bool) {
	line, m := p.base.line, p.base.manifest
	var update journal.Update
	update, p.base.learned = u.Learn(p.base.learned)
	p.replaceSent(u.Sent, &update)
	p.queue.setBase(p.captureBase())
	p.dropNamed(u)
	if err := p.options.Journal.Record(update); err != nil {
		u.Warnings, p.base.learned = append(u.Warnings, err.Error()), nil
	}
	saved := api.Saved{Snapshot: line.Describe(m), Unchanged: unchanged, UploadedBytes: uploaded, Skipped: m.Skipped, Warnings: u.Warnings}
	u.Receipt = Receipt{Saved: saved, Work: u.Work, Position: u.Position, Writing: u.Writing, Pending: u.Pending}
	p.shared.Lock()
	defer p.shared.Unlock()
	if len(p.shared.works) > 2*p.options.Keep {
		clear(p.shared.works)
	}
	p.shared.works[m.ID], p.shared.Last = u.Work, &saved.Snapshot
	p.shared.Pending, p.shared.StoreBytes = m.Skipped.Pending(), p.main.Bytes()
}

// startPieces starts to upload a stored upload's batch. A checkpoint first reports the failure of one that it left running.
func (p *Publisher) startPieces(u *Upload) error {
	if u.Batch == nil {
		return nil
	}
	if err := p.pieces.TakeError(); err != nil && u.Checkpoint && !u.Keep && !errors.Is(err, context.Canceled) {
		return err
	}
	u.Receipt.Job = p.pieces.Start(p.base.line, *u.Batch)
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

package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/capture"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// tries bounds how often a step starts again after losing a race.
const tries = 5

// SaveOptions says what kind of save to make.
type SaveOptions struct {
	// Adopt takes the session from whoever owns it.
	Adopt bool
	// Checkpoint makes no request to the store if nothing has changed.
	Checkpoint bool
	// Final audits the disk and asks the remotes afresh.
	Final bool
	// Labels go on the snapshot that holds the present state, whether or not it is new.
	Labels []Label
}

// Saved is the result of a save.
type Saved struct {
	api.Saved
	// Work is a fingerprint of the tracked files and the Git state that were saved.
	Work string
}

// Save stores the present state. A partial snapshot is no error, nor is one on a side line.
func (s *Session) Save(ctx context.Context, o SaveOptions) (Saved, error) {
	return withTurn(ctx, s, func() (saved Saved, err error) {
		var missed int
		for try := 1; try <= tries; try++ {
			if err = errors.Join(s.mendDirectory(), s.catchUp(ctx)); err == nil && o.Final && try == 1 {
				missed, err = s.audit(ctx)
			}
			if err == nil {
				saved, err = s.save(ctx, o)
			}
			if !passing(err) {
				break
			}
		}
		if err != nil {
			s.last.checked = false
			s.tracker.expectSave()
			return Saved{}, err
		}
		saved.Scan, saved.Missed = s.acknowledge(), missed
		saved.Warnings, s.notices, s.askAfresh = append(s.notices, saved.Warnings...), nil, false
		if saved.Side {
			saved.Warnings = append(saved.Warnings, fmt.Sprintf("this VM does not own session %q, so its work was kept as a side snapshot; %s", s.options.Name, adoptHint))
		}
		s.noteSaved(saved)
		return saved, nil
	})
}

func (s *Session) noteSaved(saved Saved) {
	if len(s.works) > 2*s.options.Keep {
		clear(s.works)
	}
	s.works[saved.ID] = saved.Work
	s.mu.Lock()
	defer s.mu.Unlock()
	s.newest = &saved.Snapshot
}

// save is one try: capture, publish, prune.
func (s *Session) save(ctx context.Context, o SaveOptions) (Saved, error) {
	var c *capture.Capture
	defer func() {
		if c != nil {
			c.Close()
		}
	}()
	var assumed capture.Base
	var err error
	if o.Checkpoint && s.last.checked {
		assumed = s.base(o)
		if c, err = s.model.Capture(ctx, assumed); err != nil {
			return Saved{}, err
		}
		if s.unchanged(c) && !s.labelsNeedHead(o.Labels) {
			c.Warnings = append(c.Warnings, s.labelLater(o.Labels)...)
			return s.stored(c, "", 0, true), nil
		}
	}
	line, err := s.chooseLine(ctx, o.Adopt)
	if err != nil {
		return Saved{}, err
	}
	if base := s.base(o); c == nil || !slices.EqualFunc(base.Chain, assumed.Chain, func(a, b snapshot.Payload) bool { return a.ID == b.ID }) {
		if c != nil {
			c.Close()
		}
		if c, err = s.model.Capture(ctx, base); err != nil {
			return Saved{}, err
		}
	}
	if s.unchanged(c) {
		return s.confirm(ctx, line, c, o.Labels)
	}
	return s.publish(ctx, line, c, o.Labels)
}

// confirm ends a save that found nothing new. The head is written only if it is out of date or there is litter.
func (s *Session) confirm(ctx context.Context, line *snapshot.Line, c *capture.Capture, labels []Label) (Saved, error) {
	if !s.claim.current(line) || line.Untidy() || len(labels) > 0 || s.labelsNeedHead(nil) {
		head, written := s.retaining(s.claim.head(line), labels)
		if err := line.Swap(ctx, head); err != nil {
			return Saved{}, err
		}
		c.Warnings = append(c.Warnings, written()...)
		s.prune(ctx, line, c)
	}
	return s.stored(c, "", 0, true), nil
}

func (s *Session) publish(ctx context.Context, line *snapshot.Line, c *capture.Capture, labels []Label) (Saved, error) {
	keys := snapshot.Keys(s.options.Identities)
	m := &snapshot.Manifest{
		ID: snapshot.NewID(), Time: time.Now().UTC(), Writer: s.claim.Writer, Key: keys.Name(),
		Content: c.Content, Payloads: c.Chain, Transcript: s.transcriptNow(), User: snapshot.CurrentUser(),
	}
	var body io.ReaderAt
	var payloadID string
	if !c.Empty() {
		spool, err := snapshot.NewSpool(s.path(tempDir), m.ID, keys)
		if err != nil {
			return Saved{}, err
		}
		defer spool.Close()
		payload, err := c.Write(ctx, spool, m.ID)
		if err != nil {
			return Saved{}, err
		}
		m.Payloads, payloadID = append(m.Payloads, payload), m.ID
		body = reporting{spool, progress.Step(ctx, api.Progress{Step: "upload", Total: payload.Size, Bytes: true})}
	}
	intent, entry := s.claim, m.Entry()
	if !line.Side() {
		intent = intent.knowing(line.Head.Newest(), m.ID)
	}
	if err := s.setClaim(intent); err != nil {
		return Saved{}, err
	}
	after, head := intent, intent.head(line)
	if !line.Side() {
		if after = intent.inheriting(&head, entry, c.Work); after.Release != nil && after.Release.Snapshot == m.ID {
			entry.Heir = after.Release.Origin
		}
		head.Release, after.From = after.Release, ""
	}
	head.Snapshots = slices.Insert(slices.Clone(head.Snapshots), 0, entry)
	head, written := s.retaining(head, labels)
	uploaded, err := line.Publish(ctx, m, body, head)
	if err != nil {
		return Saved{}, err
	}
	c.Warnings = append(c.Warnings, written()...)
	if s.claim = after; after.Release != intent.Release {
		_ = s.setClaim(after) // after a restart, the next save comes to the same conclusion
	}
	s.last = last{line: line, manifest: m, version: line.ManifestVersion(m.ID), checked: true}
	s.prune(ctx, line, c)
	fault.Point("publish.pruned")
	return s.stored(c, payloadID, uploaded, false), nil
}

// prune cannot fail a save: what it leaves, the next one removes.
func (s *Session) prune(ctx context.Context, line *snapshot.Line, c *capture.Capture) {
	if err := line.Prune(ctx); err != nil {
		c.Warnings = append(c.Warnings, "old objects were not removed from the store: "+err.Error())
	}
}

// stored teaches the journal what the last snapshot now holds, and describes it.
func (s *Session) stored(c *capture.Capture, payload string, uploaded int64, unchanged bool) Saved {
	line, m := s.last.line, s.last.manifest
	update := c.Stored(payload, line.PayloadVersion(payload))
	s.sent = slices.DeleteFunc(append(slices.Clone(s.sent), update.Sent...), func(sent journal.Sent) bool {
		dropped := !slices.ContainsFunc(m.Payloads, func(p snapshot.Payload) bool { return p.ID == sent.Payload })
		if dropped {
			update.Dropped = append(update.Dropped, sent.Payload)
		}
		return dropped
	})
	s.journal.Ack(s.tracker.applied)
	if err := s.journal.Record(update); err != nil {
		c.Warnings = append(c.Warnings, err.Error())
	}
	return Saved{
		Saved: api.Saved{Snapshot: line.Describe(m), Unchanged: unchanged, UploadedBytes: uploaded, Skipped: m.Skipped, Warnings: c.Warnings},
		Work:  c.Work,
	}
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

// Work returns the fingerprint that a save would have now. It makes no request.
func (s *Session) Work(ctx context.Context) (string, error) {
	return withTurn(ctx, s, func() (string, error) {
		if err := s.catchUp(ctx); err != nil {
			return "", err
		}
		return s.model.Work(ctx, s.catchUp)
	})
}

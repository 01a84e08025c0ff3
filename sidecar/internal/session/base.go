package session

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/capture"
	"github.com/tuck/tuck/sidecar/internal/carry"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// last is the snapshot that the next one builds on.
type last struct {
	line     *snapshot.Line
	manifest *snapshot.Manifest
	version  string
	// checked means that it was the newest and whole when the store was last seen, and the head up to date.
	checked bool
}

// lastIsCurrent reports whether a save can start from the last snapshot without asking the store first.
func (s *Session) lastIsCurrent() bool {
	line := s.last.line
	return s.last.checked && line.Head.Newest() == s.last.manifest.ID && s.claim.current(line) &&
		(line.Side() || s.claim.owns(&line.Head)) && line.Head.Carrying == s.carrier.Hold().Token
}

// chooseLine lists the line to save to, and finds the snapshot to build on.
func (s *Session) chooseLine(ctx context.Context, adopt bool) error {
	s.last.checked = false
	if s.claim.Writer == "" {
		s.claim.Writer = snapshot.NewID()
	}
	spares := s.carrier.Hold().Spares
	line, err := s.main, s.refreshOwn(ctx)
	switch {
	case api.CodeOf(err) != api.CodeFenced:
	case adopt:
		// A new name fences a copy of this VM too.
		err = s.setClaim(claim{Writer: snapshot.NewID(), From: s.main.Head.Writer, Known: []string{s.main.Head.Newest()}})
		s.side = nil
		s.mu.Lock()
		s.fenced = err != nil
		s.mu.Unlock()
	default:
		if s.side == nil {
			s.side = s.main.SideOf(s.claim.Writer)
		}
		line, err = s.side, s.side.Refresh(ctx)
	}
	if err != nil {
		return err
	}
	if line.Head.Carrying != s.carrier.Hold().Token {
		s.carrier.Reset()
	}
	// Only these were uploaded before the listing, and so must be in it.
	for _, spare := range spares {
		if line.PayloadVersion(spare.Payload.ID) != spare.Sent.Version {
			s.carrier.Drop(func(other carry.Spare) bool { return other.Payload.ID == spare.Payload.ID })
		}
	}
	if err := s.findLast(ctx, line); err != nil {
		return err
	}
	if err := s.refuseClear(ctx, line); err != nil {
		return err
	}
	m := s.last.manifest
	s.last.checked = m != nil && m.ID == line.Head.Newest() && len(s.base().Chain) == len(m.Payloads)
	return nil
}

func (s *Session) findLast(ctx context.Context, line *snapshot.Line) error {
	id := line.Head.Newest()
	// After restoring an older snapshot, the disk is most like that one.
	if _, listed := line.Head.Find(s.claim.Restored); listed && len(s.claim.Known) == 1 {
		id = s.claim.Restored
	}
	if s.last.line != line || s.last.manifest == nil || s.last.manifest.ID != id || s.last.version != line.ManifestVersion(id) {
		s.last = last{line: line}
		if id != "" {
			manifest, version, err := line.Manifest(ctx, id)
			if err != nil && !snapshot.Damage(err) && api.CodeOf(err) != api.CodeWrongKey {
				return err
			}
			s.last.manifest, s.last.version = manifest, version
		}
	}
	if s.sent == nil {
		s.sent, _ = s.journal.Sent() // without it, all is uploaded again
		s.sent = slices.DeleteFunc(s.sent, func(sent journal.Sent) bool { return strings.HasPrefix(sent.Payload, sparePrefix) })
		if m := s.last.manifest; m != nil && !slices.ContainsFunc(s.sent, func(row journal.Sent) bool { return row.Payload == m.Payloads[0].ID }) {
			s.forgetful.Store(true)
		}
	}
	return nil
}

// base returns what a capture can build on: the last snapshot's payloads, as far as the store still has them as they
// were written. It is nil until the store has been seen.
func (s *Session) base() *capture.Base {
	if s.last.line == nil {
		return nil
	}
	m := s.last.manifest
	if m == nil || m.Key != snapshot.Keys(s.options.Identities).Name() {
		return &capture.Base{}
	}
	return &capture.Base{Chain: m.Payloads[:s.intact(m.Payloads, s.sent)], Sent: s.sent, Repositories: m.Repositories}
}

// intact counts the payloads at the start of a chain that the last listing had as they were written.
func (s *Session) intact(chain []snapshot.Payload, sent []journal.Sent) int {
	written := make(map[string]string, len(sent))
	for _, row := range sent {
		written[row.Payload] = row.Version
	}
	for i, payload := range chain {
		if version := s.last.line.PayloadVersion(payload.ID); version == "" || version != written[payload.ID] {
			return i
		}
	}
	return len(chain)
}

// supports reports whether the line has all that a draft builds on, and nobody can be deleting any of that.
func (s *Session) supports(d *draft) bool {
	return s.intact(d.Chain, d.Sent) == len(d.Chain) &&
		!slices.ContainsFunc(d.Chain, func(p snapshot.Payload) bool { return !s.last.line.Head.Names(p.ID) && !s.carrier.Spares(p.ID) })
}

// replaceSent notes what the last snapshot's payloads hold, and adds to an update what the journal lacks of that.
func (s *Session) replaceSent(now []journal.Sent, update *journal.Update) {
	was := make(map[string]bool, len(s.sent))
	for _, row := range s.sent {
		was[row.Payload] = true
	}
	s.sent = slices.Clone(now)
	for i := range s.sent {
		if row := &s.sent[i]; !was[row.Payload] {
			row.Version = s.last.line.PayloadVersion(row.Payload)
			update.Sent = append(update.Sent, *row)
		}
	}
	for _, row := range s.sent {
		delete(was, row.Payload)
	}
	update.Dropped = slices.Collect(maps.Keys(was))
}

// unchanged reports whether the last snapshot holds all of a draft.
func (s *Session) unchanged(d *draft) bool {
	m := s.last.manifest
	if !s.last.checked || d.Spool != nil || s.transcriptNow() != m.Transcript || m.OtherUser() ||
		!slices.EqualFunc(d.Chain, m.Payloads, func(a, b snapshot.Payload) bool { return a.ID == b.ID }) {
		return false
	}
	was, wasErr := json.Marshal(m.Content)
	now, nowErr := json.Marshal(d.Content)
	return wasErr == nil && nowErr == nil && bytes.Equal(was, now)
}

// transcriptNow keeps the last snapshot's location until a runtime gives another.
func (s *Session) transcriptNow() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.transcript == "" && s.last.manifest != nil {
		return s.last.manifest.Transcript
	}
	return s.transcript
}

package session

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/capture"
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

// chooseLine returns the line to save to, freshly listed, and finds the snapshot to build on.
func (s *Session) chooseLine(ctx context.Context, adopt bool) (*snapshot.Line, error) {
	if s.claim.Writer == "" {
		s.claim.Writer = snapshot.NewID()
	}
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
		return nil, err
	}
	if err := s.findLast(ctx, line); err != nil {
		return nil, err
	}
	return line, s.refuseClear(ctx, line)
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
	}
	m := s.last.manifest
	s.last.checked = m != nil && m.ID == line.Head.Newest() && len(s.base(SaveOptions{}).Chain) == len(m.Payloads)
	return nil
}

// base returns what a capture can build on: the last snapshot's payloads, as far as the store still has them as they
// were written.
func (s *Session) base(o SaveOptions) capture.Base {
	base := capture.Base{AskAfresh: o.Final || s.askAfresh, Rescan: s.catchUp}
	m := s.last.manifest
	if m == nil || m.Key != snapshot.Keys(s.options.Identities).Name() {
		return base
	}
	for _, payload := range m.Payloads {
		version := s.last.line.PayloadVersion(payload.ID)
		if !slices.ContainsFunc(s.sent, func(sent journal.Sent) bool {
			return sent.Payload == payload.ID && sent.Version == version && version != ""
		}) {
			break
		}
		base.Chain = append(base.Chain, payload)
	}
	base.Sent, base.Repositories = s.sent, m.Repositories
	return base
}

// unchanged reports whether the last snapshot holds all of a capture.
func (s *Session) unchanged(c *capture.Capture) bool {
	m := s.last.manifest
	if !s.last.checked || !c.Merged && (!c.Empty() || len(c.Chain) != len(m.Payloads)) || s.transcriptNow() != m.Transcript || m.OtherUser() {
		return false
	}
	was, wasErr := json.Marshal(m.Content)
	now, nowErr := json.Marshal(c.Content)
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

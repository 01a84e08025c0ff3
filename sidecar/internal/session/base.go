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
	"github.com/tuck/tuck/sidecar/internal/publish/carry"
	"github.com/tuck/tuck/sidecar/internal/save/capture"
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
func (p *publisher) lastIsCurrent() bool {
	line := p.last.line
	return p.last.checked && line.Head.Newest() == p.last.manifest.ID && p.claim.current(line) &&
		(line.Side() || p.claim.owns(&line.Head)) && line.Head.Carrying == p.carrier.Hold().Token
}

// chooseLine lists the line to save to, and finds the snapshot to build on.
func (p *publisher) chooseLine(ctx context.Context, adopt bool) error {
	p.last.checked = false
	if p.claim.Writer == "" {
		p.claim.Writer = snapshot.NewID()
	}
	spares := p.carrier.Hold().Spares
	line, err := p.main, p.refreshOwn(ctx)
	switch {
	case api.CodeOf(err) != api.CodeFenced:
	case adopt:
		// A new name fences a copy of this VM too.
		err = p.setClaim(claim{Writer: snapshot.NewID(), From: p.main.Head.Writer, Known: []string{p.main.Head.Newest()}})
		p.side = nil
		p.mu.Lock()
		p.fenced = err != nil
		p.mu.Unlock()
	default:
		if p.side == nil {
			p.side = p.main.SideOf(p.claim.Writer)
		}
		line, err = p.side, p.side.Refresh(ctx)
	}
	if err != nil {
		return err
	}
	if line.Head.Carrying != p.carrier.Hold().Token {
		p.carrier.Reset()
	}
	// Only these were uploaded before the listing, and so must be in it.
	for _, spare := range spares {
		if line.PayloadVersion(spare.Payload.ID) != spare.Sent.Version {
			p.carrier.Drop(func(other carry.Spare) bool { return other.Payload.ID == spare.Payload.ID })
		}
	}
	if err := p.findLast(ctx, line); err != nil {
		return err
	}
	if err := p.refuseClear(ctx, line); err != nil {
		return err
	}
	m := p.last.manifest
	p.last.checked = m != nil && m.ID == line.Head.Newest() && len(p.base().Chain) == len(m.Payloads)
	return nil
}

func (p *publisher) findLast(ctx context.Context, line *snapshot.Line) error {
	id := line.Head.Newest()
	// After restoring an older snapshot, the disk is most like that one.
	if _, listed := line.Head.Find(p.claim.Restored); listed && len(p.claim.Known) == 1 {
		id = p.claim.Restored
	}
	if p.last.line != line || p.last.manifest == nil || p.last.manifest.ID != id || p.last.version != line.ManifestVersion(id) {
		p.last = last{line: line}
		if id != "" {
			manifest, version, err := line.Manifest(ctx, id)
			if err != nil && !snapshot.Damage(err) && api.CodeOf(err) != api.CodeWrongKey {
				return err
			}
			p.last.manifest, p.last.version = manifest, version
		}
	}
	if p.sent == nil {
		p.sent, _ = p.dir.journal.Sent() // without it, all is uploaded again
		p.sent = slices.DeleteFunc(p.sent, func(sent journal.Sent) bool { return strings.HasPrefix(sent.Payload, sparePrefix) })
		if m := p.last.manifest; m != nil && !slices.ContainsFunc(p.sent, func(row journal.Sent) bool { return row.Payload == m.Payloads[0].ID }) {
			p.dir.forgetful.Store(true)
		}
	}
	return nil
}

// base returns what a capture can build on: the last snapshot's payloads, as far as the store still has them as they
// were written. It is nil until the store has been seen.
func (p *publisher) base() *capture.Base {
	if p.last.line == nil {
		return nil
	}
	m := p.last.manifest
	if m == nil || m.Key != snapshot.Keys(p.options.Identities).Name() {
		return &capture.Base{}
	}
	return &capture.Base{Chain: m.Payloads[:p.intact(m.Payloads, p.sent)], Sent: p.sent, Repositories: m.Repositories}
}

// intact counts the payloads at the start of a chain that the last listing had as they were written.
func (p *publisher) intact(chain []snapshot.Payload, sent []journal.Sent) int {
	written := make(map[string]string, len(sent))
	for _, row := range sent {
		written[row.Payload] = row.Version
	}
	for i, payload := range chain {
		if version := p.last.line.PayloadVersion(payload.ID); version == "" || version != written[payload.ID] {
			return i
		}
	}
	return len(chain)
}

// supports reports whether the line has all that a draft builds on, and nobody can be deleting any of that.
func (p *publisher) supports(d *draft) bool {
	return p.intact(d.Chain, d.Sent) == len(d.Chain) &&
		!slices.ContainsFunc(d.Chain, func(in snapshot.Payload) bool { return !p.last.line.Head.Names(in.ID) && !p.carrier.Spares(in.ID) })
}

// replaceSent notes what the last snapshot's payloads hold, and adds to an update what the journal lacks of that.
func (p *publisher) replaceSent(now []journal.Sent, update *journal.Update) {
	was := make(map[string]bool, len(p.sent))
	for _, row := range p.sent {
		was[row.Payload] = true
	}
	p.sent = slices.Clone(now)
	for i := range p.sent {
		if row := &p.sent[i]; !was[row.Payload] {
			row.Version = p.last.line.PayloadVersion(row.Payload)
			update.Sent = append(update.Sent, *row)
		}
	}
	for _, row := range p.sent {
		delete(was, row.Payload)
	}
	update.Dropped = slices.Collect(maps.Keys(was))
}

// unchanged reports whether the last snapshot holds all of a draft.
func (p *publisher) unchanged(d *draft) bool {
	m := p.last.manifest
	if !p.last.checked || d.Spool != nil || p.transcriptNow() != m.Transcript || m.OtherUser() ||
		!slices.EqualFunc(d.Chain, m.Payloads, func(a, b snapshot.Payload) bool { return a.ID == b.ID }) {
		return false
	}
	was, wasErr := json.Marshal(m.Content)
	now, nowErr := json.Marshal(d.Content)
	return wasErr == nil && nowErr == nil && bytes.Equal(was, now)
}

// transcriptNow keeps the last snapshot's location until a runtime gives another.
func (p *publisher) transcriptNow() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.transcript == "" && p.last.manifest != nil {
		return p.last.manifest.Transcript
	}
	return p.transcript
}

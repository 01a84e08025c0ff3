package publish

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/publish/pieces"
	"github.com/tuck/tuck/sidecar/internal/save/capture"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// base is the snapshot that the next one builds on.
type base struct {
	line     *snapshot.Line
	manifest *snapshot.Manifest
	version  string
	// checked means that the snapshot was the newest and whole when the store was last seen.
	checked bool
	// sent says which objects its payloads hold, and is nil until that is first needed. Learned is the capture whose files
	// the journal last recorded.
	sent    []journal.Sent
	learned capture.Stored
	// unjournaled means that the journal knows nothing of the snapshot, as after it was lost.
	unjournaled bool
}

// Base returns the snapshot that the next one builds on, or nil, and whether the journal has lost track of its files.
func (p *Publisher) Base() (line *snapshot.Line, m *snapshot.Manifest, unjournaled bool) {
	return p.base.line, p.base.manifest, p.base.unjournaled
}

// Relearned takes what the base's payloads hold, as read back from the store. Nil means that they could not be read.
func (p *Publisher) Relearned(sent []journal.Sent) {
	if p.base.unjournaled = false; sent != nil {
		p.base.sent, p.base.learned, p.base.checked = sent, nil, false
	}
}

// DistrustBase makes the next snapshot build on nothing.
func (p *Publisher) DistrustBase() {
	var update journal.Update
	for _, sent := range p.base.sent {
		update.Dropped = append(update.Dropped, sent.Payload)
	}
	p.base.sent, p.base.checked = []journal.Sent{}, false
	_ = p.options.Journal.Record(update) // after a restart, the next verification fails in the same way
}

// Prepare makes sure of the line and the base for the next capture, and reports whether it had to list the store for that.
func (p *Publisher) Prepare(ctx context.Context, adopt bool) (listed bool, err error) {
	if listed = adopt || !p.baseIsCurrent(); listed {
		err = p.chooseLine(ctx, adopt)
	}
	p.queue.setBase(p.captureBase())
	return listed, err
}

// baseIsCurrent reports whether a save can start from the last snapshot without asking the store first.
func (p *Publisher) baseIsCurrent() bool {
	line := p.base.line
	return p.base.checked && line.Head.Newest() == p.base.manifest.ID && p.ownership.current(line) &&
		(line.Side() || p.ownership.owns(&line.Head)) && line.Head.Carrying == p.pieces.Uploaded().Token
}

// chooseLine lists the line to save to, and finds the snapshot to build on.
func (p *Publisher) chooseLine(ctx context.Context, adopt bool) error {
	p.base.checked = false
	if p.ownership.Writer == "" {
		p.ownership.Writer = snapshot.NewID()
	}
	unnamed := p.pieces.Uploaded().Unnamed
	line, err := p.main, p.RefreshOwned(ctx)
	switch {
	case api.CodeOf(err) != api.CodeFenced:
	case adopt:
		// A new name fences a copy of this VM too.
		err = p.setOwnership(ownership{Writer: snapshot.NewID(), From: p.main.Head.Writer, Known: []string{p.main.Head.Newest()}})
		p.side = nil
		p.forgetTurns()
		p.setFenced(err != nil)
	default:
		if p.side == nil {
			p.side = p.main.SideOf(p.ownership.Writer)
		}
		line, err = p.side, p.side.Refresh(ctx)
	}
	if err != nil {
		return err
	}
	if line.Head.Carrying != p.pieces.Uploaded().Token {
		p.pieces.Reset()
	}
	// Only these were uploaded before the listing, and so must be in it.
	for _, piece := range unnamed {
		if line.PayloadVersion(piece.Payload.ID) != piece.Sent.Version {
			p.pieces.Drop(func(other pieces.Unnamed) bool { return other.Payload.ID == piece.Payload.ID })
		}
	}
	if err := p.findLast(ctx, line); err != nil {
		return err
	}
	if err := p.RefuseClear(ctx, line); err != nil {
		return err
	}
	m := p.base.manifest
	p.base.checked = m != nil && m.ID == line.Head.Newest() && len(p.captureBase().Chain) == len(m.Payloads)
	return nil
}

func (p *Publisher) findLast(ctx context.Context, line *snapshot.Line) error {
	id := line.Head.Newest()
	// After restoring an older snapshot, the disk is most like that one.
	if _, listed := line.Head.Find(p.ownership.Restored); listed && len(p.ownership.Known) == 1 {
		id = p.ownership.Restored
	}
	if p.base.line != line || p.base.manifest == nil || p.base.manifest.ID != id || p.base.version != line.ManifestVersion(id) {
		p.base.line, p.base.manifest, p.base.version = line, nil, ""
		if id != "" {
			manifest, version, err := line.Manifest(ctx, id)
			if err != nil && !snapshot.Damage(err) && api.CodeOf(err) != api.CodeWrongKey {
				return err
			}
			p.base.manifest, p.base.version = manifest, version
		}
	}
	if p.base.sent == nil {
		p.base.sent, _ = p.options.Journal.Sent() // without it, all is uploaded again
		p.base.sent = slices.DeleteFunc(p.base.sent, func(sent journal.Sent) bool { return strings.HasPrefix(sent.Payload, unnamedPrefix) })
		if m := p.base.manifest; m != nil && !slices.ContainsFunc(p.base.sent, func(row journal.Sent) bool { return row.Payload == m.Payloads[0].ID }) {
			p.base.unjournaled = true
		}
	}
	return nil
}

// captureBase returns what a capture can build on: the last snapshot's payloads, as far as the store still has them as they
// were written. It is nil until the store has been seen.
func (p *Publisher) captureBase() *capture.Base {
	if p.base.line == nil {
		return nil
	}
	m := p.base.manifest
	if m == nil || m.Key != p.options.Keys.Name() {
		return &capture.Base{}
	}
	return &capture.Base{Chain: m.Payloads[:p.intact(m.Payloads, p.base.sent)], Sent: p.base.sent, Repositories: m.Repositories}
}

// intact counts the payloads at the start of a chain that the last listing had as they were written.
func (p *Publisher) intact(chain []snapshot.Payload, sent []journal.Sent) int {
	written := make(map[string]string, len(sent))
	for _, row := range sent {
		written[row.Payload] = row.Version
	}
	for i, payload := range chain {
		if version := p.base.line.PayloadVersion(payload.ID); version == "" || version != written[payload.ID] {
			return i
		}
	}
	return len(chain)
}

// supports reports whether the line has all that an upload builds on, and nobody can be deleting any of that.
func (p *Publisher) supports(u *Upload) bool {
	return p.intact(u.Chain, u.Sent) == len(u.Chain) &&
		!slices.ContainsFunc(u.Chain, func(in snapshot.Payload) bool { return !p.base.line.Head.Names(in.ID) && !p.pieces.Protects(in.ID) })
}

// replaceSent notes what the last snapshot's payloads hold, and adds to an update what the journal lacks of that.
func (p *Publisher) replaceSent(now []journal.Sent, update *journal.Update) {
	was := make(map[string]bool, len(p.base.sent))
	for _, row := range p.base.sent {
		was[row.Payload] = true
	}
	p.base.sent = slices.Clone(now)
	for i := range p.base.sent {
		if row := &p.base.sent[i]; !was[row.Payload] {
			row.Version = p.base.line.PayloadVersion(row.Payload)
			update.Sent = append(update.Sent, *row)
		}
	}
	for _, row := range p.base.sent {
		delete(was, row.Payload)
	}
	update.Dropped = slices.Collect(maps.Keys(was))
}

// unchanged reports whether the last snapshot holds all of an upload.
func (p *Publisher) unchanged(u *Upload) bool {
	m := p.base.manifest
	if !p.base.checked || u.Spool != nil || p.Transcript() != m.Transcript || m.OtherUser() || p.describeWork(&snapshot.Manifest{}) ||
		!slices.EqualFunc(u.Chain, m.Payloads, func(a, b snapshot.Payload) bool { return a.ID == b.ID }) {
		return false
	}
	was, wasErr := json.Marshal(m.Content)
	now, nowErr := json.Marshal(u.Content)
	return wasErr == nil && nowErr == nil && bytes.Equal(was, now)
}

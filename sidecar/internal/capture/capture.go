package capture

import (
	"context"
	"fmt"
	"slices"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Base is what a capture may build on.
type Base struct {
	// Chain are payloads that are in the store, and Sent is what they hold.
	Chain []snapshot.Payload
	Sent  []journal.Sent
	// Repositories are those of the snapshot that the chain is from.
	Repositories []snapshot.Repository
	// AskAfresh means that no earlier answer of a remote will do.
	AskAfresh bool
	// Rescan brings the model up to date again, after something has changed under the capture.
	Rescan func(context.Context) error
}

// Capture is the state of the roots, ready to be stored. It must be closed before the model is used again.
type Capture struct {
	Content snapshot.Content
	// Work is a fingerprint of the tracked files and the Git state.
	Work string
	// Chain is the start of the base's chain that it builds on.
	Chain []snapshot.Payload
	// Merged means that Chain is shorter than the base's only to keep the chain short.
	Merged   bool
	Warnings []string

	model *Model
	base  Base
	// order has the uploads in the order of their repositories.
	order   []*upload
	uploads map[*repository]*upload
	parts   []*part
	skips   []api.Skip
	// stagedOn is the length of the chain that the last try built on.
	stagedOn int
}

// Work returns the fingerprint that a capture would have now. It asks no remote and stages nothing.
func (m *Model) Work(ctx context.Context, rescan func(context.Context) error) (string, error) {
	err := m.persist(ctx, rescan, func(bool) error {
		_, err := m.survey(ctx)
		return err
	})
	if err != nil {
		return "", err
	}
	return m.fingerprint(), nil
}

// Capture reads what has changed, as far as the budget allows.
func (m *Model) Capture(ctx context.Context, base Base) (*Capture, error) {
	c := &Capture{model: m, base: base}
	if err := m.persist(ctx, base.Rescan, func(last bool) error { return c.take(ctx, last) }); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Capture) take(ctx context.Context, last bool) error {
	repositories, err := c.model.survey(ctx)
	if err != nil {
		return err
	}
	c.begin(repositories)
	fault.Point("capture.surveyed")
	for _, step := range []func(context.Context) error{c.consultRemotes, c.fit, c.plan} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if err := c.readFiles(ctx, last); err != nil {
		return err
	}
	fault.Point("capture.read")
	if err := c.describe(ctx); err != nil {
		return err
	}
	return c.report(ctx)
}

// begin starts a try. What an earlier one staged stays staged.
func (c *Capture) begin(repositories []*repository) {
	earlier := c.uploads
	c.order, c.uploads, c.parts = nil, map[*repository]*upload{}, c.model.sortedParts()
	c.skips, c.Warnings = nil, nil
	for _, r := range repositories {
		u := &upload{repository: r, recent: &c.model.recent, staged: r.scratch.NewPack(), verbatim: r.scratch.NewPack()}
		if old := earlier[r]; old != nil && old.staged.Intact() && old.verbatim.Intact() {
			u.staged, u.verbatim = old.staged, old.verbatim
			delete(earlier, r)
		}
		c.order, c.uploads[r] = append(c.order, u), u
	}
	closeUploads(earlier)
	c.buildOn(len(c.base.Chain))
}

// buildOn makes the first n payloads of the base the ones to build on.
func (c *Capture) buildOn(n int) {
	c.Chain = c.base.Chain[:n:n]
	for _, u := range c.order {
		u.sent = slices.DeleteFunc(slices.Clone(c.base.Sent), func(s journal.Sent) bool {
			return s.Repository != u.key || !slices.ContainsFunc(c.Chain, func(p snapshot.Payload) bool { return p.ID == s.Payload })
		})
	}
}

// consultRemotes learns what need not be uploaded, and drops a chain that relies on what a remote no longer holds.
func (c *Capture) consultRemotes(ctx context.Context) error {
	for _, u := range c.order {
		if u.git == nil {
			continue
		}
		if err := c.model.consult(ctx, u.repository, c.base.AskAfresh); err != nil {
			return u.failed(err)
		}
		if err := u.updateHistory(ctx); err != nil {
			return u.failed(err)
		}
		held, err := u.holds(ctx, snapshot.Prerequisites(c.Chain, u.key))
		if err != nil {
			return u.failed(err)
		}
		// With the remote out of reach and too much history, the snapshot is partial whatever it builds on.
		held = held || u.remote.failure != nil && u.repository.history.neededBytes > c.model.MaxTotal
		// What was sent of a shallow history is whole only down to where that was cut off.
		if !held || slices.ContainsFunc(c.base.Repositories, func(r snapshot.Repository) bool { return r.Key == u.key && !slices.Equal(r.Shallow, u.shallow) }) {
			c.buildOn(0)
		}
		if u.remote.failure != nil {
			c.Warnings = append(c.Warnings, fmt.Sprintf("the remote of %q could not be asked, so its history is saved too: %s",
				u.anchor.path, scrubbed(u.remote.failure.Error())))
		}
		if warning := u.leaveLFS(ctx); warning != "" {
			c.Warnings = append(c.Warnings, warning)
		}
	}
	return nil
}

// fit applies the budget.
func (c *Capture) fit(ctx context.Context) error {
	room := c.model.MaxTotal
	for _, u := range c.order {
		size, err := c.fitHistory(ctx, u, room)
		if err != nil {
			return u.failed(err)
		}
		room = max(0, room-size)
		room -= c.fitStorage(ctx, u, room)
	}
	if err := c.fitFiles(ctx, room); err != nil {
		return err
	}
	for _, p := range c.parts {
		if err := c.keepVersions(ctx, p); err != nil {
			return p.repository.failed(err)
		}
	}
	return nil
}

// estimate returns what a snapshot that built on nothing would take.
func (c *Capture) estimate() (total int64) {
	for _, u := range c.order {
		total += u.history.neededBytes + u.history.optionalBytes + u.history.blobBytes
		for _, pointer := range u.storage {
			total += pointer.Size
		}
	}
	for _, p := range c.parts {
		total += p.count(p.top.dir).weight
	}
	return total
}

// plan compacts the chain, but never past a version that only the store has.
func (c *Capture) plan(ctx context.Context) error {
	whole := len(c.Chain)
	keep := snapshot.Reusable(c.Chain, c.estimate())
	for c.buildOn(keep); keep < whole && c.losesVersion(); c.buildOn(keep) {
		keep++
	}
	if c.Merged = 0 < keep && keep < whole; keep < whole {
		fault.Point("compact.begin")
	}
	moved := keep != c.stagedOn
	c.stagedOn = keep
	for _, u := range c.order {
		if moved { // a file staged by an earlier try may rely on objects that this chain lacks
			u.staged.Close()
			u.verbatim.Close()
			u.staged, u.verbatim = u.scratch.NewPack(), u.scratch.NewPack()
		}
		if err := u.gatherHistory(ctx); err != nil {
			return u.failed(err)
		}
	}
	return nil
}

func (c *Capture) losesVersion() bool {
	for _, p := range c.parts {
		for _, kept := range p.kept {
			if kept.id != "" && !c.uploads[p.repository].stored(kept.id) {
				return true
			}
		}
	}
	return false
}

// readFiles reads the changed files, and then those whose content the store turns out to lack. A file that has gone
// may have moved, so the capture looks again; on the last try it goes on without the file, whose mark is still to come.
func (c *Capture) readFiles(ctx context.Context, last bool) error {
	m := c.model
	for {
		var files []*node
		for _, p := range c.parts {
			if err := c.keepVersions(ctx, p); err != nil {
				return p.repository.failed(err)
			}
			files = append(files, c.unread(p)...)
		}
		if len(files) == 0 {
			return nil
		}
		raced, err := c.ingest(ctx, files)
		if err != nil {
			return err
		}
		if len(raced) > 0 && !last {
			return errRaced
		}
		s := m.newScan(ctx)
		for _, n := range raced {
			if n.seen.Size > m.MaxFile {
				n.leaveOut(tooLarge)
				continue
			}
			s.remove(n, n.path())
			n.parent.dir.children = slices.DeleteFunc(n.parent.dir.children, func(other *node) bool { return other == n })
			m.unsettled[n.parent], n.parent.seen.Ino = true, 0 // so that it is listed again
		}
	}
}

func (c *Capture) unread(p *part) (files []*node) {
	p.count(p.top.dir)
	p.top.dir.each(func(d *directory) bool { return d.tally.unread > 0 }, func(n *node) {
		if n.hasContent() && n.id == "" && n.skip == included {
			files = append(files, n)
		}
	})
	if len(files) > 0 {
		return files
	}
	if p.umask == nil {
		p.chooseUmask()
	}
	p.build(p.top.dir, "")
	return c.uploads[p.repository].lacking(p)
}

func (c *Capture) describe(ctx context.Context) error {
	c.Content, c.Work = snapshot.Content{Roots: c.model.Roots}, c.model.fingerprint()
	for _, u := range c.order {
		record, err := u.describe(ctx, c.model)
		if err != nil {
			return err
		}
		c.Content.Repositories = append(c.Content.Repositories, record)
	}
	for _, p := range c.parts {
		if t := p.count(p.top.dir); p.gitDir != "" {
			c.Content.Files += t.differing + max(0, p.git.baseFiles-t.inHead)
		} else if p.kind == snapshot.Worktree {
			c.Content.Files += t.differing
		}
	}
	return nil
}

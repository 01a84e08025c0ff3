package publish

import (
	"context"
	"reflect"
	"slices"

	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// A Pin names parts of a snapshot that a restore left out. No later snapshot has their work, so that one is retained.
type Pin struct {
	Session  string   `json:"session"`
	Snapshot string   `json:"snapshot"`
	Parts    []string `json:"parts"`
	// Dropped is set for a root that this machine has, and has stopped saving. The pin ends if it saves that root again.
	Dropped *snapshot.Root `json:"dropped,omitempty"`
}

// pinRecord is what this VM knows of pins and the head may not.
type pinRecord struct {
	// Open are to be added to the head. Those of another session, or of a side line, are known only here.
	Open []Pin `json:"open,omitempty"`
	// Closed are parts that are on disk again, or were given up. They leave the head once a snapshot holds the disk.
	Closed []Pin `json:"closed,omitempty"`
}

func (p *Publisher) setPins(book pinRecord) error {
	if err := p.options.State.Put(p.options.key(pinsKey), book); err != nil {
		return err
	}
	p.pins = book
	return nil
}

// Pins returns the parts that are still missing on this machine, as of the last time that the main line was read.
func (p *Publisher) Pins() []Pin { return p.pins.outstanding(p.options.Session, p.main.Head) }

// ChangePins records that some parts are missing, and that others are on the disk again.
func (p *Publisher) ChangePins(open, closed []Pin) error {
	return p.setPins(pinRecord{Open: slices.Concat(p.pins.Open, open), Closed: p.pins.Closed}.closing(closed))
}

// ForgetPins gives parts up, so that their snapshots can be pruned.
func (p *Publisher) ForgetPins(ctx context.Context, pins []Pin) error {
	err := untilWon(ctx, func() error {
		if err := p.RefreshOwned(ctx); err != nil || p.main.Head.Newest() == "" {
			return err
		}
		return p.main.Swap(ctx, pinRecord{Closed: pins}.applied(p.options.Session, p.ownership.head(p.main), true))
	})
	if err != nil {
		return err
	}
	return p.ChangePins(nil, pins)
}

// PinsIn returns a head's pins, newest first.
func PinsIn(session string, head snapshot.Head) (pins []Pin) {
	for _, e := range head.Snapshots {
		if len(e.Missing) > 0 {
			pins = append(pins, Pin{Session: session, Snapshot: e.ID, Parts: e.Missing})
		}
	}
	return pins
}

// partsIn returns, sorted, the parts of one snapshot that any of the pins name.
func partsIn(pins []Pin, session, id string) (parts []string) {
	for _, p := range pins {
		if p.Session == session && p.Snapshot == id {
			parts = append(parts, p.Parts...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(parts)))
}

// without returns the pins less the closed parts, with one pin for each snapshot.
func without(pins, closed []Pin) (left []Pin) {
	for _, p := range pins {
		gone := partsIn(closed, p.Session, p.Snapshot)
		p.Parts = slices.DeleteFunc(partsIn(pins, p.Session, p.Snapshot), func(key string) bool { return slices.Contains(gone, key) })
		if len(p.Parts) > 0 && partsIn(left, p.Session, p.Snapshot) == nil {
			left = append(left, p)
		}
	}
	return left
}

// closing returns the book with more parts closed.
func (b pinRecord) closing(closed []Pin) pinRecord {
	return pinRecord{Open: without(b.Open, closed), Closed: slices.Concat(b.Closed, closed)}
}

// outstanding returns all that is still missing here, given the session's head.
func (b pinRecord) outstanding(session string, head snapshot.Head) []Pin {
	return without(slices.Concat(b.Open, PinsIn(session, head)), b.Closed)
}

// applied returns a session's head with the open pins and, if the closed parts are safe without theirs, less those.
func (b pinRecord) applied(session string, head snapshot.Head, safe bool) snapshot.Head {
	pins := slices.Concat(b.Open, PinsIn(session, head))
	if safe {
		pins = without(pins, b.Closed)
	}
	head.Snapshots = slices.Clone(head.Snapshots)
	for i, e := range head.Snapshots {
		head.Snapshots[i].Missing = partsIn(pins, session, e.ID)
	}
	return head
}

// carryForward pins what the last snapshot holds and a new one has no later state of: a root that this machine does not
// save, or another project that stood at the workspace's path.
func (p *Publisher) carryForward(next *snapshot.Manifest) error {
	last, name, book := p.base.manifest, p.options.Session, p.pins
	saved := func(root snapshot.Root) bool {
		return slices.ContainsFunc(next.Roots, func(r snapshot.Root) bool { return r.Covers(root) })
	}
	if ended := slices.DeleteFunc(slices.Clone(book.Open), func(open Pin) bool { return open.Dropped == nil || !saved(*open.Dropped) }); len(ended) > 0 {
		book = book.closing(ended)
	}
	for i := 0; last != nil && i < len(last.Roots); i++ {
		root, left := last.Roots[i], Pin{Session: name, Snapshot: last.ID, Parts: last.PartsIn(i)}
		if last.Writer == next.Writer && i > 0 {
			left.Dropped = &root
		}
		if i == 0 && p.options.DerivedName && last.Unrelated(next) || !root.Beside && !saved(root) {
			book.Open = append(slices.Clip(book.Open), left)
		}
	}
	if reflect.DeepEqual(book, p.pins) {
		return nil
	}
	return p.setPins(book)
}

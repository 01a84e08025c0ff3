package snapshot

import (
	"slices"
	"time"
)

// Head lists a line's snapshots. It is never encrypted, so it holds no content, and no name but a session's.
type Head struct {
	// Writer is who may move the head.
	Writer string `json:"writer"`
	// Nonce makes each write differ from every other.
	Nonce string `json:"nonce"`
	// Snapshots are newest first.
	Snapshots []Entry  `json:"snapshots"`
	Release   *Release `json:"release,omitempty"`
	// Parent is the session that this one was forked from, and ForkedAt the snapshot.
	Parent   string `json:"parent,omitempty"`
	ForkedAt string `json:"forked_at,omitempty"`
	// Carrying is the writer's token for the pieces that no snapshot names yet. Whoever deletes one clears it first.
	Carrying string `json:"carrying,omitempty"`
}

// Entry is a snapshot in a head.
type Entry struct {
	ID            string    `json:"snapshot"`
	Time          time.Time `json:"time"`
	Complete      bool      `json:"complete"`
	RecoveryPoint bool      `json:"recovery_point"`
	Payloads      []string  `json:"payloads"`
	// Heir names the snapshot whose release this one inherited.
	Heir string `json:"heir_of,omitempty"`
	// Missing are the keys of the parts that a restore had to leave out. No later snapshot has their work.
	Missing []string `json:"missing,omitempty"`
	Labels  []Label  `json:"labels,omitempty"`
}

// Release says that the VM was allowed to sleep on a snapshot.
type Release struct {
	Snapshot string `json:"snapshot"`
	// Origin is the snapshot that the manager was told of. Later ones inherit its release.
	Origin   string `json:"origin"`
	Fallback bool   `json:"fallback,omitempty"`
	// Unsaved means that changes are known to be missing from the snapshot.
	Unsaved bool `json:"unsaved,omitempty"`
}

// Entry returns the manifest's entry for a head.
func (m *Manifest) Entry() Entry {
	e := Entry{ID: m.ID, Time: m.Time, Complete: m.Complete, RecoveryPoint: m.RecoveryPoint}
	for _, payload := range m.Payloads {
		e.Payloads = append(e.Payloads, payload.ID)
	}
	return e
}

// AsGoodAs reports whether e leaves out no tier that other holds whole.
func (e Entry) AsGoodAs(other Entry) bool {
	return (e.Complete || !other.Complete) && (e.RecoveryPoint || !other.RecoveryPoint)
}

// Newest returns the ID of the newest snapshot, or "".
func (h *Head) Newest() string {
	if len(h.Snapshots) == 0 {
		return ""
	}
	return h.Snapshots[0].ID
}

// Find returns the entry with an ID.
func (h *Head) Find(id string) (Entry, bool) {
	if i := slices.IndexFunc(h.Snapshots, func(e Entry) bool { return e.ID == id }); i >= 0 {
		return h.Snapshots[i], true
	}
	return Entry{}, false
}

// Released reports whether id is the released snapshot.
func (h *Head) Released(id string) bool { return h.Release != nil && h.Release.Snapshot == id }

// SleepsOn reports whether the release that the manager was told of, on a snapshot, still stands.
func (h *Head) SleepsOn(id string) bool {
	return h.Released(id) || h.Release != nil && h.Release.Origin == id
}

// With returns the head with a new snapshot. It keeps the newest keep, and beyond those the released ones, those with
// labels or missing parts, the newest complete one, the newest recovery point, and those that are in use.
func (h Head) With(newest Entry, keep int, inUse ...string) Head {
	var kept []Entry
	for i, e := range slices.Insert(slices.Clone(h.Snapshots), 0, newest) {
		if i < keep || h.pins(e) || slices.Contains(inUse, e.ID) || !slices.ContainsFunc(kept, func(newer Entry) bool { return newer.AsGoodAs(e) }) {
			kept = append(kept, e)
		}
	}
	h.Snapshots = kept
	return h
}

// Superseding returns the head without an interim snapshot that a newer one makes needless.
func (h Head) Superseding(interim string, newer Entry) Head {
	h.Snapshots = slices.DeleteFunc(slices.Clone(h.Snapshots), func(e Entry) bool { return e.ID == interim && !h.pins(e) && newer.AsGoodAs(e) })
	return h
}

// pins reports whether a snapshot is kept however old it is.
func (h *Head) pins(e Entry) bool {
	return h.SleepsOn(e.ID) || len(e.Missing)+len(e.Labels) > 0
}

// Names reports whether a snapshot in the head has a payload.
func (h *Head) Names(payload string) bool {
	return slices.ContainsFunc(h.Snapshots, func(e Entry) bool { return slices.Contains(e.Payloads, payload) })
}

func (h *Head) format() int {
	if slices.ContainsFunc(h.Snapshots, func(e Entry) bool { return len(e.Missing) > 0 }) {
		return pinsFormat
	}
	return firstFormat
}

func (h *Head) wellFormed() bool {
	malformed := func(id string) bool { return !wellFormedID(id) }
	return !slices.ContainsFunc(h.Snapshots, func(e Entry) bool { return malformed(e.ID) || slices.ContainsFunc(e.Payloads, malformed) })
}

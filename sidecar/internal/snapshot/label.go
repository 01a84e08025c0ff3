package snapshot

import (
	"fmt"
	"slices"
	"strings"
)

// LabelKind says why a snapshot is kept beyond the newest few.
type LabelKind string

// The kinds. Turns and rewinds are each numbered from 1.
const (
	TurnStart LabelKind = "turn_start"
	TurnEnd   LabelKind = "turn_end"
	// RewindUndo is the state before a rewind, and RewindTarget the one that it went back to.
	RewindUndo   LabelKind = "rewind_undo"
	RewindTarget LabelKind = "rewind_target"
)

// OfTurn reports whether labels of this kind count turns, and not rewinds.
func (k LabelKind) OfTurn() bool { return k == TurnStart || k == TurnEnd }

// Label ties a snapshot to a turn or a rewind.
type Label struct {
	Kind   LabelKind `json:"kind"`
	Number int       `json:"number"`
}

func (l Label) String() string {
	what, which, _ := strings.Cut(string(l.Kind), "_")
	return fmt.Sprintf("%s %d %s", what, l.Number, which)
}

// Label returns the entry's labels as a list shows them.
func (e Entry) Label() string {
	names := make([]string, len(e.Labels))
	for i, label := range e.Labels {
		names[i] = label.String()
	}
	return strings.Join(names, ", ")
}

// Labelled returns the ID of the oldest snapshot with a label, or "".
func (h *Head) Labelled(label Label) string {
	for _, e := range slices.Backward(h.Snapshots) {
		if slices.Contains(e.Labels, label) {
			return e.ID
		}
	}
	return ""
}

// LastNumber returns the number of the last turn or, for a rewind's kind, of the last rewind. It is 0 if there is none.
func (h *Head) LastNumber(kind LabelKind) (last int) {
	for _, e := range h.Snapshots {
		for _, label := range e.Labels {
			if label.Kind.OfTurn() == kind.OfTurn() {
				last = max(last, label.Number)
			}
		}
	}
	return last
}

// RewoundBefore returns the states from before the rewinds that led to a snapshot, newest first. It leaves out the
// rewinds after which a turn has started.
func (h *Head) RewoundBefore(id string) (undos []Entry) {
	at := slices.IndexFunc(h.Snapshots, func(e Entry) bool { return e.ID == id })
	if at < 0 {
		return nil
	}
	for _, e := range h.Snapshots[at:] {
		for _, label := range slices.Backward(e.Labels) {
			switch {
			case label.Kind == TurnStart:
				return undos
			case label.Kind == RewindUndo && e.ID != id:
				undos = append(undos, e)
			}
		}
	}
	return undos
}

// Relabelled returns the head with more labels, by snapshot, and with only those of the last keep turns and the last
// keep rewinds. The last rewind's always stay, since it must be possible to undo it. A turn's label stays only on the
// newest snapshot that has it.
func (h Head) Relabelled(more map[string][]Label, keep int) Head {
	h.Snapshots = slices.Clone(h.Snapshots)
	for i, e := range h.Snapshots {
		labels := slices.Clone(e.Labels)
		for _, label := range more[e.ID] {
			if !slices.Contains(labels, label) {
				labels = append(labels, label)
			}
		}
		h.Snapshots[i].Labels = labels
	}
	turns, rewinds := h.LastNumber(TurnStart), h.LastNumber(RewindUndo)
	met := map[Label]bool{}
	for i, e := range h.Snapshots {
		h.Snapshots[i].Labels = slices.DeleteFunc(e.Labels, func(label Label) bool {
			if label.Kind.OfTurn() {
				moved := met[label]
				met[label] = true
				return moved || label.Number <= turns-keep
			}
			return label.Number <= rewinds-max(keep, 1)
		})
	}
	return h
}

package publish

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Label asks for a save's snapshot to be labelled. The session gives it its number.
type Label struct {
	Kind snapshot.LabelKind
	// Agent is whose turn starts or ends.
	Agent string
	// Target is the snapshot that a rewind goes back to. It is labelled along with the undo, so the save cannot evict it.
	Target string
	// Again gives an undo the number of the last rewind, which did not finish.
	Again bool

	// token tells one turn's start or end from another, before either has a number.
	token string
}

// labelRecord is what this VM knows of labels and the store may not.
type labelRecord struct {
	// Open has the number of each agent's turn, until it ends.
	Open map[string]int `json:"open,omitempty"`
	// Waiting has, by snapshot, the labels that go with the next write of the head. So a turn that starts with nothing
	// unsaved costs no request.
	Waiting map[string][]snapshot.Label `json:"waiting,omitempty"`
	// Started is the token of the last turn's start that got a snapshot.
	Started string `json:"started,omitempty"`

	// given has the labels of the kept turns by their tokens, so that a fuller snapshot of the same state can take them.
	given map[string]snapshot.Label
}

// labeller numbers the turns and the rewinds.
type labeller struct {
	state  *journal.State
	key    string
	record labelRecord
	// expectedStart is the token of the last turn's start that this process was asked to capture.
	expectedStart atomic.Pointer[string]
}

// ExpectLabels gives a turn's labels their tokens. It notes a start, whose snapshot may yet fail or be lost with this
// process. Unnoticed, that would make the turn before it pass for the last. It needs no lock.
func (p *Publisher) ExpectLabels(labels []Label) []Label {
	l, labels := &p.labels, slices.Clone(labels)
	for i := range labels {
		token := snapshot.NewID()
		labels[i].token = token
		if labels[i].Kind == snapshot.TurnStart {
			l.expectedStart.Store(&token)
			_ = l.state.Put(l.key+"/expected", token) // on a full disk only a restart forgets it
		}
	}
	return labels
}

// WaitingLabels returns, by snapshot, the labels that the head does not have yet.
func (p *Publisher) WaitingLabels() map[string][]snapshot.Label { return p.labels.record.Waiting }

// RecordedLabels is WaitingLabels as the state database has it, and needs no lock.
func (p *Publisher) RecordedLabels() map[string][]snapshot.Label {
	var book labelRecord
	_, _ = p.labels.state.Get(p.labels.key, &book) // without it, the head's labels must do
	return book.Waiting
}

// LastStartLost reports whether the start of the last turn got no snapshot.
func (p *Publisher) LastStartLost() bool {
	l := &p.labels
	token := l.expectedStart.Load()
	if token == nil {
		token = new(string)
		_, _ = l.state.Get(l.key+"/expected", token) // then none is known to be lost
	}
	return *token != "" && *token != l.record.Started
}

// with returns the book once a snapshot that head lists has been given labels.
func (b labelRecord) with(head snapshot.Head, id string, labels []Label, keep int) labelRecord {
	next := labelRecord{Open: map[string]int{}, Waiting: map[string][]snapshot.Label{}, Started: b.Started, given: map[string]snapshot.Label{}}
	maps.Copy(next.given, b.given)
	maps.Copy(next.Open, b.Open)
	maps.Copy(next.Waiting, b.Waiting)
	add := func(id string, kind snapshot.LabelKind, number int) {
		next.Waiting[id] = append(slices.Clip(next.Waiting[id]), snapshot.Label{Kind: kind, Number: number})
	}
	for _, label := range labels {
		known := head.Relabelled(next.Waiting, keep)
		number := known.LastNumber(label.Kind) + 1
		if given, found := next.given[label.token]; found {
			add(id, given.Kind, given.Number)
			continue
		}
		switch label.Kind {
		case snapshot.TurnStart:
			maps.DeleteFunc(next.given, func(_ string, given snapshot.Label) bool { return given.Number <= number-keep })
			next.give(label, number)
			maps.DeleteFunc(next.Open, func(_ string, open int) bool { return open <= number-keep })
			next.Open[label.Agent], next.Started = number, label.token
			add(id, label.Kind, number)
		case snapshot.TurnEnd:
			if open, found := next.Open[label.Agent]; found {
				delete(next.Open, label.Agent)
				next.give(label, open)
				add(id, label.Kind, open)
			}
		default:
			if label.Again {
				number = max(1, number-1)
			}
			add(id, snapshot.RewindUndo, number)
			add(label.Target, snapshot.RewindTarget, number)
		}
	}
	return next
}

func (b labelRecord) give(label Label, number int) {
	if label.token != "" {
		b.given[label.token] = snapshot.Label{Kind: label.Kind, Number: number}
	}
}

// needHead reports whether a save must write the head for its labels' sake, though nothing else has changed.
// Only a turn's start can wait: nothing has happened yet that anyone would want to see or take back.
func (l *labeller) needHead(labels []Label) bool {
	if len(labels) == 0 {
		return len(l.record.Waiting) > 0
	}
	return slices.ContainsFunc(labels, func(l Label) bool { return l.Kind != snapshot.TurnStart })
}

// retaining returns the head to write, whose newest snapshot gets the labels, less the snapshots that are no longer
// retained. Written must be called once the store has it.
func (p *Publisher) retaining(head snapshot.Head, labels []Label) (next snapshot.Head, written func() (warnings []string)) {
	book := p.labels.record.with(head, head.Newest(), labels, p.options.Turns)
	head = p.pins.applied(p.options.Session, head, head.Snapshots[0].RecoveryPoint)
	next = head.Relabelled(book.Waiting, p.options.Turns)
	newest := next.Snapshots[0]
	next.Snapshots = next.Snapshots[1:]
	return next.With(newest, p.keep()), func() []string {
		if len(book.Waiting) == 0 && len(labels) == 0 {
			return nil
		}
		return p.labels.set(labelRecord{Open: book.Open, Started: book.Started, given: book.given})
	}
}

// labelLater gives the last snapshot labels, without a request.
func (p *Publisher) labelLater(labels []Label) (warnings []string) {
	if len(labels) == 0 {
		return nil
	}
	return p.labels.set(p.labels.record.with(p.base.line.Head, p.base.manifest.ID, labels, p.options.Turns))
}

// set takes effect on a full disk too.
func (l *labeller) set(book labelRecord) (warnings []string) {
	l.record = book
	if err := l.state.Put(l.key, book); err != nil {
		return []string{"a restart would forget which turns are open: " + err.Error()}
	}
	return nil
}

package publish

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Label asks for a save's snapshot to be labelled as the start or the end of a turn. The publisher numbers the turns.
type Label struct {
	Kind snapshot.LabelKind
	// Agent is whose turn it is. At a start, Prompt is what the user asked, and Dir is as in [snapshot.Turn].
	Agent, Prompt string
	Dir           api.Path
	// Restart, if not 0, is an open turn whose start moves to this snapshot.
	Restart int
	// Continues makes a start go on with the agent's last turn. That is opened again if it is Undisturbed: nothing has been written
	// since it ended. Otherwise a turn of its own keeps what was written meanwhile out of both.
	Continues, Undisturbed bool
	// Late, with no kind, says that the agent was at work before its turn's start was captured.
	Late bool

	// Token tells one start or end from another before either has a number, and Time is when it was reported.
	// [Publisher.ExpectLabels] sets both.
	Token string
	Time  time.Time
}

// Labels is what this machine knows of turns and rewinds, and the store may not.
type Labels struct {
	// Open has the number of each agent's turn, until it ends.
	Open map[string]int `json:"open,omitempty"`
	// Waiting has, by snapshot, the labels that go with the next write of the head. So a turn that starts with nothing
	// unsaved costs no request.
	Waiting map[string][]snapshot.Label `json:"waiting,omitempty"`
	// Started is the token of the last turn's start that got a snapshot.
	Started string `json:"started,omitempty"`
	// Given has the labels of the kept turns by their tokens, so that a fuller snapshot of the same state can take them.
	Given map[string]snapshot.Label `json:"given,omitempty"`

	// Timeline has this machine's turns and, once Joined is set, the store's. Unstored means that the store's copy is behind.
	Timeline snapshot.Timeline `json:"timeline,omitzero"`
	Joined   bool              `json:"joined,omitempty"`
	Unstored bool              `json:"unstored,omitempty"`
}

// labeller numbers the turns and the rewinds.
type labeller struct {
	state  *journal.State
	key    string
	record Labels
	// expectedStart is the token of the last turn's start that this process was asked to capture.
	expectedStart atomic.Pointer[string]
}

// ExpectLabels gives a turn's labels their tokens. It notes a start, whose snapshot may yet fail or be lost with this
// process. Unnoticed, that would make the turn before it pass for the last. It needs no lock.
func (p *Publisher) ExpectLabels(labels []Label) []Label {
	l, labels := &p.labels, slices.Clone(labels)
	for i := range labels {
		token := snapshot.NewID()
		labels[i].Token, labels[i].Time = token, time.Now().UTC()
		if labels[i].Kind == snapshot.TurnStart {
			l.expectedStart.Store(&token)
			_ = l.state.Put(l.key+"/expected", token) // on a full disk only a restart forgets it
		}
	}
	return labels
}

// Labels returns the record, whose maps must not be changed.
func (p *Publisher) Labels() Labels { return p.labels.record }

// RecordedLabels is Labels as the state database has it, and needs no lock.
func (p *Publisher) RecordedLabels() (record Labels) {
	_, _ = p.labels.state.Get(p.labels.key, &record) // without it, the head's labels must do
	return record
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

func cloned[Value any](m map[string]Value) map[string]Value {
	clone := map[string]Value{}
	maps.Copy(clone, m)
	return clone
}

// with returns the record once a snapshot that head lists has been given labels.
func (r Labels) with(head snapshot.Head, id string, labels []Label, keep int) Labels {
	r.Open, r.Waiting, r.Given = cloned(r.Open), cloned(r.Waiting), cloned(r.Given)
	for _, label := range labels {
		given, moves := r.Given[label.Token]
		open, isOpen := r.Open[label.Agent]
		var continued snapshot.Turn
		for _, turn := range r.Timeline.Turns {
			if label.Continues && turn.Agent == label.Agent && !turn.TakenBack {
				continued = turn
			} else if turn.Agent == label.Agent {
				continued = snapshot.Turn{}
			}
		}
		switch {
		case moves:
		case label.Late:
			if isOpen {
				r.Timeline, r.Unstored = r.Timeline.Edit(open, func(t *snapshot.Turn) { t.Late = true }), true
			}
			continue
		case label.Undisturbed && continued.Number > 0 && continued.Number == r.Timeline.LastTurn():
			r.Open[label.Agent], r.Started = continued.Number, label.Token
			continue
		case label.Restart > 0:
			given = snapshot.Label{Kind: snapshot.TurnStart, Number: label.Restart}
		case label.Kind == snapshot.TurnStart:
			known := head.Relabelled(r.Waiting, keep)
			number := max(known.LastNumber(label.Kind), r.Timeline.LastTurn()) + 1
			maps.DeleteFunc(r.Given, func(_ string, given snapshot.Label) bool { return given.Number <= number-keep })
			maps.DeleteFunc(r.Open, func(_ string, open int) bool { return open <= number-keep })
			given, r.Open[label.Agent], r.Started = snapshot.Label{Kind: label.Kind, Number: number}, number, label.Token
			r.Timeline = r.Timeline.Edit(number, func(t *snapshot.Turn) {
				t.Agent, t.Prompt, t.Dir, t.Continues = label.Agent, cmp.Or(continued.Prompt, label.Prompt), label.Dir, continued.Number
			}).Last(keep)
		case isOpen:
			delete(r.Open, label.Agent)
			given = snapshot.Label{Kind: label.Kind, Number: open}
		default:
			continue
		}
		if r.Waiting[id], r.Unstored = append(slices.Clip(r.Waiting[id]), given), true; label.Token != "" {
			r.Given[label.Token] = given
		}
		r.Timeline = r.Timeline.Edit(given.Number, func(t *snapshot.Turn) {
			if t.Work = nil; given.Kind == snapshot.TurnStart {
				t.Start, t.Started = id, label.Time
			} else {
				t.End, t.Ended = id, label.Time
			}
		})
	}
	return r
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
	record := p.labels.record.with(head, head.Newest(), labels, p.options.Turns)
	head = p.pins.applied(p.options.Session, head, head.Snapshots[0].RecoveryPoint)
	next = head.Relabelled(record.Waiting, p.options.Turns)
	newest := next.Snapshots[0]
	next.Snapshots = next.Snapshots[1:]
	return next.With(newest, p.keep(), p.snapshotsInUse()...), func() []string {
		if len(record.Waiting) == 0 && len(labels) == 0 {
			return nil
		}
		record.Waiting = nil
		return p.labels.set(record)
	}
}

// labelLater gives the last snapshot labels, without a request.
func (p *Publisher) labelLater(labels []Label) (warnings []string) {
	if len(labels) == 0 {
		return nil
	}
	return p.labels.set(p.labels.record.with(p.base.line.Head, p.base.manifest.ID, labels, p.options.Turns))
}

// LabelRewind labels the state before a rewind and the snapshot that it goes back to, without a request.
func (p *Publisher) LabelRewind(head snapshot.Head, undo, target string) (warnings []string) {
	r := p.labels.record
	known := head.Relabelled(r.Waiting, p.options.Turns)
	number := known.LastNumber(snapshot.RewindUndo) + 1
	r.Waiting = cloned(r.Waiting)
	r.Waiting[undo] = append(slices.Clip(r.Waiting[undo]), snapshot.Label{Kind: snapshot.RewindUndo, Number: number})
	r.Waiting[target] = append(slices.Clip(r.Waiting[target]), snapshot.Label{Kind: snapshot.RewindTarget, Number: number})
	return p.labels.set(r)
}

// set takes effect on a full disk too.
func (l *labeller) set(record Labels) (warnings []string) {
	l.record = record
	if err := l.state.Put(l.key, record); err != nil {
		return []string{"a restart would forget which turns are open: " + err.Error()}
	}
	return nil
}

package snapshot

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// timelineKey is beneath a line's prefix.
const timelineKey = "turns"

// Timeline describes a line's turns and rewinds. It holds users' prompts, so it is encrypted like a manifest, and is no part of
// the head. The head's labels say which turns there are: a lost timeline costs only their descriptions.
//
// A Timeline is a value. Its methods change nothing that it shares with another.
type Timeline struct {
	// Both are oldest first.
	Turns   []Turn   `json:"turns,omitempty"`
	Rewinds []Rewind `json:"rewinds,omitempty"`
}

// Turn is a turn, with what a rewind needs to know of it.
type Turn struct {
	api.Turn
	// Dir is where the agent worked, relative to the workspace.
	Dir api.Path `json:"dir,omitempty"`
	// Partly means that the turn was taken back but for some paths, which a later rewind may try again.
	Partly bool `json:"partly,omitempty"`
}

// Rewind records which turns had been taken back before a rewind, so that undoing it can put that back too.
type Rewind struct {
	Undo      string `json:"undo"`
	TakenBack []int  `json:"taken_back,omitempty"`
}

// Edit returns the timeline with a turn changed, or added if it is new.
func (t Timeline) Edit(number int, edit func(*Turn)) Timeline {
	t.Turns = slices.Clone(t.Turns)
	i, found := slices.BinarySearchFunc(t.Turns, number, func(turn Turn, number int) int { return turn.Number - number })
	if !found {
		t.Turns = slices.Insert(t.Turns, i, Turn{Turn: api.Turn{Number: number}})
	}
	edit(&t.Turns[i])
	return t
}

// LastTurn returns the number of the newest turn, or 0.
func (t Timeline) LastTurn() int {
	if len(t.Turns) == 0 {
		return 0
	}
	return t.Turns[len(t.Turns)-1].Number
}

// Followed returns the timeline with a later one's records on top of its own.
func (t Timeline) Followed(later Timeline) Timeline {
	for _, turn := range later.Turns {
		t = t.Edit(turn.Number, func(earlier *Turn) { *earlier = turn })
	}
	t.Rewinds = slices.Concat(slices.DeleteFunc(slices.Clone(t.Rewinds), func(r Rewind) bool {
		return slices.ContainsFunc(later.Rewinds, func(other Rewind) bool { return other.Undo == r.Undo })
	}), later.Rewinds)
	return t
}

// Last returns the last keep turns, and as many rewinds.
func (t Timeline) Last(keep int) Timeline {
	return Timeline{t.Turns[max(0, len(t.Turns)-keep):], t.Rewinds[max(0, len(t.Rewinds)-max(keep, 1)):]}
}

// In returns the turns whose starts a head has labels for. Of one that the timeline does not describe, it has what the head knows.
func (t Timeline) In(head Head) []Turn {
	var known Timeline
	for _, e := range slices.Backward(head.Snapshots) {
		for _, label := range e.Labels {
			if label.Kind != TurnStart {
				continue
			}
			known = known.Edit(label.Number, func(turn *Turn) {
				turn.Start, turn.Started = e.ID, e.Time
				if i := slices.IndexFunc(t.Turns, func(own Turn) bool { return own.Number == label.Number && own.Start == e.ID }); i >= 0 {
					*turn = t.Turns[i]
				}
				if end, _ := head.Find(head.Labelled(Label{TurnEnd, label.Number})); end.ID != turn.End {
					turn.End, turn.Ended, turn.Work = end.ID, end.Time, nil
				}
			})
		}
	}
	return known.Turns
}

// ReadTimeline returns an empty timeline if the last Refresh listed none, or if it is damaged.
func (l *Line) ReadTimeline(ctx context.Context) (t Timeline, err error) {
	if _, listed := l.objects[timelineKey]; !listed {
		return t, nil
	}
	data, _, err := l.get(ctx, timelineKey)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return t, err
	}
	if err = l.keys.ReadDocument(bytes.NewReader(data), &t, "the list of turns"); api.CodeOf(err) == api.CodeNewerFormat {
		return Timeline{}, err
	} else if err != nil {
		return Timeline{}, nil
	}
	return Timeline{}.Followed(t), nil // which sorts it
}

// WriteTimeline replaces the timeline, if that is still as the last Refresh or write left it.
func (l *Line) WriteTimeline(ctx context.Context, t Timeline) error {
	data, err := l.keys.SealDocument(t, firstFormat)
	if err != nil {
		return err
	}
	version, err := l.store.Swap(ctx, l.prefix+timelineKey, data, l.objects[timelineKey].Version)
	if err == nil {
		l.objects[timelineKey] = store.Object{Key: l.prefix + timelineKey, Size: int64(len(data)), Version: version}
	}
	return err
}

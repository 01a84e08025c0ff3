package snapshot

import (
	"fmt"
	"slices"
	"testing"
)

func TestTheLastTurnsAreKeptOnTopOfTheNewestSnapshots(t *testing.T) {
	var head Head
	save := func(id string, labels ...Label) {
		head = head.With(Entry{ID: id}, 1000).Relabelled(map[string][]Label{id: labels}, 2).With(Entry{ID: id + "+"}, 1)
	}
	save("undo", Label{RewindUndo, 1})
	for turn := 1; turn <= 4; turn++ {
		save(fmt.Sprint("start", turn), Label{TurnStart, turn})
		save(fmt.Sprint("middle", turn))
		save(fmt.Sprint("end", turn), Label{TurnEnd, turn})
	}
	var kept []string
	for _, e := range head.Snapshots {
		kept = append(kept, e.ID+":"+e.Label())
	}
	want := []string{"end4+:", "end4:turn 4 end", "start4:turn 4 start", "end3:turn 3 end", "start3:turn 3 start", "undo:rewind 1 undo"}
	if !slices.Equal(kept, want) {
		t.Errorf("kept %q, want %q", kept, want)
	}
}

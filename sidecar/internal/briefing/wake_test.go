package briefing

import (
	"testing"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/wake"
)

func TestWhoWakes(t *testing.T) {
	release := func(decision api.Decision, recorded bool) api.Event {
		return api.Event{Snapshot: "s1", Decision: decision, Recorded: recorded}
	}
	for name, c := range map[string]struct {
		restored wake.Result
		release  api.Event
		partial  bool
		resume   bool
	}{
		"slept":                         {restored: wake.Result{Slept: true}, resume: true},
		"slept, with the event":         {restored: wake.Result{Slept: true}, release: release(api.DecisionSleep, true), resume: true},
		"only the event knows of sleep": {release: release(api.DecisionSleep, false), resume: true},
		"crashed":                       {},
		"withdrawn":                     {release: release(api.DecisionSleep, true)},
		"fell back":                     {restored: wake.Result{Fallback: true}},
		"only the event knows of loss":  {restored: wake.Result{Slept: true}, release: release(api.DecisionFallback, false)},
		"partial":                       {restored: wake.Result{Slept: true}, partial: true},
		"another snapshot's event":      {release: api.Event{Snapshot: "s0", Decision: api.DecisionSleep}},
		"work came after":               {restored: wake.Result{Newer: []api.Snapshot{{ID: "s2"}}}, release: release(api.DecisionSleep, false)},
	} {
		c.restored.Shown.ID, c.restored.Shown.Complete, c.restored.Release = "s1", !c.partial, c.release
		if got := OfWake(c.restored).Resume(); got != c.resume {
			t.Errorf("%s: resume = %v", name, got)
		}
	}
}

package wake

import (
	"testing"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/session"
)

func TestWhoWakes(t *testing.T) {
	release := func(decision api.Decision, recorded bool) api.Event {
		return api.Event{Snapshot: "s1", Decision: decision, Recorded: recorded}
	}
	for name, c := range map[string]struct {
		restored session.Restored
		release  api.Event
		partial  bool
		resume   bool
	}{
		"slept":                         {restored: session.Restored{Slept: true}, resume: true},
		"slept, with the event":         {restored: session.Restored{Slept: true}, release: release(api.DecisionSleep, true), resume: true},
		"only the event knows of sleep": {release: release(api.DecisionSleep, false), resume: true},
		"crashed":                       {},
		"withdrawn":                     {release: release(api.DecisionSleep, true)},
		"fell back":                     {restored: session.Restored{Fallback: true}},
		"only the event knows of loss":  {restored: session.Restored{Slept: true}, release: release(api.DecisionFallback, false)},
		"partial":                       {restored: session.Restored{Slept: true}, partial: true},
		"another snapshot's event":      {release: api.Event{Snapshot: "s0", Decision: api.DecisionSleep}},
		"work came after":               {restored: session.Restored{Newer: []api.Snapshot{{ID: "s2"}}}, release: release(api.DecisionSleep, false)},
	} {
		c.restored.ID, c.restored.Complete = "s1", !c.partial
		if got := factsOf(c.restored, c.release).Resume(); got != c.resume {
			t.Errorf("%s: resume = %v", name, got)
		}
	}
}

func TestParseRelease(t *testing.T) {
	const event = `{"type":"release","session":"test","snapshot":"s1","from_a_later_version":1}`
	for text, want := range map[string]string{
		event: "s1", "\ufeff" + event + "\r\n": "s1", `{"decision":"sleep","release":` + event + `}`: "s1", "\n": "",
	} {
		if e, err := parseRelease([]byte(text), "test"); err != nil || e.Snapshot != want {
			t.Errorf("%q: %+v, %v", text, e, err)
		}
	}
	for _, text := range []string{
		"s1", "null", `{"decision":"blocked"}`, `{"type":"release_withdrawn","session":"test","snapshot":"s1"}`,
		`{"type":"release","session":"other","snapshot":"s1"}`,
	} {
		if _, err := parseRelease([]byte(text), "test"); api.CodeOf(err) != api.CodeUsage {
			t.Errorf("%q: %v", text, err)
		}
	}
}

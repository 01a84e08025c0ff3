package briefing

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/tuck/tuck/policy/brief"
	"github.com/tuck/tuck/sidecar/api"
)

type memory map[string][]byte

func (m memory) Get(key string, into any) (bool, error) {
	if m[key] == nil {
		return false, nil
	}
	return true, json.Unmarshal(m[key], into)
}

func (m memory) Put(key string, value any) (err error) {
	m[key], err = json.Marshal(value)
	return err
}

func takeOnce(t *testing.T, db memory, now time.Time, parts ...string) api.Briefing {
	t.Helper()
	given, err := New(db, noneDropped).Take(now)
	if err != nil {
		t.Fatal(err)
	}
	rest := given.Prompt
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Errorf("the prompt lacks %q, or has it too early:\n%s", part, given.Prompt)
		}
	}
	if again, err := New(db, noneDropped).Take(now); api.CodeOf(err) != api.CodeNoPrompt {
		t.Errorf("taken again: %+v, %v", again, err)
	}
	return given
}

func TestPromptsAreGivenOnceWithTheirAgeAsOfThen(t *testing.T) {
	db, saved := memory{}, time.Now()
	wake := brief.Wake{Point: brief.Point{ID: "slept", Time: saved, Branch: "caf\xe9"}, Now: saved}
	if err := New(db, noneDropped).Woke(api.Briefing{Snapshot: "slept", Agent: api.AgentFresh, Prompt: "first words"}, wake, ""); err != nil {
		t.Fatal(err)
	}
	for _, unfinished := range []bool{true, false} {
		rewind := brief.Rewind{At: saved.Add(time.Hour), Point: brief.Point{ID: "back"}, Turn: 7, Undo: "undo", Unfinished: unfinished}
		if err := New(db, noneDropped).Rewound(rewind); err != nil {
			t.Fatal(err)
		}
	}
	given := takeOnce(t, db, saved.Add(3*time.Hour), "3 hours ago", `caf\xe9`, "rewound (2 hours ago)", "deployments")
	if given.Agent != api.AgentFresh || strings.Contains(given.Prompt, "cut off") {
		t.Errorf("given %+v", given)
	}
	if latest, err := New(db, noneDropped).Latest(); err != nil || !strings.Contains(latest.Prompt, "rewound (just now)") {
		t.Errorf("the latest is %+v, %v", latest, err)
	}
}

func TestAPromptThatTheFirstReleaseKeptIsGivenOnce(t *testing.T) {
	takeOnce(t, memory{"wake": []byte(`{"snapshot":"s","agent":"resume","prompt":"Carry on."}`)}, time.Now(), "Carry on.")
}

func noneDropped(func(api.Skip) error) error { return nil }

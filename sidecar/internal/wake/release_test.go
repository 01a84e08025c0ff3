package wake

import (
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

func TestParseRelease(t *testing.T) {
	const event = `{"type":"release","session":"test","snapshot":"s1","from_a_later_version":1}`
	for text, want := range map[string]string{
		event: "s1", "\ufeff" + event + "\r\n": "s1", `{"decision":"sleep","release":` + event + `}`: "s1", "\n": "",
	} {
		if e, err := ParseRelease([]byte(text), "test"); err != nil || e.Snapshot != want {
			t.Errorf("%q: %+v, %v", text, e, err)
		}
	}
	for _, text := range []string{
		"s1", "null", `{"decision":"blocked"}`, `{"type":"release_withdrawn","session":"test","snapshot":"s1"}`,
		`{"type":"release","session":"other","snapshot":"s1"}`,
	} {
		if _, err := ParseRelease([]byte(text), "test"); api.CodeOf(err) != api.CodeUsage {
			t.Errorf("%q: %v", text, err)
		}
	}
}

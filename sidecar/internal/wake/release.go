package wake

import (
	"bytes"
	"cmp"
	"encoding/json"

	"github.com/tuck/tuck/sidecar/api"
)

// ParseRelease reads a session's release event, or the reply to `tuck sleep` that holds it. Empty data is the zero event.
func ParseRelease(data []byte, sessionName string) (api.Event, error) {
	const hint = "pass the body of the hook's release event, or the output of `tuck sleep --json`, unchanged"
	// An image may pass the file at every boot, with nothing in it at the first.
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if len(data) == 0 {
		return api.Event{}, nil
	}
	var given struct {
		api.Event
		Release *api.Event `json:"release"`
	}
	if err := json.Unmarshal(data, &given); err != nil {
		return api.Event{}, api.Errorf(api.CodeUsage, "read the release event: %w", err).WithHint(hint)
	}
	e := *cmp.Or(given.Release, &given.Event)
	switch {
	case e.Type != api.EventRelease || e.Snapshot == "":
		return e, api.Errorf(api.CodeUsage, "the release file holds no release event that names a snapshot (its type is %.40q)", e.Type).WithHint(hint)
	case e.Session != sessionName:
		return e, api.Errorf(api.CodeUsage, "the release event is for the session %.128q, not %q", e.Session, sessionName).
			WithHint("restore that session, or pass this session's event")
	}
	return e, nil
}

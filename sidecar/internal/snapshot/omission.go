package snapshot

import (
	"bytes"
	"encoding/json"

	"github.com/tuck/tuck/sidecar/api"
)

// Omission is a name that was in a directory and was left out. The snapshot may still hold an earlier version of it,
// or some of what is beneath it.
type Omission struct {
	Name   api.Path   `json:"name"`
	Reason api.Reason `json:"reason"`
}

// ByRule reports whether a reason is one for which a path is never saved.
func ByRule(reason api.Reason) bool {
	return reason == api.ReasonCache || reason == api.ReasonCredential || reason == api.ReasonExcluded || reason == api.ReasonSpecial
}

// EncodeOmissions returns a line of JSON for each omission.
func EncodeOmissions(omissions []Omission) []byte {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	for i := range omissions {
		_ = encoder.Encode(&omissions[i]) // it has no value that JSON cannot hold
	}
	return data.Bytes()
}

// ParseOmissions is the inverse of EncodeOmissions.
func ParseOmissions(data []byte) ([]Omission, error) {
	var omissions []Omission
	for line := range bytes.Lines(data) {
		var omission Omission
		if json.Unmarshal(line, &omission) != nil || !ValidName(string(omission.Name)) || omission.Reason == "" {
			return nil, Unsafe("omission %.200q", line)
		}
		omissions = append(omissions, omission)
	}
	return omissions, nil
}

// NamesOmissions reports whether the notes name every path that was left out.
func (c *Content) NamesOmissions() bool { return c.Itemized || c.Skipped.Count == 0 }

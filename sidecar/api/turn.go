package api

// The codes of turns and rewinds.
const (
	CodeUnknownTurn Code = "unknown_turn"
	// CodeAgentBusy refuses a rewind under an agent that is working.
	CodeAgentBusy Code = "agent_busy"
)

// RewindRequest asks for the workspace to be put back. By default that is to the start of the last turn.
type RewindRequest struct {
	// Turn goes back to that turn's start, and Snapshot to the one whose id starts so. At most one may be set.
	Turn     int    `json:"turn,omitempty"`
	Snapshot string `json:"snapshot,omitempty"`
	// Paths, if any, are the only files and directories that go back. Each is absolute, or relative to the workspace.
	Paths []Path `json:"paths,omitempty"`
	// Force rewinds although an agent is busy.
	Force bool `json:"force,omitempty"`
	// These are as in a SaveRequest.
	Workspace Path   `json:"workspace,omitempty"`
	Home      Path   `json:"home,omitempty"`
	Store     Path   `json:"store,omitempty"`
	Session   string `json:"session,omitempty"`
}

// Rewound is the result of a rewind.
type Rewound struct {
	// Snapshot is what the workspace went back to, and Turn the turn whose start that is, if it was chosen so.
	Snapshot string `json:"snapshot"`
	Turn     int    `json:"turn,omitempty"`
	// Undo is the snapshot of the state before the rewind. A rewind to it takes this one back.
	Undo string `json:"undo"`
	// Changes names the first of the ChangesTotal files that the rewind added, modified or deleted.
	Changes      []Change `json:"changes"`
	ChangesTotal int      `json:"changes_total"`
	// Git means that refs, an index or other Git state changed.
	Git bool `json:"git"`
	// Kept names the first of the KeptTotal paths that may differ from the snapshot and were left as they are, because
	// one of the two snapshots does not hold them.
	Kept      []Path `json:"kept"`
	KeptTotal int    `json:"kept_total"`
	// Prompt is what the agent will be told. It is empty if nothing changed.
	Prompt   string   `json:"prompt"`
	Warnings []string `json:"warnings,omitempty"`
}

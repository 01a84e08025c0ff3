package api

import "time"

// MaxEventBytes is more than the JSON of any event takes.
const MaxEventBytes = 64 << 10

// EventType says what an event tells the manager.
type EventType string

// The event types.
const (
	// EventNotice carries text to show in the chat.
	EventNotice EventType = "notice"
	// EventRelease lets the manager stop the VM.
	EventRelease EventType = "release"
	// EventReleaseWithdrawn takes a release back.
	EventReleaseWithdrawn EventType = "release_withdrawn"
	// EventBlocked says that the VM must stay awake, and that automatic tries have stopped.
	EventBlocked       EventType = "blocked"
	EventRestored      EventType = "restored"
	EventRestoreFailed EventType = "restore_failed"
)

// Event is one message to the manager. It may arrive more than once, always with the same ID.
type Event struct {
	ID      string    `json:"id"`
	Type    EventType `json:"type"`
	Time    time.Time `json:"time"`
	Session string    `json:"session"`

	Snapshot string `json:"snapshot,omitempty"`
	// Notice is a notice's text, in Markdown.
	Notice string `json:"notice,omitempty"`

	// Decision is a release's: DecisionSleep or DecisionFallback.
	Decision Decision `json:"decision,omitempty"`
	// Recorded means that the store holds the release too.
	Recorded bool `json:"recorded,omitempty"`
	// Lost names the most important of the LostTotal paths whose changes a fallback's snapshot lacks.
	// LostTotal is -1 if they could not be listed.
	Lost      []Path `json:"lost,omitempty"`
	LostTotal int    `json:"lost_total,omitempty"`
	// Transcript is where the runtime said that the chat transcript is.
	Transcript string `json:"transcript,omitempty"`

	// Withdraws is the ID of the release that is taken back, and Reason says why.
	Withdraws string `json:"withdraws,omitempty"`
	Reason    string `json:"reason,omitempty"`

	// Error is the cause of a block, a fallback or a failed restore.
	Error *Error `json:"error,omitempty"`

	// Agent and Prompt are those of a restore.
	Agent  Agent  `json:"agent,omitempty"`
	Prompt string `json:"prompt,omitempty"`
	// Running is as in [Woken].
	Running []Job `json:"running,omitempty"`
	// Missing names the first of the MissingTotal parts that a restore could not bring back.
	Missing      []Missing `json:"missing,omitempty"`
	MissingTotal int       `json:"missing_total,omitempty"`
}

// OutboxStatus describes the events that the manager has not accepted.
type OutboxStatus struct {
	Pending int `json:"pending"`
	// LastError is why the last delivery failed, if it is to be tried again.
	LastError string `json:"last_error,omitempty"`
	// Rejected holds the latest events that the manager refused for good.
	Rejected []RejectedEvent `json:"rejected,omitempty"`
}

// RejectedEvent is an event that was set aside.
type RejectedEvent struct {
	ID     string    `json:"id"`
	Type   EventType `json:"type"`
	Reason string    `json:"reason"`
}

package api

import "time"

// The codes of the socket.
const (
	CodeForbidden       Code = "forbidden"
	CodeRequestTooLarge Code = "request_too_large"
	CodeUnknownRoute    Code = "unknown_route"
	CodeOtherWorkspace  Code = "other_workspace"
	CodeNoAnswer        Code = "no_answer"
)

// MaxRequestBytes bounds the body of a request.
const MaxRequestBytes = 64 << 10

// Tracker says how a sidecar learns of changes.
type Tracker string

// The trackers.
const (
	TrackerFsnotify Tracker = "fsnotify"
	TrackerOverlay  Tracker = "overlay"
)

// Status describes a running sidecar.
type Status struct {
	SleepStatus

	PID       int    `json:"pid"`
	Workspace Path   `json:"workspace"`
	Home      Path   `json:"home,omitempty"`
	Store     Path   `json:"store"`
	Session   string `json:"session"`
	// Fenced means that this VM does not own the session, so its saves are side snapshots.
	Fenced bool `json:"fenced"`
	// Last is the newest snapshot that the sidecar has made, or found to be current. It is nil until its first save.
	Last *Snapshot `json:"last_snapshot,omitempty"`

	// Unsaved means that something may be unsaved. It can be true with no dirty path, as after a restart.
	Unsaved    bool `json:"unsaved"`
	DirtyPaths int  `json:"dirty_paths"`
	// OldestUnsaved is when the oldest unsaved change was seen, and UnsavedSeconds is how long ago that is.
	OldestUnsaved  time.Time `json:"oldest_unsaved,omitzero"`
	UnsavedSeconds float64   `json:"unsaved_seconds"`
	// Progress is set during long work.
	Progress *Progress `json:"progress,omitempty"`
	// UnfinishedRewind is set after a rewind was cut off. Its hint gives the commands to finish that, or to undo it.
	UnfinishedRewind *Error `json:"unfinished_rewind,omitempty"`
	// Uploading is what the newest snapshot lacks because it is still on its way to the store.
	Uploading *Skipped `json:"uploading,omitempty"`
	// Mount is set if the workspace was woken with warm.mount.
	Mount *MountStatus `json:"mount,omitempty"`

	// StateBytes is what the state directory takes on this machine. CopyBytes is the part of that which restores and
	// rewinds have set aside. StoreBytes is what the session took in the store at the last save.
	StateBytes int64 `json:"state_bytes"`
	CopyBytes  int64 `json:"copy_bytes"`
	StoreBytes int64 `json:"store_bytes"`

	Tracker Tracker `json:"tracker"`
	// TrackerNote says why an overlay that was asked for is not in use, or why it cannot see every change.
	TrackerNote string `json:"tracker_note,omitempty"`
	Watches     int    `json:"watches"`
	// PolledDirs counts the directories that could not be watched.
	PolledDirs int `json:"polled_dirs"`
	Sweeps     int `json:"sweeps"`
	// LastSweep is the reason for the latest sweep.
	LastSweep string `json:"last_sweep,omitempty"`
	// Writers names the first of the WritersTotal files that are open or mapped for writing.
	Writers      []Path `json:"writers"`
	WritersTotal int    `json:"writers_total"`
}

// SaveRequest asks for a snapshot now.
type SaveRequest struct {
	// Adopt takes over a session that this VM does not own.
	Adopt bool `json:"adopt,omitempty"`
	// Each of these that is not empty must be the sidecar's, or the save is refused with CodeOtherWorkspace.
	// Workspace may also be a directory inside the sidecar's.
	Workspace Path   `json:"workspace,omitempty"`
	Home      Path   `json:"home,omitempty"`
	Store     Path   `json:"store,omitempty"`
	Session   string `json:"session,omitempty"`
}

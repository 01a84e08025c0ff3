package api

import "time"

// SessionState says how a session stands in the store.
type SessionState string

// The states.
const (
	// SessionSaved has snapshots and no release: its VM is running, or ended without a sleep.
	SessionSaved SessionState = "saved"
	// SessionPartial is the same, but its newest snapshot is partial.
	SessionPartial  SessionState = "partial"
	SessionReleased SessionState = "released"
	// SessionEmpty has objects, but no snapshot on its main line.
	SessionEmpty SessionState = "empty"
	// SessionDamaged has a head that is missing or damaged. A restore rebuilds it from the manifests.
	SessionDamaged SessionState = "damaged"
	// SessionRemoving is being removed, or its removal was interrupted.
	SessionRemoving SessionState = "removing"
	// SessionUnreadable has an Error that says why.
	SessionUnreadable SessionState = "unreadable"
)

// Session describes one session in a store.
type Session struct {
	Name  string       `json:"session"`
	State SessionState `json:"state"`
	// Parent is the session that it was forked from.
	Parent string `json:"parent,omitempty"`
	// Workspace is set for a session that an agent's hook started on this machine.
	Workspace Path `json:"workspace,omitempty"`
	// LastSave is the time of the newest snapshot on any line, by its VM's clock.
	LastSave time.Time `json:"last_save,omitzero"`
	// LastWrite is when a save, a wake or a release last wrote to it, by the store's clock. Expiry goes by this.
	LastWrite time.Time `json:"last_write,omitzero"`
	// Snapshots counts those on side lines too.
	Snapshots int `json:"snapshots"`
	// Objects and Bytes cover all that is stored under the session's name.
	Objects int    `json:"objects"`
	Bytes   int64  `json:"bytes"`
	Error   *Error `json:"error,omitempty"`
}

// Removed is the result of removing or expiring sessions.
type Removed struct {
	DryRun bool `json:"dry_run"`
	// Sessions are described as they were before their removal.
	Sessions []Session `json:"sessions"`
	Bytes    int64     `json:"bytes"`
	// Kept are the sessions that could not be removed, each with its Error.
	Kept []Session `json:"kept"`
}

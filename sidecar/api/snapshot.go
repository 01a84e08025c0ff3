package api

import "time"

// Snapshot describes one stored snapshot.
type Snapshot struct {
	ID   string    `json:"snapshot"`
	Time time.Time `json:"time"`
	// Complete means that nothing of the repository or of the agent's state was left out.
	Complete bool `json:"complete"`
	// RecoveryPoint means that nothing of the repository was left out.
	RecoveryPoint bool `json:"recovery_point"`
	// Side marks the work of a writer that does not own the session. It never permits a release.
	Side     bool `json:"side"`
	Released bool `json:"released"`
	// Commit and Branch are the workspace's. Either may be empty: no Git, no commit yet, a detached HEAD.
	Commit string `json:"commit"`
	Branch Path   `json:"branch"`
	// Operation is what Git was in the middle of, such as "rebase" or "merge".
	Operation string `json:"operation,omitempty"`
	// Files counts the saved paths that differ from their repository's HEAD, or have none.
	Files int `json:"files"`
	// Home says whether home was saved.
	Home bool `json:"home"`
	// StoredBytes is the size of all the payloads that a restore downloads.
	StoredBytes int64 `json:"stored_bytes"`
	// Label names the turns and rewinds that the snapshot is kept for, as in "turn 3 end, turn 4 start, rewind 1 undo".
	Label string `json:"label,omitempty"`
}

// Tier is a path's place in the budget.
type Tier string

// The tiers, most important first.
const (
	TierRepository Tier = "repository"
	TierAgent      Tier = "agent_state"
	TierOptional   Tier = "optional"
	TierNever      Tier = "never"
)

// Reason says why a path was left out.
type Reason string

// The reasons.
const (
	ReasonTooLarge        Reason = "too_large"
	ReasonOverBudget      Reason = "over_budget"
	ReasonUnreadable      Reason = "unreadable"
	ReasonHistoryTooLarge Reason = "history_too_large"
	ReasonOutsideRoots    Reason = "outside_roots"
	ReasonCache           Reason = "cache"
	ReasonCredential      Reason = "credential"
	ReasonExcluded        Reason = "excluded"
	ReasonSpecial         Reason = "special_file"
	// ReasonPending is for what is still being uploaded. A later snapshot will hold it.
	ReasonPending Reason = "pending"
	// ReasonChanging is for a database, or a directory that only works whole, that was being written each time it was read.
	ReasonChanging Reason = "changing"
)

// Skip is one path that a snapshot left out. In reports, a path in the workspace is relative to it, a path in home
// starts with "~/", and any other is absolute.
type Skip struct {
	Path   Path   `json:"path"`
	Reason Reason `json:"reason"`
	Tier   Tier   `json:"tier"`
	// Bytes is 0 for a directory that was not entered.
	Bytes int64 `json:"bytes"`
	// Rebuild is the command that makes a cache again, run in the directory above it.
	Rebuild string `json:"rebuild,omitempty"`
	// Stale means that the snapshot holds an earlier version of the file.
	Stale bool `json:"stale,omitempty"`
}

// SkipTotal counts all the paths of one tier that were left out for one reason.
type SkipTotal struct {
	Reason Reason `json:"reason"`
	Tier   Tier   `json:"tier"`
	Count  int    `json:"count"`
	Bytes  int64  `json:"bytes"`
}

// Skipped reports what a snapshot left out. The totals are exact; Entries holds the most important paths first,
// as many as keep the report under 32 KiB.
type Skipped struct {
	Count   int         `json:"count"`
	Bytes   int64       `json:"bytes"`
	Totals  []SkipTotal `json:"totals"`
	Entries []Skip      `json:"entries"`
}

// Scan says how a save found what had changed.
type Scan string

// The scans.
const (
	ScanJournal Scan = "journal"
	ScanFull    Scan = "full"
)

// Saved is the result of a save.
type Saved struct {
	Snapshot
	Scan Scan `json:"scan"`
	// Unchanged means that the newest snapshot already held everything, and no new one was made.
	Unchanged     bool    `json:"unchanged"`
	UploadedBytes int64   `json:"uploaded_bytes"`
	Skipped       Skipped `json:"skipped"`
	// Missed counts the changed paths that an audit found and the journal lacked.
	Missed   int      `json:"missed,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Repository describes one Git repository in a snapshot.
type Repository struct {
	Path   Path   `json:"path"`
	Commit string `json:"commit"`
	Branch Path   `json:"branch"`
	// Worktree is the commit, on top of Commit, that holds the files.
	Worktree      string   `json:"worktree"`
	Remote        Path     `json:"remote"`
	Prerequisites []string `json:"prerequisites"`
}

// Shown is a snapshot in full.
type Shown struct {
	Snapshot
	Repositories []Repository `json:"repositories"`
	Skipped      Skipped      `json:"skipped"`
}

// Verified is the proof of a way back to a snapshot.
type Verified struct {
	Shown
	Payloads int `json:"payloads"`
	// ReadBytes is what had to be read back; payloads that were read before and are unchanged add nothing.
	ReadBytes int64 `json:"read_bytes"`
	Rehearsed bool  `json:"rehearsed"`
}

// Change is one path that differs between two states.
type Change struct {
	Path Path `json:"path"`
	// Kind is "added", "modified" or "deleted".
	Kind string `json:"kind"`
}

// Diff is the difference between two snapshots, or from a snapshot to the workspace.
type Diff struct {
	From string `json:"from"`
	// To is empty for the workspace.
	To      string   `json:"to"`
	Changes []Change `json:"changes"`
	// Work sums up the whole of a turn, with its commits and its changes of branch.
	Work *Work `json:"work,omitempty"`
}

// Exported is the result of an export.
type Exported struct {
	Snapshot string `json:"snapshot"`
	Output   Path   `json:"output"`
	// Refs are the bundle's refs, when a bundle was written.
	Refs []Path `json:"refs,omitempty"`
	// Files counts the files written, when files were chosen.
	Files int `json:"files,omitempty"`
	// Missing are the saved files that could not be written, because they build on history that is gone.
	Missing []Missing `json:"missing,omitempty"`
}

// Collected is the result of a gc.
type Collected struct {
	DryRun  bool     `json:"dry_run"`
	Objects []string `json:"objects"`
	Bytes   int64    `json:"bytes"`
}

// Progress is one report on long work. Total is 0 when it is not known.
type Progress struct {
	Step  string `json:"step"`
	Done  int64  `json:"done"`
	Total int64  `json:"total"`
	// Bytes says that Done and Total count bytes, not files.
	Bytes bool `json:"bytes"`
}

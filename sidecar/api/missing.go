package api

// Missing is a lesser part of a snapshot that a restore could not bring back.
type Missing struct {
	// Path is that of a submodule, a nested repository or a worktree, or of a file in LFS, which then holds its pointer.
	Path Path   `json:"path"`
	Why  string `json:"why"`
	// Snapshot holds its work, and is kept until `tuck restore --missing` has filled it in. A file has none.
	Snapshot string `json:"snapshot,omitempty"`
}

// FillRequest asks for what restores have left out to be brought back.
type FillRequest struct {
	// Force overwrites work that stands in its place.
	Force bool `json:"force,omitempty"`
	// Forget gives it all up instead, so that the snapshots that hold it can be pruned.
	Forget bool `json:"forget,omitempty"`
	// These are as in a [SaveRequest].
	Workspace Path   `json:"workspace,omitempty"`
	Home      Path   `json:"home,omitempty"`
	Store     Path   `json:"store,omitempty"`
	Session   string `json:"session,omitempty"`
}

// Filled is the result of a [FillRequest].
type Filled struct {
	Filled    []Path    `json:"filled"`
	Missing   []Missing `json:"missing"`
	Forgotten []Path    `json:"forgotten,omitempty"`
	Warnings  []string  `json:"warnings,omitempty"`
}

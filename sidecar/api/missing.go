package api

// Missing is a lesser part of a snapshot that a restore could not bring back.
type Missing struct {
	// Path is that of a submodule or a nested repository, or of a file in LFS, which then holds its pointer.
	Path Path   `json:"path"`
	Why  string `json:"why"`
	// Snapshot holds a repository's work, and is kept until `tuck restore --missing` has filled it in. A file has none.
	Snapshot string `json:"snapshot,omitempty"`
}

package api

import "time"

// CacheSource says where a wake found a cache.
type CacheSource string

// The sources.
const (
	// CacheOwn is the session's own, as it was with the snapshot that was restored.
	CacheOwn CacheSource = "own"
	// CacheOwnOtherTime is the session's own, from before or after that snapshot, with the same lock files.
	CacheOwnOtherTime CacheSource = "own_other_time"
	// CacheShared is from the shared store, with the same lock files.
	CacheShared CacheSource = "shared"
)

// WarmCache is a cache that a wake brought back.
type WarmCache struct {
	Path Path        `json:"path"`
	From CacheSource `json:"from"`
	// Changed is when it last changed before it was stored.
	Changed time.Time `json:"changed"`
	// NeedsInstall means that it is only a head start: what it was installed from may differ from what is here.
	NeedsInstall bool `json:"needs_install,omitempty"`
	// Rebuild is the command for that, to be run in the directory above it.
	Rebuild string `json:"rebuild,omitempty"`
}

// Warmed is the result of publishing to the shared store.
type Warmed struct {
	Remote Path `json:"remote"`
	// Branch is the remote's default branch, and Commit is where it stands.
	Branch Path   `json:"branch"`
	Commit string `json:"commit"`
	// Caches are those of the clone that the store now has.
	Caches        []Path `json:"caches"`
	UploadedBytes int64  `json:"uploaded_bytes"`
	DeletedBytes  int64  `json:"deleted_bytes"`
	// StoredBytes is all that the store has for this remote.
	StoredBytes int64    `json:"stored_bytes"`
	Warnings    []string `json:"warnings,omitempty"`
}

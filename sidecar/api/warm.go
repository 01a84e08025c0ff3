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

// MountState says how far the image of a mounted workspace has been fetched.
type MountState string

// The states.
const (
	MountFilling MountState = "filling"
	// MountWaiting means that a piece cannot be had just now, and that the reads which need it wait.
	MountWaiting MountState = "waiting"
	// MountStopped means that the filler was killed, and that reads of what it had not fetched fail until another starts.
	MountStopped MountState = "stopped"
	// MountIncomplete means that the fill has ended without some pieces, which were made up for.
	MountIncomplete MountState = "incomplete"
	// MountFilled means that the whole image is on the disk.
	MountFilled MountState = "filled"
)

// MountStatus describes a workspace that was woken with warm.mount.
type MountStatus struct {
	State MountState `json:"state"`
	// Bytes have been fetched of TotalBytes, both as they are in the store.
	Bytes      int64 `json:"bytes"`
	TotalBytes int64 `json:"total_bytes"`
	// Trouble says what the fill waits for.
	Trouble string `json:"trouble,omitempty"`
}

// Ended reports whether no more pieces are to come.
func (s MountStatus) Ended() bool { return s.State == MountFilled || s.State == MountIncomplete }

// Unmounted is the result of making a mounted workspace a plain directory.
type Unmounted struct {
	Workspace Path `json:"workspace"`
	// WasMounted is false if it was a plain directory already.
	WasMounted bool `json:"was_mounted"`
}

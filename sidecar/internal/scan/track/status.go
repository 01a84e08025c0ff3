package track

import (
	"strings"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

// Position is how far a mirror had been brought: the last mark, and the last other reason to save.
type Position struct {
	mark     int64
	expected int
}

// Position returns that of the last catch-up. It is for whoever may catch up.
func (t *Tracker) Position() Position { return t.seen }

// SameDisk reports whether no change was marked between two positions.
func (p Position) SameDisk(other Position) bool { return p.mark == other.mark }

// Acknowledge records that all up to a position is stored. Open is how many of those files were open for writing.
func (t *Tracker) Acknowledge(p Position, open int) {
	t.options.Journal.Ack(p.mark)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.met, t.open = max(t.met, p.expected), open
	if t.met == t.expected {
		t.dropped = backlog{}
	}
}

// Scan returns how the changes were found since the last call.
func (t *Tracker) Scan() api.Scan {
	t.mu.Lock()
	defer t.mu.Unlock()
	scan := api.ScanJournal
	if t.swept {
		scan = api.ScanFull
	}
	t.swept = false
	return scan
}

// Status is what is known without looking at the disk.
type Status struct {
	DirtyPaths    int
	OldestUnsaved time.Time
	// NeedsCheckpoint means that something may be unsaved.
	NeedsCheckpoint bool
	// LastWrite is when a write to the workspace, or a worktree beside it, was last seen as it happened.
	LastWrite                   time.Time
	Watches, PolledDirs, Sweeps int
	// LastSweep says why the last sweep was made.
	LastSweep string
	Writers   []api.Path
}

// Status never waits for a catch-up.
func (t *Tracker) Status() (status Status) {
	status.DirtyPaths, status.OldestUnsaved = t.options.Journal.Dirty()
	w, source := t.watchers()
	if w != nil {
		status.Watches, status.PolledDirs = w.Counts()
	}
	if source != nil {
		for _, path := range source.Writers() {
			status.Writers = append(status.Writers, api.Path(strings.TrimPrefix(path, t.options.Workspace+"/")))
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.dropped.paths > 0 {
		status.OldestUnsaved = t.dropped.oldest
	}
	status.DirtyPaths = max(status.DirtyPaths, t.open, t.dropped.paths)
	status.NeedsCheckpoint = t.met != t.expected || status.DirtyPaths > 0 || status.PolledDirs > 0
	status.LastWrite, status.Sweeps, status.LastSweep = t.lastWrite, t.sweeps, t.lastSweep
	return status
}

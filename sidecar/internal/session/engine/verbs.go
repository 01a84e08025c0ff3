package engine

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/warm/fill"
)

// Status never waits for a save. It leaves out what only the process knows: its tracker, and its progress.
func (e *Engine) Status() api.Status {
	const maxWriters = 100
	changes, stored := e.Session.Disk.Changes(), e.Session.Publisher.Status()
	status := api.Status{
		SleepStatus: e.Sleeper.Status(),
		PID:         os.Getpid(), Workspace: api.Path(e.cfg.Workspace), Home: api.Path(e.cfg.Home),
		Store: api.Path(e.cfg.Store), Session: e.cfg.Session, Fenced: stored.Fenced, StoreBytes: stored.StoreBytes,
		Unsaved: changes.NeedsCheckpoint, DirtyPaths: changes.DirtyPaths, OldestUnsaved: changes.OldestUnsaved,
		Watches: changes.Watches, PolledDirs: changes.PolledDirs, Sweeps: changes.Sweeps, LastSweep: changes.LastSweep,
		Writers: append([]api.Path{}, changes.Writers[:min(len(changes.Writers), maxWriters)]...), WritersTotal: len(changes.Writers),
	}
	if stored.Last != nil {
		// The publisher describes the snapshot as it was when saved, and a release comes and goes after that.
		last := *stored.Last
		last.Released = status.Release != nil && (last.Released || last.ID == status.Release.Snapshot)
		status.Last = &last
	}
	status.UnfinishedRewind, status.Mount = e.rewindObstacle(), fill.Status(e.cfg.Workspace, e.cfg.State)
	status.StateBytes, status.CopyBytes = e.Session.DiskUse()
	if stored.Pending.Count > 0 {
		status.Uploading = &stored.Pending
	}
	if !changes.OldestUnsaved.IsZero() {
		status.UnsavedSeconds = max(0, time.Since(changes.OldestUnsaved).Round(time.Millisecond).Seconds())
	}
	return status
}

// Save saves now, as `tuck save` asks.
func (e *Engine) Save(ctx context.Context, r api.SaveRequest) (api.Saved, error) {
	if err := e.serves(r.Workspace, r.Home, r.Store, r.Session); err != nil {
		return api.Saved{}, err
	}
	return e.Checkpoints.Save(ctx, session.SaveOptions{Adopt: r.Adopt})
}

// Report takes the runtime's word on an agent, and returns once the agent may change the workspace.
func (e *Engine) Report(ctx context.Context, r api.ActivityReport) (unprotected string, err error) {
	if !e.Session.Disk.Kept.KeepConversation(r.Transcript, string(r.Directory)) {
		r.Transcript = ""
	} else if r.Transcript != "" {
		e.Session.Publisher.SetConversation(cmp.Or(r.Agent, "-"))
	}
	// A turn's directory is kept relative to the workspace, which a wake may put somewhere else.
	dir, _ := filepath.Rel(e.cfg.Workspace, paths.FollowLinks(filepath.Join("/", cmp.Or(string(r.Directory), e.cfg.Workspace))))
	r.Directory = api.Path(dir)
	return e.Turns.Report(ctx, r)
}

// serves fails if a request names settings other than this engine's. An empty setting matches any.
func (e *Engine) serves(workspace, home, store api.Path, name string) error {
	var what, own string
	switch cfg := e.cfg; {
	case workspace != "" && !paths.Within(string(workspace), cfg.Workspace):
		what, own = "workspace", cfg.Workspace
	case home != "" && string(home) != cfg.Home:
		what, own = "home", cfg.Home
	case store != "" && strings.TrimRight(string(store), "/") != strings.TrimRight(cfg.Store, "/"):
		what, own = "store", cfg.Store
	case name != "" && name != cfg.Session:
		what, own = "session", cfg.Session
	default:
		return nil
	}
	return api.Errorf(api.CodeOtherWorkspace, "the sidecar has another %s: %q", what, own).
		WithHint("use the sidecar's settings, which `tuck status` shows, or name another --state")
}

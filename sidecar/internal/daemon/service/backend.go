package service

import (
	"context"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/schedule/sleeper"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/session/engine"
)

// backend is a watching sidecar, as the socket sees it.
type backend struct {
	*sleeper.Sleeper
	cfg      *config.Config
	engine   *engine.Engine
	tracking tracking
	progress *progress
}

// maxWriters bounds the status.
const maxWriters = 100

func (b *backend) Status() api.Status {
	changes := b.engine.Session.Status()
	status := api.Status{
		SleepStatus: b.Sleeper.Status(),
		PID:         os.Getpid(), Workspace: api.Path(b.cfg.Workspace), Home: api.Path(b.cfg.Home),
		Store: api.Path(b.cfg.Store), Session: b.cfg.Session, Fenced: changes.Fenced, Last: changes.Last,
		Unsaved: changes.NeedsCheckpoint, DirtyPaths: changes.DirtyPaths, OldestUnsaved: changes.OldestUnsaved,
		Progress: b.progress.current(),
		Watches:  changes.Watches, PolledDirs: changes.PolledDirs, Sweeps: changes.Sweeps, LastSweep: changes.LastSweep,
		Writers: append([]api.Path{}, changes.Writers[:min(len(changes.Writers), maxWriters)]...), WritersTotal: len(changes.Writers),
	}
	if changes.Last != nil {
		// The session describes the snapshot as it was when saved, and a release comes and goes after that.
		last := *changes.Last
		last.Released = status.Release != nil && (last.Released || last.ID == status.Release.Snapshot)
		status.Last = &last
	}
	status.StoreBytes = changes.StoreBytes
	status.StateBytes, status.CopyBytes = b.engine.Session.DiskUse()
	if changes.Pending.Count > 0 {
		status.Uploading = &changes.Pending
	}
	if !changes.OldestUnsaved.IsZero() {
		status.UnsavedSeconds = max(0, time.Since(changes.OldestUnsaved).Round(time.Millisecond).Seconds())
	}
	status.Tracker, status.TrackerNote = b.tracking.describe()
	return status
}

func (b *backend) Save(ctx context.Context, request api.SaveRequest) (api.Saved, error) {
	if err := serves(b.cfg, request); err != nil {
		return api.Saved{}, err
	}
	return b.engine.Checkpoints.Save(b.progress.follow(ctx), request.Adopt)
}

func (b *backend) Rewind(ctx context.Context, r api.RewindRequest) (api.Rewound, error) {
	if err := serves(b.cfg, api.SaveRequest{Workspace: r.Workspace, Home: r.Home, Store: r.Store, Session: r.Session}); err != nil {
		return api.Rewound{}, err
	}
	return b.engine.Rewind(b.progress.follow(ctx), r)
}

func (b *backend) Fill(ctx context.Context, r api.FillRequest) (api.Filled, error) {
	if err := serves(b.cfg, api.SaveRequest{Workspace: r.Workspace, Home: r.Home, Store: r.Store, Session: r.Session}); err != nil {
		return api.Filled{}, err
	}
	return b.engine.Fill(b.progress.follow(ctx), r)
}

func (b *backend) Report(ctx context.Context, r api.ActivityReport) error {
	if !b.engine.Session.KeepConversation(r.Transcript, string(r.Directory)) {
		r.Transcript = ""
	}
	return b.engine.Turns.Report(ctx, r)
}

func (b *backend) Prompt() (api.Briefing, error) { return b.engine.Prompts.Latest() }

func (b *backend) TakePrompt() (api.Briefing, error) { return b.engine.Prompts.Take(time.Now()) }

// serves fails if a save here would not be the one that the caller means.
func serves(cfg *config.Config, request api.SaveRequest) error {
	var what, own string
	switch {
	case request.Workspace != "" && !access.Within(string(request.Workspace), cfg.Workspace):
		what, own = "workspace", cfg.Workspace
	case request.Home != "" && string(request.Home) != cfg.Home:
		what, own = "home", cfg.Home
	case request.Store != "" && strings.TrimRight(string(request.Store), "/") != strings.TrimRight(cfg.Store, "/"):
		what, own = "store", cfg.Store
	case request.Session != "" && request.Session != cfg.Session:
		what, own = "session", cfg.Session
	default:
		return nil
	}
	return api.Errorf(api.CodeOtherWorkspace, "the sidecar has another %s: %q", what, own).
		WithHint("use the sidecar's settings, which `tuck status` shows, or name another --state")
}

// progress remembers the latest report of long work.
type progress struct {
	latest atomic.Pointer[timedProgress]
}

type timedProgress struct {
	api.Progress
	at time.Time
}

func (p *progress) follow(ctx context.Context) context.Context {
	return session.WithProgress(ctx, func(report api.Progress) { p.latest.Store(&timedProgress{report, time.Now()}) })
}

func (p *progress) clear() { p.latest.Store(nil) }

// current lets a report lapse, because not all work says when it has ended.
func (p *progress) current() *api.Progress {
	latest := p.latest.Load()
	if latest == nil || time.Since(latest.at) > 2*time.Second || 0 < latest.Total && latest.Total <= latest.Done {
		return nil
	}
	return &latest.Progress
}

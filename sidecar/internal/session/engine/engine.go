// Package engine adds to a session what runs on it: checkpoints, turns, the sleep policy and the agent's prompts. Its methods
// are the verbs that change something. The service keeps one engine for as long as it lives, and a command that finds no
// sidecar opens an engine for its own work.
package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/briefing"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/schedule/checkpoint"
	"github.com/tuck/tuck/sidecar/internal/schedule/sleeper"
	"github.com/tuck/tuck/sidecar/internal/schedule/turn"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/warm/fill"
)

// Options says who hears of the engine's work. The zero value is for a verb, which reports its own outcome.
type Options struct {
	Log *slog.Logger
	// OnSave, if not nil, hears of every save.
	OnSave func(saved api.Saved, took time.Duration, err error)
	// OnChecked, if not nil, hears that a snapshot's verification, or its comparison with the disk, has ended.
	OnChecked func()
}

// Engine is a session whose state directory this process has locked.
type Engine struct {
	Access      *access.Access
	Session     *session.Session
	Sleeper     *sleeper.Sleeper
	Checkpoints *checkpoint.Checkpoints
	Turns       *turn.Recorder
	Prompts     *briefing.Box
	cfg         *config.Config
	// filling lets one fill run at a time.
	filling sync.Mutex
	// rewinding means that this process is changing the files.
	rewinding atomic.Bool
}

// Open becomes the owner and opens the session.
func Open(cfg *config.Config, need access.Needs, o Options) (*Engine, error) {
	need.State = true
	granted, err := access.BecomeOwner(cfg, need)
	if err != nil {
		return nil, err
	}
	e := &Engine{Access: granted, cfg: cfg}
	if err := e.assemble(o); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

func (e *Engine) assemble(o Options) error {
	options, err := e.Access.SessionOptions()
	if err != nil {
		return err
	}
	log := cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	options.Log, options.OnSave = log, o.OnSave
	if e.Session, err = session.Open(options); err != nil {
		return err
	}
	e.Sleeper, err = sleeper.New(e.Session, sleeper.Options{Config: e.cfg, Hook: e.Access.Hook, Log: log, OnChecked: o.OnChecked, Obstacle: e.rewindObstacle})
	if err != nil {
		return err
	}
	e.Checkpoints = checkpoint.New(e.Session, e.Sleeper.Gate(), e.cfg.Capture.Interval.Duration, checkpoint.ProcessCPU)
	e.Turns = turn.New(e.Sleeper, e.Checkpoints, e.Session.Disk, e.cfg.Retention.Turns > 0, log)
	e.Prompts = briefing.New(e.Session.State(), func(keep func(api.Skip) error) error { return fill.TakeDropped(e.cfg.State, keep) })
	return nil
}

// Run makes checkpoints and carries out the sleep policy until ctx ends. The session must be watching.
func (e *Engine) Run(ctx context.Context) {
	defer e.Turns.Stop()
	e.Sleeper.Run(ctx, e.Checkpoints.Run)
}

// Healthy reports whether the watchers and the sleep policy's loop still answer.
func (e *Engine) Healthy(ctx context.Context) error {
	return errors.Join(e.Session.Disk.Barrier(ctx), e.Sleeper.Healthy(ctx))
}

// Close gives up the state directory and the secrets.
func (e *Engine) Close() {
	if e.Session != nil {
		if err := e.Session.Close(); err != nil {
			slog.Warn("close the session", "error", err)
		}
	}
	e.Access.Close()
}

package engine

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/policy/brief"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/briefing"
	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/restore/rewind"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

const (
	unfinishedKey = "rewind"
	// mostNamed bounds each list in a rewind's result.
	mostNamed = 1000
	rewinding = "the workspace was rewound"
)

// unfinished is a rewind that has begun to change the disk. The zero value is none.
type unfinished struct {
	Target, Undo string
}

// Rewind saves the present, and puts the workspace back to a turn's start or a snapshot.
func (e *Engine) Rewind(ctx context.Context, request api.RewindRequest) (result api.Rewound, err error) {
	if err := e.serves(request.Workspace, request.Home, request.Store, request.Session); err != nil {
		return result, err
	}
	if request.Turn < 0 || request.Turn > 0 && request.Snapshot != "" {
		return result, api.Errorf(api.CodeUsage, "name either a turn, from 1 on, or a snapshot")
	}
	paths, err := e.absolute(request.Paths)
	if err != nil {
		return result, err
	}
	err = e.Turns.Between(func() error {
		if busy := e.Sleeper.BusyAgents(); len(busy) > 0 && !request.Force {
			who := "an agent"
			if busy[0] != "" {
				who = fmt.Sprintf("the agent %q", busy[0])
			}
			return api.Errorf(api.CodeAgentBusy, "%s is busy, and would go on from files that are no longer there", who).
				WithHint("wait for the turn to end; if it was interrupted, or to rewind anyway, add --force")
		}
		if result, err = e.choose(ctx, request); err != nil {
			return err
		}
		return e.rewind(ctx, &result, paths, request.Force)
	})
	return result, err
}

func (e *Engine) absolute(given []api.Path) (paths []string, err error) {
	for _, path := range given {
		if path == "" || strings.ContainsRune(string(path), 0) {
			return nil, api.Errorf(api.CodeUsage, "%q is not a path", path)
		}
		if !filepath.IsAbs(string(path)) {
			path = api.Path(e.cfg.Workspace) + "/" + path
		}
		paths = append(paths, filepath.Clean(string(path)))
	}
	return paths, nil
}

func (e *Engine) choose(ctx context.Context, request api.RewindRequest) (api.Rewound, error) {
	if request.Snapshot != "" {
		id, err := e.Session.Resolve(ctx, request.Snapshot)
		return api.Rewound{Snapshot: id}, err
	}
	turn, err := e.Session.Turn(ctx, request.Turn)
	return api.Rewound{Snapshot: turn.Start, Turn: turn.Number}, err
}

func (e *Engine) rewind(ctx context.Context, result *api.Rewound, paths []string, force bool) error {
	var earlier unfinished
	if _, err := e.Session.State().Get(unfinishedKey, &earlier); err != nil {
		return err
	}
	again := earlier.Target == result.Snapshot
	e.Sleeper.Disturb(ctx, rewinding)
	_ = os.Mkdir(e.cfg.Workspace, 0o777) // the turn may have removed it; if it is still absent, the save says so
	began := time.Now()
	undo := publish.Label{Kind: snapshot.RewindUndo, Target: result.Snapshot, Again: again}
	present, err := e.Checkpoints.Save(ctx, session.SaveOptions{Labels: []publish.Label{undo}})
	if err != nil {
		return fmt.Errorf("save the present before the rewind, which has changed nothing: %w", err)
	}
	result.Undo = present.ID
	if again {
		result.Undo = earlier.Undo
		result.Warnings = append(result.Warnings, "this completes a rewind that was cut off; the state in between is snapshot "+present.ID)
	}

	known := brief.Rewind{At: began, Turn: result.Turn, Undo: result.Undo, OnlyPaths: len(paths) > 0, Unfinished: true}
	begun := false
	done, err := e.Session.Rewind(ctx, session.RewindOptions{
		Present: present.ID, Target: result.Snapshot, Saved: began, Paths: paths,
		Begin: func(target api.Snapshot) error {
			known.Point = briefing.Point(target, brief.Files{})
			if err := e.Session.State().Put(unfinishedKey, unfinished{Target: result.Snapshot, Undo: result.Undo}); err != nil {
				return err
			}
			begun = true
			return e.Prompts.Rewound(known)
		},
		Anyway: again, Force: force,
	})
	if begun {
		e.Sleeper.Disturb(ctx, rewinding) // a final save may have come between the two steps
		e.Sleeper.SaveSoon()
	}
	switch {
	case err != nil && begun:
		return api.Errorf(api.CodeOf(err), "the rewind stopped halfway: %w", err).
			WithHint(fmt.Sprintf("mend the cause and run it again, or go back with `tuck rewind --snapshot %s`", result.Undo))
	case err != nil:
		return err
	}
	e.describe(result, &known, done)
	if !begun {
		return nil
	}
	known.Unfinished, known.Git = false, done.Git || again && len(paths) == 0
	result.Prompt = known.Prompt(known.At)
	if err := e.Prompts.Rewound(known); err != nil {
		return fmt.Errorf("keep the prompt, after the rewind itself was done: %w", err)
	}
	return e.Session.State().Put(unfinishedKey, unfinished{})
}

// describe names what a rewind did, for the caller and for the agent.
func (e *Engine) describe(result *api.Rewound, known *brief.Rewind, done rewind.Result) {
	name := func(path string) string { return strings.TrimPrefix(path, e.cfg.Workspace+"/") }
	result.Changes, result.ChangesTotal, result.Git = []api.Change{}, len(done.Files), done.Git
	for _, path := range slices.Sorted(maps.Keys(done.Files))[:min(len(done.Files), mostNamed)] {
		result.Changes = append(result.Changes, api.Change{Path: api.Path(name(path)), Kind: done.Files[path]})
		known.Changed.First = append(known.Changed.First, brief.File{Path: name(path), Reason: done.Files[path]})
	}
	result.Kept, result.KeptTotal = []api.Path{}, len(done.Kept)
	for _, path := range done.Kept[:min(len(done.Kept), mostNamed)] {
		result.Kept = append(result.Kept, api.Path(name(path)))
	}
	known.Changed.Total, known.Kept = len(done.Files), briefing.LostFiles(result.Kept, result.KeptTotal)
	result.Warnings = append(result.Warnings, done.Warnings...)
}

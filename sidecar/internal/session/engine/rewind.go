package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/tuck/tuck/policy/brief"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/briefing"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/restore/rewind"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/warm"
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
	// Command runs it again.
	Command string
}

func (e *Engine) unfinishedRewind() (u unfinished) {
	_, _ = e.Session.State().Get(unfinishedKey, &u) // a state that cannot be read blocks a release anyway
	return u
}

// rewindObstacle is why the VM may not sleep on half a rewind, or nil.
func (e *Engine) rewindObstacle() *api.Error {
	u := e.unfinishedRewind()
	if u.Undo == "" || e.rewinding.Load() {
		return nil
	}
	return api.Errorf(api.CodeRewindUnfinished, "a rewind was cut off, so the workspace is partly as it was and partly not").
		WithHint(fmt.Sprintf("finish it with `%s`, or go back with `tuck rewind --snapshot %s`", cmp.Or(u.Command, "tuck rewind --snapshot "+u.Target), u.Undo))
}

// Rewind saves the present, and then takes turns back or puts the workspace back to a snapshot.
func (e *Engine) Rewind(ctx context.Context, request api.RewindRequest) (result api.Rewound, err error) {
	if request, err = e.checkRewind(request); err != nil {
		return result, err
	}
	busy := e.Sleeper.BusyAgents()
	err = e.Turns.Between(func(turnStarted func() bool) error {
		defer e.Session.Publisher.Use()
		if request.Snapshot != "" {
			if request.Snapshot, err = e.Session.Resolve(ctx, request.Snapshot); err != nil {
				return err
			}
		}
		const tries = 4
		for try := 1; ; try++ {
			result, err = e.rewind(ctx, session.RewindOptions{RewindRequest: request, Busy: busy, LastTry: try >= tries-1}, turnStarted)
			if !errors.Is(err, rewind.ErrChanged) {
				return err
			}
			if try == tries {
				return api.Errorf(api.CodeGit, "Git keeps changing the repository, so nothing was taken back").WithHint("try again when the Git commands in the workspace have ended")
			}
		}
	})
	return result, err
}

// checkRewind returns a request with its paths made absolute.
func (e *Engine) checkRewind(r api.RewindRequest) (api.RewindRequest, error) {
	switch {
	case r.Turn < 0 || r.Turn > 0 && r.Snapshot != "":
		return r, api.Errorf(api.CodeUsage, "name either a turn, from 1 on, or a snapshot")
	case r.Only && r.Turn == 0:
		return r, api.Errorf(api.CodeUsage, "name the turn that is to be taken back alone").WithHint("add --turn N")
	}
	r.Paths = slices.Clone(r.Paths)
	for i, path := range r.Paths {
		if path == "" || strings.ContainsRune(string(path), 0) {
			return r, api.Errorf(api.CodeUsage, "%q is not a path", path)
		}
		if !filepath.IsAbs(string(path)) {
			path = api.Path(e.cfg.Workspace) + "/" + path
		}
		r.Paths[i] = api.Path(filepath.Clean(string(path)))
	}
	return r, e.serves(r.Workspace, r.Home, r.Store, r.Session)
}

// rewind is one try.
func (e *Engine) rewind(ctx context.Context, o session.RewindOptions, turnStarted func() bool) (result api.Rewound, err error) {
	earlier := e.unfinishedRewind()
	if !o.DryRun {
		_ = os.Mkdir(e.cfg.Workspace, 0o777) // the turn may have removed it; if it is still absent, the save says so
	}
	e.Session.Publisher.Use(o.Snapshot, earlier.Undo)
	o.Saved = time.Now()
	present, err := e.Checkpoints.Save(ctx, session.SaveOptions{})
	if err != nil {
		return result, fmt.Errorf("save the present before the rewind, which has changed nothing: %w", err)
	}
	e.Session.Publisher.Use(o.Snapshot, earlier.Undo, present.ID)
	begun := false
	o.Present, o.Interrupted = present.ID, earlier.Undo
	o.Begin = func(planned session.Rewound) error {
		if turnStarted() && !o.Force {
			return session.BusyError("")
		}
		e.rewinding.Store(true)
		for path := range planned.Files {
			if warm.IsInput(path) {
				e.Session.DoubtCaches(string(e.name(filepath.Dir(strings.Replace(path, "/patches/", "/", 1)))))
			}
		}
		result, facts := e.describe(o, planned)
		if err := e.Session.State().Put(unfinishedKey, unfinished{Target: result.Snapshot, Undo: result.Undo, Command: commandFor(o.RewindRequest, result)}); err != nil {
			return err
		}
		begun, facts.Unfinished = true, true
		e.Sleeper.Disturb(rewinding)
		return e.Prompts.Rewound(facts)
	}
	defer e.rewinding.Store(false)
	done, err := e.Session.Rewind(ctx, o)
	result, facts := e.describe(o, done)
	if begun {
		e.Sleeper.EraseWithdrawn(ctx)
		e.Sleeper.SaveSoon()
	}
	switch conflict, isConflict := errors.AsType[rewind.Conflict](err); {
	case isConflict:
		return api.Rewound{}, e.conflictError(conflict, result)
	case err != nil && begun:
		return api.Rewound{}, api.Errorf(api.CodeOf(err), "the rewind stopped halfway: %w", err).
			WithHint(fmt.Sprintf("mend the cause and run it again, or go back with `tuck rewind --snapshot %s`", result.Undo))
	case err != nil || !begun:
		return result, err
	}
	result.Prompt = facts.Prompt(facts.At)
	if err := errors.Join(e.Prompts.Rewound(facts), e.Session.State().Put(unfinishedKey, unfinished{})); err != nil {
		return result, fmt.Errorf("record that the rewind is done: %w", err)
	}
	// What the rewind changed is no part of a turn that goes on.
	var labels []publish.Label
	for _, number := range done.Restart {
		labels = append(labels, publish.Label{Kind: snapshot.TurnStart, Restart: number, Time: time.Now().UTC()})
	}
	if len(labels) > 0 {
		if _, err := e.Checkpoints.Save(context.WithoutCancel(ctx), session.SaveOptions{Labels: labels}); err != nil {
			result.Warnings = append(result.Warnings, "the turn that is under way will count this rewind as its work: "+err.Error())
		}
	}
	return result, nil
}

// commandFor returns the command that repeats a rewind.
func commandFor(r api.RewindRequest, result api.Rewound) string {
	command := "tuck rewind --snapshot " + result.Snapshot
	if result.Turn > 0 {
		command = fmt.Sprint("tuck rewind --turn ", result.Turn)
	}
	if result.Turn > 0 && (r.Only || r.Turn == 0) {
		command += " --only"
	}
	for _, path := range r.Paths {
		command += " " + exclude.ShellWord(string(path))
	}
	return command
}

func (e *Engine) name(path string) api.Path {
	if rel, inside := paths.Beneath(path, e.cfg.Workspace); inside {
		return api.Path(cmp.Or(rel, "."))
	}
	return api.Path(path)
}

func (e *Engine) conflictError(conflict rewind.Conflict, result api.Rewound) error {
	const most = 20
	var names []string
	for _, path := range conflict[:min(len(conflict), most)] {
		names = append(names, fmt.Sprintf("%.200q", e.name(path)))
	}
	if len(conflict) > most {
		names = append(names, fmt.Sprint(len(conflict)-most, " more"))
	}
	return api.Errorf(api.CodeConflict, "nothing was changed, because taking turn %d back would undo later work in %s", result.Turn, english.OxfordWordSeries(names, "and")).
		WithHint(fmt.Sprintf("name other paths to take back only those, as in `tuck rewind --turn %d PATH`; or put everything back to how it was before the turn, "+
			"later work included, with `tuck rewind --snapshot %s`", result.Turn, result.Snapshot))
}

// describe names what a rewind did, for the caller and for the agent.
func (e *Engine) describe(o session.RewindOptions, done session.Rewound) (api.Rewound, brief.Rewind) {
	result := api.Rewound{
		Turns: done.Turns, Snapshot: done.Target.ID, Undo: o.Present, DryRun: o.DryRun, Git: done.Git, Warnings: slices.Clone(done.Warnings),
		Changes: []api.Change{}, ChangesTotal: len(done.Files), Kept: []api.Path{}, KeptTotal: len(done.Kept),
	}
	if len(result.Turns) > 0 {
		result.Turns = slices.SortedFunc(slices.Values(result.Turns), func(a, b api.Turn) int { return a.Number - b.Number })
		result.Turn = result.Turns[0].Number
	}
	if done.Resumed {
		result.Undo = o.Interrupted
		result.Warnings = append(result.Warnings, "this completes a rewind that was cut off; the state in between is snapshot "+o.Present)
	} else if o.Interrupted != "" {
		result.Warnings = append(result.Warnings, "an earlier rewind was cut off; the state before that one is snapshot "+o.Interrupted)
	}
	for _, path := range slices.Sorted(maps.Keys(done.Files))[:min(len(done.Files), mostNamed)] {
		result.Changes = append(result.Changes, api.Change{Path: e.name(path), Kind: done.Files[path]})
	}
	for _, path := range done.Merged[:min(len(done.Merged), mostNamed)] {
		result.Merged = append(result.Merged, e.name(path))
	}
	for _, path := range slices.Sorted(maps.Keys(done.Kept))[:min(len(done.Kept), mostNamed)] {
		result.Kept, result.KeptBecause = append(result.Kept, e.name(path)), append(result.KeptBecause, api.Missing{Path: e.name(path), Why: done.Kept[path]})
	}
	for _, ref := range done.Refs[:min(len(done.Refs), mostNamed)] {
		ref.Repository = e.name(string(ref.Repository))
		result.Refs = append(result.Refs, ref)
	}
	return result, briefing.OfRewind(result, done.Target, done.Head, len(o.Paths) > 0, o.Saved)
}

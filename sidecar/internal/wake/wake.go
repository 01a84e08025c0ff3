// Package wake restores a session on a fresh VM, briefs the agent and tells the manager.
//
// The prompt is kept while the restore still counts as unfinished, so no crash leaves a workspace without one.
package wake

import (
	"cmp"
	"context"

	"github.com/tuck/tuck/policy/brief"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// Options says what to restore.
type Options struct {
	session.RestoreOptions
	// Release is the release event as JSON, or the reply to `tuck sleep` that holds it. It may be empty.
	Release []byte
	// Template replaces the prompt's.
	Template string
	// ReleaseErr and TemplateErr come from reading those two. The first fails the restore, and the second is a warning.
	ReleaseErr, TemplateErr error
}

// restorer is what a wake needs of a session.
type restorer interface {
	Restore(ctx context.Context, o session.RestoreOptions) error
}

// prompts keeps the briefing for the agent.
type prompts interface {
	Woke(briefing api.Briefing, facts brief.Wake, template string) error
	Latest() (api.Briefing, error)
}

// manager queues the events of a wake.
type manager interface {
	Restored(woken api.Woken, transcript string)
	RestoreFailed(err error)
	// Flush delivers what is queued, and says why if it cannot.
	Flush(ctx context.Context) (failure string)
}

// Waker wakes one session.
type Waker struct {
	name    string
	session restorer
	prompts prompts
	manager manager
}

// New returns the waker of the session with a name.
func New(name string, s restorer, p prompts, m manager) *Waker {
	return &Waker{name: name, session: s, prompts: p, manager: m}
}

// Wake restores the workspace, briefs the agent and tells the manager. It must come before the session watches.
func (w *Waker) Wake(ctx context.Context, o Options) (api.Woken, error) {
	woken, err := w.restore(ctx, o)
	if err != nil {
		return api.Woken{}, w.Fail(ctx, err)
	}
	if failure := w.manager.Flush(ctx); failure != "" {
		woken.Warnings = append(woken.Warnings, "the manager has not been told yet, and the sidecar will try again: "+failure)
	}
	return woken, nil
}

// Fail tells the manager that this machine cannot be woken, and returns the cause.
func (w *Waker) Fail(ctx context.Context, cause error) error {
	w.manager.RestoreFailed(cause)
	w.manager.Flush(ctx)
	return cause
}

func (w *Waker) restore(ctx context.Context, o Options) (woken api.Woken, err error) {
	release, err := parseRelease(o.Release, cmp.Or(o.From, w.name))
	if err = cmp.Or(o.ReleaseErr, err); err != nil {
		return woken, err
	}
	if o.Snapshot == "" {
		// A boot may be given the event of an earlier one, as a container is that starts again.
		o.RestoreOptions.Release, o.IfStanding = release.Snapshot, o.Image && release.Recorded
	}
	o.Brief = func(restored session.Restored) { woken = w.brief(restored, release, o) }
	if err = w.session.Restore(ctx, o.RestoreOptions); api.CodeOf(err) == api.CodeTargetHasWork {
		if earlier, promptErr := w.prompts.Latest(); promptErr == nil {
			err = api.Errorf(api.CodeTargetHasWork, "snapshot %s was restored on this machine already, so this may be its work: %w", earlier.Snapshot, err).
				WithHint("`tuck diff` shows what differs from the newest snapshot; restore somewhere else, or pass --force to overwrite it")
		}
	}
	return woken, err
}

// brief writes the wake prompt, and announces it.
func (w *Waker) brief(restored session.Restored, release api.Event, o Options) api.Woken {
	known := factsOf(restored, release)
	woken := api.Woken{Shown: restored.Shown, Agent: api.AgentFresh, Caches: restored.Caches, Missing: restored.Missing, Warnings: restored.Warnings}
	if known.Resume() {
		woken.Agent = api.AgentResume
	}
	var err error
	woken.Prompt, err = known.Prompt(o.Template)
	if err = cmp.Or(o.TemplateErr, err); err != nil {
		woken.Warnings = append(woken.Warnings, "wake.template was not used: "+err.Error())
		woken.Prompt, _ = known.Prompt("") // the built-in template always fits
	}
	w.manager.Restored(woken, known.Transcript)
	if err := w.prompts.Woke(api.Briefing{Snapshot: woken.ID, Agent: woken.Agent, Prompt: woken.Prompt}, known, o.Template); err != nil {
		woken.Warnings = append(woken.Warnings, "the prompt was not kept: "+err.Error())
	}
	return woken
}

package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/briefing"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/scan/usage"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/wake"
)

// PlanBoot opens the session only to find what a machine that is starting needs.
func PlanBoot(ctx context.Context, settings *access.Settings) (wake.Plan, error) {
	event, _ := settings.ReadRelease() // a restore reads it again, and reports the failure
	e, err := Open(settings.Config, access.Needs{Hook: true}, Options{})
	if err != nil {
		return wake.Plan{}, err
	}
	defer e.Close()
	plan, err := e.Session.Plan(ctx, true, event)
	if plan.Action == wake.Fail {
		return plan, e.failWake(ctx, err)
	}
	parent, _, forkErr := settings.Fork()
	if err = cmp.Or(err, forkErr); parent != "" && plan.Action == wake.Nothing && e.Session.Publisher.Writer() == "" {
		plan.Action = wake.Restore
	}
	if plan.Action == wake.Replace {
		// This machine does not own the session, so the save goes to a side line. Work that no snapshot holds is never replaced.
		var saved session.Saved
		if saved, err = e.Session.Save(ctx, session.SaveOptions{}); !saved.Complete {
			plan = wake.Plan{}
		}
	}
	if err != nil || plan.Action != wake.Nothing {
		return plan, err
	}
	// No agent must start on work that could never be saved.
	if err := e.Session.CheckKey(ctx); err != nil {
		return plan, err
	}
	return plan, store.Supported(ctx, e.Session.Options().Store)
}

// Boot opens the session only to carry out the plan that [PlanBoot] made.
func Boot(ctx context.Context, settings *access.Settings, plan wake.Plan) (woken api.Woken, err error) {
	if plan.Action != wake.Refill {
		parent, turn, _ := settings.Fork() // the plan has checked them
		return Restore(ctx, settings, wake.Request{Boot: true, Force: plan.Action == wake.Replace, From: parent, Turn: turn})
	}
	cfg := settings.Config
	e, err := Open(cfg, access.Needs{Roots: true, Hook: true}, Options{})
	if err != nil {
		return woken, err
	}
	defer e.Close()
	// A refill takes the newest snapshot, since a release event would be an earlier boot's. The roots that have survived may
	// hold newer work.
	if slices.Contains(plan.Roots, cfg.Workspace) {
		surviving := slices.DeleteFunc(append([]string{cfg.Home}, cfg.Capture.ExtraRoots...), func(root string) bool { return slices.Contains(plan.Roots, root) })
		// Work in the workspace shows that it has survived after all.
		if woken, err = e.wake(ctx, wake.Request{Boot: true, Surviving: surviving}); api.CodeOf(err) != api.CodeTargetHasWork {
			return woken, err
		}
	}
	if others := slices.DeleteFunc(plan.Roots, func(root string) bool { return root == cfg.Workspace }); len(others) > 0 {
		woken.Warnings, err = e.Session.Refill(ctx, others)
		return woken, err
	}
	return api.Woken{}, nil
}

// Restore opens the session only to restore it, to the manager's release event if the settings give one.
func Restore(ctx context.Context, settings *access.Settings, request wake.Request) (api.Woken, error) {
	if err := settings.MendMounts(); err != nil {
		return api.Woken{}, err
	}
	if err := settings.Config.NeedWorkspace(); err != nil {
		return api.Woken{}, err
	}
	event, eventErr := settings.ReadRelease() // now, since only root may be able to
	e, err := Open(settings.Config, access.Needs{Roots: true, Hook: true}, Options{})
	if err != nil {
		return api.Woken{}, err
	}
	defer e.Close()
	if request.Release, err = wake.ParseRelease(event, e.cfg.Session); err != nil && request.From != "" {
		request.Release, err = wake.ParseRelease(event, request.From)
	}
	if err = cmp.Or(eventErr, err); err != nil {
		return api.Woken{}, e.failWake(ctx, err)
	}
	return e.wake(ctx, request)
}

// wake restores the workspace, briefs the agent and tells the manager.
func (e *Engine) wake(ctx context.Context, request wake.Request) (woken api.Woken, err error) {
	// The template is read as the owner, since its text goes to the agent, and before the snapshot can replace it.
	template, templateErr := access.ReadTemplate(e.cfg.Wake.Template)
	err = e.Session.Restore(ctx, request, func(result wake.Result) { woken = e.brief(result, template, templateErr) })
	if api.CodeOf(err) == api.CodeTargetHasWork {
		if earlier, promptErr := e.Prompts.Latest(); promptErr == nil {
			err = api.Errorf(api.CodeTargetHasWork, "snapshot %s was restored on this machine already, so this may be its work: %w", earlier.Snapshot, err).
				WithHint("`tuck diff` shows what differs from the newest snapshot; restore somewhere else, or pass --force to overwrite it")
		}
	}
	if err != nil {
		return api.Woken{}, e.failWake(ctx, err)
	}
	if failure := e.Sleeper.Flush(ctx); failure != "" {
		woken.Warnings = append(woken.Warnings, "the manager has not been told yet, and the sidecar will try again: "+failure)
	}
	return woken, nil
}

// failWake tells the manager that this machine cannot be woken, and returns the cause.
func (e *Engine) failWake(ctx context.Context, cause error) error {
	e.Sleeper.RestoreFailed(cause)
	e.Sleeper.Flush(ctx)
	return cause
}

// brief words the wake prompt, keeps it, and queues the manager's event. Err is from reading the template.
func (e *Engine) brief(result wake.Result, template string, err error) api.Woken {
	facts := briefing.OfWake(result)
	woken := api.Woken{Shown: result.Shown, Agent: api.AgentFresh, Caches: result.Caches, Missing: result.Missing, Warnings: result.Warnings}
	woken.Mounted = result.Mounted
	woken.Running = result.Manifest.Running[:min(len(result.Manifest.Running), usage.MostJobs)]
	for _, c := range result.Caches {
		if c.NeedsInstall {
			e.Session.DoubtCaches(string(c.Path))
		}
	}
	if facts.Resume() {
		woken.Agent = api.AgentResume
	}
	if err == nil {
		woken.Prompt, err = facts.Prompt(template)
	}
	if err != nil {
		woken.Warnings = append(woken.Warnings, "wake.template was not used: "+err.Error())
		woken.Prompt, _ = facts.Prompt("") // the built-in template always fits
	}
	e.Sleeper.Restored(woken, facts.Transcript)
	given := api.Briefing{Snapshot: woken.ID, Agent: woken.Agent, Prompt: woken.Prompt}
	if !facts.TranscriptLost {
		given.ResumeCommand = agent.ResumeCommand(result.Manifest.Conversation)
	}
	if err := e.Prompts.Woke(given, facts, template); err != nil {
		woken.Warnings = append(woken.Warnings, "the prompt was not kept: "+err.Error())
	}
	return woken
}

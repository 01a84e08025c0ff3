package sleeper

import (
	"context"

	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/hook"
)

// Restored starts the policy afresh after a restore, and queues the event.
func (s *Sleeper) Restored(woken api.Woken, transcript string) {
	transcript = hook.Clip(transcript)
	s.publisher.SetTranscript(transcript)
	_ = s.update(func(c *change) {
		c.Transcript = transcript
		c.apply(sleep.Voided{Why: "the workspace was restored"})
		c.Standing = nil
		c.queue(api.Event{
			Type: api.EventRestored, Snapshot: woken.ID, Agent: woken.Agent, Prompt: woken.Prompt, Running: woken.Running,
			Missing: woken.Missing, MissingTotal: len(woken.Missing),
		})
	})
}

// RestoreFailed queues the event. It does not repeat itself, since the service tries a restore again and again.
func (s *Sleeper) RestoreFailed(err error) {
	failure := api.Event{Type: api.EventRestoreFailed, Error: errorOf(causeOf(err))}
	_ = s.update(func(c *change) {
		if n := len(c.Standing); n == 0 || c.Standing[n-1].Type != failure.Type || c.Standing[n-1].Error.Code != failure.Error.Code {
			c.queue(failure)
		}
	})
}

// Flush delivers the queued events, and says why if it cannot. Run must not be running.
func (s *Sleeper) Flush(ctx context.Context) (failure string) {
	s.eventSender.flush(ctx)
	return s.Status().Outbox.LastError
}

package sleeper

import (
	"context"
	"fmt"
	"slices"

	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/api"
)

// Sleep runs the policy now, and waits for its end. The policy goes on if ctx ends first.
func (s *Sleeper) Sleep(ctx context.Context, r api.SleepRequest) (api.Decided, error) {
	// A write from before the request must not pass for one during the final save.
	if err := s.disk.Barrier(ctx); err != nil {
		return api.Decided{}, err
	}
	s.monitor.markWritesSeen(ctx)
	if s.policy().Release.Fallback {
		s.monitor.checkRelease(ctx) // any other release is proved again from the start
	}
	_ = s.update(func(c *change) {
		c.apply(sleep.Asked{Retry: r.Retry, AcceptPartial: r.AcceptPartial, Refused: s.eventSender.refusal() != ""})
	})
	for {
		if !s.await(ctx, func() bool { return s.owesNotice() || decisionOf(s.record.Policy) != "" }) {
			return api.Decided{}, fmt.Errorf("wait for the decision: %w", ctx.Err())
		}
		_ = s.update(func(c *change) {
			if s.owesNotice() {
				c.apply(sleep.Delivered{})
			}
		})
		s.eventSender.awaitHook(ctx)
		if decided := s.decided(); decided.Decision != "" {
			return decided, nil
		}
	}
}

// owesNotice reports whether a notice waits for the reply to be its delivery.
func (s *Sleeper) owesNotice() bool {
	return s.opts.Hook == nil && s.record.Policy.AwaitsNotice()
}

func decisionOf(p sleep.State) api.Decision {
	switch {
	case p.Phase == sleep.Active:
		return api.DecisionBusy
	case p.Phase == sleep.Blocked:
		return api.DecisionBlocked
	case p.Phase != sleep.Released:
		return ""
	case p.Release.Fallback:
		return api.DecisionFallback
	}
	return api.DecisionSleep
}

func (s *Sleeper) decided() api.Decided {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.record.Policy
	decided := api.Decided{Decision: decisionOf(p), Attempts: p.Attempts, Cause: errorOf(blockCause(p))}
	switch p.Phase {
	case sleep.Released:
		decided.Snapshot, decided.Notice, decided.Release = p.Release.Snapshot, s.record.Plan.Notice, s.record.Release
		decided.Warnings = slices.Clone(s.cacheUploader.warnings)
	case sleep.Blocked:
		decided.Notice = s.blockNotice(p)
	default:
		decided.Awake = s.awake(p)
		return decided
	}
	outbox := s.eventSender.outboxStatus()
	if outbox.Pending > 0 {
		decided.Warnings = append(decided.Warnings, "the manager has not been told yet, and tuck will keep trying: "+outbox.LastError)
	}
	if why := s.eventSender.refusal(); why != "" {
		decided.Warnings = append(decided.Warnings, "the manager refused the release, and `tuck sleep --retry` sends a new one: "+why)
	}
	return decided
}

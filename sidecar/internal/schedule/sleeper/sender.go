package sleeper

import (
	"context"
	"time"

	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/hook"
)

// eventSender takes the outbox's events to the manager, in order and at least once.
type eventSender struct {
	*state
	monitor       *monitor
	releaseWriter *releaseWriter
	// hookErr is why the last delivery failed. It is under the state's lock.
	hookErr error
}

// deliver empties the outbox into the hook.
func (m *eventSender) deliver(ctx context.Context) {
	if m.opts.Hook == nil {
		return
	}
	delays := newBackoff(250*time.Millisecond, 30*time.Second)
	var queued int
	for m.await(ctx, func() bool { queued = m.queued; return m.pending() }) {
		if err := m.deliverNext(ctx); err == nil {
			delays.Reset()
			continue
		}
		m.awaitFor(ctx, delays.NextBackOff(), func() bool {
			if m.queued != queued { // a notice has only so long to arrive
				delays.Reset()
			}
			return m.queued != queued
		})
	}
}

func (m *eventSender) pending() bool {
	_, ok := m.outbox.Next()
	return ok
}

// flush delivers until the outbox is empty or a delivery fails. Run must not be running.
func (m *eventSender) flush(ctx context.Context) {
	for m.opts.Hook != nil && m.check(m.pending) {
		if m.deliverNext(ctx) != nil {
			return
		}
	}
}

// deliverNext sends the oldest event. An error means that it must be sent again.
func (m *eventSender) deliverNext(ctx context.Context) error {
	m.mu.Lock()
	next, _ := m.outbox.Next()
	m.mu.Unlock()
	kind := hook.TypeOf(next)
	switch kind {
	case api.EventRelease:
		m.monitor.checkRelease(ctx) // it may have waited for long, or through a restart
	case api.EventReleaseWithdrawn:
		m.releaseWriter.awaitErased(ctx, 500*time.Millisecond)
	default:
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}

	// If this cannot be stored, update withdraws a release. Any other event still goes.
	_ = m.update(func(c *change) { c.outbox = c.outbox.Sending(next.ID) })
	m.mu.Lock()
	still, ok := m.outbox.Next()
	m.mu.Unlock()
	if !ok || still.ID != next.ID {
		return nil
	}
	fault.Point("outbox.before-send")
	err := m.opts.Hook.Send(ctx, next.Body)
	fault.Point("outbox.sent")
	if err != nil && api.CodeOf(err) != api.CodeHookRejected {
		m.noteUndelivered(ctx, kind, err)
		return err
	}
	m.settleDelivery(next.ID, kind, err)
	fault.Point("outbox.settled")
	return nil
}

func (m *eventSender) noteUndelivered(ctx context.Context, kind api.EventType, err error) {
	m.set(func() {
		if m.hookErr == nil && ctx.Err() == nil {
			m.opts.Log.Warn("the hook failed, and will be tried again", "event", kind, "error", err)
		}
		m.hookErr = err
	})
}

// settleDelivery takes an event out of the queue, and tells the policy if it was waiting for that.
func (m *eventSender) settleDelivery(id string, kind api.EventType, rejection error) {
	if rejection != nil {
		m.opts.Log.Error("the hook refused an event", "event", kind, "id", id, "error", rejection)
	}
	_ = m.update(func(c *change) {
		m.hookErr = nil
		var outcome sleep.Fact = sleep.Delivered{}
		if rejection == nil {
			c.outbox = c.outbox.Remove(id)
		} else {
			why := hook.Clip(rejection.Error())
			c.outbox, outcome = c.outbox.Reject(id, why), sleep.Rejected{Why: why}
		}
		if id == c.PlanNotice {
			c.apply(outcome)
		}
	})
}

func (m *eventSender) outboxStatus() api.OutboxStatus {
	status := m.outbox.Status()
	if m.hookErr != nil && status.Pending > 0 {
		status.LastError = hook.Clip(m.hookErr.Error())
	}
	return status
}

// awaitHook waits until the manager has heard the decision, or has failed to.
func (m *eventSender) awaitHook(ctx context.Context) {
	if m.opts.Hook == nil || m.policy().Phase == sleep.Active {
		return
	}
	m.awaitFor(ctx, m.rules.Announce, func() bool { return !m.pending() || m.hookErr != nil })
}

// refusal says why the manager rejected the release that stands, if it did.
func (m *eventSender) refusal() string {
	for _, rejected := range m.outbox.Status().Rejected {
		if release := m.record.Release; release != nil && rejected.ID == release.ID {
			return rejected.Reason
		}
	}
	return ""
}

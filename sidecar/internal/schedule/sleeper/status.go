package sleeper

import (
	"fmt"
	"time"

	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/api"
)

// Status never waits for a save or the hook.
func (s *Sleeper) Status() api.SleepStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.record.Policy
	status := api.SleepStatus{
		State: api.SleepState(p.Phase), Attempts: p.Attempts, MaxAttempts: s.rules.Attempts,
		Awake: s.awake(p), Holds: s.holds(p), Cause: errorOf(blockCause(p)), Release: s.record.Release,
		Agents: s.busyAgents(p), Transcript: s.record.Transcript, Outbox: s.eventSender.outboxStatus(),
	}
	if s.clock.now() < p.BusyUntil {
		status.Activity = api.ActivityBusy
	} else if p.Reported {
		status.Activity = api.ActivityIdle
	}
	if at, _ := p.Due(s.rules); p.Phase == sleep.Active || p.Phase == sleep.Saving && !p.Trying {
		status.NextTry = s.clock.wall(at)
	}
	if _, err := s.finalSaver.snapshots.LastSave(); err != nil {
		status.CheckpointError = errorOf(causeOf(err))
	}
	return status
}

// awake says what keeps the VM awake.
func (s *Sleeper) awake(p sleep.State) []string {
	switch p.Phase {
	case sleep.Active:
		return s.activities(p)
	case sleep.Saving:
		if p.Trying || p.Attempts == 0 {
			return []string{"the final save is running"}
		}
		return []string{"the final save failed, and will be tried again"}
	case sleep.FallingBack:
		return []string{"a snapshot to fall back to is being verified"}
	case sleep.Announcing:
		return []string{"a notice must reach the chat first"}
	case sleep.Releasing:
		return []string{"the release is being recorded"}
	case sleep.Blocked:
		if obstacle := s.obstacle(p); p.Cause.Code != "" && obstacle != p.Cause.Message {
			return []string{p.Cause.Message, obstacle}
		}
		return []string{blockCause(p).Message}
	default:
		return []string{}
	}
}

func (s *Sleeper) activities(p sleep.State) []string {
	now := s.clock.now()
	var awake []string
	for _, turn := range p.Working() {
		who := "the runtime"
		if turn.Agent != "" {
			who = fmt.Sprintf("the agent %q", turn.Agent)
		}
		if now < turn.Until {
			awake = append(awake, fmt.Sprintf("%s is busy (the report lapses in %s)", who, (turn.Until-now).Round(time.Second)))
		}
	}
	for _, h := range s.holds(p) {
		awake = append(awake, fmt.Sprintf("the hold %q", h.Name))
	}
	if awake == nil {
		awake = append(awake, fmt.Sprintf("%s %s ago", p.LastActivity, (now-p.LastActive).Round(time.Second)))
	}
	return awake
}

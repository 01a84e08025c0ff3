package sleep

import (
	"fmt"
	"slices"
	"time"
)

// Say is an event that the caller must store together with the state that came with it.
type Say int

// What there is to say.
const (
	// SayPlan is the notice of the plan. Its fate must come back as Delivered or Rejected.
	SayPlan Say = iota
	SayRelease
	SayWithdrawn
	// SayCause is the notice of a block.
	SayCause
	SayBlocked
)

const (
	undelivered = "notice_undelivered"
	hookHint    = "mend the hook; with no hook, run `tuck sleep`, whose reply carries the notice"
)

// Next returns the state after a fact, and what to tell the manager, in order. It does not change s.
func Next(r Rules, s State, now time.Duration, f Fact) (State, []Say) {
	s.Holds, s.Lifted = slices.Clone(s.Holds), slices.Clone(s.Lifted)
	m := move{State: s, rules: r, now: now}
	f.apply(&m)
	return m.State, m.said
}

// move is a state while a fact is applied to it.
type move struct {
	State
	rules Rules
	now   time.Duration
	said  []Say
}

func (m *move) tick() {
	for {
		if at, needed := m.Due(m.rules); !needed || m.now < at {
			return
		}
		switch m.Phase {
		case Active:
			m.begin()
		case Saving:
			m.tryOrGiveUp()
		case Announcing:
			m.block(Cause{Code: undelivered, Message: "the notice that must come before a release could not be delivered", Hint: hookHint})
		default:
			m.fail(overdue("verifying a snapshot", m.rules.Verify, "sleep.verify_timeout"))
		}
	}
}

func overdue(what string, limit time.Duration, key string) Cause {
	return Cause{
		Code:    "deadline",
		Message: fmt.Sprintf("%s did not end within %s", what, limit),
		Hint:    "check the store and the Git remote with `tuck doctor`, or raise " + key,
	}
}

// begin starts a new budget.
func (m *move) begin() {
	if m.rules.Refusal.Code != "" {
		m.forget()
		m.block(m.rules.Refusal)
		return
	}
	m.enter(Saving, 0)
	m.Attempts, m.WindowEnd, m.RetryAt = 0, m.now+m.rules.Window, m.now
	m.Cause = Cause{}
}

func (m *move) tryOrGiveUp() {
	switch {
	case m.now < m.WindowEnd && m.Attempts < m.rules.Attempts:
		m.Step++
		m.Attempts++
		m.Trying = true
	case m.Trying || m.Cause.Code == "":
		m.fail(overdue("the final save", m.rules.Window, "sleep.window"))
	default:
		m.giveUp()
	}
}

// fail ends the task in hand.
func (m *move) fail(cause Cause) {
	m.withdraw()
	if m.Phase == FallingBack || m.Phase == Releasing && m.Plan.Fallback {
		m.block(cause)
		return
	}
	m.Cause = cause
	if cause.Permanent || m.Attempts >= m.rules.Attempts || m.now >= m.WindowEnd {
		m.giveUp()
		return
	}
	m.enter(Saving, 0)
	m.RetryAt = m.now + min(m.rules.RetryDelay, (m.WindowEnd-m.now)*2/3) // the next try needs time too
}

func (m *move) giveUp() {
	if m.rules.Fallback && !m.Cause.Unread || m.AcceptPartial {
		m.enter(FallingBack, m.rules.Verify)
		return
	}
	m.block(Cause{})
}

func (m *move) block(obstacle Cause) {
	m.withdraw()
	m.enter(Blocked, 0)
	m.Obstacle, m.AcceptPartial = obstacle, false
	if obstacle.Code != undelivered { // else a second notice would fare as the first did
		m.said = append(m.said, SayCause)
	}
	m.said = append(m.said, SayBlocked)
}

// plan sets out for a release on the evidence.
func (m *move) plan(e Evidence) {
	if e.Work != m.Release.Work {
		m.LastActivity = "tracked files or Git state changed"
		m.withdraw()
	}
	m.Plan = e
	if !e.Fallback {
		m.Cause = Cause{}
	}
	if e.Topic == "" || e.Topic == m.Topic && m.Heard {
		m.enter(Releasing, m.rules.Verify)
		return
	}
	m.enter(Announcing, m.rules.Announce)
	if e.Topic != m.Topic {
		m.Topic, m.Heard = e.Topic, false
		m.said = append(m.said, SayPlan)
	}
}

func (m *move) release() {
	if m.Release.Snapshot == "" {
		m.said = append(m.said, SayRelease)
	}
	m.enter(Released, 0)
	m.Release, m.AcceptPartial = m.Plan, false
	if !m.Plan.Fallback {
		m.Attempts, m.Lifted = 0, nil
	}
}

func (m *move) withdraw() {
	if m.Release.Snapshot != "" {
		m.Release = Evidence{}
		m.said = append(m.said, SayWithdrawn)
	}
}

func (m *move) activity(what string) {
	m.LastActive, m.LastActivity = m.now, what
	if m.Phase != Active {
		m.withdraw()
		m.forget()
		m.enter(Active, 0)
		m.Topic, m.Heard = "", false
	}
}

// forget drops what the tries so far have left behind.
func (m *move) forget() {
	m.Attempts, m.Lifted, m.AcceptPartial = 0, nil, false
	m.Cause, m.Plan = Cause{}, Evidence{}
}

// enter ends the task in hand.
func (m *move) enter(phase Phase, limit time.Duration) {
	m.Step++
	m.Phase, m.PhaseEnd, m.Trying, m.Obstacle = phase, m.now+limit, false, Cause{}
}

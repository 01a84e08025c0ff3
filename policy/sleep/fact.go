package sleep

import (
	"slices"
	"time"
)

// Fact is something that happened.
type Fact interface{ apply(m *move) }

// Tick is the passing of time. Only a Tick starts a try.
type Tick struct{}

func (Tick) apply(m *move) { m.tick() }

// Started is a start of the sidecar.
type Started struct{ Rebooted bool }

func (f Started) apply(m *move) {
	defer func() {
		if m.Phase == Active {
			m.SignsUntil = m.now + m.rules.BusyFor
		}
	}()
	switch {
	case m.Phase == Active, m.rules.Refusal.Code != "":
		m.activity("the sidecar started") // nobody was there to see whether the VM was idle
	case m.Phase == Released && f.Rebooted:
		m.activity("the machine was started again")
	case m.Trying:
		m.fail(Cause{Code: "interrupted", Message: "the sidecar stopped during the final save", Hint: "read the sidecar's log"})
	}
}

// TurnBegan is an agent's "busy". The agent of a runtime that names none has the empty name.
type TurnBegan struct{ Agent string }

func (f TurnBegan) apply(m *move) {
	others := slices.DeleteFunc(m.Working(), func(t Turn) bool { return t.Agent == f.Agent || t.Until <= m.now })
	m.setTurns(append(others, Turn{Agent: f.Agent, Until: m.now + m.rules.BusyFor}))
	m.activity("the runtime reported busy")
	m.SignsUntil = m.now + m.rules.BusyFor
}

// TurnEnded is an agent's "idle". It leaves the other agents busy, and repeating it changes nothing.
type TurnEnded struct{ Agent string }

func (f TurnEnded) apply(m *move) {
	if _, open := m.TurnOf(f.Agent); open {
		m.activity("a turn ended")
		m.SignsUntil = m.now + m.rules.BusyFor
	}
	m.setTurns(slices.DeleteFunc(m.Working(), func(t Turn) bool { return t.Agent == f.Agent }))
}

func (m *move) setTurns(turns []Turn) {
	m.Reported, m.Turns, m.InTurn, m.BusyUntil = true, turns, len(turns) > 0, 0
	for _, t := range turns {
		m.BusyUntil = max(m.BusyUntil, t.Until)
	}
}

// Held takes or renews a hold.
type Held struct {
	Name string
	For  time.Duration
}

func (f Held) apply(m *move) {
	m.Holds = slices.DeleteFunc(m.Holds, func(h Hold) bool { return h.Name == f.Name || h.Until <= m.now })
	m.Holds = append(m.Holds, Hold{Name: f.Name, Until: m.now + f.For})
	m.activity("a hold was taken")
}

// Dropped ends a hold.
type Dropped struct{ Name string }

func (f Dropped) apply(m *move) {
	i := slices.IndexFunc(m.Holds, func(h Hold) bool { return h.Name == f.Name })
	if i >= 0 && m.now < m.Holds[i].Until {
		m.Holds = slices.Delete(m.Holds, i, i+1)
		m.activity("a hold ended")
	}
}

// Wrote is a change to the content of the workspace. Once a runtime has reported, only one to the work is activity.
type Wrote struct {
	// Work means that tracked files or Git state changed.
	Work bool
	// Ago is how long before now it happened. It may be found out late.
	Ago time.Duration
}

func (f Wrote) apply(m *move) {
	if m.Reported && !f.Work {
		return
	}
	at, last, what := m.now-max(0, f.Ago), m.LastActive, "the workspace was written to"
	if m.Phase == Active && at < last {
		return
	}
	if f.Work {
		what = "tracked files or Git state changed"
	}
	m.activity(what)
	m.LastActive = max(at, last)
}

// Sign says that someone seems to be at work, as when a build runs. It counts until BusyFor has passed with no turn, so that a
// stray process does not keep the VM up for ever, and not after a request to sleep.
type Sign struct{ What string }

func (f Sign) apply(m *move) {
	if m.now < m.SignsUntil {
		m.activity(f.What)
	}
}

// Voided means that the evidence no longer holds, as after a change to a tracked file. It counts as activity.
type Voided struct{ Why string }

func (f Voided) apply(m *move) { m.activity(f.Why) }

// Asked is a request to sleep now.
type Asked struct {
	Retry, AcceptPartial bool
	// Refused means that the manager rejected the release that stands, so that a retry must make a new one.
	Refused bool
}

func (f Asked) apply(m *move) {
	if m.Busy(m.now) {
		return
	}
	m.SignsUntil = 0
	switch {
	case m.rules.Refusal.Code != "":
		if m.Phase != Blocked || f.Retry {
			m.begin()
		}
		return
	case f.Retry:
		if m.Release.Fallback || f.Refused {
			m.withdraw()
		}
		m.forget()
		m.begin()
	case m.Phase == Active, m.Phase == Released && !m.Release.Fallback:
		m.begin() // a release that stands is proved again
	case m.Phase == Saving && m.Cause.Code == "interrupted" && m.Attempts+1 < m.rules.Attempts:
		m.RetryAt = m.now // nothing failed that needs time to recover, and the last try still waits
	case f.AcceptPartial && (m.Phase == Blocked || m.Phase == FallingBack && !m.AcceptPartial):
		m.enter(FallingBack, m.rules.Verify)
	}
	m.AcceptPartial = m.AcceptPartial || f.AcceptPartial
}

// Proved ends a Try or a FindPoint.
type Proved struct {
	Step     int
	Evidence Evidence
}

func (f Proved) apply(m *move) {
	if task := m.Task(); f.Step == m.Step && (task == Try || task == FindPoint) {
		m.plan(f.Evidence)
	}
}

// Failed ends any task.
type Failed struct {
	Step  int
	Cause Cause
}

func (f Failed) apply(m *move) {
	if f.Step == m.Step && m.Task() != Wait {
		m.fail(f.Cause)
	}
}

// Recorded ends a Record.
type Recorded struct{ Step int }

func (f Recorded) apply(m *move) {
	if f.Step == m.Step && m.Task() == Record {
		m.release()
	}
}

// Delivered means that the manager accepted the last notice of a plan.
type Delivered struct{}

func (Delivered) apply(m *move) {
	awaited := m.AwaitsNotice()
	m.Heard = m.Topic != ""
	if !awaited {
		return
	}
	if m.Phase == Announcing {
		m.enter(Releasing, m.rules.Verify)
		return
	}
	// The evidence has gone stale while the notice waited.
	m.Lifted = append(m.Lifted, undelivered)
	if m.Plan.Fallback {
		m.enter(FallingBack, m.rules.Verify)
	} else {
		m.begin()
	}
}

// Rejected means that the manager refused the last notice of a plan for good.
type Rejected struct{ Why string }

func (f Rejected) apply(m *move) {
	m.Topic = ""
	if m.Phase == Announcing {
		m.block(Cause{Code: undelivered, Message: "the manager refused the notice that must come before a release: " + f.Why, Hint: hookHint})
	}
}

// Mended means that a complete snapshot was verified outside a try.
type Mended struct{}

func (Mended) apply(m *move) {
	if m.Liftable() {
		m.Lifted = append(m.Lifted, m.Cause.Code)
		m.begin()
	}
}

// Inherited means that a later snapshot of the same work was verified while a release stood.
type Inherited struct{ Snapshot, Work string }

func (f Inherited) apply(m *move) {
	if m.Phase == Released && f.Work == m.Release.Work {
		m.Release.Snapshot = f.Snapshot
	}
}

// Stuck means that the caller cannot store the state, and so must not go on towards a release.
type Stuck struct{ Cause Cause }

func (f Stuck) apply(m *move) {
	m.Topic = ""
	if m.Phase != Blocked && !m.Busy(m.now) {
		m.Cause = f.Cause
		m.block(f.Cause)
	}
}

// Package sleep decides when a VM may sleep. It is a pure function, [Next], of facts and time.
//
// The VM is released only on a verified snapshot, and only after any notice to the user has been delivered. Each try at the final
// save is counted before it starts. So if the caller stores each state before acting on it, no crash gives the tries back.
// Times are readings of a clock that never goes back or jumps; see [Reading].
package sleep

import (
	"slices"
	"time"
)

// Rules are the settings.
type Rules struct {
	IdleAfter, BusyFor time.Duration
	// Attempts and Window are the budget.
	Attempts           int
	Window, RetryDelay time.Duration
	// Verify bounds the search for a fallback, and Announce the wait for a notice's delivery.
	Verify, Announce time.Duration
	// Fallback permits a release that loses work.
	Fallback bool
	// Refusal, if it is set, is why this VM may never be released.
	Refusal Cause
}

// Phase is how far the VM is on its way to sleep.
type Phase string

// The phases.
const (
	Active      Phase = "active"
	Saving      Phase = "saving"
	FallingBack Phase = "falling_back"
	Announcing  Phase = "announcing"
	Releasing   Phase = "releasing"
	Released    Phase = "released"
	Blocked     Phase = "blocked"
)

// Cause is a failure. The zero value is none.
type Cause struct {
	Code, Message, Hint string
	// Permanent means that no retry can mend it.
	Permanent bool
	// Unread means that the work is on the disk, and the store could take it, but it cannot be read. No fallback gives it up.
	Unread bool
}

// Evidence is a snapshot that was verified just now.
type Evidence struct {
	Snapshot string
	// Work fingerprints the tracked files and the Git state. The evidence is void once it changes.
	Work string
	// Fallback means that the snapshot is not known to hold everything.
	Fallback bool
	// Topic identifies the notice that must come before a release. It is empty if none must.
	Topic string
}

// Hold keeps the VM awake.
type Hold struct {
	Name  string
	Until time.Duration
}

// Turn is an agent whose last word was "busy". The report lapses at Until.
type Turn struct {
	Agent string
	Until time.Duration
}

// State is all that the policy remembers. It is stored as JSON.
type State struct {
	Phase Phase
	// Step changes whenever the task does. The result of an earlier step is ignored.
	Step int

	// Reported means that a runtime has reported, and InTurn that some agent's last word was "busy".
	Reported, InTurn bool
	// Turns is read through Working. BusyUntil is when the last of them lapses.
	Turns      []Turn
	BusyUntil  time.Duration
	Holds      []Hold
	LastActive time.Duration
	// LastActivity says what happened at LastActive.
	LastActivity string
	// SignsUntil is when a [Sign] stops counting as activity.
	SignsUntil time.Duration

	Attempts int
	// Trying means that the last attempt has not ended.
	Trying             bool
	WindowEnd, RetryAt time.Duration
	// PhaseEnd bounds FallingBack, Announcing and Releasing.
	PhaseEnd      time.Duration
	AcceptPartial bool

	// Cause is why the last try failed, and Obstacle why no fallback followed.
	Cause, Obstacle Cause
	// Lifted holds the codes of the causes whose block has been lifted once.
	Lifted []string

	// Plan is the evidence on its way to a release, and Release that of the release that stands.
	Plan, Release Evidence
	// Topic is that of the last notice of a plan, and Heard means that it was delivered.
	Topic string
	Heard bool
}

// Task is what the caller must be doing. It ends in a fact that carries the state's Step.
type Task int

// The tasks.
const (
	Wait Task = iota
	// Try is to save, verify and audit. It ends in Proved or Failed.
	Try
	// FindPoint is to find the newest snapshot that verifies. It ends in Proved or Failed.
	FindPoint
	// Record is to note the planned release in the store, and see that it still holds. It ends in Recorded or Failed.
	Record
)

// Task returns what the caller must be doing.
func (s State) Task() Task {
	switch {
	case s.Trying:
		return Try
	case s.Phase == FallingBack:
		return FindPoint
	case s.Phase == Releasing:
		return Record
	}
	return Wait
}

// Due returns when the next Tick is needed, if one is.
func (s State) Due(r Rules) (at time.Duration, needed bool) {
	switch s.Phase {
	case Active:
		return s.AwakeUntil() + r.IdleAfter, true
	case Saving:
		if s.Trying {
			return s.WindowEnd, true
		}
		return min(s.RetryAt, s.WindowEnd), true
	case FallingBack, Announcing, Releasing:
		return s.PhaseEnd, true
	default:
		return 0, false
	}
}

// Busy reports whether a busy report or a hold is in force.
func (s State) Busy(now time.Duration) bool {
	return now < s.BusyUntil || slices.ContainsFunc(s.Holds, func(h Hold) bool { return now < h.Until })
}

// Working returns a copy of the turns that have not ended, though they may have lapsed.
func (s State) Working() []Turn {
	if s.InTurn && len(s.Turns) == 0 { // stored by a tuck that did not tell agents apart
		return []Turn{{Until: s.BusyUntil}}
	}
	return slices.Clone(s.Turns)
}

// TurnOf returns an agent's turn, if it has not ended.
func (s State) TurnOf(agent string) (turn Turn, open bool) {
	for _, t := range s.Working() {
		if t.Agent == agent {
			return t, true
		}
	}
	return Turn{}, false
}

// Liftable reports whether a complete snapshot that verifies would lift a block.
func (s State) Liftable() bool {
	return s.Phase == Blocked && s.Cause.Code != "" && !slices.Contains(s.Lifted, s.Cause.Code)
}

// AwaitsNotice reports whether the delivery of the plan's notice is all that the policy waits for.
func (s State) AwaitsNotice() bool {
	late := s.Obstacle.Code == undelivered && s.Topic != "" && !s.Heard && !slices.Contains(s.Lifted, undelivered)
	return s.Phase == Announcing || late
}

// AwakeUntil returns when the VM became idle, or will if nothing more happens.
func (s State) AwakeUntil() time.Duration {
	until := max(s.LastActive, s.BusyUntil)
	for _, h := range s.Holds {
		until = max(until, h.Until)
	}
	return until
}

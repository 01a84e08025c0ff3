package sleeper

import (
	"context"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/api"
)

const (
	maxTranscript = 1 << 10
	maxName       = 128
	maxHolds      = 256
	maxAgents     = 256
	maxHold       = 24 * time.Hour
)

// Report takes the runtime's word on the agent.
func (s *Sleeper) Report(r api.ActivityReport) error {
	var fact sleep.Fact
	switch r.State {
	case api.ActivityBusy:
		fact = sleep.TurnBegan{Agent: r.Agent}
	case api.ActivityIdle:
		fact = sleep.TurnEnded{Agent: r.Agent}
	default:
		return api.Errorf(api.CodeUsage, "the activity must be %q or %q, not %.40q", api.ActivityBusy, api.ActivityIdle, r.State)
	}
	if len(r.Transcript) > maxTranscript {
		return api.Errorf(api.CodeUsage, "the transcript's location has %d bytes, and may have %d", len(r.Transcript), maxTranscript).
			WithHint("give a path or a URL, not the transcript itself")
	}
	if r.Agent != "" && !validName(r.Agent) {
		return api.Errorf(api.CodeUsage, "an agent's id must be one line of text, of at most %d bytes", maxName)
	}
	if busy := s.BusyAgents(); r.State == api.ActivityBusy && len(busy) >= maxAgents && !slices.Contains(busy, r.Agent) {
		return api.Errorf(api.CodeUsage, "%d agents are busy already", maxAgents).WithHint("report idle under the same id as busy")
	}
	if r.Transcript != "" {
		s.publisher.SetTranscript(r.Transcript)
	}
	s.noteActivity(func(c *change) {
		if r.Transcript != "" {
			c.Transcript = r.Transcript
		}
		c.apply(fact)
	})
	if r.State == api.ActivityIdle {
		s.SaveSoon()
	}
	return nil
}

func validName(name string) bool {
	return name != "" && len(name) <= maxName && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

// InTurn says whether an agent's last word was "busy", and whether that has lapsed.
func (s *Sleeper) InTurn(agent string) (open, lapsed bool) {
	turn, open := s.policy().TurnOf(agent)
	return open, open && turn.Until <= s.clock.now()
}

// BusyAgents returns the agents whose "busy" is in force.
func (s *Sleeper) BusyAgents() []string { return s.busyAgents(s.policy()) }

func (s *Sleeper) busyAgents(p sleep.State) (agents []string) {
	for _, turn := range p.Working() {
		if s.clock.now() < turn.Until {
			agents = append(agents, turn.Agent)
		}
	}
	slices.Sort(agents)
	return agents
}

// Disturb tells the policy that tuck itself is changing the workspace, which withdraws a release.
func (s *Sleeper) Disturb(why string) { s.apply(sleep.Voided{Why: why}) }

// EraseWithdrawn takes a release that was withdrawn out of the store. It needs no Run.
func (s *Sleeper) EraseWithdrawn(ctx context.Context) {
	_ = s.releaseWriter.eraseOnce(ctx) // it logs, and the next save tries again
}

// SaveSoon makes the next checkpoint due now.
func (s *Sleeper) SaveSoon() { s.set(func() { s.gate.dueNow = true }) }

// Hold takes or renews a hold.
func (s *Sleeper) Hold(r api.HoldRequest) (hold api.Hold, err error) {
	if !validName(r.Name) {
		return hold, api.Errorf(api.CodeUsage, "a hold's name must be one line of text, of 1 to %d bytes", maxName)
	}
	if !(r.Seconds > 0 && r.Seconds <= maxHold.Seconds()) {
		hint := `say how long it lasts, as in "seconds": 60`
		if r.Seconds > 0 {
			hint = "renew a hold that is needed for longer"
		}
		return hold, api.Errorf(api.CodeUsage, "a hold must last more than 0 and at most %.0f seconds, not %v", maxHold.Seconds(), r.Seconds).WithHint(hint)
	}
	lasts := time.Duration(r.Seconds * float64(time.Second))
	s.noteActivity(func(c *change) {
		holds := s.holds(c.Policy)
		if len(holds) >= maxHolds && !slices.ContainsFunc(holds, func(h api.Hold) bool { return h.Name == r.Name }) {
			err = api.Errorf(api.CodeUsage, "there are %d holds already", maxHolds).WithHint("renew a hold under its name, rather than take a new one")
			return
		}
		c.apply(sleep.Held{Name: r.Name, For: lasts})
		hold = api.Hold{Name: r.Name, Expires: s.clock.wall(s.clock.now() + lasts)}
	})
	return hold, err
}

// Drop ends a hold. One that does not exist is no error, since it may have expired.
func (s *Sleeper) Drop(name string) error {
	s.apply(sleep.Dropped{Name: name})
	return nil
}

// noteActivity cannot fail: activity takes effect on a full disk too. The caller is about to change things, so it
// waits a moment for the store to stop saying that the VM is asleep.
func (s *Sleeper) noteActivity(edit func(*change)) {
	_ = s.update(edit)
	s.releaseWriter.awaitErased(context.Background(), 2*time.Second)
}

// holds returns those in force.
func (s *Sleeper) holds(p sleep.State) []api.Hold {
	holds := []api.Hold{}
	for _, h := range p.Holds {
		if s.clock.now() < h.Until {
			holds = append(holds, api.Hold{Name: h.Name, Expires: s.clock.wall(h.Until)})
		}
	}
	slices.SortFunc(holds, func(a, b api.Hold) int { return strings.Compare(a.Name, b.Name) })
	return holds
}

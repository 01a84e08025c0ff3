package sleep

import (
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	seed, checks := "1", "100"
	if os.Getenv("TUCK_SOAK") == "1" {
		seed, checks = "0", "100000"
	}
	for name, value := range map[string]string{"seed": seed, "checks": checks, "nofailfile": "true"} {
		_ = flag.Set("rapid."+name, value) // the command line is parsed later, and wins
	}
	m.Run()
}

// anyFact favours the results of tasks, and sometimes reports them for a step that is over.
func anyFact(t *rapid.T, s State) Fact {
	step := s.Step - rapid.SampledFrom([]int{0, 0, 0, 1}).Draw(t, "late")
	flip := func(label string) bool { return rapid.Bool().Draw(t, label) }
	evidence := Evidence{Snapshot: "s", Work: "w", Fallback: s.Phase == FallingBack}
	if evidence.Fallback || flip("notice") {
		evidence.Topic = rapid.SampledFrom([]string{"a", "b"}).Draw(t, "topic")
	}
	cause := Cause{Code: rapid.SampledFrom([]string{"x", "y"}).Draw(t, "code"), Permanent: flip("permanent") && flip("really")}
	if rapid.IntRange(0, 9).Draw(t, "activity") == 9 {
		return rapid.SampledFrom([]Fact{
			TurnBegan{}, TurnEnded{}, TurnBegan{"b"}, TurnEnded{"b"},
			Held{"h", time.Minute}, Dropped{"h"}, Wrote{}, Wrote{Work: true, Ago: time.Hour}, Voided{}, Asked{Retry: true}, Stuck{cause},
		}).Draw(t, "fact")
	}
	return rapid.SampledFrom([]Fact{
		Tick{}, Tick{}, Failed{step, cause}, Failed{step, cause}, Proved{step, evidence}, Recorded{step}, Delivered{}, Rejected{},
		Asked{}, Asked{AcceptPartial: true}, Started{Rebooted: flip("rebooted")}, Mended{},
	}).Draw(t, "fact")
}

func TestAnyFactsKeepThePromises(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rules := Rules{
			IdleAfter: 15 * time.Minute, BusyFor: time.Hour, Window: 15 * time.Minute, RetryDelay: 30 * time.Second,
			Verify: 5 * time.Minute, Announce: time.Minute,
			Attempts: rapid.IntRange(1, 3).Draw(t, "attempts"), Fallback: rapid.Bool().Draw(t, "fallback"),
		}
		s, now := State{Phase: Active}, time.Duration(0)
		var proved Evidence
		var tries int
		var firstTry time.Duration
		var owed, accepted, released bool
		for range 100 {
			now += rapid.SampledFrom([]time.Duration{0, 0, time.Second, 30 * time.Second, 20 * time.Minute}).Draw(t, "wait")
			fact, before := anyFact(t, s), s
			next, said := Next(rules, s, now, fact)
			s = throughTheDisk(t, next)

			switch f := fact.(type) {
			case Proved:
				if f.Step == before.Step && before.Task() != Wait && before.Task() != Record {
					proved = f.Evidence
				}
			case Delivered:
				owed = false
			case Asked:
				accepted = accepted || f.AcceptPartial
			}
			if resetsBudget(fact, before, s) {
				tries = 0
			}
			if s.Phase == Active {
				proved, accepted = Evidence{}, false
			}
			if s.Trying && s.Step != before.Step {
				if tries++; tries == 1 {
					firstTry = now
				}
				if tries > rules.Attempts || now >= firstTry+rules.Window || s.Busy(now) {
					t.Fatalf("try %d, %s after the first: %+v", tries, now-firstTry, s)
				}
			}
			for _, say := range said {
				switch say {
				case SayPlan:
					owed = true
				case SayRelease:
					if released || s.Release != proved || proved.Topic != "" && owed || proved.Fallback && !rules.Fallback && !accepted {
						t.Fatalf("a release on the evidence %+v: %+v", proved, s)
					}
					released = true
				case SayWithdrawn:
					released = false
				}
			}
			if released && (s.Phase == Active || s.Phase == Blocked || s.Busy(now)) {
				t.Fatalf("the release stands: %+v", s)
			}
			if at, needed := s.Due(rules); fact == (Tick{}) && needed && at <= now {
				t.Fatalf("another tick is due at once: %+v", s)
			}
		}
	})
}

// resetsBudget lists all that may: activity, success, a retry, and a block that lifts for a new cause.
func resetsBudget(fact Fact, before, after State) bool {
	switch f := fact.(type) {
	case Asked:
		return f.Retry
	case Recorded:
		return after.Phase == Released && !after.Release.Fallback
	case Mended, Delivered:
		return before.Phase == Blocked && len(slices.Compact(slices.Sorted(slices.Values(after.Lifted)))) > len(before.Lifted)
	case Started:
		return f.Rebooted && before.Phase == Released
	case TurnEnded:
		_, open := before.TurnOf(f.Agent)
		return open
	case Wrote:
		return f.Work || !before.Reported
	case TurnBegan, Held, Voided:
		return true
	}
	return false
}

func throughTheDisk(t *rapid.T, s State) (loaded State) {
	data, err := json.Marshal(s)
	if err != nil || json.Unmarshal(data, &loaded) != nil || !reflect.DeepEqual(s, loaded) {
		t.Fatalf("%+v came back as %+v: %v", s, loaded, err)
	}
	return loaded
}

func TestEachAgentEndsOnlyItsOwnTurn(t *testing.T) {
	rules := Rules{BusyFor: time.Hour}
	// The released version stored the one turn of its unnamed agent like this.
	s := State{Phase: Active, Reported: true, InTurn: true, BusyUntil: time.Hour}
	for minute, step := range []struct {
		fact  Fact
		until time.Duration
	}{
		{TurnEnded{"a"}, time.Hour},
		{TurnBegan{"a"}, 61 * time.Minute},
		{TurnBegan{"b"}, 62 * time.Minute},
		{TurnEnded{"b"}, 61 * time.Minute},
		{TurnEnded{"a"}, time.Hour},
		{TurnEnded{}, 0},
	} {
		now := time.Duration(minute) * time.Minute
		if s, _ = Next(rules, s, now, step.fact); s.BusyUntil != step.until || s.Busy(now) != (step.until > 0) {
			t.Fatalf("after %#v, busy until %s, want %s", step.fact, s.BusyUntil, step.until)
		}
	}
}

func TestTheClockOutlivesRestartsAndReboots(t *testing.T) {
	stored := Reading{Boot: "a", Uptime: time.Hour, Now: 10 * time.Minute}
	for want, got := range map[time.Duration]Reading{
		15 * time.Minute: stored.Later("a", 65*time.Minute),
		11 * time.Minute: stored.Later("b", time.Minute),
		10 * time.Minute: stored.Later("a", time.Minute), // a VM put back to an earlier image of its memory
	} {
		if got.Now != want {
			t.Errorf("got %+v, want the time %s", got, want)
		}
	}
}

func TestSignsCountOnlyForAWhileAfterATurn(t *testing.T) {
	rules := Rules{IdleAfter: time.Minute, BusyFor: time.Hour, Attempts: 1, Window: time.Minute}
	counts := func(at time.Duration, facts ...Fact) bool {
		s := State{Phase: Active}
		for _, f := range append([]Fact{TurnBegan{}, TurnEnded{}}, facts...) {
			s, _ = Next(rules, s, 0, f)
		}
		s, _ = Next(rules, s, at, Sign{What: "a build"})
		return s.LastActivity == "a build"
	}
	if !counts(59*time.Minute) || counts(time.Hour) || counts(time.Minute, Asked{}) {
		t.Errorf("within the time: %t; after it: %t; after a request to sleep: %t", counts(59*time.Minute), counts(time.Hour), counts(time.Minute, Asked{}))
	}
}

package sleeper

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/tuck/tuck/sidecar/api"
)

func TestMain(m *testing.M) {
	settings := map[string]string{"rapid.seed": "1", "rapid.checks": "120", "rapid.steps": "40", "rapid.nofailfile": "true"}
	if os.Getenv("TUCK_SOAK") == "1" {
		settings["rapid.seed"], settings["rapid.checks"] = "0", "20000"
	}
	for name, value := range settings {
		_ = flag.Set(name, value) // the command line is parsed later, and wins
	}
	goleak.VerifyTestMain(m)
}

// A judge holds a history against the promises. It sees only what the store, the disk and the manager see.
type judge struct {
	*world
	faults []string

	reported, accepted bool
	busyUntil          map[string]time.Time
	// verified holds the snapshots that have verified since the last activity.
	verified map[string]*stored
	// spent counts the tries since the budget was last allowed to start again.
	spent          int
	tried          disk
	queued         []api.Event
	settled        map[string]bool
	noticed        map[string]bool
	lastHeard      int
	managerRelease string
}

func (j *judge) require(ok bool, format string, args ...any) {
	if !ok {
		j.faults = append(j.faults, fmt.Sprintf(format, args...))
	}
}

func (j *judge) activity() {
	j.spent, j.accepted = 0, false
	clear(j.verified)
}

func (j *judge) see(step string, s *stored, e api.Event) {
	switch step {
	case "try":
		j.spent++
		j.tried = j.disk
		j.require(j.spent <= j.config.Sleep.Attempts || j.accepted, "try %d of %d", j.spent, j.config.Sleep.Attempts)
	case "verified":
		j.verified[s.id] = s
		if !s.disk.huge && (s.disk == j.tried || s.disk.tracked == j.disk.tracked) {
			j.spent = 0 // a success, one that an edit has voided, or a block that lifts
		}
	case "queued":
		if !slices.ContainsFunc(j.queued, func(q api.Event) bool { return q.ID == e.ID }) {
			j.queued = append(j.queued, e)
		}
	case "rejected":
		j.settled[e.ID] = true
	case "heard":
		j.settled[e.ID] = true
		j.hear(e)
	}
}

func (j *judge) hear(e api.Event) {
	if at := slices.IndexFunc(j.queued, func(q api.Event) bool { return q.ID == e.ID }); at >= 0 {
		j.require(at >= j.lastHeard, "a %s came out of order", e.Type)
		j.lastHeard = at
	}
	switch e.Type {
	case api.EventNotice:
		j.noticed[e.Snapshot] = true
		j.noticed["optional"] = j.noticed["optional"] || e.Snapshot != ""
	case api.EventReleaseWithdrawn:
		if e.Withdraws == j.managerRelease {
			j.managerRelease = ""
		}
	case api.EventRelease:
		j.managerRelease = e.ID
		j.judgeRelease(e)
	}
}

func (j *judge) judgeRelease(e api.Event) {
	for what, until := range j.busyUntil {
		j.require(!time.Now().Before(until), "a release during %s", what)
	}
	s := j.verified[e.Snapshot]
	if j.require(s != nil, "a release of %s, which has not verified since the last activity", e.Snapshot); s == nil {
		return
	}
	if e.Decision == api.DecisionSleep {
		j.require(!s.disk.huge, "sleep on a partial snapshot")
		j.require(s.disk.tracked == j.disk.tracked, "sleep on a snapshot that lacks an edit")
		j.require(!s.disk.optional || j.noticed["optional"], "no notice named the file that was left out")
		return
	}
	j.require(j.noticed[e.Snapshot], "a fallback before its notice")
	hasPoint := slices.ContainsFunc(slices.Collect(maps.Values(j.verified)), func(s *stored) bool { return !s.disk.huge })
	j.require(j.accepted || hasPoint && j.config.Runtime == "vm", "a fallback that nothing permits")
}

func TestRandomHistories(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, playHistory) })
}

func playHistory(t *rapid.T) {
	j := &judge{busyUntil: map[string]time.Time{}, verified: map[string]*stored{}, settled: map[string]bool{}, noticed: map[string]bool{}}
	w := newWorld(t, func(w *world) {
		j.world, w.observe = w, j.see
		w.config.Runtime = rapid.SampledFrom([]string{"vm", "vm", "container"}).Draw(t, "runtime")
		w.config.Sleep.Attempts = rapid.IntRange(1, 3).Draw(t, "attempts")
		w.config.Capture.Interval.Duration = rapid.SampledFrom([]time.Duration{0, 30 * time.Second}).Draw(t, "interval")
	})
	var callers sync.WaitGroup
	ctx, hangUp := context.WithCancel(context.Background())
	defer callers.Wait()
	defer hangUp()
	waits := rapid.SampledFrom([]time.Duration{latency / 2, latency, 2 * latency, time.Second, 31 * time.Second, 16 * time.Minute, 3 * time.Hour})
	troubles := map[string]*bool{
		"writes": &w.writesRefused, "reads": &w.readsRefused, "stall": &w.stalled, "fenced": &w.fenced,
		"hook": &w.hookDown, "replies": &w.hookLosesReplies,
	}
	write := func(change func(*disk), tracked bool) {
		w.write(func(d *disk) {
			work := d.work()
			if change(d); !j.reported || d.work() != work {
				j.spent = 0
			} else if tracked && len(j.verified) > 0 {
				j.spent = 0 // it voids the evidence
			}
		})
	}

	t.Repeat(map[string]func(*rapid.T){
		"wait":       func(t *rapid.T) { w.pass(waits.Draw(t, "for")) },
		"wait again": func(t *rapid.T) { w.pass(waits.Draw(t, "for")) },
		"write": func(t *rapid.T) {
			switch rapid.SampledFrom([]string{"tracked", "tracked", "other", "huge", "optional"}).Draw(t, "file") {
			case "tracked":
				write(edit, true)
			case "other":
				write(churn, false)
			case "huge":
				write(func(d *disk) { d.huge = !d.huge }, true)
			default:
				write(func(d *disk) { d.optional = !d.optional }, false)
			}
		},
		"activity": func(t *rapid.T) { j.playActivity(t, waits) },
		"sleep": func(t *rapid.T) {
			r := rapid.SampledFrom([]api.SleepRequest{{}, {}, {}, {Retry: true}, {AcceptPartial: true}}).Draw(t, "request")
			if w.Status().State != api.StateActive {
				w.pass(2 * rewriteTime) // or else the request waits for the witness, and later actions overtake it
			}
			w.do(func() {
				if j.accepted = j.accepted || r.AcceptPartial; r.Retry {
					j.spent = 0
				}
			})
			s := w.Sleeper
			callers.Go(func() { _, _ = s.Sleep(ctx, r) })
		},
		"trouble": func(t *rapid.T) {
			on := troubles[rapid.SampledFrom(slices.Sorted(maps.Keys(troubles))).Draw(t, "with")]
			w.do(func() {
				if *on = !*on; w.fenced {
					w.released = nil // a takeover clears it
				}
			})
		},
		"damage": func(t *rapid.T) {
			at := rapid.IntRange(0, 2).Draw(t, "snapshot")
			w.do(func() {
				if at < len(w.snapshots) {
					w.snapshots[at].damaged = true
				}
			})
		},
		"reject": func(t *rapid.T) {
			kind := rapid.SampledFrom([]api.EventType{"", "", api.EventNotice, api.EventBlocked}).Draw(t, "type")
			w.do(func() { w.hookRejects = kind })
		},
		"crash": func(t *rapid.T) {
			w.kill()
			if rapid.Bool().Draw(t, "reboot") {
				// Uptime starts again, and the wall clock has jumped by however long the machine was off.
				wasReleased := w.Status().State == api.StateReleased
				time.Sleep(waits.Draw(t, "off"))
				w.do(func() {
					if w.boot, w.bootedAt = w.boot+1, time.Now(); wasReleased {
						j.activity()
					}
				})
			}
			w.start()
		},
		"": func(t *rapid.T) {
			synctest.Wait()
			j.verdict(t)
		},
	})
	j.finish(t, troubles)
}

func (j *judge) playActivity(t *rapid.T, waits *rapid.Generator[time.Duration]) {
	switch rapid.SampledFrom([]string{"busy", "idle", "idle", "hold"}).Draw(t, "kind") {
	case "busy":
		j.do(func() {
			j.activity()
			j.reported, j.busyUntil["a turn"] = true, time.Now().Add(j.config.Sleep.BusyFor.Duration)
		})
		_ = j.Report(api.ActivityReport{State: api.ActivityBusy})
	case "idle":
		j.do(func() {
			if _, inTurn := j.busyUntil["a turn"]; inTurn {
				j.activity()
			}
			j.reported = true
			delete(j.busyUntil, "a turn")
		})
		_ = j.Report(api.ActivityReport{State: api.ActivityIdle})
	default:
		lasts := waits.Draw(t, "for")
		j.do(func() {
			j.activity()
			j.busyUntil["a hold"] = time.Now().Add(lasts - time.Millisecond)
		})
		_, _ = j.Hold(api.HoldRequest{Name: "test", Seconds: lasts.Seconds()})
	}
}

func (j *judge) verdict(t *rapid.T) {
	var faults []string
	if j.do(func() { faults = j.faults }); faults != nil {
		t.Fatalf("%q", faults)
	}
}

// finish leaves the troubles as they are, and then ends them. Each time the policy must come to rest.
func (j *judge) finish(t *rapid.T, troubles map[string]*bool) {
	j.pass(4 * time.Hour)
	if state := j.Status().State; state != api.StateReleased && state != api.StateBlocked {
		t.Fatalf("after hours of quiet the state is %s", state)
	}
	j.do(func() {
		for _, on := range troubles {
			*on = false
		}
		j.hookRejects = ""
	})
	j.pass(time.Hour)
	j.verdict(t)

	status := j.Status()
	for _, e := range j.queued {
		if e.Type == api.EventNotice && !j.settled[e.ID] {
			t.Fatalf("a notice was lost: %s", e.Notice)
		}
	}
	standing := ""
	if status.Release != nil {
		standing = status.Release.ID
	}
	if j.managerRelease != standing || status.Outbox.Pending > 0 {
		t.Fatalf("the manager holds the release %q, and the status is %+v", j.managerRelease, status)
	}
	if j.released != nil && standing == "" {
		t.Fatalf("the store still holds the withdrawn release of %s", j.released.Snapshot)
	}
}

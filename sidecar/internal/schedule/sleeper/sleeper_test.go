package sleeper

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/session"
)

func inWorld(t *testing.T, test func(*testing.T, *world), adjust ...func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, adjust...)) })
}

func noCheckpoints(w *world) { w.config.Capture.Interval.Duration = 0 }
func noHook(w *world)        { w.noHook = true }

func (w *world) sleep(want api.Decision, r api.SleepRequest) api.Decided {
	w.t.Helper()
	decided, err := w.Sleep(context.Background(), r)
	if err != nil || decided.Decision != want {
		w.t.Fatalf("decided %+v, %v; want %s", decided, err, want)
	}
	return decided
}

func (w *world) report(a api.Activity) {
	_ = w.Report(api.ActivityReport{State: a})
	w.pass(time.Second)
}

func (w *world) requireState(want api.SleepState) {
	w.t.Helper()
	if status := w.Status(); status.State != want {
		w.t.Fatalf("status %+v; want %s", status, want)
	}
}

func (w *world) requireHeard(want string) {
	w.t.Helper()
	w.pass(time.Second)
	var types []string
	w.do(func() {
		for _, e := range w.heard {
			types = append(types, string(e.Type))
		}
	})
	if got := strings.Join(types, " "); got != want {
		w.t.Fatalf("the manager heard %q; want %q", got, want)
	}
}

func (w *world) count(counter *int) (n int) {
	w.do(func() { n = *counter })
	return n
}

// strand leaves a recovery point, a later edit, and a store that refuses writes.
func (w *world) strand() {
	if _, err := w.checkpoints.Save(context.Background(), session.SaveOptions{}); err != nil {
		w.t.Fatalf("%v", err)
	}
	w.do(func() { w.writesRefused = true })
	w.write(edit)
}

func TestQuietSidecarLeavesTheStoreAlone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.report(api.ActivityBusy)
		w.pass(time.Minute)
		w.pass(time.Hour)
		if saves, requests := w.count(&w.saves), w.count(&w.requests); saves != 1 || requests != 1 {
			t.Fatalf("%d saves and %d requests for one change", saves, requests)
		}
		w.write(edit)
		w.report(api.ActivityIdle)
		if saves := w.count(&w.saves); saves != 2 {
			t.Fatalf("%d saves a second after the turn ended", saves)
		}
	})
}

func TestASaveReplacesTheCheckpointThatWasDue(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.report(api.ActivityBusy)
		if _, err := w.checkpoints.Save(context.Background(), session.SaveOptions{}); err != nil {
			t.Fatal(err)
		}
		w.pass(time.Hour)
		if saves := w.count(&w.saves); saves != 1 {
			t.Fatalf("%d saves for one change", saves)
		}
		w.write(edit)
		w.pass(time.Minute)
		if saves := w.count(&w.saves); saves != 2 {
			t.Fatalf("%d saves for two changes", saves)
		}
	})
}

func TestCheckpointsBackOffAndRecover(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.do(func() { w.writesRefused = true })
		w.report(api.ActivityBusy)
		w.pass(time.Hour)
		if saves := w.count(&w.saves); saves < 12 || saves > 22 || w.Status().CheckpointError == nil {
			t.Fatalf("%d failed checkpoints in an hour, and the status is %+v", saves, w.Status())
		}
		w.do(func() { w.writesRefused = false })
		w.pass(5 * time.Minute)
		if status := w.Status(); status.CheckpointError != nil {
			t.Fatalf("after the outage: %v", status.CheckpointError)
		}
	})
}

func TestWritesCountOnlyUntilARuntimeReports(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		churnFor := func(minutes int) {
			for range minutes {
				w.pass(time.Minute)
				w.write(churn)
			}
		}
		churnFor(40)
		w.requireHeard("")
		w.report(api.ActivityIdle)
		churnFor(40)
		w.requireHeard("release")
		w.write(edit)
		w.requireHeard("release release_withdrawn")
	})
}

func TestAPersonsEditsKeepTheVMAwakeAfterARuntimeHasReported(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.report(api.ActivityIdle)
		for range 5 {
			w.pass(14 * time.Minute)
			w.write(edit)
			w.pass(10 * time.Second)
			w.write(edit) // too soon for a look of its own
		}
		w.pass(15*time.Minute - 2*time.Second)
		w.requireHeard("")
		w.pass(2 * time.Second)
		w.requireHeard("release")
	})
}

func TestWritesThatChangeNothingAreNoActivity(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.write(edit)
		for range 40 {
			w.pass(time.Minute)
			var content disk
			w.write(func(d *disk) { content, *d = *d, disk{} }) // emptied, and at once filled again
			w.write(func(d *disk) { *d = content })
		}
		w.requireHeard("release")
	})
}

func TestAgentsAreKeptApart(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, r := range []api.ActivityReport{{State: api.ActivityBusy, Agent: "a"}, {State: api.ActivityBusy, Agent: "b"}, {State: api.ActivityIdle, Agent: "b"}} {
			if err := w.Report(r); err != nil {
				t.Fatal(err)
			}
		}
		w.restart()
		w.sleep(api.DecisionBusy, api.SleepRequest{})
		w.pass(2 * time.Hour)
		if open, lapsed := w.InTurn("a"); !open || !lapsed || len(w.BusyAgents()) > 0 {
			t.Fatalf("open %v, lapsed %v, busy %q", open, lapsed, w.BusyAgents())
		}
		w.sleep(api.DecisionSleep, api.SleepRequest{})
	})
}

func TestBusyAndHoldsLapse(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.report(api.ActivityBusy)
		if _, err := w.Hold(api.HoldRequest{Name: "make test", Seconds: 3 * 3600}); err != nil {
			t.Fatal(err)
		}
		w.restart()
		if decided := w.sleep(api.DecisionBusy, api.SleepRequest{}); len(decided.Awake) != 2 || decided.Attempts != 0 {
			t.Fatalf("%+v", decided)
		}
		w.pass(3*time.Hour + 14*time.Minute)
		w.requireState(api.StateActive)
		w.pass(2 * time.Minute)
		w.requireState(api.StateReleased)
	})
}

func TestBadReportsAndHoldsAreRefused(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		hold := func(name string, seconds float64) error {
			_, err := w.Hold(api.HoldRequest{Name: name, Seconds: seconds})
			return err
		}
		for i := range maxHolds {
			if err := hold(fmt.Sprint(i), 60); err != nil {
				t.Fatal(err)
			}
		}
		for i, err := range []error{
			hold("one too many", 1), hold("", 1), hold("a\nb", 1), hold("0", 0), hold("0", 1e18),
			w.Report(api.ActivityReport{State: "asleep"}),
			w.Report(api.ActivityReport{State: api.ActivityIdle, Transcript: strings.Repeat("x", 1025)}),
		} {
			if api.CodeOf(err) != api.CodeUsage {
				t.Errorf("case %d: %v", i, err)
			}
		}
		if hint := api.ErrorOf(hold("0", 0)).Hint; !strings.Contains(hint, `"seconds"`) {
			t.Errorf("with no length, the hint is %q", hint)
		}
		if err := hold("0", 60); err != nil {
			t.Errorf("renew: %v", err)
		}
	})
}

func TestTheWindowCutsOffATryInFlight(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.strand()
		w.do(func() { w.stalled = true })
		started := time.Now()
		decided := w.sleep(api.DecisionFallback, api.SleepRequest{})
		if took := time.Since(started); decided.Cause.Code != api.CodeDeadline || decided.Attempts != 1 || took > 16*time.Minute {
			t.Fatalf("after %s: %+v", took, decided)
		}
	})
}

func TestACrashLoopSpendsTheBudget(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.do(func() { w.stalled = true })
		w.pass(15*time.Minute + time.Second)
		for range 10 {
			w.restart()
			w.pass(time.Minute)
		}
		w.sleep(api.DecisionBlocked, api.SleepRequest{})
		w.requireHeard("notice blocked")
		if tries := w.count(&w.tries); tries != 3 {
			t.Fatalf("%d tries", tries)
		}
	}, noCheckpoints)
}

func TestABlockLiftsOncePerCause(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		// Checkpoints verify, but the store fails whenever a final save is made.
		w.do(func() {
			w.observe = func(step string, _ *stored, _ api.Event) {
				w.readsRefused = step == "try" || w.readsRefused && step != "checkpoint"
			}
		})
		w.pass(3 * time.Hour)
		w.requireHeard("notice blocked notice blocked")
		if tries := w.count(&w.tries); tries != 6 {
			t.Fatalf("%d tries", tries)
		}
	}, func(w *world) { w.config.Runtime = "container" })
}

func TestABlockThatOnlyAChangeCanLiftCostsNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.write(func(d *disk) { d.huge = true })
		w.sleep(api.DecisionBlocked, api.SleepRequest{})
		w.pass(time.Minute)
		before := w.count(&w.saves)
		if w.pass(time.Hour); w.count(&w.saves) != before {
			t.Fatal("it went on saving")
		}
		w.report(api.ActivityIdle)
		w.write(func(d *disk) { d.huge = false })
		w.pass(time.Minute)
		w.requireHeard("notice blocked release")
	})
}

func TestALateNoticeStillLeadsToTheRelease(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.strand()
		w.do(func() { w.hookDown = true })
		decided, status := w.sleep(api.DecisionBlocked, api.SleepRequest{}), w.Status()
		w.pass(time.Hour)
		w.do(func() { w.hookDown = false })
		w.pass(time.Minute)
		w.requireHeard("notice blocked release")
		for _, cause := range []*api.Error{decided.Cause, status.Cause, w.heard[1].Error} {
			if cause.Code != api.CodeNoticeUndelivered || !strings.Contains(cause.Hint, "hook") || !strings.Contains(cause.Message, "access denied") {
				t.Errorf("blocked by %+v", *cause)
			}
		}
		if !strings.Contains(decided.Notice, "mend the hook") || w.heard[2].Error.Code != api.CodeStoreDenied {
			t.Errorf("the release's cause is %v, after the notice:\n%s", w.heard[2].Error, decided.Notice)
		}
	})
}

func TestARejectedNoticeKeepsTheVMAwake(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.strand()
		w.do(func() { w.hookRejects = api.EventNotice })
		w.sleep(api.DecisionBlocked, api.SleepRequest{})
		w.pass(time.Hour)
		w.requireHeard("blocked")
		if outbox := w.Status().Outbox; len(outbox.Rejected) != 1 || outbox.Pending != 0 {
			t.Fatalf("%+v", outbox)
		}
	})
}

func TestARetryReplacesARejectedRelease(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.do(func() { w.hookRejects = api.EventRelease })
		first := w.sleep(api.DecisionSleep, api.SleepRequest{})
		w.do(func() { w.hookRejects = "" })
		second := w.sleep(api.DecisionSleep, api.SleepRequest{Retry: true})
		w.sleep(api.DecisionSleep, api.SleepRequest{Retry: true})
		w.requireHeard("release_withdrawn release")
		if len(first.Warnings) != 1 || len(second.Warnings) != 0 || second.Release.ID == first.Release.ID || w.released == nil {
			t.Fatalf("first %+v, then %+v; the store's release is %+v", first, second, w.released)
		}
	})
}

func TestWithNoHookTheReplyIsTheDelivery(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.strand()
		w.pass(time.Hour)
		w.requireState(api.StateBlocked)
		if decided := w.sleep(api.DecisionFallback, api.SleepRequest{}); !strings.Contains(decided.Notice, "edited.go") {
			t.Fatalf("%+v", decided)
		}
	}, noHook)
}

func TestWithNoHookASubscriberIsTheManager(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.strand()
		var got []api.EventType
		done := errors.New("done")
		err := w.Events(context.Background(), func(e api.Event) error {
			if got = append(got, e.Type); e.Type == api.EventRelease {
				return done
			}
			return nil
		})
		if !errors.Is(err, done) || fmt.Sprint(got) != "[notice release]" {
			t.Fatalf("%v, %v", got, err)
		}
	}, noHook)
}

func TestFallbackSettings(t *testing.T) {
	for setting, want := range map[string][2]api.Decision{
		"always":                {api.DecisionFallback, api.DecisionFallback},
		"unless-files-left-out": {api.DecisionFallback, api.DecisionBlocked},
		"never":                 {api.DecisionBlocked, api.DecisionBlocked},
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.strand()
			w.sleep(want[0], api.SleepRequest{})
			w.do(func() { w.writesRefused = false })
			w.write(func(d *disk) { d.huge = true })
			if decided := w.sleep(want[1], api.SleepRequest{}); decided.Attempts != 1 {
				t.Fatalf("%s: %d tries at a file over the limit", setting, decided.Attempts)
			}
			if decided := w.sleep(api.DecisionFallback, api.SleepRequest{AcceptPartial: true}); !w.find(decided.Snapshot).disk.huge {
				t.Fatalf("%s: slept on an older snapshot than the partial one", setting)
			}
		}, noCheckpoints, func(w *world) { w.config.Sleep.Fallback = setting })
	}
}

func TestAFullDiskBlocksAndStillWithdraws(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.sleep(api.DecisionSleep, api.SleepRequest{})
		w.do(func() { w.diskFull = true })
		w.report(api.ActivityBusy)
		w.report(api.ActivityIdle)
		if decided := w.sleep(api.DecisionBlocked, api.SleepRequest{}); decided.Cause.Code != api.CodeStateUnwritable || w.count(&w.tries) != 1 {
			t.Fatalf("%+v", decided)
		}
		w.pass(time.Hour)
		w.requireHeard("release release_withdrawn notice blocked")
		w.do(func() { w.diskFull = false })
		w.pass(time.Hour)
		w.requireState(api.StateReleased)
	})
}

func TestShutdownSavesAndWithdraws(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.report(api.ActivityIdle)
		w.sleep(api.DecisionSleep, api.SleepRequest{})
		w.stop()
		w.write(edit)
		saved, err := w.checkpoints.Last(context.Background())
		if err != nil || w.find(saved.ID).disk != w.disk || w.released != nil {
			t.Fatalf("saved %+v, %v; the store's release is %+v", saved, err, w.released)
		}
		w.requireHeard("release release_withdrawn")
	})
}

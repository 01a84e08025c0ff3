package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// A busyDisk always has something to save. It plays the session, the policy and the processor's clock.
type busyDisk struct {
	// cost gives the processor time of the nth save, and its wait for the store.
	cost      func(n int) (cpu, link time.Duration)
	fail      func(session.SaveOptions) error
	starts    []time.Time
	cpu       time.Duration
	concluded bool
}

func (d *busyDisk) Save(_ context.Context, o session.SaveOptions) (saved session.Saved, err error) {
	d.starts = append(d.starts, time.Now())
	if d.cost != nil {
		cpu, link := d.cost(len(d.starts))
		d.cpu += cpu
		time.Sleep(cpu + link)
	}
	if d.fail != nil {
		err = d.fail(o)
	}
	saved.ID = fmt.Sprint("s", len(d.starts))
	return saved, err
}

func (*busyDisk) CaptureTurn(context.Context, []publish.Label) (func(context.Context) (session.Saved, error), error) {
	return nil, errors.ErrUnsupported
}

func (*busyDisk) SaveEnded() <-chan struct{} { return nil }

func (*busyDisk) Pulse() <-chan struct{}        { return nil }
func (*busyDisk) Wants() (checkpoint, now bool) { return true, false }
func (d *busyDisk) Conclude(context.Context)    { d.concluded = true }

func (*busyDisk) Admit(ctx context.Context, _ context.CancelFunc) (session.Kind, error) {
	return session.Checkpoint, ctx.Err()
}

func (*busyDisk) Expect() func(context.Context, session.Saved) error {
	return func(context.Context, session.Saved) error { return nil }
}

func (d *busyDisk) checkpoints() *Checkpoints {
	return New(d, d, 30*time.Second, func() time.Duration { return d.cpu })
}

const day = 24 * time.Hour

func runForADay(t *testing.T, cost func(n int) (cpu, link time.Duration)) *busyDisk {
	d := &busyDisk{cost: cost}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), day)
		defer cancel()
		d.checkpoints().Run(ctx)
	})
	return d
}

func TestCostlyCheckpointsKeepToATenthOfACore(t *testing.T) {
	for name, cost := range map[string]func(int) (_, _ time.Duration){
		"a log that grows": func(n int) (_, _ time.Duration) { return time.Duration(n) * time.Second, 0 },
		"a large log":      func(int) (_, _ time.Duration) { return 20 * time.Second, time.Second },
		"now and then":     func(n int) (_, _ time.Duration) { return time.Duration(n%3/2) * time.Minute, 0 },
	} {
		if share := runForADay(t, cost).cpu.Seconds() / day.Seconds(); share > 0.102 || share < 0.08 {
			t.Errorf("%s: %.3f of a core", name, share)
		}
	}
}

func TestOnlyARecurringCostStretchesTheInterval(t *testing.T) {
	for name, cost := range map[string]func(int) (_, _ time.Duration){
		"a slow link":    func(int) (_, _ time.Duration) { return time.Second, 20 * time.Second },
		"one large save": func(n int) (_, _ time.Duration) { return time.Duration(1/n) * 20 * time.Second, 0 },
	} {
		starts := runForADay(t, cost).starts
		for i := 1; i < len(starts); i++ {
			if gap := starts[i].Sub(starts[i-1]); gap != 30*time.Second {
				t.Fatalf("%s: %s before checkpoint %d", name, gap, i)
			}
		}
	}
}

func TestProcessCPUCountsChildren(t *testing.T) {
	child := exec.Command("sh", "-c", "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done")
	before := ProcessCPU()
	if err := child.Run(); err != nil {
		t.Fatal(err)
	}
	want := child.ProcessState.UserTime() + child.ProcessState.SystemTime()
	if got := ProcessCPU() - before; got < want-time.Millisecond || want == 0 {
		t.Errorf("counted %s, and the child took %s", got, want)
	}
}

func TestTheLastSaveReportsAFailedAudit(t *testing.T) {
	broken := errors.New("broken")
	for _, auditFails := range []bool{true, false} {
		d := &busyDisk{fail: func(o session.SaveOptions) error {
			if (o.Kind == session.FinalAtShutdown) == auditFails {
				return broken
			}
			return nil
		}}
		saved, err := d.checkpoints().Last(t.Context())
		if errors.Is(err, broken) != auditFails || (saved.ID == "s1") != auditFails || !d.concluded {
			t.Errorf("with auditFails %v: snapshot %q, %v", auditFails, saved.ID, err)
		}
	}
}

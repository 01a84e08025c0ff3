package sleeper

import (
	"context"
	"sync"
	"time"

	"github.com/tuck/tuck/policy/sleep"
)

// decide keeps the policy's time, and runs the task that it names. It never waits for a task, so one that hangs
// cannot outlast its deadline.
func (s *Sleeper) decide(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	step, stop := -1, context.CancelFunc(func() {})
	for ctx.Err() == nil {
		s.apply(sleep.Tick{})
		s.mu.Lock()
		r, pulse := s.record, s.pulse
		s.mu.Unlock()

		if r.Policy.Step != step {
			stop()
			step, stop = r.Policy.Step, s.start(ctx, &tasks, r)
		}
		var due <-chan time.Time
		if at, needed := r.Policy.Due(s.rules); needed {
			due = time.After(at - s.clock.now())
		}
		select {
		case <-due:
		case <-pulse:
		case <-s.ping:
		case <-ctx.Done():
		}
	}
	stop()
}

func (s *Sleeper) start(ctx context.Context, tasks *sync.WaitGroup, r record) context.CancelFunc {
	ctx, stop := context.WithCancel(ctx)
	tasks.Go(func() {
		var err error
		switch r.Policy.Task() {
		case sleep.Wait:
		case sleep.Try:
			s.monitor.look(ctx)                               // the VM may only have seemed idle
			if r.Policy.Attempts == 1 && len(s.besides) > 0 { // later, the connections could be those of the last try
				s.processes.look()
			}
			if s.policy().Step == r.Policy.Step {
				err = s.finalSaver.try(ctx, r.Policy)
			}
		case sleep.FindPoint:
			err = s.finalSaver.fallBack(ctx, r.Policy)
		case sleep.Record:
			err = s.releaseWriter.release(ctx, r)
		}
		if err != nil && ctx.Err() == nil {
			s.monitor.look(ctx) // a failure while the workspace is in use costs no attempt
			s.apply(sleep.Failed{Step: r.Policy.Step, Cause: causeOf(err)})
		}
	})
	return stop
}

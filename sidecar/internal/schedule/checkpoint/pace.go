package checkpoint

import (
	"slices"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// coreShare is how many times longer than its processor time a checkpoint makes the next one wait.
const coreShare = 10

// pace says when the next checkpoint may start.
type pace struct {
	interval time.Duration
	failures *backoff.ExponentialBackOff
	// wait is the time from a change to its checkpoint.
	wait time.Duration
	// rested is when the last checkpoint's processor time has been made up for.
	rested time.Time
	// costs holds the processor time of the last few checkpoints.
	costs [4]time.Duration
}

func newPace(interval time.Duration) *pace {
	most := max(interval, min(8*interval, 5*time.Minute))
	// With jitter, a fleet does not come back at once after an outage.
	failures := &backoff.ExponentialBackOff{InitialInterval: min(2*interval, most), MaxInterval: most, Multiplier: 2, RandomizationFactor: 0.2}
	return &pace{interval: interval, failures: failures, wait: interval}
}

func (p *pace) delay(now time.Time) time.Duration { return max(p.wait, p.rested.Sub(now)) }

// skipped notes that a checkpoint was due, and no longer needed.
func (p *pace) skipped() {
	p.failures.Reset()
	p.wait = p.interval
}

// spent notes a checkpoint. Time spent waiting for the store counts towards the interval, and costs no rest.
//
// Only a cost that recurs is made up for, which is one of at most twice a recent checkpoint's: one large save, such as
// the first, must not hold up the edits after it.
func (p *pace) spent(started time.Time, took, cpu time.Duration, failed bool) {
	recurring := min(cpu, slices.Max(p.costs[:])*2)
	copy(p.costs[1:], p.costs[:])
	p.costs[0] = cpu
	p.rested = started.Add(coreShare * recurring)
	if failed {
		p.wait = p.failures.NextBackOff()
		return
	}
	p.failures.Reset()
	p.wait = max(p.interval-took, p.interval/4)
}

// ProcessCPU returns the processor time of this process, and of the children that it has waited for, such as Git.
func ProcessCPU() (total time.Duration) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		_ = syscall.Getrusage(who, &usage) // it fails only for other arguments
		total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return total
}

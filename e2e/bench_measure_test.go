package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A contender is one whole command to be timed.
type contender struct {
	name string
	m    *machine
	// prepare is not timed. It returns the command.
	prepare func() *exec.Cmd
	// check, if not nil, judges how the command ended, beyond its exit code.
	check func(outcome)

	times []time.Duration
}

// contest runs the contenders in turn, round after round, so that a noisy moment costs them all alike.
func contest(b *testing.B, rounds int, contenders ...*contender) {
	b.Helper()
	syscall.Sync() // what set-up wrote must not be flushed by a contender's fsync
	for range rounds {
		for _, c := range contenders {
			cmd := c.prepare()
			start := time.Now()
			done := c.m.run(cmd)
			c.times = append(c.times, time.Since(start))
			if done.exit != 0 {
				b.Fatalf("%s: %v", c.name, done)
			}
			if c.check != nil {
				c.check(done)
			}
		}
	}
	for _, c := range contenders {
		printFigure(b, "%-52s median %9.1f ms  (%.1f to %.1f, %d runs)",
			c.name, c.median(), milliseconds(slices.Min(c.times)), milliseconds(slices.Max(c.times)), len(c.times))
	}
}

func (c *contender) median() float64 {
	return milliseconds(slices.Sorted(slices.Values(c.times))[len(c.times)/2])
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// printFigure writes past the benchmark's log, which is cut after ten lines.
func printFigure(b *testing.B, format string, args ...any) {
	b.ReportMetric(0, "ns/op") // which would be the time of the set-up
	fmt.Printf("%-16s"+format+"\n", append([]any{strings.TrimPrefix(b.Name(), "Benchmark")}, args...)...)
}

// printTarget states a figure beside its target. A miss is a result, and fails nothing.
func printTarget(b *testing.B, what, figure, target string, met bool) {
	printFigure(b, "%-52s %-20s target %s: %s", what, figure, target, map[bool]string{true: "met", false: "MISSED"}[met])
}

func printWithin(b *testing.B, c, peer *contender, limit float64) {
	ratio := c.median() / peer.median()
	printTarget(b, "against "+peer.name, fmt.Sprintf("%.2f× the time", ratio), fmt.Sprintf("within %g×", limit), ratio <= limit)
}

func printFaster(b *testing.B, c, peer *contender, least float64) {
	speed := peer.median() / c.median()
	printTarget(b, "against "+peer.name, fmt.Sprintf("%.1f× faster", speed), fmt.Sprintf("%g×", least), speed >= least)
}

// processTree returns the given processes and all their descendants.
func processTree(pids ...int) []int {
	for i := 0; i < len(pids); i++ {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pids[i]))
		for _, list := range lists {
			children, _ := os.ReadFile(list) // a thread may end at any time
			for child := range strings.FieldsSeq(string(children)) {
				pid, _ := strconv.Atoi(child)
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// treeUsage sums the resident memory of process trees, and the CPU time of theirs and of the children they reaped.
func treeUsage(pids ...int) (mebibytes float64, cpu time.Duration) {
	const tick = 10 * time.Millisecond
	for _, pid := range processTree(pids...) {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if err != nil {
			continue
		}
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')'):]))
		field := func(number int) int { // as proc_pid_stat(5) numbers them
			value, _ := strconv.Atoi(fields[number-2])
			return value
		}
		// Between vfork and exec a child shows its parent's memory. The flag is PF_FORKNOEXEC.
		if field(9)&0x40 == 0 {
			mebibytes += float64(field(24)*os.Getpagesize()) / (1 << 20)
		}
		cpu += time.Duration(field(14)+field(15)+field(16)+field(17)) * tick
	}
	return mebibytes, cpu
}

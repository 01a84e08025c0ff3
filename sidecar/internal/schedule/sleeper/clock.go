package sleeper

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/policy/sleep"
)

// clock carries the policy's time on from where the last sidecar left it.
type clock struct {
	origin   sleep.Reading
	since    time.Time
	rebooted bool
}

func (c clock) read() sleep.Reading {
	return c.origin.Later(c.origin.Boot, c.origin.Uptime+time.Since(c.since))
}

func (c clock) now() time.Duration { return c.read().Now }

// wall turns a time of the policy into one to show.
func (c clock) wall(at time.Duration) time.Time {
	return time.Now().Add(at - c.now()).UTC().Round(time.Millisecond)
}

// readUptime reads the clock that Go's timers run on.
func readUptime() (boot string, uptime time.Duration, err error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", 0, fmt.Errorf("identify this boot: %w", err)
	}
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		return "", 0, fmt.Errorf("read the monotonic clock: %w", err)
	}
	return strings.TrimSpace(string(id)) + containerStart(), time.Duration(now.Nano()), nil
}

// containerStart tells one start of a container from another, since they share the machine's boot. It is empty outside
// one, and where the first process is hidden.
func containerStart() string {
	const machinesOwn, startTime = "pid:[4026531836]", 19
	if namespace, _ := os.Readlink("/proc/self/ns/pid"); namespace == machinesOwn {
		return ""
	}
	stat, _ := os.ReadFile("/proc/1/stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startTime {
		return ""
	}
	return "/" + fields[startTime]
}

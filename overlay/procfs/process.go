package procfs

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

const tick = 10 * time.Millisecond

// Process is what /proc says of one process.
type Process struct {
	PID, Parent, Group, Session int
	Name                        string
	// Started, in clock ticks since the boot, tells it from a later process with the same id.
	Started int64
	// CPU is the processor time that it has used, and ChildrenCPU that of its children that have ended.
	CPU, ChildrenCPU time.Duration
}

// Stat returns a process, unless it has ended or is hidden.
func Stat(pid int) (p Process, alive bool) {
	data, _ := os.ReadFile(Dir(pid) + "/stat")
	open, end := bytes.IndexByte(data, '('), bytes.LastIndexByte(data, ')')
	fields := strings.Fields(string(data[end+1:]))
	if open < 0 || len(fields) < 20 || fields[0] == "Z" && fields[17] == "1" { // a zombie with more threads still runs
		return p, false
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(fields[i])
		return n
	}
	return Process{
		PID: pid, Parent: number(1), Group: number(2), Session: number(3), Name: string(data[open+1 : end]), Started: int64(number(19)),
		CPU: time.Duration(number(11)+number(12)) * tick, ChildrenCPU: time.Duration(number(13)+number(14)) * tick,
	}, true
}

// Age returns how long the process has run.
func (p Process) Age() time.Duration {
	var seconds float64
	uptime, _ := os.ReadFile("/proc/uptime")
	_, _ = fmt.Sscan(string(uptime), &seconds)
	return time.Duration(seconds*float64(time.Second)) - time.Duration(p.Started)*tick
}

// Arguments returns a process's command line.
func Arguments(pid int) []string {
	data, _ := os.ReadFile(Dir(pid) + "/cmdline")
	return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
}

// Table holds the living processes by their ids.
type Table map[int]Process

// Processes reads them all. Without /proc there are none.
func Processes() Table {
	pids, _ := PIDs()
	table := Table{}
	for _, pid := range pids {
		if p, alive := Stat(pid); alive {
			table[pid] = p
		}
	}
	return table
}

// Under reports whether a process, or any ancestor of it, passes a test.
func (t Table) Under(pid int, test func(Process) bool) bool {
	for range t { // ids that were reused while the table was read could form a loop
		p, found := t[pid]
		if !found || test(p) {
			return found
		}
		pid = p.Parent
	}
	return false
}

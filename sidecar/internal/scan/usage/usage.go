// Package usage finds out whether the processes that were started in a workspace are in use: whether one computes, or someone
// talks to its ports. It only reads, and sees only the processes that this one may examine.
package usage

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/overlay/procfs"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

// These are the shares of a processor that count as work. An idle server takes far less. The share that includes children who
// have ended is for a build; it is higher since a script that polls has those too.
const ownShare, familyShare = 0.1, 0.4

// shortest is the least time over which processor use is judged.
const shortest = 500 * time.Millisecond

// Meter compares each look with the last. It is for one goroutine at a time.
type Meter struct {
	Roots []string
	// OwnPorts are those that tuck itself connects to.
	OwnPorts []uint16

	looked      time.Time
	processes   procfs.Table
	connections map[endpoints]bool
}

// Forget makes the next look a first one.
func (m *Meter) Forget() { m.looked = time.Time{} }

// Look describes what has been in use since the last look, or returns "". A first look finds nothing.
func (m *Meter) Look() (sign string) {
	elapsed, first := time.Since(m.looked), m.looked.IsZero()
	if elapsed < shortest {
		return ""
	}
	all, earlier, known := procfs.Processes(), m.processes, m.connections
	sockets := tcpSockets()
	m.looked, m.processes, m.connections = time.Now(), all, map[endpoints]bool{}
	used := map[uint16]bool{}
	for _, s := range sockets {
		if !s.listening {
			m.connections[s.endpoints] = true
			if fresh := !known[s.endpoints] || s.received < elapsed; fresh {
				used[s.local], used[s.remote] = true, used[s.remote] || s.toSelf
			}
		}
	}
	if first {
		return ""
	}
	ports := map[string]uint16{}
	for _, s := range sockets {
		if s.listening && used[s.local] && !slices.Contains(m.OwnPorts, s.local) {
			ports[fmt.Sprintf("socket:[%d]", s.inode)] = s.local
		}
	}
	for _, pid := range slices.Sorted(maps.Keys(all)) {
		p, was := all[pid], earlier[pid]
		if was.Started != p.Started {
			was = procfs.Process{}
		}
		own := (p.CPU - was.CPU).Seconds() / elapsed.Seconds()
		// The start of a program says nothing of how it goes on.
		computing := was.PID != 0 && (own >= ownShare || own+(p.ChildrenCPU-was.ChildrenCPU).Seconds()/elapsed.Seconds() >= familyShare) ||
			was.PID == 0 && own >= 1.5*familyShare
		if !computing && len(ports) == 0 || !all.Under(pid, m.inRoots) || all.Under(pid, isSidecar) {
			continue
		}
		if computing {
			return fmt.Sprintf("the process %q (%d) was computing", p.Name, pid)
		}
		for _, fd := range procfs.Descriptors(procfs.Dir(pid)) {
			if target, _ := os.Readlink(fd); ports[target] != 0 {
				return fmt.Sprintf("port %d of the process %q (%d) was used", ports[target], p.Name, pid)
			}
		}
	}
	return ""
}

// inRoots leaves out the first process, which is everyone's ancestor.
func (m *Meter) inRoots(p procfs.Process) bool {
	dir, _ := os.Readlink(procfs.Dir(p.PID) + "/cwd")
	return p.Parent != 0 && paths.WithinAny(dir, m.Roots...)
}

// isSidecar also selects tuck's helpers.
func isSidecar(p procfs.Process) bool {
	return p.PID == os.Getpid() || strings.HasPrefix(procfs.Arguments(p.PID)[0], "tuck-")
}

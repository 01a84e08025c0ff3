package usage

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tuck/tuck/overlay/procfs"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

const (
	// MostJobs bounds a list of them.
	MostJobs                  = 20
	mostPorts, longestCommand = 8, 300
	// shortestJob tells a job that listens at no port from a command that is just passing.
	shortestJob = time.Second
)

var (
	shells = []string{"sh", "bash", "dash", "zsh", "ash", "fish", "ksh"}
	// hosts run the commands that people type, and are not such commands themselves.
	hosts = []string{"tuck", "tmux", "tmux: server", "tmux: client", "screen", "sshd", "sshd-session", "systemd", "su", "sudo", "login"}
)

// Jobs returns what is running in some roots, of which the first is the workspace: servers first, and each by the command that
// was typed.
func Jobs(roots ...string) []api.Job {
	all, ports := procfs.Processes(), map[string]int{}
	for _, s := range tcpSockets() {
		if s.listening {
			ports[fmt.Sprintf("socket:[%d]", s.inode)] = int(s.local)
		}
	}
	byPID := map[int]api.Job{}
	for pid := range all {
		typed, dir := typedCommand(all, pid, roots)
		if dir == "" {
			continue
		}
		if rel, inside := paths.Beneath(dir, roots[0]); inside {
			dir = cmp.Or(rel, ".")
		}
		job := api.Job{Command: commandLine(procfs.Arguments(typed.PID)), Directory: api.Path(dir), Ports: byPID[typed.PID].Ports}
		for _, fd := range procfs.Descriptors(procfs.Dir(pid)) {
			if target, _ := os.Readlink(fd); ports[target] != 0 {
				job.Ports = append(job.Ports, ports[target])
			}
		}
		slices.Sort(job.Ports)
		job.Ports = slices.Compact(job.Ports)
		if job.Ports = job.Ports[:min(len(job.Ports), mostPorts)]; job.Command != "" && (len(job.Ports) > 0 || typed.Age() >= shortestJob) {
			byPID[typed.PID] = job
		}
	}
	jobs := slices.SortedFunc(maps.Values(byPID), func(a, b api.Job) int {
		return cmp.Or(min(len(b.Ports), 1)-min(len(a.Ports), 1), cmp.Compare(a.Directory, b.Directory), cmp.Compare(a.Command, b.Command), slices.Compare(a.Ports, b.Ports))
	})
	return jobs[:min(len(jobs), MostJobs)]
}

// typedCommand returns the outermost process of a process's group that works in the roots, and its directory. That is "" if the
// process is no part of a job, as tuck, an agent, and the servers that an agent starts for itself are not.
func typedCommand(all procfs.Table, pid int, roots []string) (typed procfs.Process, dir string) {
	all.Under(pid, func(p procfs.Process) bool {
		cwd, _ := os.Readlink(procfs.Dir(p.PID) + "/cwd")
		if p.Group != all[pid].Group || !paths.WithinAny(cwd, roots...) || slices.Contains(hosts, p.Name) || agent.IsOne(p) ||
			all.Under(os.Getpid(), func(own procfs.Process) bool { return own.PID == p.PID }) {
			return true
		}
		// A shell counts only if it runs a script. The line of one that was given a command may set variables.
		args := procfs.Arguments(p.PID)
		if !slices.Contains(shells, p.Name) || len(args) > 1 && !strings.HasPrefix(args[1], "-") {
			typed, dir = p, cwd
		}
		return false
	})
	if dir == "" || all.Under(pid, isSidecar) || typed.Group == all[typed.Parent].Group && agent.IsOne(all[typed.Parent]) {
		return typed, ""
	}
	return typed, dir
}

var (
	secretOption = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)^(--?[\w.-]*(token|secret|passw|key|auth|credential)[\w.-]*)(=.*)?$`)
	})
	assignment = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Z_][A-Z0-9_]*=`) })
)

func commandLine(args []string) string {
	args = slices.DeleteFunc(args, func(arg string) bool { return arg == "" })
	if len(args) > 1 && filepath.Base(args[0]) == "node" && filepath.Base(filepath.Dir(args[1])) == "bin" { // as for yarn and pnpm
		args = append([]string{strings.TrimSuffix(filepath.Base(args[1]), filepath.Ext(args[1]))}, args[2:]...)
	}
	if len(args) == 1 { // npm and others write their whole command line there
		args = strings.Fields(args[0])
	}
	var words []string
	for i := 0; i < len(args); i++ {
		word := exclude.ShellWord(string(exclude.ScrubURLs([]byte(args[i]))))
		if match := secretOption().FindStringSubmatch(args[i]); match != nil {
			word = match[1]
			if match[3] != "" {
				word += "=…"
			} else if i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
				word, i = word+" …", i+1
			}
		} else if name := assignment().FindString(args[i]); name != "" {
			word = name + "…"
		}
		words = append(words, word)
	}
	return fmt.Sprintf("%.*s", longestCommand, strings.ToValidUTF8(strings.Join(words, " "), "?"))
}

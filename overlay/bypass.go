package overlay

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/overlay/procfs"
)

const unmountedReason = "the overlay is no longer mounted"

// A bypassFinder finds ways to the backing directory that do not lead through the overlay: a working directory, descriptor,
// mapping or bind mount from before it was mounted. These are inherited but never made anew, so once there is none
// the search is over.
type bypassFinder struct {
	dir              string
	overlay, backing uint64 // devices
	namespace        string
	mayTrace         bool
	// source is the backing directory as the mount table would name it, were it bound somewhere.
	source *mountinfo.Info

	// table is the server's own mount table, which polls as urgent after a change.
	table int

	mu      sync.Mutex
	looked  bool
	blind   string
	hidden  []string
	culprit int
}

func newLookout(dir string, backing int, overlay uint64, mayTrace bool) *bypassFinder {
	l := &bypassFinder{dir: dir, overlay: overlay, namespace: namespaceOf(os.Getpid()), mayTrace: mayTrace}
	l.table, _ = unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	stat, _ := peek(fdPath(backing))
	l.backing = deviceOf(stat)
	holders, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return uint64(m.ID) != stat.Mnt_id, false })
	if len(holders) == 1 { // there is none in a chroot
		l.source = holders[0]
		l.source.Root = filepath.Join(l.source.Root, strings.TrimPrefix(dir, l.source.Mountpoint))
	}
	return l
}

// check calls changed when there is a new reason to be blind, or none any longer. Processes in the subscribers'
// namespaces do not count: they only read.
func (l *bypassFinder) check(subscribers []string, changed func(blind string, hidden []string)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var blind string
	var hidden []string
	if stat, err := peek(l.dir); err != nil || deviceOf(stat) != l.overlay {
		blind = unmountedReason
	} else if hidden = l.hiddenMounts(stat.Mnt_id); len(hidden) > 0 {
		blind = fmt.Sprintf("%q was mounted after the overlay, and what it holds is not saved", hidden[0])
	} else if !l.looked || l.blind != "" {
		blind = l.search(subscribers)
	}
	if !l.looked || blind != l.blind || !slices.Equal(hidden, l.hidden) {
		l.looked, l.blind, l.hidden = true, blind, hidden
		changed(blind, hidden)
	}
}

// hiddenMounts looks for mounts on top of the overlay, which subscribers cannot see from beneath it.
func (l *bypassFinder) hiddenMounts(overlay uint64) (paths []string) {
	if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(l.table), Events: unix.POLLPRI}}, 0); ready == 0 && l.looked && l.blind == "" {
		return nil
	}
	inside, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return uint64(m.Parent) != overlay, false })
	for _, m := range inside {
		paths = append(paths, m.Mountpoint)
	}
	return paths
}

// search says how some process can write past the overlay, if one can.
func (l *bypassFinder) search(subscribers []string) string {
	tables := map[string]bool{}
	for pid, err := range processes(l.culprit) {
		if err != nil {
			return err.Error()
		}
		namespace := namespaceOf(pid)
		if namespace != l.namespace && slices.Contains(subscribers, namespace) {
			continue
		}
		how := l.examine(pid, namespace)
		if how == "" && !tables[namespace] {
			how, tables[namespace] = l.examineMounts(pid)
		}
		if how != "" {
			l.culprit = pid
			name, _ := os.ReadFile(procPath(pid, "comm"))
			return fmt.Sprintf("process %d (%q) %s", pid, strings.TrimSpace(string(name)), how)
		}
	}
	return ""
}

// examine says how a process can write past the overlay, if it can.
func (l *bypassFinder) examine(pid int, namespace string) string {
	// In another namespace the same path may name a directory that has nothing to do with this one.
	beneath := func(path, link string) *unix.Statx_t {
		if !within(path, l.dir) {
			return nil
		}
		stat, err := peek(link)
		if device := deviceOf(stat); err != nil || device == l.overlay || stat.Nlink == 0 ||
			device != l.backing && namespace != l.namespace {
			return nil
		}
		return stat
	}
	for _, name := range []string{"cwd", "root"} {
		path, err := os.Readlink(procPath(pid, name))
		// One that refuses even a tracer is shielded by the system, and is taken to be a part of it.
		if errors.Is(err, fs.ErrPermission) && !l.mayTrace && !gone(pid) {
			return "cannot be examined without CAP_SYS_PTRACE, and may have been in the directory before the mount"
		}
		if beneath(path, procPath(pid, name)) != nil {
			return "entered the directory before the mount"
		}
	}
	for _, link := range procfs.Descriptors(procfs.Dir(pid)) {
		path, _ := os.Readlink(link)
		if stat := beneath(path, link); stat != nil && (stat.Mode&unix.S_IFMT == unix.S_IFDIR || procfs.Writable(link)) {
			return fmt.Sprintf("opened %q before the mount", path)
		}
	}
	mappings, _ := new(procfs.Reader).SharedMappings(procfs.Dir(pid))
	for _, m := range mappings {
		link := procPath(pid, fmt.Sprintf("map_files/%x-%x", m.Start, m.End))
		if path, _ := os.Readlink(link); m.Writable && beneath(path, link) != nil {
			return fmt.Sprintf("mapped %q before the mount", path)
		}
	}
	return ""
}

// examineMounts looks in a process's namespace for a writable bind mount of the backing directory or a part of it.
func (l *bypassFinder) examineMounts(pid int) (how string, read bool) {
	table, err := os.Open(procPath(pid, "mountinfo"))
	if err != nil {
		return "", false
	}
	defer table.Close()
	binds, err := mountinfo.GetMountsFromReader(table, func(m *mountinfo.Info) (skip, stop bool) {
		// The server must not look up a path beneath its own mount.
		inside := m.Mountpoint != l.dir && within(m.Mountpoint, l.dir)
		return l.source == nil || m.Major != l.source.Major || m.Minor != l.source.Minor ||
			!within(m.Root, l.source.Root) || strings.HasPrefix(m.Options, "ro") || inside, false
	})
	for _, bind := range binds {
		if stat, err := peek(procPath(pid, "root"+bind.Mountpoint)); err == nil && deviceOf(stat) == l.backing {
			return fmt.Sprintf("sees the directory through an earlier mount at %q", bind.Mountpoint), true
		}
	}
	return "", err == nil
}

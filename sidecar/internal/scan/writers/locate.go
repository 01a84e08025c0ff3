package writers

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/paths"
)

// A locator turns a writer's name for a file into this process's. They differ when the writer is in a container that
// has a root, or a part of one, as a volume.
type locator struct {
	roots  []string
	self   process
	mounts map[string][]*mountinfo.Info // by namespace, each read when first needed
}

func newLocator(roots []string) *locator {
	l := &locator{roots: roots, self: process{dir: "/proc/self"}, mounts: map[string][]*mountinfo.Info{}}
	l.self.namespace, _ = os.Readlink("/proc/self/ns/mnt")
	return l
}

func (l *locator) locate(p process, h holding) (File, bool) {
	// Devices are not compared: a stacked file system, such as the overlay, shows the same file on another. Some
	// show it under another inode number too, so in this namespace the path is enough, unless it has been removed.
	here := p.namespace == l.self.namespace
	if file, found := l.stat(h.path, h); found && (file.Inode == h.inode || here && !strings.HasSuffix(h.path, deleted)) {
		return file, true
	}
	if here {
		return File{}, false
	}
	for _, path := range l.translate(p, h.path) {
		if file, found := l.stat(path, h); found && file.Inode == h.inode {
			return file, true
		}
	}
	return File{}, false
}

func (l *locator) stat(path string, h holding) (File, bool) {
	var st unix.Stat_t
	wanted := slices.ContainsFunc(l.roots, func(root string) bool { return paths.Within(path, root) })
	if !wanted || unix.Lstat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return File{}, false
	}
	return File{Path: path, Device: st.Dev, Inode: st.Ino, Mapped: h.mapped}, true
}

// translate returns the paths at which this process may see what another sees at path.
func (l *locator) translate(p process, path string) (found []string) {
	for _, theirs := range l.mountsOf(p) {
		if !paths.Within(path, theirs.Mountpoint) {
			continue
		}
		onDevice := filepath.Join(theirs.Root, path[len(theirs.Mountpoint):])
		for _, ours := range l.mountsOf(l.self) {
			if ours.Major == theirs.Major && ours.Minor == theirs.Minor && paths.Within(onDevice, ours.Root) {
				found = append(found, filepath.Join(ours.Mountpoint, onDevice[len(ours.Root):]))
			}
		}
	}
	return found
}

func (l *locator) mountsOf(p process) []*mountinfo.Info {
	if len(l.mounts[p.namespace]) == 0 {
		if table, err := os.Open(p.dir + "/mountinfo"); err == nil { // the process may have ended
			defer table.Close()
			l.mounts[p.namespace], _ = mountinfo.GetMountsFromReader(table, nil)
		}
	}
	return l.mounts[p.namespace]
}

package config

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// refuseOtherMounts fails for a path that leads into a container through /proc. Git, the watcher and tuck itself follow
// a link by its text, and would end in this machine's directory of the same name.
func (l *loader) refuseOtherMounts(key, path string) error {
	if link := misleadingLink(path); link != "" {
		return l.errorf(key, "%q leads through %q into another mount namespace or root", path, link).
			WithHint("run tuck inside the container, where it sees the agent's own paths: docs/containers.md shows how")
	}
	return nil
}

// misleadingLink returns the first link on the way to an absolute path that does not lead where its text says, or "".
func misleadingLink(path string) string {
	const maxLinks = 40 // as in the kernel
	at, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0 && links <= maxLinks; {
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		if !filepath.IsAbs(target) {
			target = at + "/" + target
		}
		var system unix.Statfs_t
		if unix.Statfs(at, &system) == nil && system.Type == unix.PROC_SUPER_MAGIC && !samePlace(next, target) {
			return next
		}
		at, rest, links = "/", append(strings.Split(target, "/"), rest...), links+1
	}
	return ""
}

// samePlace compares the mounts too: a copied namespace shows the same directory, with other things mounted beneath it.
func samePlace(a, b string) bool {
	var x, y unix.Statx_t
	const wanted = unix.STATX_INO | unix.STATX_MNT_ID
	return unix.Statx(unix.AT_FDCWD, a, 0, wanted, &x) == nil && unix.Statx(unix.AT_FDCWD, b, 0, wanted, &y) == nil &&
		x.Mnt_id == y.Mnt_id && x.Ino == y.Ino && x.Dev_major == y.Dev_major && x.Dev_minor == y.Dev_minor
}

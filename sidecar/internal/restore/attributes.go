package restore

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// SetAttributes gives a new file the extended attributes, the owner and the mode of its entry. What this process or the
// file system does not allow is left out, and a set-id bit with it: that would lend the rights of another user.
func SetAttributes(f *os.File, e *mirror.Entry) error {
	for name, value := range e.Attributes {
		if !strings.HasPrefix(string(name), snapshot.AttributePrefix) {
			return snapshot.Unsafe("it has the extended attribute %.200q", name)
		}
		_ = unix.Fsetxattr(int(f.Fd()), string(name), value, 0)
	}
	perm := e.Perm
	// An earlier tuck recorded no owner, so its set-id files may have been anyone's.
	if e.Owner != nil && f.Chown(int(e.Owner.UID), int(e.Owner.GID)) != nil || e.Owner == nil && os.Geteuid() == 0 {
		perm &^= unix.S_ISUID | unix.S_ISGID
	}
	return f.Chmod(snapshot.FileMode(perm))
}

// SetOwner gives a directory, a link or a pipe the owner of its entry, if this process may.
func SetOwner(root *os.Root, name string, e *mirror.Entry) {
	if e.Owner != nil {
		_ = root.Lchown(name, int(e.Owner.UID), int(e.Owner.GID))
	}
}

// hasAttributes reports whether what is on the disk needs nothing from SetAttributes or SetOwner, but maybe for its mode.
func hasAttributes(st *unix.Stat_t, e *mirror.Entry) bool {
	return len(e.Attributes) == 0 && (e.Owner == nil || os.Geteuid() != 0 || *e.Owner == snapshot.Owner{UID: st.Uid, GID: st.Gid})
}

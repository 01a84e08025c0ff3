package beacon

import (
	"net"

	"golang.org/x/sys/unix"
)

// peerUID returns -1 if the user at the other end is not known.
func peerUID(conn *net.UnixConn) int {
	uid := -1
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				uid = int(peer.Uid)
			}
		})
	}
	return uid
}

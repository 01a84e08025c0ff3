package overlay

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

// protocol changes only when a subscriber could misread an older server, which outlives upgrades. Fields may be added
// to a report without changing it.
const protocol = 1

// A request is one byte, so the root server parses nothing from a subscriber that has given up root.
const (
	askSubscribe = 's'
	askBarrier   = 'b'
)

// A report goes from the server to a subscriber, as gob. The first one is a greeting, with only Protocol.
type report struct {
	Protocol int
	// Marks holds relative paths, and for each whether all beneath it may have changed too. The root is ".".
	Marks map[string]bool
	Doubt bool // a sweep is needed; a server that is still running from an earlier version sends this name
	// Answered counts the requests so far whose marks have all been sent.
	Answered uint64
	// Unmapped is the part of Writers that is merely open.
	Writers, Unmapped []string
	// Blind says why changes may go unmarked.
	Blind string
	// Hidden are the absolute paths that were mounted on top of the overlay, which a subscriber cannot see from beneath it.
	Hidden []string
	// Unmounted comes last, and tells an orderly end from a crash.
	Unmounted bool
}

func dial(address string) (*net.UnixConn, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: "@" + address})
	if err != nil {
		return nil, err
	}
	if _, err := rootPeer(conn); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// rootPeer returns the pid at the other end, which must have been root when it connected or listened. Anyone can
// reach an abstract socket, or take the name of one that has closed.
func rootPeer(conn *net.UnixConn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	var peerErr error
	err = raw.Control(func(fd uintptr) { peer, peerErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(err, peerErr); err != nil {
		return 0, err
	}
	if peer.Uid != 0 {
		return 0, errors.New("the peer is not root")
	}
	return int(peer.Pid), nil
}

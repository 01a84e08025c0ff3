package server

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
)

// maxStrangers is how many connections of other users may wait to be told no. Any more are closed unanswered.
const maxStrangers = 16

// A gate tells the connections of root and one user from all others.
type gate struct {
	net.Listener
	uid       int
	strangers chan struct{}
}

func newGate(listener net.Listener, uid int) *gate {
	return &gate{Listener: listener, uid: uid, strangers: make(chan struct{}, maxStrangers)}
}

type stranger struct {
	net.Conn
	leave func()
}

func (s *stranger) Close() error {
	s.leave()
	return s.Conn.Close()
}

func (g *gate) Accept() (net.Conn, error) {
	for {
		conn, err := g.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if uid, err := peerUID(conn); err == nil && (uid == 0 || uid == g.uid) {
			return conn, nil
		}
		select {
		case g.strangers <- struct{}{}:
			return &stranger{Conn: conn, leave: sync.OnceFunc(func() { <-g.strangers })}, nil
		default:
			_ = conn.Close()
		}
	}
}

func peerUID(conn net.Conn) (int, error) {
	// Asked of any other kind of socket, the kernel answers with no error and no user.
	local, ok := conn.(*net.UnixConn)
	if !ok {
		return 0, errors.New("not a Unix socket")
	}
	var peer *unix.Ucred
	err := control(local, func(fd int) (err error) {
		peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return err
	})
	if err != nil {
		return 0, err
	}
	return int(peer.Uid), nil
}

func control(conn syscall.Conn, use func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var used error
	err = raw.Control(func(fd uintptr) { used = use(int(fd)) })
	return errors.Join(err, used)
}

type admittedKey struct{}

func withPeer(ctx context.Context, conn net.Conn) context.Context {
	_, unknown := conn.(*stranger)
	return context.WithValue(ctx, admittedKey{}, !unknown)
}

// admit is the one permission check. It also reads the whole request, within the limits.
func admit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		err := readBody(w, r)
		if admitted, _ := r.Context().Value(admittedKey{}).(bool); !admitted {
			err = api.Errorf(api.CodeForbidden, "the sidecar answers only the workspace's owner and root").
				WithHint("run as the workspace's owner, or as root")
		}
		if err != nil {
			w.Header().Set("Connection", "close")
			fail(w, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

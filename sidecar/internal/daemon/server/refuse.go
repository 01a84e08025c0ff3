package server

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/sys/unix"
)

// Refuse answers every request with reason for as long as applies is true, and then returns. A connection that arrives
// after that stays in the listener's queue, for the next server. The listener stays open.
func Refuse(ctx context.Context, log *slog.Logger, listener *net.UnixListener, reason error, applies func() bool) error {
	server := newHTTPServer(log, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = readBody(w, r)
		fail(w, reason)
	}))
	server.SetKeepAlivesEnabled(false)
	defer stop(server)
	refusing := &refusingListener{UnixListener: listener, applies: func() bool { return ctx.Err() == nil && applies() }}
	// No user is known yet, so all but root count as strangers.
	if err := server.Serve(newGate(refusing, 0)); !errors.Is(err, io.EOF) {
		return err
	}
	return ctx.Err()
}

type refusingListener struct {
	*net.UnixListener
	applies func() bool
}

func (l *refusingListener) Accept() (net.Conn, error) {
	const pause = 200 * time.Millisecond
	for queued := 0; l.applies(); {
		if queued > 0 {
			return l.UnixListener.Accept()
		}
		err := control(l.UnixListener, func(fd int) (err error) {
			queued, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(pause.Milliseconds()))
			return err
		})
		if err != nil && !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
	return nil, io.EOF
}

func (l *refusingListener) Close() error { return nil }

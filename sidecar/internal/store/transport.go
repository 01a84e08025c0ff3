package store

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/store/awskeys"
)

var errStalled = errors.New("no progress")

// A watch cancels one try once no byte has moved for too long.
type watch struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	stall  time.Duration
	start  time.Time
	// last is when a byte last moved, counted from start.
	last atomic.Int64
	// retryAfter is the pause that the server asked for.
	retryAfter time.Duration
}

type watchKey struct{}

// bareMatchKey holds, in a request's context, a version for an If-Match without quotes, which the library cannot send.
type bareMatchKey struct{}

func startWatch(ctx context.Context, stall time.Duration) *watch {
	w := &watch{stall: stall, start: time.Now()}
	w.ctx, w.cancel = context.WithCancelCause(context.WithValue(ctx, watchKey{}, w))
	w.timer = time.AfterFunc(stall, func() { w.cancel(errStalled) })
	return w
}

func (w *watch) moved() {
	w.last.Store(int64(time.Since(w.start)))
	w.timer.Reset(w.stall)
}

func (w *watch) idle() time.Duration { return time.Since(w.start) - time.Duration(w.last.Load()) }

// suspend stops the clock until the next byte moves.
func (w *watch) suspend() { w.timer.Stop() }

func (w *watch) end() {
	w.timer.Stop()
	w.cancel(nil)
}

// watchedTransport tells the watch in a request's context about both bodies' progress.
type watchedTransport struct{ http.RoundTripper }

func (t watchedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	w := request.Context().Value(watchKey{}).(*watch)
	request = request.Clone(request.Context())
	if version, ok := request.Context().Value(bareMatchKey{}).(string); ok && request.Method == http.MethodPut {
		request.Header.Set("If-Match", version)
	}
	if request.Body != nil {
		request.Body = watchedBody{request.Body, w}
	}
	reply, err := t.RoundTripper.RoundTrip(request)
	switch {
	case err != nil:
		return nil, err
	case reply.StatusCode >= http.StatusMultipleChoices:
		seconds, _ := strconv.ParseUint(reply.Header.Get("Retry-After"), 10, 16)
		w.retryAfter = time.Duration(seconds) * time.Second
	case strings.HasPrefix(reply.Header.Get("Content-Type"), "text/html"):
		// The library would read a web page as an empty listing.
		reply.Body.Close()
		return nil, errNotS3
	default:
		w.moved()
		reply.Body = watchedBody{reply.Body, w}
	}
	return reply, nil
}

type watchedBody struct {
	io.ReadCloser
	watch *watch
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if n > 0 {
		b.watch.moved()
	}
	return n, err
}

func newTransport(caBundle string) (*http.Transport, error) {
	transport, err := awskeys.NewTransport(caBundle)
	if err != nil {
		return nil, err
	}
	// The watch is the only clock.
	transport.ResponseHeaderTimeout, transport.TLSHandshakeTimeout = 0, 0
	transport.DialContext = (&net.Dialer{Control: limitUnsent}).DialContext
	return transport, nil
}

// limitUnsent keeps the kernel from swallowing megabytes of an upload at once, after which a slow link would look
// stalled while they drain.
func limitUnsent(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 64<<10) // some sandboxes lack it
	})
}

package s3test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
)

// A Fault is what the proxy does to a request in place of passing it on.
type Fault func(*exchange)

// Refuse answers with an S3 error. The server sees nothing.
func Refuse(status int, code string) Fault {
	return func(x *exchange) {
		_, _ = io.Copy(io.Discard, x.r.Body)
		x.w.Header().Set("Content-Type", "application/xml")
		x.w.WriteHeader(status)
		fmt.Fprintf(x.w, "<Error><Code>%s</Code><Message>injected fault</Message></Error>", code)
	}
}

// The commonest refusals.
var (
	Unavailable = Refuse(http.StatusServiceUnavailable, "ServiceUnavailable")
	Throttled   = Refuse(http.StatusTooManyRequests, "TooManyRequests")
	Denied      = Refuse(http.StatusForbidden, "AccessDenied")
)

// Stall neither reads the request nor answers it.
func Stall(x *exchange) { x.hang() }

// LoseReply lets the server carry the request out, and drops the connection.
func LoseReply(x *exchange) {
	x.discardReply()
	hangUp()
}

// WithholdReply lets the server carry the request out, and never answers.
func WithholdReply(x *exchange) {
	x.discardReply()
	x.hang()
}

// CutRequest sends the server half of the request's body, and drops the connection.
func CutRequest(x *exchange) {
	x.r.Body = io.NopCloser(io.LimitReader(x.r.Body, x.Bytes/2))
	LoseReply(x)
}

// CutReply sends half of the reply's body, and drops the connection.
func CutReply(x *exchange) {
	x.relayHalf()
	hangUp()
}

// StallReply sends half of the reply's body, and no more.
func StallReply(x *exchange) {
	x.relayHalf()
	x.hang()
}

// FlipRequest changes one bit in the middle of the request's body.
func FlipRequest(x *exchange) {
	x.r.Body = io.NopCloser(flipped(x.r.Body))
	x.pass()
}

// FlipReply changes one bit in the middle of the reply's body.
func FlipReply(x *exchange) {
	reply := x.forward()
	x.relay(reply, flipped(reply.Body))
}

// DropConditions removes the conditional headers' effect, as a server that does not know them would: the proxy
// writes the object itself.
func DropConditions(x *exchange) {
	x.proxy.server.Write(x.Key, readAll(x.r.Body))
	x.w.Header().Set("ETag", `"unconditional"`)
}

// RefuseQuotedMatch takes an If-Match in quotes for another version, as Ceph does.
func RefuseQuotedMatch(x *exchange) {
	if strings.HasPrefix(x.r.Header.Get("If-Match"), `"`) {
		Refuse(http.StatusPreconditionFailed, "PreconditionFailed")(x)
		return
	}
	x.pass()
}

// WebPage answers as a captive portal does. The server sees nothing.
func WebPage(x *exchange) {
	_, _ = io.Copy(io.Discard, x.r.Body)
	x.w.Header().Set("Content-Type", "text/html")
	fmt.Fprint(x.w, "<html><body>Please sign in</body></html>")
}

// Slow moves both bodies at about the given rate.
func Slow(bytesPerSecond int) Fault {
	return func(x *exchange) {
		x.r.Body = io.NopCloser(trickle{x.r.Body, bytesPerSecond})
		reply := x.forward()
		x.relay(reply, trickle{reply.Body, bytesPerSecond})
	}
}

// Distant adds a round trip of the given length to each request.
func Distant(roundTrip time.Duration) Fault {
	return func(x *exchange) {
		time.Sleep(roundTrip)
		x.pass()
	}
}

// Hold keeps requests from the server until release is called. They then go on, unless the client has gone.
func Hold() (fault Fault, release func()) {
	released := make(chan struct{})
	return func(x *exchange) {
		// Only once the body is read does the proxy notice a client that has gone.
		x.r.Body = io.NopCloser(bytes.NewReader(readAll(x.r.Body)))
		select {
		case <-released:
			x.pass()
		case <-x.r.Context().Done():
			hangUp()
		}
	}, sync.OnceFunc(func() { close(released) })
}

// OneWriteASecond refuses a request that comes within a second of the last one that it let through for that key, as
// R2 does with writes. Refused counts them.
func OneWriteASecond() (fault Fault, refused func() int) {
	var mu sync.Mutex
	last, count := map[string]time.Time{}, 0
	tooSoon := func(key string) bool {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(last[key]) < time.Second {
			count++
			return true
		}
		last[key] = time.Now()
		return false
	}
	fault = func(x *exchange) {
		if tooSoon(x.Key) {
			Throttled(x)
			return
		}
		x.pass()
	}
	return fault, func() int {
		mu.Lock()
		defer mu.Unlock()
		return count
	}
}

func (x *exchange) discardReply() {
	reply := x.forward()
	defer reply.Body.Close()
	readAll(reply.Body)
}

func (x *exchange) relayHalf() {
	reply := x.forward()
	body := readAll(reply.Body)
	x.relay(reply, bytes.NewReader(body[:len(body)/2]))
}

func flipped(body io.Reader) io.Reader {
	data := readAll(body)
	if len(data) > 0 {
		data[len(data)/2] ^= 1
	}
	return bytes.NewReader(data)
}

func readAll(body io.Reader) []byte {
	data, err := io.ReadAll(body)
	if err != nil {
		hangUp()
	}
	return data
}

type trickle struct {
	io.Reader
	bytesPerSecond int
}

func (t trickle) Read(p []byte) (int, error) {
	n, err := t.Reader.Read(p[:min(len(p), t.bytesPerSecond/20+1)])
	time.Sleep(time.Duration(n) * time.Second / time.Duration(t.bytesPerSecond))
	return n, err
}

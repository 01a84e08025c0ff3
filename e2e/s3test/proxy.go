package s3test

import (
	"context"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
)

// Op is a kind of S3 request.
type Op string

// The requests that tuck makes.
const (
	List        Op = "list"
	Get         Op = "get"
	Head        Op = "head"
	Put         Op = "put"
	Delete      Op = "delete"
	Begin       Op = "begin upload"
	Part        Op = "upload part"
	Complete    Op = "complete upload"
	Abort       Op = "abort upload"
	ListUploads Op = "list uploads"
)

// Writes are the requests that change the bucket.
var Writes = []Op{Put, Delete, Begin, Part, Complete, Abort}

// A Request is one that reached the proxy.
type Request struct {
	Op Op
	// Key is the prefix of a listing, and empty for a batch of deletions.
	Key string
	// Bytes is the length of the request's body.
	Bytes int64
}

// A Rule says which requests suffer a fault.
type Rule struct {
	// Ops is empty for every kind of request.
	Ops []Op
	// Key is a part of the key.
	Key string
	// AtLeast, if not 0, is the shortest body that matches.
	AtLeast int64
	// Skip lets that many matching requests through first. Times is how many then suffer; 0 means all.
	Skip, Times int
	Fault       Fault
}

type activeRule struct {
	Rule
	matched, hits int
}

// A Proxy stands in front of a server, records every request, and applies the first rule that matches.
type Proxy struct {
	URL string

	server    *Server
	transport *http.Transport

	mu       sync.Mutex
	rules    []*activeRule
	requests []Request
}

// Proxy starts a proxy on loopback that runs until the test ends.
func (s *Server) Proxy() *Proxy {
	p := &Proxy{server: s, transport: &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 100}}
	ctx, cancel := context.WithCancel(context.Background())
	front := httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	front.Config.BaseContext = func(net.Listener) context.Context { return ctx }
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.Start()
	p.URL = front.URL
	s.t.Cleanup(func() {
		cancel()
		front.CloseClientConnections()
		front.Close()
		p.transport.CloseIdleConnections()
	})
	return p
}

// Env returns the AWS_* variables that lead through the proxy.
func (p *Proxy) Env() map[string]string {
	env := p.server.Env()
	env["AWS_ENDPOINT_URL"] = p.URL
	return env
}

// Inject adds a rule, and returns a function that counts the requests that it has struck.
func (p *Proxy) Inject(rule Rule) (hits func() int) {
	active := &activeRule{Rule: rule}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(p.rules, active)
	return func() int {
		p.mu.Lock()
		defer p.mu.Unlock()
		return active.hits
	}
}

// Heal removes every rule.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = nil
}

// Take returns the requests that arrived since the last call.
func (p *Proxy) Take() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := p.requests
	p.requests = nil
	return taken
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	x := &exchange{w: w, r: r, proxy: p, Request: classify(r)}
	if fault := p.record(x.Request); fault != nil {
		fault(x)
		return
	}
	x.pass()
}

func (p *Proxy) record(request Request) Fault {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = append(p.requests, request)
	for _, rule := range p.rules {
		if len(rule.Ops) > 0 && !slices.Contains(rule.Ops, request.Op) || !strings.Contains(request.Key, rule.Key) {
			continue
		}
		if rule.AtLeast > max(request.Bytes, 0) {
			continue
		}
		if rule.matched++; rule.matched > rule.Skip && (rule.Times == 0 || rule.hits < rule.Times) {
			rule.hits++
			return rule.Fault
		}
	}
	return nil
}

func classify(r *http.Request) Request {
	query := r.URL.Query()
	_, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	op := Op(strings.ToLower(r.Method))
	switch {
	case query.Has("uploadId"):
		op = map[string]Op{http.MethodPut: Part, http.MethodPost: Complete, http.MethodDelete: Abort}[r.Method]
	case query.Has("uploads") && op == Get:
		op, key = ListUploads, query.Get("prefix")
	case query.Has("uploads"):
		op = Begin
	case query.Has("delete"):
		op = Delete
	case key == "" && op == Get:
		op, key = List, query.Get("prefix")
	}
	return Request{Op: op, Key: key, Bytes: r.ContentLength}
}

// An exchange is one request on its way through the proxy.
type exchange struct {
	Request
	w     http.ResponseWriter
	r     *http.Request
	proxy *Proxy
}

// forward keeps the Host header, which is signed.
func (x *exchange) forward() *http.Response {
	out := x.r.Clone(x.r.Context())
	out.RequestURI, out.URL.Scheme, out.URL.Host = "", "http", strings.TrimPrefix(x.proxy.server.URL, "http://")
	if out.ContentLength == 0 {
		out.Body = nil
	}
	reply, err := x.proxy.transport.RoundTrip(out)
	if err != nil {
		hangUp()
	}
	return reply
}

// relay sends the reply's headers, and body in place of its own.
func (x *exchange) relay(reply *http.Response, body io.Reader) {
	defer reply.Body.Close()
	maps.Copy(x.w.Header(), reply.Header)
	x.w.WriteHeader(reply.StatusCode)
	if _, err := io.Copy(flusher{x.w}, body); err != nil {
		hangUp()
	}
}

func (x *exchange) pass() {
	reply := x.forward()
	x.relay(reply, reply.Body)
}

// hang ends when the client gives up, or the test does.
func (x *exchange) hang() {
	<-x.r.Context().Done()
	hangUp()
}

func hangUp() { panic(http.ErrAbortHandler) }

type flusher struct{ w http.ResponseWriter }

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}

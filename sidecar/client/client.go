// Package client talks to a running sidecar over its Unix socket.
//
// Every error is an [*api.Error]. The code [api.CodeNoSidecar] means that the request reached no one;
// [api.CodeNoAnswer] means that it may have been carried out.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"syscall"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/daemon/socket"
)

// Client is safe for concurrent use. It keeps no connection between calls, and needs no closing.
type Client struct {
	socket    string
	transport *http.Transport
}

// New returns a client of the socket at path. The packaged service listens at /run/tuck/tuck.sock.
func New(path string) *Client {
	c := &Client{socket: path}
	c.transport = &http.Transport{DialContext: c.dial, DisableKeepAlives: true, DisableCompression: true}
	return c
}

// Status fails unless the sidecar is watching.
func (c *Client) Status(ctx context.Context) (api.Status, error) {
	return call[api.Status](ctx, c, http.MethodGet, "/v1/status", nil)
}

// Save makes a snapshot. A partial one is no error: see [api.Snapshot.Complete].
func (c *Client) Save(ctx context.Context, request api.SaveRequest) (api.Saved, error) {
	return call[api.Saved](ctx, c, http.MethodPost, "/v1/save", request)
}

// Sleep runs the sleep policy to its end, which can take the whole of sleep.window.
func (c *Client) Sleep(ctx context.Context, request api.SleepRequest) (api.Decided, error) {
	return call[api.Decided](ctx, c, http.MethodPost, "/v1/sleep", request)
}

// Report says that an agent is busy or idle. It returns once the state at a turn's start or end is captured.
func (c *Client) Report(ctx context.Context, report api.ActivityReport) error {
	_, err := c.Activity(ctx, report)
	return err
}

// Activity is Report with the reply.
func (c *Client) Activity(ctx context.Context, report api.ActivityReport) (api.Reported, error) {
	return call[api.Reported](ctx, c, http.MethodPost, "/v1/activity", report)
}

// Hold takes or renews a hold.
func (c *Client) Hold(ctx context.Context, name string, length time.Duration) (api.Hold, error) {
	return call[api.Hold](ctx, c, http.MethodPost, "/v1/holds", api.HoldRequest{Name: name, Seconds: length.Seconds()})
}

// Drop ends a hold before it expires.
func (c *Client) Drop(ctx context.Context, name string) error {
	_, err := call[api.SleepStatus](ctx, c, http.MethodDelete, "/v1/holds?name="+url.QueryEscape(name), nil)
	return err
}

// Prompt returns what the last restore or rewind had to tell the agent, or [api.CodeNoPrompt].
func (c *Client) Prompt(ctx context.Context) (api.Briefing, error) {
	return call[api.Briefing](ctx, c, http.MethodGet, "/v1/prompt", nil)
}

// TakePrompt returns what the agent has not been told yet of a restore and of rewinds, or [api.CodeNoPrompt].
func (c *Client) TakePrompt(ctx context.Context) (api.Briefing, error) {
	return call[api.Briefing](ctx, c, http.MethodPost, "/v1/prompt", nil)
}

// Events passes receive the events that still stand, and then each new one. It returns only with an error: that of
// receive, as it is, or because ctx ended or the sidecar stopped.
func (c *Client) Events(ctx context.Context, receive func(api.Event) error) error {
	body, err := c.send(ctx, http.MethodGet, "/v1/events", nil)
	if err != nil {
		return err
	}
	defer body.Close()
	for stream := json.NewDecoder(body); ; {
		var event api.Event
		if err := stream.Decode(&event); err != nil {
			return c.unanswered(ctx, err)
		}
		if err := receive(event); err != nil {
			return err
		}
	}
}

func call[Reply any](ctx context.Context, c *Client, method, route string, request any) (Reply, error) {
	var reply Reply
	body, err := c.send(ctx, method, route, request)
	if err != nil {
		return reply, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&reply); err != nil {
		return reply, c.unanswered(ctx, err)
	}
	return reply, nil
}

// send returns the body of a successful reply.
func (c *Client) send(ctx context.Context, method, route string, request any) (io.ReadCloser, error) {
	var body bytes.Buffer
	if request != nil {
		if err := json.NewEncoder(&body).Encode(request); err != nil {
			return nil, api.Errorf(api.CodeUsage, "encode the request: %w", err)
		}
	}
	if body.Len() > api.MaxRequestBytes {
		return nil, api.Errorf(api.CodeRequestTooLarge, "the request has %d bytes, and the limit is %d", body.Len(), api.MaxRequestBytes)
	}
	outgoing, err := http.NewRequestWithContext(ctx, method, "http://tuck"+route, &body)
	if err != nil {
		return nil, api.Errorf(api.CodeUsage, "make the request: %w", err)
	}
	outgoing.Header.Set("Content-Type", "application/json")
	reply, err := c.transport.RoundTrip(outgoing)
	if err != nil {
		return nil, c.unanswered(ctx, err)
	}
	if reply.StatusCode == http.StatusOK {
		return reply.Body, nil
	}
	defer reply.Body.Close()
	var failure api.Error
	if json.NewDecoder(reply.Body).Decode(&failure) != nil || failure.Code == "" {
		return nil, api.Errorf(api.CodeNoAnswer, "what listens at %q is not tuck: it answered %q", c.socket, reply.Status).
			WithHint("check --socket or TUCK_SOCKET")
	}
	return nil, &failure
}

func (c *Client) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := socket.Dial(ctx, c.socket)
	if err == nil {
		return conn, nil
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	switch {
	case !ok || errno == syscall.EAGAIN: // a full queue has a listener
		return nil, err
	case errors.Is(errno, fs.ErrPermission):
		return nil, api.Errorf(api.CodeForbidden, "connect to %q: %w", c.socket, errno).WithHint("run as the workspace's owner, or as root")
	}
	return nil, api.Errorf(api.CodeNoSidecar, "no sidecar answers at %q: %w", c.socket, errno).
		WithHint("start one with `tuck run` or `systemctl start tuck`, or name its socket with --socket")
}

func (c *Client) unanswered(ctx context.Context, err error) error {
	if coded, ok := errors.AsType[*api.Error](err); ok {
		return coded
	}
	const hint = "see the sidecar's log: `journalctl -u tuck` for the service"
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return api.Errorf(api.CodeInterrupted, "wait for the sidecar: %w", ctx.Err())
	case ctx.Err() != nil:
		return api.Errorf(api.CodeNoAnswer, "the sidecar at %q is still starting, or is stuck: %w", c.socket, ctx.Err()).WithHint(hint)
	}
	return api.Errorf(api.CodeNoAnswer, "the sidecar at %q stopped answering: %w", c.socket, err).WithHint(hint)
}

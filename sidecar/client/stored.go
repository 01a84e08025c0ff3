package client

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"github.com/tuck/tuck/sidecar/api"
)

// List returns the session's snapshots, newest first. The sidecar reads the store, so the caller needs no keys.
func (c *Client) List(ctx context.Context) ([]api.Snapshot, error) {
	return call[[]api.Snapshot](ctx, c, http.MethodGet, "/v1/snapshots", nil)
}

// Show describes a snapshot. Here and below, an empty id means the newest, and the start of an id will do.
func (c *Client) Show(ctx context.Context, id string) (api.Shown, error) {
	return call[api.Shown](ctx, c, http.MethodGet, "/v1/snapshot?snapshot="+url.QueryEscape(id), nil)
}

// Diff compares a snapshot with another or, if to is empty, with the workspace.
func (c *Client) Diff(ctx context.Context, from, to string) (api.Diff, error) {
	return call[api.Diff](ctx, c, http.MethodGet, "/v1/diff?"+url.Values{"from": {from}, "to": {to}}.Encode(), nil)
}

// Patch writes the same difference as a Git patch.
func (c *Client) Patch(ctx context.Context, from, to string, patch io.Writer) error {
	return c.patch(ctx, url.Values{"from": {from}, "to": {to}}.Encode(), patch)
}

func (c *Client) patch(ctx context.Context, query string, patch io.Writer) error {
	body, err := c.send(ctx, http.MethodGet, "/v1/patch?"+query, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	if _, err := io.Copy(patch, body); err != nil {
		return c.unanswered(ctx, err)
	}
	return nil
}

// Turns returns the session's turns, newest first.
func (c *Client) Turns(ctx context.Context) ([]api.Turn, error) {
	return call[[]api.Turn](ctx, c, http.MethodGet, "/v1/turns", nil)
}

package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/tuck/tuck/sidecar/api"
)

// Rewind saves the present, and puts the workspace back. Once that has begun, it goes on if ctx ends.
func (c *Client) Rewind(ctx context.Context, request api.RewindRequest) (api.Rewound, error) {
	return call[api.Rewound](ctx, c, http.MethodPost, "/v1/rewind", request)
}

// DiffTurn lists what a turn changed, outside home. Paths, if any, narrow that, and are absolute or relative to the workspace.
func (c *Client) DiffTurn(ctx context.Context, turn int, paths ...api.Path) (api.Diff, error) {
	return call[api.Diff](ctx, c, http.MethodGet, "/v1/diff?"+turnQuery(turn, paths), nil)
}

// PatchTurn writes the same difference as a Git patch.
func (c *Client) PatchTurn(ctx context.Context, turn int, patch io.Writer, paths ...api.Path) error {
	return c.patch(ctx, turnQuery(turn, paths), patch)
}

func turnQuery(turn int, paths []api.Path) string {
	query := url.Values{"turn": {strconv.Itoa(turn)}}
	for _, path := range paths {
		query.Add("path", string(path))
	}
	return query.Encode()
}

package client

import (
	"context"
	"net/http"

	"github.com/tuck/tuck/sidecar/api"
)

// Fill brings back what restores have had to leave out. What is still missing afterwards is no error.
func (c *Client) Fill(ctx context.Context, request api.FillRequest) (api.Filled, error) {
	return call[api.Filled](ctx, c, http.MethodPost, "/v1/fill", request)
}

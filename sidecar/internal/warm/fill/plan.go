// Package fill is the process behind a mounted workspace, for as long as its image lacks pieces. It shows the image as a FUSE
// file, fetches each piece when it is first read, and fetches all the others in the background. It runs as the workspace's owner.
//
// A piece is checked before any of it is served. No record says which pieces are there: a filler that takes up another's work
// checks each piece in the image against its digest.
//
// Until the restore has ended, a read that cannot be served fails, so that the restore can wake the ordinary way. After that:
//
//	the store does not answer          the read waits
//	a piece of the checkout is lost    it is made again from the repository's objects
//	a piece of the history is lost     the history is fetched from the remote
//	a piece of a cache is lost         the cache is removed, and the agent is told
//
// The kernel would read zeros where a local image lacks something. So a filler that has given up on any bytes stays, to fail the
// reads of those.
package fill

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// planFormat is raised when an older tuck would misread a plan.
const planFormat = 1

// Plan says what an image holds. It is kept beside the image, for the filler that comes after a reboot or an upgrade.
type Plan struct {
	Format int `json:"format"`
	// Regions are in the order of their starts. A later plan for the same image only adds to them.
	Regions []Region `json:"regions"`
	// Size is the image's, and 0 until the metadata has been written.
	Size int64 `json:"size"`
	// Made is when the image was made, in nanoseconds. All that has changed in the workspace since has a later ctime.
	Made int64 `json:"made"`
	// Remote is the one that the history came from, and Needs are the commits on it that the session builds on.
	Remote api.Path    `json:"remote,omitempty"`
	Needs  []gitops.ID `json:"needs,omitempty"`
}

// Kind says what a region holds, and so what is done when a piece of it is lost.
type Kind string

// The kinds.
const (
	History  Kind = "history"
	Checkout Kind = "checkout"
	Cache    Kind = "cache"
)

// Region is the data of one archive, in an image.
type Region struct {
	archive.Archive
	Kind  Kind  `json:"kind"`
	Start int64 `json:"start"`
	// Store and Prefix say where its pieces are.
	Store  api.Path `json:"store"`
	Prefix string   `json:"prefix"`
	// Tip is the commit of a checkout, or of a layer of history. Had are those of the layers before.
	Tip gitops.ID   `json:"tip,omitempty"`
	Had []gitops.ID `json:"had,omitempty"`
	// Files are a layer's packs, which the filler shows too. A checkout's one file is a copy of its table.
	Files []File `json:"files,omitempty"`
	// Path is a cache's in the workspace, and Rebuild is the command that makes it again.
	Path    api.Path `json:"path,omitempty"`
	Rebuild string   `json:"rebuild,omitempty"`
}

// File is some bytes of the image.
type File struct {
	Name   string `json:"name"`
	Offset int64  `json:"offset"`
	Size   int64  `json:"size"`
}

// Client is the restore's end of the socket to a filler. Closing it tells the filler that the restore has ended.
type Client struct {
	socket  *os.File
	replies *json.Decoder
}

// reply follows each plan. Trouble is why a read has last failed.
type reply struct{ Error, Trouble string }

// NewClient takes the socket over.
func NewClient(socket *os.File) *Client {
	return &Client{socket: socket, replies: json.NewDecoder(socket)}
}

// Send returns once the filler serves the plan, and has written it down. It fails if a read of the image has failed.
func (c *Client) Send(plan Plan) error {
	var r reply
	plan.Format = planFormat
	err := json.NewEncoder(c.socket).Encode(plan)
	if err == nil {
		err = c.replies.Decode(&r)
	}
	switch {
	case err != nil:
		return fmt.Errorf("the filler has ended: %w", err)
	case r.Error != "" || r.Trouble != "":
		return errors.New(cmp.Or(r.Error, r.Trouble))
	}
	return nil
}

// Close starts the fill.
func (c *Client) Close() { _ = c.socket.Close() }

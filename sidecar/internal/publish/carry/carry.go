// Package carry uploads large content in the background, in pieces, for a later snapshot to name.
//
// A piece is a payload that holds only blobs, none of them a delta on another payload's. So it is of use by itself, to
// any later capture, whatever became of the save that wanted it. Until a snapshot names it, it is a spare. Spares are
// safe from the line's own pruning, but not from anyone else's: they hold only while the head still has their token.
package carry

import (
	"context"
	"slices"
	"sync"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Load is content to upload, in order.
type Load struct {
	Lots []Lot
	// Total is the size of the whole snapshot, which bounds the number of its pieces.
	Total int64
}

// Lot is one repository's share of a load.
type Lot struct {
	Repository string
	Scratch    *gitops.Scratch
	// Has reports whether the snapshot has an object without a piece.
	Has   func(gitops.ID) bool
	Blobs []gitstate.Object
	Files []Cargo
}

// Cargo is a file to upload.
type Cargo struct {
	content.Source
	Touches uint32
}

// Carried is what a file held when it was read for a load. It has no ID if it could not be read.
type Carried struct {
	Cargo
	content.Content
}

// Spare is a piece that no snapshot names yet.
type Spare struct {
	Payload snapshot.Payload
	Sent    journal.Sent
	// idle counts the loads since one had a use for it.
	idle int
}

// Hold is what has been uploaded under one token.
type Hold struct {
	Token  string
	Spares []Spare
}

// Options are a carrier's.
type Options struct {
	Keys    snapshot.Keys
	TempDir string
	MaxFile int64
	// Remember makes a hold outlast the process.
	Remember func(Hold)
}

// Carrier uploads one load at a time. It is safe for concurrent use.
type Carrier struct {
	options Options

	mu      sync.Mutex
	hold    Hold
	carried map[string]Carried
	// uploading are the pieces that may be in the store, and are no spares yet.
	uploading []string
	job       *Job
}

// New returns a carrier that starts with what an earlier one remembered.
func New(options Options, hold Hold) *Carrier {
	return &Carrier{options: options, hold: hold, carried: map[string]Carried{}}
}

// Hold returns the spares. Its token is empty if there can be none.
func (c *Carrier) Hold() Hold {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Hold{c.hold.Token, slices.Clone(c.hold.Spares)}
}

// Open returns the token that the head must have before a load starts.
func (c *Carrier) Open() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hold.Token == "" {
		c.hold.Token = snapshot.NewID()
	}
	return c.hold.Token
}

// Spares reports whether a payload is a spare, or on its way to be one.
func (c *Carrier) Spares(payload string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Contains(c.uploading, payload) || slices.ContainsFunc(c.hold.Spares, func(s Spare) bool { return s.Payload.ID == payload })
}

// Carried returns what a file last held.
func (c *Carrier) Carried(path string) (Carried, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	carried, found := c.carried[path]
	return carried, found
}

// Drop gives up the spares that unwanted selects.
func (c *Carrier) Drop(unwanted func(Spare) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.ContainsFunc(c.hold.Spares, unwanted) {
		c.hold.Spares = slices.DeleteFunc(c.hold.Spares, unwanted)
		c.options.Remember(c.hold)
	}
}

// Unheard returns, once, the failure of a load that ended while nobody was waiting for it.
func (c *Carrier) Unheard() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.job == nil || c.job.running() || c.job.heard.Swap(true) {
		return nil
	}
	return c.job.err
}

// Busy reports whether a load is under way.
func (c *Carrier) Busy() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.job != nil && c.job.running()
}

// Stop ends the load, if there is one. The spares stay.
func (c *Carrier) Stop() {
	c.mu.Lock()
	job := c.job
	c.mu.Unlock()
	if job != nil {
		job.abort()
		<-job.ended
	}
}

// Reset stops, and gives up all.
func (c *Carrier) Reset() {
	c.Stop()
	c.Drop(func(Spare) bool { return true })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hold.Token, c.job = "", nil
	clear(c.carried)
}

// Start uploads a load to a line whose head has the token. If the load that is under way includes what this one starts
// with, that goes on instead. Otherwise it gives way, once its piece is up.
func (c *Carrier) Start(line *snapshot.Line, load Load) *Job {
	const mostIdle = 3
	c.Drop(func(s Spare) bool { return s.idle >= mostIdle })
	c.mu.Lock()
	defer c.mu.Unlock()
	earlier := c.job
	if earlier != nil && earlier.running() && earlier.includes(load) {
		return earlier
	}
	for i := range c.hold.Spares {
		c.hold.Spares[i].idle++
	}
	ctx, abort := context.WithCancel(context.Background())
	reading, giveWay := context.WithCancel(ctx)
	job := &Job{carrier: c, line: line, load: load, giveWay: giveWay, abort: abort, ended: make(chan struct{})}
	c.job = job
	go func() {
		defer close(job.ended)
		defer abort()
		if earlier != nil {
			earlier.giveWay()
			defer context.AfterFunc(ctx, earlier.abort)()
			<-earlier.ended
		}
		job.err = job.run(ctx, reading)
	}()
	return job
}

// has reports whether a spare holds an object, and notes that it is of use.
func (c *Carrier) has(repository string, id gitops.ID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, s := range c.hold.Spares {
		if s.Sent.Repository == repository && gitops.IDSet(s.Sent.Objects).Has(id) {
			c.hold.Spares[i].idle = 0
			return true
		}
	}
	return false
}

func (c *Carrier) note(carried Carried) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.carried[carried.Path] = carried
}

// upload stores a piece, and makes it a spare.
func (c *Carrier) upload(ctx context.Context, line *snapshot.Line, p *piece) (err error) {
	id := p.spare.Payload.ID
	c.mu.Lock()
	c.uploading = append(c.uploading, id)
	c.mu.Unlock()
	p.spare.Sent.Version, err = line.PutPiece(ctx, p.spare.Payload, p.spool)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.uploading = slices.DeleteFunc(c.uploading, func(other string) bool { return other == id })
	if err == nil {
		c.hold.Spares = append(c.hold.Spares, p.spare)
		c.options.Remember(c.hold)
	}
	return err
}

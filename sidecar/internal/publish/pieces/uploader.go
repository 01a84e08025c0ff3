// Package pieces uploads large content in the background, in pieces, for a later snapshot to name.
//
// A piece is a payload that holds only blobs, none of them a delta on another payload's. So any later capture can use a piece,
// whatever became of the save that wanted it. Pieces that no snapshot names yet are
// safe from the line's own pruning, but not from anyone else's: they last only while the head still has their token.
package pieces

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

// Batch is content to upload, in order.
type Batch struct {
	Repositories []Repository
	// Total is the size of the whole snapshot, which bounds the number of its pieces.
	Total int64
}

// Repository is one repository's share of a batch.
type Repository struct {
	Key     string
	Scratch *gitops.Scratch
	// Has reports whether the snapshot has an object without a piece.
	Has   func(gitops.ID) bool
	Blobs []gitstate.Object
	Files []File
}

// File is a file to upload.
type File struct {
	content.File
	Touches uint32
}

// FileRead is what a file held when it was read for a batch. It has no ID if it could not be read.
type FileRead struct {
	File
	content.Content
}

// Unnamed is a piece that no snapshot names yet.
type Unnamed struct {
	Payload snapshot.Payload
	Sent    journal.Sent
	// idle counts the batches since one had a use for it.
	idle int
}

// Uploaded is what has been uploaded under one token.
type Uploaded struct {
	Token   string
	Unnamed []Unnamed
}

// Options are an uploader's.
type Options struct {
	Keys    snapshot.Keys
	TempDir string
	MaxFile int64
	// Remember makes what was uploaded outlast the process.
	Remember func(Uploaded)
}

// Uploader uploads one batch at a time. It is safe for concurrent use.
type Uploader struct {
	options Options

	mu       sync.Mutex
	uploaded Uploaded
	reads    map[string]FileRead
	// uploading are the pieces that may be in the store, and are no unnamed pieces yet.
	uploading []string
	job       *Job
}

// New returns an uploader that starts with what an earlier one remembered.
func New(options Options, uploaded Uploaded) *Uploader {
	return &Uploader{options: options, uploaded: uploaded, reads: map[string]FileRead{}}
}

// Uploaded returns the unnamed pieces. Its token is empty if there can be none.
func (c *Uploader) Uploaded() Uploaded {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Uploaded{c.uploaded.Token, slices.Clone(c.uploaded.Unnamed)}
}

// Open returns the token that the head must have before a batch starts.
func (c *Uploader) Open() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.uploaded.Token == "" {
		c.uploaded.Token = snapshot.NewID()
	}
	return c.uploaded.Token
}

// Protects reports whether a payload is an unnamed piece, or on its way to be one.
func (c *Uploader) Protects(payload string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Contains(c.uploading, payload) || slices.ContainsFunc(c.uploaded.Unnamed, func(s Unnamed) bool { return s.Payload.ID == payload })
}

// LastRead returns what a file last held.
func (c *Uploader) LastRead(path string) (FileRead, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	read, found := c.reads[path]
	return read, found
}

// Drop gives up the unnamed pieces that unwanted selects.
func (c *Uploader) Drop(unwanted func(Unnamed) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.ContainsFunc(c.uploaded.Unnamed, unwanted) {
		c.uploaded.Unnamed = slices.DeleteFunc(c.uploaded.Unnamed, unwanted)
		c.options.Remember(c.uploaded)
	}
}

// TakeError returns, once, the failure of a batch that ended while nobody was waiting for it.
func (c *Uploader) TakeError() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.job == nil || c.job.running() || c.job.reported.Swap(true) {
		return nil
	}
	return c.job.err
}

// Busy reports whether a batch is under way.
func (c *Uploader) Busy() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.job != nil && c.job.running()
}

// Stop ends the batch, if there is one. The unnamed pieces stay.
func (c *Uploader) Stop() {
	c.mu.Lock()
	job := c.job
	c.mu.Unlock()
	if job != nil {
		job.abort()
		<-job.ended
	}
}

// Reset stops, and gives up all.
func (c *Uploader) Reset() {
	c.Stop()
	c.Drop(func(Unnamed) bool { return true })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.uploaded.Token, c.job = "", nil
	clear(c.reads)
}

// Start uploads a batch to a line whose head has the token. If the batch that is under way includes what this one starts
// with, that goes on instead. Otherwise it gives way, once its piece is up.
func (c *Uploader) Start(line *snapshot.Line, batch Batch) *Job {
	const mostIdle = 3
	c.Drop(func(s Unnamed) bool { return s.idle >= mostIdle })
	c.mu.Lock()
	defer c.mu.Unlock()
	earlier := c.job
	if earlier != nil && earlier.running() && earlier.includes(batch) {
		return earlier
	}
	for i := range c.uploaded.Unnamed {
		c.uploaded.Unnamed[i].idle++
	}
	ctx, abort := context.WithCancel(context.Background())
	reading, giveWay := context.WithCancel(ctx)
	job := &Job{uploader: c, line: line, batch: batch, giveWay: giveWay, abort: abort, ended: make(chan struct{})}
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

// has reports whether an unnamed piece holds an object, and notes that it is of use.
func (c *Uploader) has(repository string, id gitops.ID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, s := range c.uploaded.Unnamed {
		if s.Sent.Repository == repository && gitops.IDSet(s.Sent.Objects).Has(id) {
			c.uploaded.Unnamed[i].idle = 0
			return true
		}
	}
	return false
}

func (c *Uploader) note(read FileRead) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reads[read.Path] = read
}

// upload stores a piece, and makes it an unnamed piece.
func (c *Uploader) upload(ctx context.Context, line *snapshot.Line, p *packedPiece) (err error) {
	id := p.unnamed.Payload.ID
	c.mu.Lock()
	c.uploading = append(c.uploading, id)
	c.mu.Unlock()
	p.unnamed.Sent.Version, err = line.PutPiece(ctx, p.unnamed.Payload, p.spool)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.uploading = slices.DeleteFunc(c.uploading, func(other string) bool { return other == id })
	if err == nil {
		c.uploaded.Unnamed = append(c.uploaded.Unnamed, p.unnamed)
		c.options.Remember(c.uploaded)
	}
	return err
}

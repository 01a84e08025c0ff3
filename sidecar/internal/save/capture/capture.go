package capture

import (
	"context"
	"math"
	"slices"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/publish/pieces"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/save/upstream"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Unlimited is the allowance under which nothing is left pending.
const Unlimited = math.MaxInt64

// Base is what a capture may build on.
type Base struct {
	// Chain are payloads that are in the store, and Sent is what they hold.
	Chain []snapshot.Payload
	Sent  []journal.Sent
	// Repositories are those of the snapshot that the chain is from.
	Repositories []snapshot.Repository
}

// Request says what kind of capture to make.
type Request struct {
	Base
	// ID names the payload.
	ID string
	// Unnamed are pieces that the capture may add to its chain. LastRead says which files they hold, and may be nil.
	Unnamed  []pieces.Unnamed
	LastRead func(path string) (pieces.FileRead, bool)
	// Allowance is about how many bytes the payload may hold besides commits and edits. The rest is left pending.
	Allowance int64
	Patience  upstream.Patience
	// Full takes all that the operator's limits allow, whatever the budget.
	Full bool
	// KeepChain forbids compaction.
	KeepChain bool

	// strict means that the commits and the edits have turned out to be large, and get no more room than other files.
	strict bool
}

// Capture is the state of the roots, ready to be stored. It needs nothing more of the disk, and must be closed.
type Capture struct {
	Content snapshot.Content
	// Work is a fingerprint of the tracked files and the Git state.
	Work string
	// Chain is what it builds on. Sent is what that holds, and then what Payload does, which has no version yet.
	Chain []snapshot.Payload
	Sent  []journal.Sent
	// Spool is nil if the chain holds all of the capture.
	Payload snapshot.Payload
	Spool   *snapshot.Spool
	// Pending means that the snapshot lacks something that is yet to be uploaded. Batch is the most precious of that, or
	// else what a compaction is waiting for. It is nil if there is nothing to upload.
	Pending bool
	Batch   *pieces.Batch
	// Unversioned means that a file is left out, and no earlier version of it is known.
	Unversioned bool
	// Writing counts the files that were open for writing, and so are still dirty.
	Writing  int
	Warnings []string

	parts   Stored
	writers Writers
	// objects counts those in the payload. Compacted means that it repeats some of a longer chain's.
	objects   int
	compacted bool
}

// PendingBytes returns the size of what is yet to be uploaded.
func (c *Capture) PendingBytes() (bytes int64) {
	for _, total := range c.Content.Skipped.Totals {
		if total.Reason == api.ReasonPending {
			bytes += total.Bytes
		}
	}
	return bytes
}

// Close frees the payload.
func (c *Capture) Close() {
	if c.Spool != nil {
		_ = c.Spool.Close() // it has no name, and was only read
	}
}

// repoCapture is one repository's share of a capture.
type repoCapture struct {
	// repository has only as much of the Git state as goes in.
	repository
	answer upstream.Answer
	// truncated means that the indexes, and maybe the newest commits, do not.
	truncated bool
	lfs       lfsShare
	skips     []api.Skip
	warnings  []string
}

// Capture reads what has changed, as far as the budget allows. It may fail with [ErrAgain] or [Waiting].
func (c *Capturer) Capture(ctx context.Context, req Request) (*Capture, error) {
	capture, err := c.captureSmall(ctx, req)
	if err == nil {
		clear(c.troubles)
		c.races = 0
	}
	return capture, c.judge(ctx, err)
}

// captureSmall captures once more if the commits and the edits alone would make a long upload. How small their deltas are
// shows only when they have been packed.
func (c *Capturer) captureSmall(ctx context.Context, req Request) (*Capture, error) {
	// A history of small objects has no content to send ahead. Pieces hold no deltas, so they may take far more.
	const smallObject, worstGrowth = 1 << 10, 8
	lenient, err := c.capture(ctx, req)
	if err != nil || lenient.compacted || lenient.Payload.Size-2*smallBulk <= req.Allowance || lenient.Payload.Size/int64(1+lenient.objects) < smallObject {
		return lenient, err
	}
	lenient.Close()
	tight := req
	tight.strict, tight.Allowance = true, max(req.Allowance, smallBulk)
	strict, err := c.capture(ctx, tight)
	if err != nil || strict.PendingBytes()-lenient.PendingBytes() <= worstGrowth*lenient.Payload.Size {
		return strict, err
	}
	strict.Close()
	return c.capture(ctx, req)
}

func (c *Capturer) capture(ctx context.Context, req Request) (*Capture, error) {
	if err := c.survey(ctx); err != nil {
		return nil, err
	}
	fault.Point("capture.surveyed")
	shares, chain, err := c.consult(ctx, req)
	if err != nil {
		return nil, err
	}
	defer c.keepFolders(shares)
	blobs, err := c.fit(ctx, req, shares, chain)
	if err != nil {
		return nil, err
	}
	draft, err := c.newCandidate(ctx, req, shares, chain)
	if err != nil {
		return nil, err
	}
	defer func() { draft.close() }()
	batch := draft.batch(blobs)
	pending := batch != nil
	if !pending && !req.KeepChain {
		if draft, batch, err = c.compact(ctx, req, draft); err != nil {
			return nil, err
		}
	}
	fault.Point("capture.read")
	c.keepFolders(shares)
	capture := &Capture{Work: c.work(), Pending: pending, Batch: batch, writers: c.writers, Writing: c.writing(shares)}
	capture.compacted = len(draft.chain) < len(chain)
	if err := c.describe(ctx, draft, capture); err != nil {
		return nil, err
	}
	if err := c.write(ctx, req.ID, draft, capture); err != nil {
		return nil, err
	}
	return capture, nil
}

// keepFolders keeps what a capture learned about the files, even one that failed.
func (c *Capturer) keepFolders(shares []*repoCapture) {
	for i, s := range shares {
		c.repositories[i].parts, c.repositories[i].storage = s.parts, s.storage
	}
}

func sharesOf(repositories []*repository) []*repoCapture {
	shares := make([]*repoCapture, len(repositories))
	for i, r := range repositories {
		shares[i] = &repoCapture{repository: *r}
		shares[i].parts = slices.Clone(r.parts)
	}
	return shares
}

// checkouts returns the states of the repository's Git directories. It has none without Git.
func (r *repository) checkouts() []*gitstate.Checkout {
	if r.git == nil {
		return nil
	}
	return r.git.Checkouts
}

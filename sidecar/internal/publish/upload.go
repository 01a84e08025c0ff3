package publish

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/publish/pieces"
	"github.com/tuck/tuck/sidecar/internal/save/capture"
	"github.com/tuck/tuck/sidecar/internal/scan/track"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// Upload is a capture that waits to be stored.
type Upload struct {
	*capture.Capture
	Terms
	// Position is where the tracker stood when the capture was made. The receipt hands it back.
	Position track.Position
	// Receipt is set once the upload has been stored.
	Receipt Receipt

	// id names the snapshot and its payload, and packs names the copy of that payload in the state directory.
	id, packs string
	time      time.Time
	// file, if not empty, is the upload's record in [Options.WaitingDir].
	file string
	// ended means that the upload has left the queue, and failure says why if it was not stored.
	ended   bool
	failure error
}

// Terms say how an upload is to be treated.
type Terms struct {
	// Checkpoint means that no request need be made if nothing has changed.
	Checkpoint bool
	// Keep means that the upload stays in the queue when the store fails, because no later capture can stand in for it.
	Keep   bool
	Labels []Label
	// Interim is the snapshot, from an earlier round of the same save, that this one replaces.
	Interim string
	// TimeLimit, if not 0, is how long the upload may take before it is given up.
	TimeLimit time.Duration
	// Listed means that the store was listed just before the capture.
	Listed bool
}

// Receipt says that a snapshot holds a capture.
type Receipt struct {
	api.Saved
	// Work is a fingerprint of the tracked files and the Git state.
	Work string
	// Position and Writing are the upload's. Pending means that the snapshot is an interim one.
	Position track.Position
	Writing  int
	Pending  bool
	// Job, if not nil, is uploading the pieces that the next round needs.
	Job *pieces.Job
}

// CaptureRequest returns a request for a snapshot with this ID, and with all that the capture can build on. It needs no lock.
func (p *Publisher) CaptureRequest(id string) capture.Request {
	// A piece joins the base before it leaves the uploader, so read in this order it is in one of the two.
	unnamed := p.pieces.Uploaded().Unnamed
	base, _ := p.queue.nextBase()
	return capture.Request{Base: base, ID: id, Unnamed: unnamed, LastRead: p.pieces.LastRead}
}

// HasBase reports whether the store has been seen. Until then a capture builds on nothing. It needs no lock.
func (p *Publisher) HasBase() bool {
	_, known := p.queue.nextBase()
	return known
}

// Enqueue adds the capture that a request gave, at a time, to those that wait. It needs no lock.
func (p *Publisher) Enqueue(u *Upload, request capture.Request, at time.Time) {
	u.id, u.packs, u.time = request.ID, request.ID, at.UTC()
	if u.Keep {
		p.keepOnDisk(u)
	}
	p.queue.add(u)
}

// Drop gives an upload up, unless it has been stored.
func (p *Publisher) Drop(u *Upload) { p.queue.drop(u, ErrDropped) }

// Trim gives up the oldest uploads that do not fit in so many bytes.
func (p *Publisher) Trim(room int64) { p.queue.trim(room) }

// TurnsWaiting reports whether the start or the end of a turn has yet to be stored. It needs no lock.
func (p *Publisher) TurnsWaiting() bool {
	return slices.ContainsFunc(p.queue.waiting(), func(u *Upload) bool { return u.Keep })
}

// Needs reports whether a later capture may build on a payload. It needs no lock.
func (p *Publisher) Needs(payload string) bool {
	return p.queue.needs(payload) || p.pieces.Protects(payload)
}

// Pieces returns what uploads the pieces. It needs no lock.
func (p *Publisher) Pieces() *pieces.Uploader { return p.pieces }

// rename readies an upload for another try. What was stored under its old name may be being deleted.
func (u *Upload) rename() {
	id := snapshot.NewID()
	for i := range u.Sent {
		if u.Sent[i].Payload == u.id {
			u.Sent[i].Payload = id
		}
	}
	u.id, u.Payload.ID = id, id
}

// LostRace reports whether a step failed only because the head was rewritten, or the state directory was deleted, while it ran.
func LostRace(err error) bool {
	return api.CodeOf(err) == api.CodeFailed && !errors.Is(err, syscall.ENOSPC) &&
		(errors.Is(err, store.ErrConflict) || errors.Is(err, store.ErrNotFound) || errors.Is(err, fs.ErrNotExist))
}

// Tries bounds how often a step starts again after losing a race.
const Tries = 64

// untilWon makes an attempt again for as long as it loses a race.
func untilWon(ctx context.Context, attempt func() error) (err error) {
	for range Tries {
		if err = attempt(); ctx.Err() != nil || !LostRace(err) {
			break
		}
	}
	return err
}

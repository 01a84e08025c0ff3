package publish

import (
	"errors"
	"slices"
	"sync"

	"github.com/tuck/tuck/sidecar/internal/save/capture"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// ErrDropped is the failure of an upload that can no longer be stored.
var ErrDropped = errors.New("the state that was captured could not be stored in time, and was given up for a later one")

// queue holds the uploads that wait to be stored, oldest first, and the base for the next. It is safe for concurrent
// use, but only whoever has the store lock may drop an upload.
type queue struct {
	mu      sync.Mutex
	uploads []*Upload
	// base is nil until the store has been seen.
	base *capture.Base
}

func (q *queue) setBase(base *capture.Base) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.base = base
}

func (q *queue) nextBase() (base capture.Base, known bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.base == nil {
		return base, false
	}
	return *q.base, true
}

// needs reports whether the base or an upload has a payload.
func (q *queue) needs(payload string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	is := func(p snapshot.Payload) bool { return p.ID == payload }
	return slices.ContainsFunc(q.uploads, func(u *Upload) bool { return u.packs == payload || slices.ContainsFunc(u.Chain, is) }) ||
		q.base != nil && slices.ContainsFunc(q.base.Chain, is)
}

func (q *queue) add(u *Upload) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.uploads = append(q.uploads, u)
}

func (q *queue) waiting() []*Upload {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clone(q.uploads)
}

// drop ends an upload, with a failure unless it was stored. It does nothing if the upload has ended.
func (q *queue) drop(u *Upload, failure error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.uploads, u); i >= 0 {
		q.uploads, u.ended, u.failure = slices.Delete(q.uploads, i, i+1), true, failure
		u.Close()
		u.removeFiles()
	}
}

// trim drops the uploads that do not fit in so many bytes. The newer ones get the room first.
func (q *queue) trim(room int64) {
	const leastSize = 32 << 10 // each also takes memory, and requests
	for _, u := range slices.Backward(q.waiting()) {
		if size := max(u.Payload.Size, leastSize); size <= room {
			room -= size
		} else {
			q.drop(u, ErrDropped)
		}
	}
}

package session

import (
	"errors"
	"slices"
	"sync"

	"github.com/tuck/tuck/sidecar/internal/save/capture"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// errDropped is the failure of a draft that can no longer be stored.
var errDropped = errors.New("the state that was captured could not be stored in time, and was given up for a later one")

// queue holds the drafts that wait to be stored, oldest first, and the base for the next. It is safe for concurrent
// use, but only whoever has the store lock may drop a draft.
type queue struct {
	mu     sync.Mutex
	drafts []*draft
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

// needs reports whether the base or a draft has a payload.
func (q *queue) needs(payload string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	is := func(p snapshot.Payload) bool { return p.ID == payload }
	return slices.ContainsFunc(q.drafts, func(d *draft) bool { return d.packs == payload || slices.ContainsFunc(d.Chain, is) }) ||
		q.base != nil && slices.ContainsFunc(q.base.Chain, is)
}

func (q *queue) add(d *draft) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.drafts = append(q.drafts, d)
}

func (q *queue) waiting() []*draft {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clone(q.drafts)
}

// drop ends a draft, with a failure unless it was stored. It does nothing if the draft has ended.
func (q *queue) drop(d *draft, failure error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.drafts, d); i >= 0 {
		q.drafts, d.ended, d.failure = slices.Delete(q.drafts, i, i+1), true, failure
		d.Close()
	}
}

// trim drops the drafts that do not fit in so many bytes. The newer ones have the first claim.
func (q *queue) trim(room int64) {
	const leastSize = 32 << 10 // each also takes memory, and requests
	for _, d := range slices.Backward(q.waiting()) {
		if size := max(d.Payload.Size, leastSize); size <= room {
			room -= size
		} else {
			q.drop(d, errDropped)
		}
	}
}

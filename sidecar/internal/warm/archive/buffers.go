package archive

import (
	"context"
	"sync"
)

// bufferSize holds any piece, compressed or not.
const bufferSize = MaxPiece + 64<<10

// buffers lends a fixed number of buffers, which bounds both the work in flight and its memory. Only the pages that
// have been used take memory, so the buffer that came back last is lent first.
type buffers struct {
	turns chan struct{}
	mu    sync.Mutex
	free  [][]byte
}

func newBuffers(count int) *buffers { return &buffers{turns: make(chan struct{}, count)} }

// with waits for a buffer, and lends it empty to use.
func (b *buffers) with(ctx context.Context, use func(buffer []byte) error) error {
	select {
	case b.turns <- struct{}{}:
		defer func() { <-b.turns }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var buffer []byte
	b.mu.Lock()
	if last := len(b.free) - 1; last >= 0 {
		buffer, b.free = b.free[last], b.free[:last]
	}
	b.mu.Unlock()
	if buffer == nil {
		buffer = make([]byte, 0, bufferSize)
	}
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.free = append(b.free, buffer)
	}()
	return use(buffer)
}

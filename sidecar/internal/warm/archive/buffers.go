package archive

import "context"

// bufferSize holds any piece, as records or as it is stored.
const bufferSize = maxWeight + 64<<10

// buffers lends a fixed number of buffers, which bounds both the work in flight and its memory. Only the pages that
// have been used take memory.
type buffers chan []byte

func newBuffers(count int) buffers {
	b := make(buffers, count)
	for range count {
		b <- nil
	}
	return b
}

// with waits for a buffer, and lends it empty to use.
func (b buffers) with(ctx context.Context, use func(buffer []byte) error) error {
	select {
	case buffer := <-b:
		if buffer == nil {
			buffer = make([]byte, 0, bufferSize)
		}
		defer func() { b <- buffer }()
		if ctx.Err() == nil {
			return use(buffer)
		}
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

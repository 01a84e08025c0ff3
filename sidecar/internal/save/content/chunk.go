package content

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
)

// A file of at least ChunkAbove bytes is cut where its content says, so that an edit changes only the chunks around it.
// The largest chunk keeps an append's upload under 1 MiB.
const (
	ChunkAbove    = 8 << 20
	smallestChunk = 256 << 10
	largestChunk  = 768 << 10
	// cutBits makes a cut come 128 KiB past the smallest size, on average.
	cutBits = 17
)

// gear is the rolling hash's value for each byte. Other values would cut elsewhere, which costs an upload.
var gear = func() (table [256]uint64) {
	source := rand.NewPCG(1, 2)
	for i := range table {
		table[i] = source.Uint64()
	}
	return table
}()

// cut returns the length of the first chunk of data, which is largestChunk long unless it ends the file.
func cut(data []byte) int {
	var hash uint64
	for i := smallestChunk; i < len(data); i++ {
		hash = hash<<1 + gear[data[i]]
		if hash>>(64-cutBits) == 0 {
			return i + 1
		}
	}
	return len(data)
}

// ChunkTree returns the tree that holds a file's chunks.
func ChunkTree(chunks []gitops.ID) []byte {
	entries := make([]gitops.TreeEntry, len(chunks))
	for i, id := range chunks {
		entries[i] = gitops.TreeEntry{Name: fmt.Sprintf("%08d", i), Mode: gitops.ModeFile, ID: id}
	}
	return gitops.EncodeTree(entries)
}

// ReadChunks is Read for a file that is to be chunked whatever its size.
func (r *Reader) ReadChunks(ctx context.Context, format gitops.Format, source File, sink Sink) (Content, error) {
	return r.with(source, func(file opened, _ tree.Status) (Content, error) { return r.readChunks(ctx, format, file, sink) })
}

func (r *Reader) readChunks(ctx context.Context, format gitops.Format, file opened, sink Sink) (Content, error) {
	r.buffer.Reset()
	r.buffer.Grow(largestChunk)
	window := r.buffer.AvailableBuffer()[:largestChunk]
	var chunks []gitops.ID
	var dataBytes, newBytes, newWeight int64
	// hole is the chunk that a window of zeros starts with, once one has been read.
	var hole gitops.ID
	var holeLength int64
	for offset, filled := int64(0), 0; offset < file.Size(); {
		if err := context.Cause(ctx); err != nil {
			return Content{}, err
		}
		inHole := file.holeAt(offset)
		if inHole && hole != "" {
			chunks, offset, filled = append(chunks, hole), offset+holeLength, 0
			continue
		}
		read, err := file.ReadAt(window[filled:], offset+int64(filled))
		if err != nil && !errors.Is(err, io.EOF) {
			return Content{}, unreadable(err)
		}
		filled += read
		if filled == 0 {
			break // it has shrunk
		}
		chunk := window[:cut(window[:filled])]
		id, length := format.Sum(gitops.Blob, chunk), int64(len(chunk))
		weight, err := sink(id, chunk, true)
		if err != nil {
			return Content{}, err
		}
		if inHole && filled == largestChunk && !slices.ContainsFunc(window, func(b byte) bool { return b != 0 }) {
			hole, holeLength = id, length
		} else if dataBytes += length; weight > 0 {
			newBytes, newWeight = newBytes+length, newWeight+weight
		}
		chunks, offset, filled = append(chunks, id), offset+length, copy(window, window[length:filled])
	}
	c := Content{ID: format.Sum(gitops.Tree, ChunkTree(chunks)), Form: Chunked, Details: &Details{Chunks: chunks}}
	if newBytes > 0 {
		c.Weight = int64(float64(dataBytes) * float64(newWeight) / float64(newBytes))
	}
	return c, nil
}

// holeAt reports whether the file has no data in the whole window that starts at an offset.
func (o opened) holeAt(offset int64) bool {
	if o.file == nil || offset+largestChunk > o.Size() {
		return false
	}
	data, err := unix.Seek(int(o.file.Fd()), offset, unix.SEEK_DATA)
	return errors.Is(err, unix.ENXIO) || err == nil && data >= offset+largestChunk
}

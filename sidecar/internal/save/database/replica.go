package database

import (
	"context"
	"errors"
	"hash/maphash"
	"io"
	"os"
)

const (
	// blockSize is the unit in which the replica is compared with its source.
	blockSize = 16 << 10
	// stride is how much is read between two looks at the writer.
	stride = 16 * blockSize
)

// A replica is a file that is made equal to another again and again. It writes only the blocks that differ, so a later
// pass is as quick as reading, and fits between two of a busy writer's transactions.
type replica struct {
	source, target *os.File
	seed           maphash.Seed
	// sums holds a hash of each block of the target, or zero if that is not known.
	sums []uint64
	// next is the stride at which the last pass stopped. The next begins there, so that no part is left ever staler.
	next   int64
	buffer []byte
}

func newReplica(source, target *os.File) *replica {
	return &replica{source: source, target: target, seed: maphash.MakeSeed(), buffer: make([]byte, stride)}
}

// pass reads all of the source, unless check fails, which it asks after each stride.
func (r *replica) pass(ctx context.Context, check func() error) error {
	size := statusOf(r.source).size
	if err := r.resize(size); err != nil {
		return err
	}
	strides := (size + stride - 1) / stride
	for range strides {
		r.next = (r.next + 1) % strides
		offset := r.next * stride
		data, err := r.read(offset, min(stride, size-offset))
		if err != nil {
			return err
		}
		if err := r.update(offset, data); err != nil {
			return err
		}
		if err := errors.Join(context.Cause(ctx), check()); err != nil {
			return err
		}
	}
	return nil
}

// read returns less if the source has shrunk. The bytes are valid until the next read.
func (r *replica) read(offset, length int64) ([]byte, error) {
	n, err := r.source.ReadAt(r.buffer[:length], offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return r.buffer[:n], err
}

// update writes each run of blocks that differ.
func (r *replica) update(offset int64, data []byte) error {
	from := 0
	for at := 0; at < len(data); at += blockSize {
		end := min(at+blockSize, len(data))
		known, sum := &r.sums[(offset+int64(at))/blockSize], maphash.Bytes(r.seed, data[at:end])
		if *known == sum {
			if _, err := r.target.WriteAt(data[from:at], offset+int64(from)); err != nil {
				return err
			}
			from = end
		}
		*known = sum
	}
	_, err := r.target.WriteAt(data[from:], offset+int64(from))
	return err
}

// put writes a page that did not come from a pass.
func (r *replica) put(number uint32, page []byte) error {
	size := int64(len(page))
	offset := int64(number-1) * size
	for block := offset / blockSize; block*blockSize < offset+size && block < int64(len(r.sums)); block++ {
		r.sums[block] = 0
	}
	_, err := r.target.WriteAt(page, offset)
	return err
}

func (r *replica) resize(size int64) error {
	was := statusOf(r.target).size
	if was != size {
		r.sums = r.sums[:min(int64(len(r.sums)), min(was, size)/blockSize)]
		if err := r.target.Truncate(size); err != nil {
			return err
		}
	}
	r.sums = append(r.sums, make([]uint64, (size+blockSize-1)/blockSize-int64(len(r.sums)))...)
	return nil
}

package write

import (
	"bytes"
	"os"
)

// sparse writes to an empty file, and leaves a hole for each block that is all zeros.
type sparse struct {
	file *os.File
	// size is what was taken, and written is where the last data ends.
	size, written int64
}

const block = 4096

var zeros [block]byte

func (s *sparse) Write(p []byte) (int, error) {
	// Data is p[start:end], up to a piece that lies within one block and is zero. Zeros need no writing in a new file.
	for start, end := 0, 0; start < len(p); start = end {
		next := end
		for ; end < len(p); end = next {
			next = min(len(p), end+block-int((s.size+int64(end))%block))
			if bytes.Equal(p[end:next], zeros[:next-end]) {
				break
			}
		}
		if end > start {
			if n, err := s.file.WriteAt(p[start:end], s.size+int64(start)); err != nil {
				return start + n, err
			}
			s.written = s.size + int64(end)
		}
		end = next
	}
	s.size += int64(len(p))
	return len(p), nil
}

// Skip takes zeros without their bytes.
func (s *sparse) Skip(zeros int64) { s.size += zeros }

func (s *sparse) finish() error {
	if s.written < s.size {
		return s.file.Truncate(s.size)
	}
	return nil
}

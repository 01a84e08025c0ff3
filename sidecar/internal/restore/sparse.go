package restore

import (
	"io"
	"os"
	"slices"
)

// WriteSparse has fill write an empty file, and leaves holes where it writes zeros.
func WriteSparse(f *os.File, fill func(io.Writer) error) error {
	out := &sparse{file: f}
	if err := fill(out); err != nil {
		return err
	}
	return out.finish()
}

// sparse writes to a file, and leaves holes where whole writes are zero.
type sparse struct {
	file *os.File
	size int64
	hole bool
}

func (s *sparse) Write(p []byte) (int, error) {
	const block = 4096
	s.hole = len(p) >= block && !slices.ContainsFunc(p, func(b byte) bool { return b != 0 })
	if !s.hole {
		if n, err := s.file.WriteAt(p, s.size); err != nil {
			return n, err
		}
	}
	s.size += int64(len(p))
	return len(p), nil
}

func (s *sparse) finish() error {
	if s.hole {
		return s.file.Truncate(s.size)
	}
	return nil
}

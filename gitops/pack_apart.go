package gitops

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// PackApart copies objects into a pack that is not part of the repository, for another to take. It returns the pack's
// file and its index, which last until the next call.
func (s *Scratch) PackApart(ctx context.Context, objects []Named) (files []string, err error) {
	dir := filepath.Join(s.Dir, "apart")
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o777)); err != nil || len(objects) == 0 {
		return nil, err
	}
	c := s.git("pack-objects", "-q", "--delta-base-offset", "--window-memory=64m", filepath.Join(dir, "pack"))
	c.stdin, c.settings = strings.NewReader(objectList(objects)), frugal
	out, err := c.output(ctx)
	for name := range strings.FieldsSeq(out) {
		files = append(files, filepath.Join(dir, "pack-"+name+".pack"), filepath.Join(dir, "pack-"+name+".idx"))
	}
	return files, err
}

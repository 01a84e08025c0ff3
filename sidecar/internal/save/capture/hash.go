package capture

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
)

// inParallel calls do for each number up to count, in order, and gives each goroutine a reader of its own.
func (c *Capturer) inParallel(ctx context.Context, count int, do func(i int, reader *content.Reader) error) error {
	const mostReaders = 4
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(count, runtime.GOMAXPROCS(0), mostReaders) {
		group.Go(func() error {
			reader := content.Reader{TempDir: c.options.TempDir, MaxFile: c.options.Limits.File}
			for i := int(next.Add(1) - 1); i < count; i = int(next.Add(1) - 1) {
				if err := errors.Join(do(i, &reader), context.Cause(ctx)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// hash works out the blobs that some of a part's files would be. One that is as the index has it takes no room in the
// budget, and need not be read again.
func (c *Capturer) hash(ctx context.Context, r *repository, p part, files []folder.File) (*folder.Folder, error) {
	if len(files) == 0 {
		return p.folder, nil
	}
	var usesLFS bool
	if r.git != nil {
		_, err := os.Lstat(filepath.Join(r.anchor.Path, gitops.LFSObjects))
		usesLFS = err == nil
	}
	format, advance := r.scratch.Format, progress.Step(ctx, api.Progress{Step: "compare with the index", Total: int64(len(files))})
	err := c.inParallel(ctx, len(files), func(i int, reader *content.Reader) error {
		defer advance(1)
		f := &files[i]
		source := f.Source()
		hashed, pointer, err := reader.Hash(ctx, format, source, usesLFS)
		hashed.Weight, f.Compared = f.Weight, true
		switch {
		case err != nil: // the capture's own read meets it too
			return nil
		case f.Index != nil && hashed.ID == f.Index.ID:
		case f.Index != nil && usesLFS && format.Sum(gitops.Blob, pointer.Encode()) == f.Index.ID && pointer.In(r.anchor.Path):
			hashed.ID, hashed.Form, hashed.Details = f.Index.ID, content.InLFS, &content.Details{Status: hashed.More().Status, Pointer: pointer}
		case f.Entry.Size >= content.ChunkAbove || source.Secrets != content.NoSecrets: // it is stored as another object
			return nil
		}
		f.Content, f.Origin, f.Free = hashed, folder.Hashed, false
		if hashed.Form == content.InLFS { // there is nothing to stage
			f.Origin = folder.Read
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for i := range files {
		f := &files[i]
		f.Free = f.Free || (f.Head == nil || f.Head.ID != f.ID) && r.git.Holds(f.ID)
	}
	return p.folder.With(files), nil
}

// withoutLostLFS forgets the content of the files that were left to LFS objects which have gone.
func withoutLostLFS(f *folder.Folder, commonDir string) *folder.Folder {
	files := slices.DeleteFunc(f.Select(folder.InLFS), func(file folder.File) bool { return file.Details.Pointer.In(commonDir) })
	for i := range files {
		files[i].Content, files[i].Compared, files[i].Origin, files[i].Free = content.Content{}, false, folder.Read, false
	}
	return f.With(files)
}

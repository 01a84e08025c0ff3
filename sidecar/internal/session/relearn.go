package session

import (
	"context"
	"path/filepath"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// relearn reads from the last snapshot what a lost journal knew, so that a file which is left out now keeps its last
// version. It reports whether it has learned anything, and fails only if the store does. The caller has the publisher's lock.
func (s *Session) relearn(ctx context.Context) (learned bool, err error) {
	line, m, unjournaled := s.Publisher.Base()
	if m == nil || !unjournaled && !s.dir.journalLost.Load() {
		return false, nil
	}
	update, err := s.readVersions(ctx, mirror.Snapshot{Line: line, Manifest: m})
	if err == nil {
		err = s.dir.journal.Record(update)
	}
	if ctx.Err() != nil || store.Failed(err) {
		return false, err
	}
	s.dir.journalLost.Store(false)
	if err != nil {
		s.Publisher.Relearned(nil)
		s.outcomes.notify("the journal was lost, so only older snapshots have earlier versions of what is left out: " + err.Error())
		return false, nil
	}
	s.Publisher.Relearned(update.Sent)
	return true, s.Disk.with(ctx, func() error { s.Disk.capturer.ForgetVersions(); return nil })
}

func (s *Session) readVersions(ctx context.Context, source mirror.Snapshot) (update journal.Update, err error) {
	m, err := s.mirrors.Open(ctx, source, nil)
	if err != nil {
		return update, err
	}
	update.Sent = mirror.SentIn[journal.Sent](m)
	for _, part := range m.Worktrees() {
		path := s.options.places().Path(m.Manifest, part.At)
		if path == "" {
			continue
		}
		rows, err := versionsIn(ctx, part, path)
		if err != nil {
			return update, err
		}
		update.Files = append(update.Files, rows...)
	}
	return update, nil
}

// versionsIn returns a row for each file that differs from HEAD, and for each directory that is saved as one. The rows
// vouch for no status.
func versionsIn(ctx context.Context, part *mirror.Part, path string) (rows []journal.File, err error) {
	top, err := part.Load(ctx, nil)
	if err != nil {
		return nil, err
	}
	sizes, err := sizesIn(ctx, part.Repo.Scratch, top)
	if err != nil {
		return nil, err
	}
	top.Walk("", func(rel string, e *mirror.Entry) {
		if e.Mtime != nil && e.Form != snapshot.LFS {
			rows = append(rows, journal.File{Path: filepath.Join(path, rel), Object: string(e.ID), Form: string(e.Form), Size: sizes[e.ID], Mtime: *e.Mtime})
		}
		names := make([]string, len(e.Children))
		for i, child := range e.Children {
			names[i] = child.Name
		}
		if _, whole := exclude.Whole(filepath.Join(path, rel), names); whole && e.IsDir() && e.ID != "" {
			encoded := folder.Encoded{Tree: e.ID, Notes: e.Notes}
			e.Walk("", func(_ string, inner *mirror.Entry) {
				encoded.Entries, encoded.Bytes = encoded.Entries+1, encoded.Bytes+sizes[inner.ID]
			})
			rows = append(rows, folder.WholeRow(filepath.Join(path, rel), encoded, 0))
		}
	})
	return rows, nil
}

// sizesIn returns the size of each link, and of each file that differs from HEAD, by its object.
func sizesIn(ctx context.Context, scratch *gitops.Scratch, top *mirror.Entry) (sizes map[gitops.ID]int64, err error) {
	objects, err := scratch.Reader(ctx)
	if err != nil {
		return nil, err
	}
	defer objects.Close()
	var files []*mirror.Entry
	top.Walk("", func(_ string, e *mirror.Entry) {
		if !e.IsDir() && e.ID != "" && (e.Mtime != nil || e.Kind != 0) {
			files = append(files, e)
		}
	})
	sizes = map[gitops.ID]int64{}
	var names []string
	var owners []gitops.ID
	for _, e := range files {
		if _, asked := sizes[e.ID]; asked {
			continue
		}
		blobs := []gitops.TreeEntry{{ID: e.ID}}
		sizes[e.ID] = 0
		if e.Form == snapshot.Chunks {
			if blobs, err = objects.Tree(e.ID); err != nil {
				return nil, err
			}
		}
		for _, blob := range blobs {
			names, owners = append(names, blob.ID.String()), append(owners, e.ID)
		}
	}
	infos, err := scratch.Inspect(ctx, names)
	for i, info := range infos {
		sizes[owners[i]] += info.Size
	}
	return sizes, err
}

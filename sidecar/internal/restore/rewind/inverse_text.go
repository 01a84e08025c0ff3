package rewind

import (
	"bytes"
	"context"
	"crypto/sha256"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/tuck/tuck/sidecar/internal/mirror"
)

// largestText bounds the files that are merged, since Git holds all three versions in memory.
const largestText = 64 << 20

// mergeFile merges a regular file that the turn changed, and that has changed again since.
func (m *inverse) mergeFile(ctx context.Context, v versions) (n *mirror.Node, clean bool, err error) {
	n, clean, err = m.mergeContent(ctx, v.start, v.end, v.ours)
	if !clean || err != nil {
		return v.ours, false, err
	}
	entry := *n.Entry
	entry.Perm = pick(v.start.Perm, v.end.Perm, v.ours.Perm)
	if n = (&mirror.Node{Entry: &entry, Part: n.Part, Rel: n.Rel}); same(n, v.ours) {
		return v.ours, true, nil
	}
	if v.gitDir == "" {
		m.Merged = append(m.Merged, v.path)
	}
	return n, true, nil
}

// mergeContent returns a node with the merged bytes. Snapshots may hold the same bytes in different forms.
func (m *inverse) mergeContent(ctx context.Context, start, end, ours *mirror.Node) (n *mirror.Node, clean bool, err error) {
	switch {
	case start.ID == end.ID, ours.ID == start.ID:
		return ours, true, nil
	case ours.ID == end.ID:
		return start, true, nil
	}
	dir, err := os.MkdirTemp(m.temp, "merge")
	if err != nil {
		return nil, false, err
	}
	defer os.RemoveAll(dir)
	var files [3]string
	var sums [3][sha256.Size]byte
	for i, version := range []*mirror.Node{start, end, ours} {
		data := boundedBuffer{room: largestText}
		if err = version.Part.Repo.FetchPromised(ctx); err == nil {
			err = m.result.Copy(ctx, &mirror.Node{Entry: version.Entry, Part: withRoom(version.Part)}, &data)
		}
		if err != nil { // it is too large, or in LFS
			return nil, false, mirror.Fatal(ctx, err)
		}
		files[i], sums[i] = filepath.Join(dir, strconv.Itoa(i)), sha256.Sum256(data.data)
		if err := os.WriteFile(files[i], data.data, 0o600); err != nil {
			return nil, false, err
		}
	}
	switch {
	case sums[0] == sums[1], sums[2] == sums[0]:
		return ours, true, nil
	case sums[2] == sums[1]:
		return start, true, nil
	}
	scratch := ours.Part.Repo.Scratch
	if clean, err := scratch.MergeFiles(ctx, files[2], files[1], files[0]); !clean {
		return nil, false, err
	}
	entry := *ours.Entry
	entry.Form, entry.Converted = "", false
	if entry.Mtime != nil {
		entry.Mtime = new(time.Now().UnixNano())
	}
	entry.ID, err = scratch.AddFile(ctx, files[2])
	return &mirror.Node{Entry: &entry, Part: withRoom(ours.Part), Rel: ours.Rel}, err == nil, err
}

// withRoom returns a copy of a part for reading one file, which does not count against the bytes that the part claims.
func withRoom(p *mirror.Part) *mirror.Part {
	copied := *p
	copied.Bytes = 2 * largestText
	return &copied
}

type boundedBuffer struct {
	data []byte
	room int
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > b.room {
		return 0, bytes.ErrTooLarge
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

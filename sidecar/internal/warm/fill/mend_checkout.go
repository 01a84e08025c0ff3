package fill

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// mendCheckout reads the piece's files from the repository, or else from the remote. Each is checked against its ID.
func (m *mender) mendCheckout(ctx context.Context, p *piece) error {
	m.checkout.Lock()
	defer m.checkout.Unlock()
	r, format := p.region, gitops.FormatOf(p.region.Tip)
	if err := m.readTable(r); err != nil {
		return err
	}
	local, err := gitops.NewScratch(filepath.Join(m.dir(), "local"), format)
	if err != nil {
		return err
	}
	if repo, err := gitops.Open(ctx, m.gitDir(), m.Workspace); err == nil {
		_ = local.Borrow(repo) // the remote has the same
	}
	content := make([]byte, p.Length)
	lacking, err := copyBlobs(ctx, local, p, content, slices.DeleteFunc(slices.Clone(m.files), func(e *archive.Entry) bool {
		return r.Start+e.Offset >= p.start+p.Length || r.Start+e.Offset+e.Size <= p.start
	}))
	if err == nil && len(lacking) > 0 {
		var fetched *gitops.Scratch
		m.history.Lock()
		fetched, err = m.fetch(ctx, format)
		if m.history.Unlock(); err == nil {
			lacking, err = copyBlobs(ctx, fetched, p, content, lacking)
		}
	}
	if err != nil {
		return err
	}
	p.lost = nil
	for _, e := range lacking { // of a commit that the remote has dropped
		p.lost = append(p.lost, span{r.Start + e.Offset, r.Start + e.Offset + e.Size})
	}
	_, err = m.Image.WriteAt(content, p.start)
	return err
}

func (m *mender) readTable(r *region) error {
	if m.files != nil {
		return nil
	}
	table, err := io.ReadAll(io.NewSectionReader(m.Image, r.Files[0].Offset, r.Files[0].Size))
	if err != nil {
		return err
	}
	top, err := r.ParseTable(string(table))
	if err != nil {
		return err
	}
	top.Each(func(e *archive.Entry) {
		if e.Size > 0 {
			m.files = append(m.files, e)
		}
	})
	return nil
}

// copyBlobs fills in some files' parts of a piece, and returns the files that the repository lacks.
func copyBlobs(ctx context.Context, from *gitops.Scratch, p *piece, content []byte, files []*archive.Entry) (lacking []*archive.Entry, err error) {
	objects, err := from.Reader(ctx)
	if err != nil {
		return nil, err
	}
	defer objects.Close()
	for _, e := range files {
		data, err := objects.Read(e.ID, gitops.Blob, e.Size)
		if errors.Is(err, gitops.ErrMissing) {
			lacking = append(lacking, e)
			continue
		} else if err != nil {
			return nil, err
		}
		at := p.region.Start + e.Offset - p.start
		copy(content[max(0, at):], data[min(max(0, -at), int64(len(data))):])
	}
	return lacking, nil
}

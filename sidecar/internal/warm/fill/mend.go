package fill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// mender makes up for the pieces that a store has lost.
//
// Mending the checkout reads the history through the mount, and so may wait for the history to be mended. That is why each has a
// lock of its own, and why the history is mended from the remote alone.
type mender struct {
	*filler

	history sync.Mutex
	// fetched has the history as the remote has it now. Repacked has, by region, the directory of a layer's packs as they
	// come out of that.
	fetched  *gitops.Scratch
	repacked map[int]string

	checkout sync.Mutex
	// files are those of the checkout that have content.
	files []*archive.Entry

	caches  sync.Mutex
	dropped map[int]bool
}

func (m *mender) dir() string { return filepath.Join(m.State, "mending") }

func (m *mender) gitDir() string { return filepath.Join(m.Workspace, ".git") }

// makeUpFor puts a piece's content in the image, or marks as lost what it cannot. After a failure it is called again.
func (m *mender) makeUpFor(ctx context.Context, p *piece) (err error) {
	switch p.region.Kind {
	case History:
		err = m.mendHistory(ctx, p)
	case Checkout:
		err = m.mendCheckout(ctx, p)
	default:
		err = m.dropCache(p)
	}
	if err != nil {
		return fmt.Errorf("a piece of the %s is lost, and is not made up for yet: %s", p.region.Kind, exclude.ScrubURLs([]byte(err.Error())))
	}
	return nil
}

// fetch gets what the remote still has of the commits that the image was made from. The caller holds the history's lock.
func (m *mender) fetch(ctx context.Context, format gitops.Format) (*gitops.Scratch, error) {
	if m.fetched != nil && paths.Exists(m.fetched.Dir) {
		return m.fetched, nil
	}
	scratch, err := gitops.NewScratch(filepath.Join(m.dir(), "fetched"), format)
	if err != nil {
		return nil, err
	}
	remote := gitops.Remote{URL: string(m.plan.Remote)}
	if repo, err := gitops.Open(ctx, m.gitDir(), m.Workspace); err == nil {
		scratch.Authenticate(repo)
		for _, own := range repo.Remotes() { // it may have secrets that the snapshot lacks
			if mirror.Anonymous(own.URL) == mirror.Anonymous(remote.URL) {
				remote.URL = own.URL
			}
		}
	}
	answer, err := scratch.Ask(ctx, remote)
	if err != nil {
		return nil, err
	}
	wanted := slices.Clone(m.plan.Needs)
	for _, r := range m.plan.Regions {
		wanted = append(wanted, r.Tip)
	}
	if wanted = gitops.Distinct(wanted); scratch.Fetch(ctx, remote, wanted, 0) != nil {
		// The branch was rewritten, or the server gives only what it advertises.
		if err := scratch.Fetch(ctx, remote, answer.IDs(), 0); err != nil {
			return nil, err
		}
		for _, id := range wanted {
			_ = scratch.Fetch(ctx, remote, []gitops.ID{id}, 0) // what the remote has dropped, no wake would bring back
		}
	}
	m.fetched = scratch
	return scratch, nil
}

// mendHistory packs the layer again, which gives the very same pack unless the remote has repacked since. If it does not,
// the repository gets the remote's packs in place of the layer's.
func (m *mender) mendHistory(ctx context.Context, p *piece) error {
	m.history.Lock()
	defer m.history.Unlock()
	r, packDir := p.region, filepath.Join(m.gitDir(), "objects", "pack")
	if m.repacked[r.index] == "" && slices.ContainsFunc(r.Files, func(f File) bool { return paths.Exists(filepath.Join(packDir, f.Name)) }) {
		scratch, err := m.fetch(ctx, gitops.FormatOf(r.Tip))
		if err != nil {
			return err
		}
		dir, err := os.MkdirTemp(m.dir(), "packs")
		if err != nil {
			return err
		}
		if scratch.WritePacks(ctx, dir, r.Tip, r.Had) != nil || !r.isIn(dir) {
			if dir = filepath.Join(scratch.Dir, "objects", "pack"); !r.isIn(dir) {
				err = replacePacks(scratch, packDir, r.Files)
			}
		}
		if err != nil {
			return err
		}
		m.repacked[r.index] = dir
	}
	if !r.isIn(m.repacked[r.index]) {
		p.lost = []span{p.whole()}
		return nil
	}
	content := make([]byte, p.Length)
	for _, f := range r.Files {
		if from, to := max(f.Offset, p.start), min(f.Offset+f.Size, p.start+p.Length); from < to {
			if err := readAt(filepath.Join(m.repacked[r.index], f.Name), content[from-p.start:to-p.start], from-f.Offset); err != nil {
				return err
			}
		}
	}
	if !p.Holds(content) {
		m.repacked[r.index], p.lost = m.dir(), []span{p.whole()}
		return replacePacks(m.fetched, packDir, r.Files)
	}
	_, err := m.Image.WriteAt(content, p.start)
	return err
}

// isIn reports whether a directory has all of a layer's files. Git names them by their content.
func (r *region) isIn(dir string) bool {
	return dir != "" && !slices.ContainsFunc(r.Files, func(f File) bool { return !paths.Exists(filepath.Join(dir, f.Name)) })
}

func readAt(path string, into []byte, offset int64) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.ReadAt(into, offset)
	return err
}

// replacePacks removes the old packs only once the new ones are on the disk.
func replacePacks(from *gitops.Scratch, packDir string, old []File) error {
	packs, err := from.Packs()
	var names []string
	for _, pack := range packs {
		names = append(names, filepath.Base(pack))
		err = cmp.Or(err, copyFile(pack, filepath.Join(packDir, filepath.Base(pack))))
	}
	for _, f := range old { // an index comes before its pack
		if path := filepath.Join(packDir, f.Name); err == nil && !slices.Contains(names, f.Name) {
			err = os.RemoveAll(path)
		}
	}
	return err
}

func copyFile(from, to string) error {
	temp, err := os.CreateTemp(filepath.Dir(to), "tmp_pack_") // Git removes those that are left behind
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	if err := errors.Join(mirror.CopyFile(temp, from), temp.Chmod(0o444), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), to)
}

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

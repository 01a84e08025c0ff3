package fill

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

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

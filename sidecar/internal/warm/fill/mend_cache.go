package fill

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// droppedDir is in the state directory, and has a file for each dropped cache that the agent's prompt does not have yet.
const droppedDir = "dropped"

// dropCache removes what the image has in a cache. What has been changed or added there since may be work, and stays.
func (m *mender) dropCache(p *piece) error {
	m.caches.Lock()
	defer m.caches.Unlock()
	r := m.plan.Regions[p.region.index]
	if p.lost = []span{p.whole()}; m.dropped[p.region.index] {
		return nil
	}
	root, err := os.OpenRoot(m.Workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	// All are found first, since removing one name of a file changes the ctime of its others.
	var files, dirs []string
	_ = filepath.WalkDir(filepath.Join(m.Workspace, string(r.Path)), func(path string, d fs.DirEntry, err error) error {
		var st unix.Stat_t
		switch rel := path[len(m.Workspace)+1:]; {
		case err != nil || unix.Lstat(path, &st) != nil:
		case d.IsDir():
			dirs = append(dirs, rel)
		case st.Ctim == st.Mtim && st.Ctim.Nano() < m.plan.Made:
			files = append(files, rel)
		}
		return nil
	})
	if len(files) > 0 {
		if err := announce(m.State, api.Skip{Path: r.Path, Reason: api.ReasonCache, Rebuild: r.Rebuild}); err != nil {
			return err
		}
	}
	for _, dir := range dirs {
		if info, err := root.Lstat(dir); err == nil && info.Mode()&0o200 == 0 { // as Go's modules are
			_ = root.Chmod(dir, info.Mode()|0o700)
		}
	}
	slices.Reverse(dirs)
	for _, rel := range slices.Concat(files, dirs) {
		_ = root.Remove(rel) // a directory with work in it stays
	}
	m.dropped[p.region.index] = true
	return nil
}

func announce(state string, cache api.Skip) error {
	data, err := json.Marshal(cache)
	if err != nil {
		return err
	}
	dir := filepath.Join(state, droppedDir)
	return errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(dir+".new", data, 0o600), os.Rename(dir+".new", filepath.Join(dir, snapshot.KeyOf(string(cache.Path)))))
}

// TakeDropped hands each cache that a filler has dropped to keep, and forgets those that keep has taken.
func TakeDropped(state string, keep func(api.Skip) error) error {
	entries, _ := os.ReadDir(filepath.Join(state, droppedDir)) // it is seldom there
	for _, e := range entries {
		var cache api.Skip
		path := filepath.Join(state, droppedDir, e.Name())
		if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &cache) == nil {
			if err := keep(cache); err != nil {
				return err
			}
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}

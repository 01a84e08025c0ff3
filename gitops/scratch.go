package gitops

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Scratch is a bare repository of tuck's own. It may borrow a user's objects.
type Scratch struct {
	Dir    string
	Format Format

	// access is how the user's repository reaches its remotes.
	access []Setting
	// borrowed is the directory of the user's objects, or "".
	borrowed string
	// linked means that some of its packs lie elsewhere, and may be slow to read.
	linked bool
}

// NewScratch opens the scratch repository at dir, and creates it if need be.
func NewScratch(dir string, f Format) (*Scratch, error) {
	if f != SHA1 && f != SHA256 {
		return nil, fmt.Errorf("unknown object format %.40q", f)
	}
	for _, sub := range []string{"objects/pack", "objects/info", "refs"} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o777); err != nil {
			return nil, err
		}
	}
	s := &Scratch{Dir: dir, Format: f}
	config := "[core]\nrepositoryformatversion = 1\nbare = true\n[lfs]\nstorage = lfs\n[extensions]\nobjectformat = " + string(f) + "\n"
	return s, errors.Join(s.write("HEAD", "ref: refs/heads/none\n"), s.write("config", config))
}

// write removes the file if text is empty.
func (s *Scratch) write(name, text string) error {
	path := filepath.Join(s.Dir, name)
	if old, _ := os.ReadFile(path); string(old) == text {
		return nil
	}
	if text == "" {
		return os.Remove(path)
	}
	// A Git process may be reading it.
	return errors.Join(os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path))
}

func (s *Scratch) git(args ...string) command { return command{gitDir: s.Dir, args: args} }

// Borrow makes r's objects readable here, with its history cut off where r's is.
func (s *Scratch) Borrow(r *Repo) error {
	shallow, err := r.Shallow()
	if err != nil {
		return err
	}
	s.borrowed = filepath.Join(r.CommonDir, "objects")
	quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(s.borrowed)
	return errors.Join(s.write("objects/info/alternates", `"`+quoted+"\"\n"), s.SetShallow(shallow))
}

// SetShallow says where the history is cut off.
func (s *Scratch) SetShallow(commits []ID) error { return s.write("shallow", idLines("", commits, "")) }

// Authenticate makes remotes see this repository as they would see r.
func (s *Scratch) Authenticate(r *Repo) {
	// Global settings apply here anyway, unless a condition on the repository brought them in.
	conditional := len(r.subsections("includeif", "path")) > 0
	s.access = nil
	for _, setting := range r.config {
		section, _, _ := strings.Cut(setting.Key, ".")
		own := setting.scope == "local" || setting.scope == "worktree"
		relevant := section == "http" || section == "credential" || section == "url" || section == "ssh" || setting.Key == "core.sshcommand"
		if relevant && (own || conditional && !strings.HasSuffix(setting.Key, ".extraheader")) {
			s.access = append(s.access, setting.Setting)
		}
	}
}

// Twin makes an empty scratch repository that remotes see as they see this one.
func (s *Scratch) Twin(dir string) (*Scratch, error) {
	twin, err := NewScratch(dir, s.Format)
	if err == nil {
		twin.access = s.access
	}
	return twin, err
}

func (s *Scratch) packPath(name, extension string) string {
	return filepath.Join(s.Dir, "objects", "pack", "tuck-"+name+extension)
}

// KeepPacks removes the named packs for which keep is false, and the files of packs that are still being written.
// Fetched packs have no name, and stay.
func (s *Scratch) KeepPacks(keep func(name string) bool) error {
	return s.RemovePacks(func(name string) bool { return !keep(name) }, time.Now().Add(time.Hour))
}

// RemovePacks removes the named packs that unwanted selects, and the unfinished ones that were last written before a time.
func (s *Scratch) RemovePacks(unwanted func(name string) bool, before time.Time) error {
	dir := filepath.Join(s.Dir, "objects", "pack")
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name, named := strings.CutPrefix(strings.TrimSuffix(entry.Name(), filepath.Ext(entry.Name())), "tuck-")
		remove := named && unwanted(name)
		if strings.HasPrefix(name, "tmp_") {
			info, statErr := entry.Info()
			remove = statErr == nil && info.ModTime().Before(before)
		}
		if remove {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

// Repack copies objects into a pack that has no name.
func (s *Scratch) Repack(ctx context.Context, objects []Named) error {
	if len(objects) == 0 {
		return nil
	}
	c := s.git("pack-objects", "-q", "--delta-base-offset", "--window-memory=64m", filepath.Join(s.Dir, "objects", "pack", "pack"))
	c.stdin, c.settings = strings.NewReader(objectList(objects)), frugal
	return c.run(ctx)
}

// Packs returns the files of the packs that have no name. In that order, no index comes before its pack, or before a
// pack that its objects rely on.
func (s *Scratch) Packs() ([]string, error) {
	dir := filepath.Join(s.Dir, "objects", "pack")
	entries, err := os.ReadDir(dir)
	var files, indexes []string
	written := map[string]time.Time{}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		info, statErr := entry.Info()
		switch err = errors.Join(err, statErr); {
		case statErr != nil || !strings.HasPrefix(entry.Name(), "pack-") || filepath.Ext(path) == ".keep":
		case filepath.Ext(path) == ".idx":
			indexes, written[path] = append(indexes, path), info.ModTime()
		default:
			files = append(files, path)
		}
	}
	slices.SortFunc(indexes, func(a, b string) int { return written[a].Compare(written[b]) })
	return append(files, indexes...), err
}

// AddFile stores a file as a blob, byte for byte.
func (s *Scratch) AddFile(ctx context.Context, path string) (ID, error) {
	c := s.git("hash-object", "-w", "--no-filters", "--", path)
	c.settings = frugal
	out, err := c.output(ctx)
	if err != nil {
		return "", err
	}
	return ParseID(strings.TrimSpace(out))
}

// Shallow returns the commits at which the history is cut off.
func (s *Scratch) Shallow() ([]ID, error) { return (&Repo{CommonDir: s.Dir}).Shallow() }

// Present returns those of some objects that the repository has. It asks through a scratch repository at dir, so that a
// partial clone fetches nothing.
func (r *Repo) Present(ctx context.Context, dir string, ids []ID) ([]ID, error) {
	probe, err := NewScratch(dir, r.Format)
	if err == nil {
		err = probe.Borrow(r)
	}
	if err != nil {
		return nil, err
	}
	present, _, err := probe.Partition(ctx, ids)
	return present, err
}

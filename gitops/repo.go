package gitops

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Repo is a user's repository as seen from one Git directory, with its config as it was when opened.
type Repo struct {
	GitDir, CommonDir string
	// WorkTree is empty if there is none, or it is not known.
	WorkTree string
	Format   Format

	config []scopedSetting
}

type scopedSetting struct {
	Setting
	scope string
}

// Open reads the config of the repository at gitDir.
func Open(ctx context.Context, gitDir, workTree string) (*Repo, error) {
	r := &Repo{GitDir: gitDir, CommonDir: CommonDir(gitDir), WorkTree: workTree, Format: SHA1}
	out, err := r.git("config", "-z", "--list", "--show-scope").output(ctx)
	if err != nil {
		return nil, fmt.Errorf("open repository %q: %w", gitDir, err)
	}
	for pair := range slices.Chunk(records(out, "\x00"), 2) {
		r.config = append(r.config, scopedSetting{parseSetting(pair[len(pair)-1]), pair[0]})
	}
	if r.Setting("extensions.objectformat") == string(SHA256) {
		r.Format = SHA256
	}
	return r, nil
}

// git prepares a command. Without a worktree Git would enter core.worktree, which may be gone.
func (r *Repo) git(args ...string) command {
	c := command{gitDir: r.GitDir, workTree: r.WorkTree, args: args}
	if c.workTree == "" {
		c.workTree = r.GitDir
	}
	for _, name := range r.subsections("hook", "command") { // newer Gits also take hooks from the config
		c.settings = append(c.settings, Setting{"hook." + name + ".enabled", "false"})
	}
	return c
}

// Setting returns the last value of a key, whose section and name must be in lower case.
func (r *Repo) Setting(key string) string {
	for _, s := range slices.Backward(r.config) {
		if s.Key == key {
			return s.Value
		}
	}
	return ""
}

// subsections returns each NAME for which section.NAME.key is set, in order.
func (r *Repo) subsections(section, key string) []string {
	var names []string
	for _, s := range r.config {
		rest, inSection := strings.CutPrefix(s.Key, section+".")
		name, isKey := strings.CutSuffix(rest, "."+key)
		if inSection && isKey && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// Included returns the files that the repository's own config includes.
func (r *Repo) Included() (paths []string) {
	for _, s := range r.config {
		if s.scope == "local" && (s.Key == "include.path" || strings.HasPrefix(s.Key, "includeif.") && strings.HasSuffix(s.Key, ".path")) {
			if !filepath.IsAbs(s.Value) {
				s.Value = filepath.Join(r.CommonDir, s.Value)
			}
			paths = append(paths, filepath.Clean(s.Value))
		}
	}
	return paths
}

// Bare reports whether the config says that the main Git directory has no worktree.
func (r *Repo) Bare() bool { return r.GitDir == r.CommonDir && r.Setting("core.bare") == "true" }

// Reftable reports whether refs and reflogs are kept in tables, not in files.
func (r *Repo) Reftable() bool {
	return strings.HasPrefix(r.Setting("extensions.refstorage"), "reftable")
}

// RefsElsewhere returns the directory that holds the refs, if the config names one.
func (r *Repo) RefsElsewhere() string {
	_, dir, _ := strings.Cut(r.Setting("extensions.refstorage"), "://")
	if dir != "" && !filepath.IsAbs(dir) {
		return filepath.Join(r.CommonDir, dir)
	}
	return dir
}

// Shallow returns the commits at which the history is cut off.
func (r *Repo) Shallow() ([]ID, error) {
	data, err := os.ReadFile(filepath.Join(r.CommonDir, "shallow"))
	if err != nil && !os.IsNotExist(err) {
		return nil, err
	}
	ids, err := parseIDs(strings.Fields(string(data)))
	return Distinct(ids), err
}

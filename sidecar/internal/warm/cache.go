package warm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// cache is a stored cache, with what it takes for it to work.
type cache struct {
	// Path is relative to the workspace.
	Path api.Path `json:"path"`
	archive.Archive
	Platform string `json:"platform"`
	// Workspace has the workspace's paths if the cache mentions one.
	Workspace []api.Path `json:"workspace,omitempty"`
	// Needs are what its links lead to outside the workspace, such as an interpreter.
	Needs []api.Path `json:"needs,omitempty"`
	// Locks is the digest of its lock files, if it has any.
	Locks string `json:"locks,omitempty"`
	// Inputs is the digest of all else that its install read, or "" if that cannot be known. Runtime is what its code is for.
	Inputs  string `json:"inputs,omitempty"`
	Runtime string `json:"runtime,omitempty"`
	// Stale means that it needed an install already when it was stored.
	Stale bool `json:"stale,omitempty"`
	// Changed and Modified are as in [archive.Survey].
	Changed  time.Time `json:"changed"`
	Modified time.Time `json:"modified"`

	// For a session's own: the VM that had it, and the snapshot that goes with it, if one does.
	Writer   string `json:"writer,omitempty"`
	Snapshot string `json:"snapshot,omitempty"`
	// For a shared one: when a clone last had it.
	Published time.Time `json:"published,omitzero"`
}

// platform names what compiled code depends on: the processor, and the release of the system's libraries.
var platform = sync.OnceValue(func() string {
	release, err := os.ReadFile("/etc/os-release")
	if err != nil {
		release, _ = os.ReadFile("/usr/lib/os-release") // with neither, the processor must do
	}
	fields := map[string]string{}
	for line := range strings.Lines(string(release)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		fields[name] = strings.Trim(value, `"'`)
	}
	return strings.TrimSpace(runtime.GOARCH + " " + fields["ID"] + " " + fields["VERSION_ID"])
})

// misfit says why a cache cannot work on this machine, or is nil.
func (m Machine) misfit(c cache) error {
	switch {
	case c.Platform != platform():
		return fmt.Errorf("it was made on %.60q, and this is %q", c.Platform, platform())
	case len(c.Workspace) > 0 && !slices.Equal(c.Workspace, api.Paths(m.names())):
		return fmt.Errorf("it holds the absolute path %.200q, and the workspace is now %q", c.Workspace[0], m.Workspace)
	}
	return nil
}

var (
	nodeLocks   = []string{"package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock", "bun.lockb"}
	pythonLocks = []string{"uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "pylock.toml", "requirements.txt", "requirements-dev.txt"}
	buildLocks  = []string{"Cargo.lock", "rust-toolchain", "rust-toolchain.toml", "pom.xml", "build.sbt"}
	anyLocks    = slices.Concat(nodeLocks, pythonLocks, buildLocks, []string{"go.sum", "gradle.lockfile", "Gemfile.lock", "composer.lock"})
	// locksByName lets a cache outlive a change to another language's packages.
	locksByName = map[string][]string{"node_modules": nodeLocks, ".venv": pythonLocks, "venv": pythonLocks, "target": buildLocks}
)

// locksOf returns a digest of the lock files beside a cache, or else in the nearest directory above that has any.
// It is empty if there are none. Read takes paths in the workspace.
func locksOf(rel string, read func(rel string) ([]byte, error)) string {
	names, known := locksByName[path.Base(rel)]
	if !known {
		names = anyLocks
	}
	for dir := rel; dir != "."; {
		dir = path.Dir(dir)
		sum, found := sha256.New(), false
		for _, name := range names {
			if data, err := read(path.Join(dir, name)); err == nil {
				found = true
				fmt.Fprintf(sum, "%s %x\n", name, sha256.Sum256(data))
				addIncluded(sum, path.Join(dir, name), data, read, map[string]bool{})
			}
		}
		if found {
			return hex.EncodeToString(sum.Sum(nil))
		}
	}
	return ""
}

func (m Machine) readFile(rel string) ([]byte, error) { return readFile(m.path(rel)) }

// found is a cache on this machine's disk.
type found struct {
	rel    string
	source archive.Dir
	survey archive.Survey
	// costly means that it takes a command to make it again.
	costly bool
}

// survey returns the caches that fit in MaxSize: first those that take a command to rebuild, and the smaller first.
// Skip selects the paths in the workspace to leave out. Refuse hears of the other caches.
func (m Machine) survey(ctx context.Context, caches []api.Skip, skip func(rel string) bool, refuse func(rel string, err error)) []found {
	var all, fitting []found
	for _, listed := range caches {
		rel := string(listed.Path)
		// Python compiles a source again when its time has changed, as a restored one's has.
		if listed.Reason != api.ReasonCache || !filepath.IsLocal(rel) || strings.HasPrefix(rel, "~/") || path.Base(rel) == "__pycache__" {
			continue
		}
		f := found{rel: rel, costly: listed.Rebuild != ""}
		f.source = archive.Dir{Path: m.path(rel), Sought: m.names(), Skip: func(inner string) bool { return skip(rel + "/" + inner) }}
		if info, err := os.Lstat(f.source.Path); err != nil || !info.IsDir() {
			continue
		}
		var err error
		if f.survey, err = f.source.Survey(ctx); err != nil {
			refuse(rel, cause(ctx, err))
			continue
		}
		all = append(all, f)
	}
	rank := map[bool]int{true: 0, false: 1}
	slices.SortFunc(all, func(a, b found) int {
		return cmp.Or(rank[a.costly]-rank[b.costly], cmp.Compare(a.survey.Bytes, b.survey.Bytes), cmp.Compare(a.rel, b.rel))
	})
	room := m.MaxSize
	for _, f := range all {
		if f.survey.Bytes > room {
			refuse(f.rel, fmt.Errorf("its %s do not fit in warm.max_size", humanize.IBytes(uint64(f.survey.Bytes))))
			continue
		}
		fitting, room = append(fitting, f), room-f.survey.Bytes
	}
	return fitting
}

// describe returns what the index says of a cache that has been packed.
func (m Machine) describe(f found, a archive.Archive) cache {
	c := cache{
		Path: api.Path(f.rel), Archive: a, Platform: platform(), Locks: locksOf(f.rel, m.readFile),
		Inputs: m.inputsOf(f.rel), Runtime: runtimeOf(f.rel), Changed: f.survey.Changed, Modified: f.survey.Modified,
	}
	if slices.ContainsFunc(a.Pieces(), func(p archive.Piece) bool { return p.Mentions }) {
		c.Workspace = api.Paths(m.names())
	}
	const mostNeeds = 256
	for _, link := range f.survey.Links {
		// The end of the chain counts too: python3 is another Python if it leads elsewhere.
		if end, err := filepath.EvalSymlinks(link); err == nil && !strings.HasPrefix(end+"/", m.Workspace+"/") && len(c.Needs) < mostNeeds {
			c.Needs = append(c.Needs, api.Path(link), api.Path(end))
		}
	}
	slices.Sort(c.Needs)
	c.Needs = slices.Compact(c.Needs)
	return c
}

// lacks names something that the cache links to and this machine does not have, or is nil.
func (c cache) lacks() error {
	for _, need := range c.Needs {
		if _, err := os.Stat(string(need)); err != nil {
			return fmt.Errorf("it links to %.200q, which this machine lacks", need)
		}
	}
	return nil
}

package warm

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

// A cache's lock files choose it. Whether it is also ready depends on all else that its install read.

var (
	manifests = []string{
		"package.json", ".npmrc", ".yarnrc", ".yarnrc.yml", "pnpm-workspace.yaml", ".pnpmfile.cjs", "bunfig.toml", ".nvmrc", ".node-version",
		"pyproject.toml", "setup.py", "setup.cfg", "Pipfile", ".python-version", ".tool-versions",
	}
	patchDirs = []string{"patches", ".yarn/patches"}
	// included finds the files that one of pip's names.
	included = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?m)^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)`)
	})
	// unknowable finds an install that runs the project's own code, or copies files that no digest here covers.
	unknowable = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?m)"(preinstall|install|postinstall|prepare)"\s*:|"file:|^\s*\.\.?(/|\[|\s*$)|@ *file:`)
	})
)

// IsInput reports whether an install may read the file at a path.
func IsInput(file string) bool {
	name, dir := path.Base(file), path.Base(path.Dir(file))
	return slices.Contains(anyLocks, name) || slices.Contains(manifests, name) || dir == "patches"
}

// addIncluded adds to a digest the files that a requirements file names, and those that they name.
func addIncluded(sum io.Writer, file string, data []byte, read func(rel string) ([]byte, error), seen map[string]bool) {
	if ext := path.Ext(file); ext != ".txt" && ext != ".in" {
		return
	}
	for _, match := range included().FindAllSubmatch(data, -1) {
		if rel := path.Join(path.Dir(file), string(match[1])); filepath.IsLocal(rel) && !seen[rel] {
			seen[rel] = true
			inner, _ := read(rel) // one that is missing counts as empty
			fmt.Fprintf(sum, "%q %x\n", rel, sha256.Sum256(inner))
			addIncluded(sum, rel, inner, read, seen)
		}
	}
}

// inputsOf returns a digest of the manifests and patches beside a cache and above it, or "" if those are not all that counts.
func (m Machine) inputsOf(rel string) string {
	sum, known := sha256.New(), true
	add := func(file string) {
		if data, err := m.readFile(file); err == nil {
			fmt.Fprintf(sum, "%q %x\n", file, sha256.Sum256(data))
			ofNode, name := path.Base(rel) == "node_modules", path.Base(file)
			known = known && !((ofNode && name == "package.json" || !ofNode && name == "requirements.txt") && unknowable().Match(data))
		}
	}
	for dir := rel; dir != "."; {
		dir = path.Dir(dir)
		for _, name := range append(manifests, "requirements.txt") {
			add(path.Join(dir, name))
		}
		for _, name := range patchDirs {
			_ = filepath.WalkDir(m.path(path.Join(dir, name)), func(file string, _ fs.DirEntry, _ error) error {
				add(file[len(m.Workspace)+1:])
				return nil
			})
		}
	}
	if !known {
		return ""
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// runtimeOf names what a cache's native code is built for. A virtual environment links to its Python, which is checked as a link.
func runtimeOf(rel string) string {
	if path.Base(rel) != "node_modules" {
		return ""
	}
	return nodeVersion()
}

// nodeVersion returns the major version, with which Node's binary interface changes, or "unknown".
var nodeVersion = sync.OnceValue(func() string {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	node := exec.CommandContext(ctx, "node", "--version")
	node.Dir, node.WaitDelay = "/", 100*time.Millisecond // so that a version manager reads nothing in the workspace
	out, err := node.Output()
	if major, _, found := strings.Cut(string(out), "."); err == nil && found {
		return "node " + major
	}
	return "unknown"
})

// ready reports whether an offer, whose lock files are the workspace's unless it is the snapshot's own, needs no install.
func (m Machine) ready(o *offer) bool {
	rel := string(o.Path)
	if o.from == api.CacheOwn {
		return !o.Stale && (o.Runtime == "" || o.Runtime == runtimeOf(rel))
	}
	return !o.Stale && o.Runtime == runtimeOf(rel) && o.Inputs != "" && o.Inputs == m.inputsOf(rel)
}

// installed returns when a cache was last installed: by the file that its package manager writes last, or else by any change.
func (f found) installed() time.Time {
	for _, name := range []string{".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"} {
		if st := new(unix.Stat_t); unix.Lstat(filepath.Join(f.source.Path, name), st) == nil {
			return time.Unix(0, st.Ctim.Nano())
		}
	}
	return f.survey.Changed
}

// holdsDependencies tells a cache of installed packages, in a directory, from the output of a build.
func holdsDependencies(rel, dir string) bool {
	return slices.Contains([]string{"node_modules", ".gomodcache", ".modcache"}, path.Base(rel)) || paths.Exists(filepath.Join(dir, "pyvenv.cfg"))
}

// isBuildRecord selects what tools keep in node_modules about a build whose output lies elsewhere.
func isBuildRecord(rel string) bool {
	return path.Base(path.Dir(rel)) == "node_modules" &&
		(slices.Contains([]string{".cache", ".tmp", ".vite", ".vite-temp", ".vitest", ".astro"}, path.Base(rel)) || path.Ext(rel) == ".tsbuildinfo")
}

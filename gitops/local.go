package gitops

import (
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// LocalRemote is a remote on this machine's file system.
type LocalRemote struct {
	// Path is its real path, which leads through no link and no other directory.
	Path string
	// Needs are the real paths of all that a fetch from it reads: itself, its Git directories and borrowed objects.
	Needs []string
}

// FindLocal looks for the repository or bundle that an absolute path or a file URL names, as Git does.
func FindLocal(address string) (LocalRemote, bool) {
	path, local := LocalPath(address)
	if parsed, err := url.Parse(address); err == nil && parsed.Scheme == "file" {
		path = parsed.Path
	}
	if !local || !filepath.IsAbs(path) {
		return LocalRemote{}, false
	}
	for _, suffix := range []string{"", ".git", ".bundle"} {
		real, err := filepath.EvalSymlinks(strings.TrimRight(path, "/") + suffix)
		if err != nil {
			continue
		}
		gitDir, found := GitDirOf(real)
		if !found {
			gitDir, found = readPointer(real, "gitdir: ")
			if !found {
				gitDir = real
			}
		}
		switch {
		case IsGitDir(gitDir):
			common := CommonDir(gitDir)
			return LocalRemote{real, withAlternates([]string{real, gitDir, common}, filepath.Join(common, "objects"))}, true
		case !isDir(real):
			return LocalRemote{real, []string{real}}, true
		}
	}
	return LocalRemote{}, false
}

// withAlternates adds a directory of objects to dirs, with those that it borrows from.
func withAlternates(dirs []string, objects string) []string {
	objects, err := filepath.EvalSymlinks(objects)
	if err != nil || slices.Contains(dirs, objects) {
		return dirs
	}
	dirs = append(dirs, objects)
	listed, _ := os.ReadFile(filepath.Join(objects, "info", "alternates")) // most have none
	for _, line := range records(string(listed), "\n") {
		if unquoted, err := strconv.Unquote(line); err == nil {
			line = unquoted
		}
		if !filepath.IsAbs(line) {
			line = objects + "/" + line
		}
		dirs = withAlternates(dirs, line)
	}
	return dirs
}

// DependsOn reports whether fetching from an address reads anything on this machine that doomed selects. A path in a
// user's home, written with "~", is taken to.
func DependsOn(address string, doomed func(path string) bool) bool {
	path, local := LocalPath(address)
	if !local || address == "" {
		return false
	}
	if found, ok := FindLocal(address); ok {
		return slices.ContainsFunc(found.Needs, doomed)
	}
	if real, err := filepath.EvalSymlinks(path); err == nil {
		path = real
	}
	return strings.HasPrefix(path, "~") || doomed(filepath.Clean(path))
}

// Direct returns the address by which a remote is reached with nothing of this repository in place: without insteadOf
// rules, and for a local one by its real path. It is empty if that is the remote's own URL.
func (r Remote) Direct() string {
	address := r.Resolved
	if address == "" {
		address = r.URL
	}
	path, _ := LocalPath(address)
	if found, ok := FindLocal(address); ok && found.Path != strings.TrimRight(path, "/") {
		return found.Path
	}
	return r.Resolved
}

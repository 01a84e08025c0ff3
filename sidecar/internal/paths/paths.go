// Package paths compares and resolves paths. The paths that it compares are clean, and both absolute or both relative.
package paths

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Beneath returns path relative to dir, if path is dir or lies under it. The empty dir stands for one that is not set,
// and holds nothing.
func Beneath(path, dir string) (rel string, inside bool) {
	switch rest, found := strings.CutPrefix(path, dir); {
	case !found || dir == "":
	case rest == "" || dir == "/":
		return rest, true
	case rest[0] == '/':
		return rest[1:], true
	}
	return "", false
}

// Within reports whether path is dir or lies under it. Nothing is within the empty dir.
func Within(path, dir string) bool {
	_, inside := Beneath(path, dir)
	return inside
}

// WithinAny reports whether path is within any of dirs.
func WithinAny(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Within(path, dir) })
}

// Join joins two relative paths, either of which may be empty. Unlike [path.Join], it does not clean the result.
func Join(dir, name string) string {
	if dir == "" || name == "" {
		return dir + name
	}
	return dir + "/" + name
}

// Exists reports whether anything is at a path, a dangling link included.
func Exists(path string) bool {
	var st syscall.Stat_t
	return syscall.Lstat(path, &st) == nil
}

// FollowLinks resolves the links in an absolute path, dangling ones too, so the answer does not change when the
// missing part is made. What cannot be resolved is left for whoever opens the path to report.
func FollowLinks(path string) string {
	const maxLinks = 40 // as in the kernel
	budget := maxLinks
	var follow func(string) string
	follow = func(path string) string {
		if resolved, err := filepath.EvalSymlinks(path); err == nil || path == "/" {
			return resolved
		}
		parent := follow(filepath.Dir(path))
		path = filepath.Join(parent, filepath.Base(path))
		target, err := os.Readlink(path)
		if err != nil || budget == 0 {
			return path
		}
		budget--
		if filepath.IsAbs(target) {
			return follow(filepath.Clean(target))
		}
		return follow(filepath.Join(parent, target))
	}
	return follow(path)
}

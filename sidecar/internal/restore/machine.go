package restore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// The roots other than the workspace are merged into a machine that has things of its own there. What worked must go on working.

// spareMachine makes the placements in those roots leave what cannot be written, and what would break a program.
func (l *layout) spareMachine(ctx context.Context, t *target) {
	var merged []*placement
	left := map[string]bool{}
	for _, p := range l.placements {
		if p.Part.At.Root != 0 && p.Part.Kind == snapshot.Worktree {
			leave := p.leave
			merged, p.leave = append(merged, p), func(rel string) bool { return leave(rel) || len(left) > 0 && within(left, p.path(rel)) }
		}
	}
	for _, p := range merged {
		rationed := rationedDirs(p.top)
		p.top.Walk("", func(rel string, e *mirror.Entry) {
			if rel == "" || p.leave(rel) {
				return
			}
			if why := unwritable(p.path(rel)); why != "" {
				if left[p.path(rel)] = true; differs(p, rel, e) {
					l.gaps = append(l.gaps, Gap{Missing: api.Missing{Path: t.name(p, rel), Why: why + ", so this machine's stays; `tuck export` gives the saved one"}})
				}
			} else if _, partial := slices.BinarySearch(rationed, rel); partial && t.manifest.Roots[p.Part.At.Root].Kind == snapshot.Home && exclude.IsAgentProgram(paths.Join(p.at, rel)) {
				left[p.path(rel)] = true
				l.warnings = append(l.warnings, fmt.Sprintf("%q was not restored, since that program was not saved whole", t.name(p, rel)))
			}
		})
	}
	for _, p := range merged {
		p.top.Walk("", func(rel string, e *mirror.Entry) {
			if e.Kind != fs.ModeSymlink || p.leave(rel) {
				return
			}
			if _, err := os.Stat(p.path(rel)); err == nil && !l.willExist(ctx, p.path(rel), 0) {
				left[p.path(rel)] = true
				l.warnings = append(l.warnings, fmt.Sprintf("%q stays as this machine has it, since the saved link would lead nowhere", t.name(p, rel)))
			}
		})
	}
}

func within(set map[string]bool, path string) bool {
	return path != "/" && (set[path] || within(set, filepath.Dir(path)))
}

// unwritable says why what is at a path cannot be replaced or written in, or returns "".
func unwritable(path string) string {
	var st unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS, &st) != nil {
		return ""
	}
	switch isDir := st.Mode&unix.S_IFMT == unix.S_IFDIR; {
	case st.Attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0:
		return "it is immutable here"
	case !isDir && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0:
		return "it is mounted here"
	case isDir:
		if err := unix.Access(path, unix.W_OK|unix.X_OK); errors.Is(err, unix.EROFS) || err != nil && int(st.Uid) != os.Geteuid() {
			return "it is read-only here"
		}
	}
	return ""
}

// differs reports whether the disk lacks some of an entry, or of what is beneath it.
func differs(p *placement, rel string, e *mirror.Entry) bool {
	var st unix.Stat_t
	return unix.Lstat(p.path(rel), &st) != nil || kindOf(&st) != e.Kind || !(&comparison{placement: p}).holds(rel, e, &st) ||
		slices.ContainsFunc(e.Children, func(child *mirror.Entry) bool { return differs(p, rel+"/"+child.Name, child) })
}

// willExist reports whether a path will lead to anything after the restore. Links counts those that have led to it.
func (l *layout) willExist(ctx context.Context, path string, links int) bool {
	const mostLinks = 40
	names, at := strings.Split(path, "/"), "/"
	for i, name := range names {
		at = filepath.Join(at, name)
		target, exists := l.planned(ctx, at)
		if !exists || links > mostLinks {
			return false
		}
		if target != "" {
			if !filepath.IsAbs(target) {
				target = filepath.Dir(at) + "/" + target
			}
			return l.willExist(ctx, strings.Join(append([]string{target}, names[i+1:]...), "/"), links+1)
		}
	}
	return true
}

// planned says whether anything will be at a path, and its target if that is a link.
func (l *layout) planned(ctx context.Context, path string) (target string, exists bool) {
	if p := l.innermost(path); p != nil {
		if rel, _ := p.relative(path); p.top.Find(rel) != nil && !p.leave(rel) {
			e := p.top.Find(rel)
			if e.Kind != fs.ModeSymlink {
				return "", true
			}
			objects, err := p.Part.Repo.Scratch.Reader(ctx)
			if err != nil {
				return "", false
			}
			defer objects.Close()
			data, err := objects.Read(e.ID, gitops.Blob, unix.PathMax)
			return string(data), err == nil
		}
	}
	target, _ = os.Readlink(path)
	return target, paths.Exists(path)
}

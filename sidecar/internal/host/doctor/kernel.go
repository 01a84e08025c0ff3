package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/host/mount"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/warm/fill"
)

const (
	inotify topic = "inotify"
	fuse    topic = "fuse"
	mounted topic = "mount"
)

func checkInotify(ctx context.Context, cfg *config.Config) api.Check {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return inotify.failed(fmt.Errorf("start a watcher: %w", err), "run sysctl -w fs.inotify.max_user_instances=1024")
	}
	unix.Close(fd)
	text, err := os.ReadFile("/proc/sys/fs/inotify/max_user_watches")
	if err != nil {
		return inotify.skipped("a watcher starts, but the limit is unknown: " + err.Error())
	}
	limit, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return inotify.skipped("a watcher starts, but the limit is unknown: " + err.Error())
	}
	return judgeWatches(countDirectories(ctx, cfg), limit)
}

// judgeWatches wants half of the limit spare, because editors and build tools draw on it too.
func judgeWatches(directories, limit int) api.Check {
	if 2*directories > limit {
		return inotify.warning(
			fmt.Sprintf("up to %d directories need a watch, of %d that all the user's programs share; the rest would be polled", directories, limit),
			fmt.Sprintf("run sysctl -w fs.inotify.max_user_watches=%d, and add it to /etc/sysctl.d", max(4*directories, 524288)))
	}
	return inotify.ok("up to %d of %d watches are needed", directories, limit)
}

// countDirectories is an upper bound: it also counts caches, which get no watch.
func countDirectories(ctx context.Context, cfg *config.Config) int {
	roots := append([]string{cfg.Workspace, cfg.Home}, cfg.Capture.ExtraRoots...)
	count := 0
	for _, root := range roots {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.IsDir() {
				return nil // missing or unreadable, and so not watched
			}
			if path != root && slices.Contains(roots, path) {
				return fs.SkipDir
			}
			count++
			return ctx.Err()
		})
	}
	return count
}

// ProbeFUSE says why this process could not mount the overlay. Call it before dropping privileges.
func ProbeFUSE() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil || sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) == 0 {
		return errors.New("mounting needs root, with CAP_SYS_ADMIN")
	}
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return device.Close()
}

func checkFUSE(in Inputs) api.Check {
	switch {
	case in.FUSEErr == nil:
		return fuse.ok("/dev/fuse opens, and tuck may mount")
	case in.Config.Overlay:
		return fuse.failed(in.FUSEErr,
			"start tuck as root, and run modprobe fuse or give the container /dev/fuse and CAP_SYS_ADMIN; or turn the overlay off")
	}
	return fuse.skipped("the overlay is off, and could not be used: " + in.FUSEErr.Error())
}

// checkMount only warns of what would keep a wake from mounting, since that wake still works.
func checkMount(in Inputs) api.Check {
	switch cfg, down, status := in.Config, mount.Down(in.Config.Workspace), fill.Status(in.Config.Workspace, in.Config.State); {
	case down != nil && cfg.Workspace != "":
		return mounted.failed(down, "")
	case status != nil && status.State == api.MountStopped:
		return mounted.failed(errors.New("the workspace's fill was killed, so reads of its files fail"), "run `tuck save` as root")
	case status != nil:
		return mounted.ok("the workspace is mounted, and its state is %s", status.State)
	case !cfg.Warm.Mount:
		return mounted.skipped("warm.mount is off")
	case cfg.Workspace == "":
		return mounted.skipped("no workspace is named")
	case in.MountErr != nil:
		return mounted.warning("a wake will write the files the ordinary way: "+in.MountErr.Error(),
			"start tuck as root, outside a container, on a kernel with EROFS, overlayfs, FUSE and loop devices; or turn warm.mount off")
	case cfg.Warm.Store == "" && !cfg.Warm.Caches:
		return mounted.warning("a wake will have nothing to mount", "set warm.store, or warm.caches")
	case cfg.Warm.Store != "" && !store.IsS3(cfg.Warm.Store) && !paths.Exists(cfg.Warm.Store):
		return mounted.warning(fmt.Sprintf("warm.store is %q, which does not exist", cfg.Warm.Store), "correct it, or run `tuck warm` in a clone")
	}
	return mounted.ok("a trial mount has worked, so a wake can mount an empty workspace")
}

// Package mount is root's part of a mounted wake: it stacks a workspace out of an image, and takes the stack down again.
//
//	overlayfs    at the workspace, where all changes go to a directory on the workspace's own disk
//	EROFS        read-only
//	loop device  read-only
//	the image    a FUSE file while a filler downloads its pieces, and then the local file itself
//
// The image and the changes lie in the workspace's own directory, beneath the mount, where only root can reach them. So they
// last as long as that disk, and a workspace that has lost its mount never looks empty.
//
// Nothing here reads the image, or anything else that came from a store. The processes that write the image run as the owner,
// and get it as an open file. The kernel is only given a directory that carries a trusted attribute, which no snapshot, clone or
// other user can set.
package mount

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/overlay/procfs"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// sourcePrefix starts the overlay's source in the mount table. The loop device's name follows.
const sourcePrefix = "tuck:"

// Stack is a mounted workspace, as any user can see it.
type Stack struct {
	loop string
	// covering counts the mounts at the workspace from this one up.
	covering int
}

// Find returns the stack at a workspace, or nil.
func Find(workspace string) *Stack {
	if !paths.IsMount(workspace) { // it spares most commands the mount table
		return nil
	}
	mounts, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != workspace, false })
	for i, m := range mounts {
		if loop, ours := strings.CutPrefix(m.Source, sourcePrefix); ours && m.FSType == "overlay" && m.Root == "/" {
			return &Stack{loop: filepath.Base(loop), covering: len(mounts) - i}
		}
	}
	return nil
}

// Filled reports whether the kernel reads the local image, and so needs no process.
func (s *Stack) Filled() bool {
	backing, _ := os.ReadFile("/sys/block/" + s.loop + "/loop/backing_file")
	return strings.HasSuffix(string(backing), "/"+imageFile+"\n")
}

// Down returns an error if the workspace is one that has lost its mount, as at a reboot.
func Down(workspace string) error {
	var st unix.Stat_t
	if unix.Lstat(filepath.Join(workspace, snapshot.Layers, privateDir), &st) != nil || st.Uid != 0 || st.Mode != unix.S_IFDIR|0o700 || Find(workspace) != nil {
		return nil
	}
	return api.Errorf(api.CodeNotMounted, "the workspace %q was woken with warm.mount, and is not mounted now", workspace).
		WithHint("start the service, or run `tuck save` as root; leave " + snapshot.Layers + " there, since it holds the work")
}

// Refusal says why no image could be mounted at a workspace that is empty or absent, or is nil. It mounts nothing.
func Refusal(workspace string) error {
	if err := mayMount(); err != nil {
		return err
	}
	for _, device := range []string{"/dev/fuse", "/dev/loop-control"} {
		f, err := os.OpenFile(device, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		_ = f.Close()
	}
	for _, kind := range []string{"erofs", "overlay"} {
		fd, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
		if errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("the kernel has no %s", kind)
		} else if err != nil {
			return fmt.Errorf("this process may not mount %s, as in a container: %w", kind, err)
		}
		_ = unix.Close(fd)
	}
	if Find(workspace) != nil {
		return errors.New("the workspace is mounted already, which `tuck unmount` ends")
	}
	return diskRefusal(nearest(workspace))
}

func mayMount() error {
	switch {
	case os.Geteuid() != 0:
		return errors.New("tuck was not started as root")
	case inService() && OwnNamespace():
		return errors.New("the service has its own mount namespace, as PrivateTmp, ProtectSystem and ProtectHome give it")
	}
	return nil
}

// inService reports whether systemd has started this process, or one above it, as a service.
func inService() bool { return os.Getenv("INVOCATION_ID") != "" && paths.Exists("/run/systemd/system") }

// OwnNamespace reports whether this process has another mount namespace than the system's.
func OwnNamespace() bool {
	own, ownErr := os.Readlink("/proc/self/ns/mnt")
	system, systemErr := os.Readlink("/proc/1/ns/mnt")
	return ownErr == nil && systemErr == nil && own != system
}

// nearest lets the nearest existing parent stand for a directory that is yet to be made.
func nearest(dir string) string {
	for !paths.Exists(dir) {
		dir = filepath.Dir(dir)
	}
	return dir
}

func diskRefusal(dir string) error {
	var disk, root unix.Statfs_t
	var st unix.Stat_t
	if err := errors.Join(unix.Statfs(dir, &disk), unix.Statfs("/", &root), unix.Stat(dir, &st)); err != nil {
		return err
	}
	// On others, overlayfs may quietly do without the features that renames and hard links need.
	able := []uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC}
	if !slices.Contains(able, uint32(disk.Type)) {
		return fmt.Errorf("%q is not on ext4, XFS, Btrfs or tmpfs", dir)
	}
	if _, err := unix.Getxattr(dir, "system.posix_acl_default", nil); err == nil || st.Mode&unix.S_ISGID != 0 {
		return fmt.Errorf("%q passes its group or its access list on to new files, which an image would not have", dir)
	}
	above, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return !paths.Within(dir, m.Mountpoint), false })
	if root.Type == unix.OVERLAYFS_SUPER_MAGIC && len(above) > 0 && !strings.Contains(above[len(above)-1].Optional, "shared:") {
		return errors.New("this is a container, and a mount on its volume would not be seen outside it")
	}
	return nil
}

// occupied names another process whose current directory is the workspace. It would stay beneath the mount, and see no file.
func occupied(workspace string) error {
	pids, err := procfs.PIDs()
	for _, pid := range pids {
		if cwd, _ := os.Readlink(procfs.Dir(pid) + "/cwd"); pid != os.Getpid() && paths.Within(cwd, workspace) {
			return fmt.Errorf("process %d has the workspace as its current directory, and would not see a mount there", pid)
		}
	}
	return err
}

// Try mounts an image in a directory of its own, on the workspace's disk, and removes all of that again.
func Try(workspace string, writeImage func(*os.File) error) error {
	if Find(workspace) != nil {
		return nil
	}
	if err := Refusal(workspace); err != nil {
		return err
	}
	parent := nearest(workspace)
	if parent == workspace { // a sidecar may be watching it
		parent = filepath.Dir(parent)
	}
	if diskRefusal(parent) != nil {
		parent = workspace
	}
	dir, err := os.MkdirTemp(parent, ".tuck-doctor")
	if err != nil {
		return err
	}
	defer os.Remove(dir)
	l, err := create(dir, 0)
	if err != nil {
		return err
	}
	defer l.close()
	image, err := os.OpenFile(l.path(imageFile), os.O_RDWR, 0)
	if err == nil {
		err = errors.Join(writeImage(image), image.Close())
	}
	if err == nil {
		err = l.stack(l.path(imageFile))
	}
	return errors.Join(err, l.abandon())
}

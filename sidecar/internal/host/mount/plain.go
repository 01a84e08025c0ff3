package mount

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
)

// MakePlain copies a mounted workspace's files into its own directory, and removes the mount and the layers. After a failure
// the workspace is mounted as it was. After a crash, [Mend] does the one or the other.
func MakePlain(ctx context.Context, workspace string) error {
	if err := mayMount(); err != nil {
		return api.Errorf(api.CodeForbidden, "unmount %q: %w", workspace, err).WithHint("run it with sudo")
	}
	busy := func(why error) error {
		return api.Errorf(api.CodeWorkspaceInUse, "unmount %q: %w", workspace, why).
			WithHint("stop the sidecar and the agent, leave the directory in every shell, and unmount what is mounted in it")
	}
	if s := Find(workspace); s == nil || s.covering > 1 {
		return busy(errors.New("something else is mounted over it"))
	}
	// This copy of the mount keeps the files at hand once they are gone from their path.
	fd, err := unix.OpenTree(unix.AT_FDCWD, workspace, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return err
	}
	files := os.NewFile(uintptr(fd), workspace)
	defer files.Close()
	if err := unix.Unmount(workspace, unix.UMOUNT_NOFOLLOW); err != nil {
		return busy(err)
	}
	l, err := open(workspace)
	if err != nil {
		return errors.Join(err, unix.MoveMount(fd, "", unix.AT_FDCWD, workspace, unix.MOVE_MOUNT_F_EMPTY_PATH))
	}
	defer l.close()
	// Another mount namespace may still have the files, and must not change them unseen.
	if err = reconfigure(files, "ro"); err != nil {
		err = busy(err)
	} else if err = l.copyFrom(ctx, files); err == nil {
		return l.becomePlain()
	}
	return errors.Join(err, os.RemoveAll(l.path(plainDir)), reconfigure(files, "rw"), attach(files, fdPath(l.workspace)))
}

func reconfigure(mounted *os.File, flag string) error {
	config, err := unix.Fspick(int(mounted.Fd()), "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(config)
	return cmp.Or(unix.FsconfigSetFlag(config, flag), unix.FsconfigReconfigure(config))
}

func (l *layers) copyFrom(ctx context.Context, files *os.File) error {
	if err := os.RemoveAll(l.path(plainDir)); err != nil {
		return err
	}
	cp := exec.CommandContext(ctx, "cp", "-a", "--sparse=always", "--", "/proc/self/fd/3/.", "/proc/self/fd/4/"+plainDir)
	cp.ExtraFiles, cp.SysProcAttr = []*os.File{files, l.dir}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if said, err := cp.CombinedOutput(); err != nil {
		return fmt.Errorf("copy the workspace's files: %w: %.500q", err, bytes.ReplaceAll(said, []byte("/proc/self/fd/3/./"), nil))
	}
	fault.Point("unmount.copied")
	if err := unix.Syncfs(int(l.dir.Fd())); err != nil {
		return err
	}
	return l.setStage(copied)
}

// becomePlain can be cut off, and run again.
func (l *layers) becomePlain() error {
	fault.Point("unmount.moving")
	var st unix.Stat_t
	if unix.Stat(l.path(plainDir), &st) == nil {
		err := errors.Join(moveAll(l.path(plainDir), fdPath(l.workspace)), l.workspace.Chown(int(st.Uid), int(st.Gid)),
			unix.Fchmod(int(l.workspace.Fd()), st.Mode&0o7777), unix.Syncfs(int(l.dir.Fd())))
		if err != nil {
			return err
		}
	}
	return l.remove()
}

package mount

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// ServedImage is the name under which the filler shows the image.
const ServedImage = "served"

// newFUSE returns a FUSE mount that is attached nowhere, and the device through which a server answers for it. The mount ends
// when the last of its files is closed.
func newFUSE() (mounted, device *os.File, err error) {
	// Go would make the device non-blocking, which its server does not expect.
	deviceFD, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("open /dev/fuse: %w", err)
	}
	device = os.NewFile(uintptr(deviceFD), "/dev/fuse")
	config, err := unix.Fsopen("fuse", unix.FSOPEN_CLOEXEC)
	defer unix.Close(config)
	for _, option := range [][2]string{{"fd", strconv.Itoa(deviceFD)}, {"rootmode", "40000"}, {"user_id", "0"}, {"group_id", "0"}} {
		err = cmp.Or(err, unix.FsconfigSetString(config, option[0], option[1]))
	}
	err = cmp.Or(err, unix.FsconfigSetFlag(config, "allow_other"), unix.FsconfigSetFlag(config, "default_permissions"), unix.FsconfigCreate(config))
	var fd int
	if err == nil {
		fd, err = unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOEXEC)
	}
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("mount FUSE: %w", err), device.Close())
	}
	return os.NewFile(uintptr(fd), "fuse"), device, nil
}

// attach puts a mount that is attached nowhere on a directory.
func attach(mounted *os.File, dir string) error {
	return unix.MoveMount(int(mounted.Fd()), "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
}

// tag tells the layers' loop device from one that has the same name later.
func (l *layers) tag() (tag [unix.LO_NAME_SIZE]byte) {
	var st unix.Stat_t
	_ = unix.Stat(l.path(imageFile), &st) // without the image, no device has its tag
	copy(tag[:], fmt.Sprintf("tuck %d %d", st.Dev, st.Ino))
	return tag
}

// newLoop returns a device that lasts for as long as it is open or mounted.
func (l *layers) newLoop(image string) (*os.File, error) {
	backing, err := os.Open(image)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	// Without direct I/O, one read that waits for a piece would hold up all the others.
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Size: 4096, Info: unix.LoopInfo64{
		Flags: unix.LO_FLAGS_READ_ONLY | unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO, File_name: l.tag(),
	}}
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.Open("/dev/loop" + strconv.Itoa(number))
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
			return device, nil
		}
		if _ = device.Close(); !errors.Is(err, unix.EBUSY) { // else another process was quicker
			return nil, err
		}
	}
}

// errUnmounted means that the workspace's loop device is gone.
var errUnmounted = errors.New("the workspace has been unmounted")

// changeLoop has the mounted device read another file with the same bytes. The device's users notice nothing.
func (l *layers) changeLoop(image string) error {
	device, err := os.Open("/dev/" + l.loop)
	if err != nil {
		return err
	}
	defer device.Close()
	if info, err := unix.IoctlLoopGetStatus64(int(device.Fd())); err != nil || info.File_name != l.tag() {
		return errUnmounted
	}
	backing, err := os.Open(image)
	if err != nil {
		return err
	}
	defer backing.Close()
	const loopChangeFD = 0x4C06
	return unix.IoctlSetInt(int(device.Fd()), loopChangeFD, int(backing.Fd()))
}

// stack mounts the workspace. What has been put in the bare directory becomes a part of it.
func (l *layers) stack(image string) error {
	var disk unix.Statfs_t
	if err := unix.Fstatfs(int(l.workspace.Fd()), &disk); err != nil {
		return err
	}
	device, err := l.newLoop(image)
	if err != nil {
		return fmt.Errorf("set up a loop device: %w", err)
	}
	defer device.Close()
	_ = unix.Unmount(l.path(lowerDir), unix.MNT_DETACH) // a process that was killed may have left it
	if err := unix.Mount(device.Name(), l.path(lowerDir), "erofs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, ""); err != nil {
		return fmt.Errorf("mount EROFS: %w", err)
	}
	defer unix.Unmount(l.path(lowerDir), unix.MNT_DETACH) //nolint:errcheck // the overlay has a copy of its own
	if err := moveAll(fdPath(l.workspace), l.path(upperDir)); err != nil {
		return err
	}
	// Without these features a directory's rename fails, hard links split, and a change of time copies a whole pack.
	options := "redirect_dir=on,index=on,metacopy=on,xino=on,lowerdir=" + l.path(lowerDir) + ",upperdir=" + l.path(upperDir) + ",workdir=" + l.path(workDir)
	// The image's owners and modes were not written by root. Statfs and mount give the inherited flags the same values.
	flags := unix.MS_NOSUID | unix.MS_NODEV | uintptr(disk.Flags)&(unix.MS_NOEXEC|unix.MS_NOATIME)
	loop := filepath.Base(device.Name())
	const patience = 3 * time.Second // for the kernel to finish taking an earlier mount down
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if err = unix.Mount(sourcePrefix+loop, fdPath(l.workspace), "overlay", flags, options); !errors.Is(err, unix.EBUSY) || time.Since(start) > patience {
			break
		}
	}
	if errors.Is(err, unix.EBUSY) {
		return errors.New("an earlier mount of it is still in use, by a process that was in it or in another mount namespace")
	} else if err != nil {
		return fmt.Errorf("mount overlayfs: %w", err)
	}
	l.loop = loop
	return nil
}

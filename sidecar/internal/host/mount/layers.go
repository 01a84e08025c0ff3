package mount

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// The names in the layers' directory.
const (
	noteFile = "README"
	// viewDir shows the filler's files to the restore, until the workspace is mounted.
	viewDir    = "view"
	privateDir = "private"
	imageFile  = privateDir + "/image"
	// planFile is the filler's own.
	planFile = privateDir + "/plan"
	lowerDir = privateDir + "/lower"
	upperDir = privateDir + "/upper"
	workDir  = privateDir + "/work"
	plainDir = privateDir + "/plain"
)

const note = `This directory holds all of the workspace's files, which tuck mounts over the directory above. Do not delete it.
To mount them again, start tuck's service, or run "tuck save --workspace DIR" as root.
`

// A stage is how far the layers have come. It is kept in stageAttribute.
type stage string

const (
	// building layers belong to a restore that has not finished, and hold no one's work.
	building stage = "building"
	filling  stage = "filling"
	filled   stage = "filled"
	// copied means that plainDir has all the files, which are to take the place of the layers.
	copied stage = "copied"

	stageAttribute = "trusted.tuck.stage"
)

// layers is the directory [snapshot.Layers] in a workspace. Both are held open, since the owner could redirect their paths.
type layers struct {
	name           string
	workspace, dir *os.File
	stage          stage
	// loop is the device's name, once there is one.
	loop string
}

func fdPath(f *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(f.Fd())) }

func (l *layers) path(name string) string { return fdPath(l.dir) + "/" + name }

func openDir(at int, path string) (*os.File, error) {
	fd, err := unix.Openat2(at, path, &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

func (l *layers) close() { _ = errors.Join(l.workspace.Close(), l.dir.Close()) }

// create makes the layers in a workspace, which must be the owner's.
func create(workspace string, owner int) (_ *layers, err error) {
	l := &layers{name: workspace}
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	var st, made unix.Stat_t
	if l.workspace, err = openDir(unix.AT_FDCWD, workspace); err != nil {
		return nil, err
	}
	if err := unix.Fstat(int(l.workspace.Fd()), &st); err != nil || owner != 0 && int(st.Uid) != owner {
		return nil, fmt.Errorf("%q is not its user's own", workspace)
	}
	_ = unix.Unlinkat(int(l.workspace.Fd()), snapshot.Layers, unix.AT_REMOVEDIR) // a process that was killed may have left it empty
	if err := unix.Mkdirat(int(l.workspace.Fd()), snapshot.Layers, 0o700); err != nil {
		return nil, fmt.Errorf("make %s: %w", snapshot.Layers, err)
	}
	if l.dir, err = openDir(int(l.workspace.Fd()), snapshot.Layers); err != nil {
		return nil, err
	}
	if names, _ := l.dir.Readdirnames(1); unix.Fstat(int(l.dir.Fd()), &made) != nil || made.Uid != 0 || made.Mode&0o077 != 0 || len(names) > 0 {
		return nil, fmt.Errorf("%s was replaced while it was made", snapshot.Layers)
	}
	err = errors.Join(l.lock(), l.setStage(building))
	for _, dir := range []string{privateDir, viewDir, lowerDir, upperDir, workDir} {
		err = cmp.Or(err, os.Mkdir(l.path(dir), 0o700))
	}
	err = cmp.Or(err, os.WriteFile(l.path(noteFile), []byte(note), 0o644), os.WriteFile(l.path(imageFile), nil, 0o600), os.WriteFile(l.path(planFile), nil, 0o600),
		os.Chown(l.path(upperDir), int(st.Uid), int(st.Gid)), unix.Chmod(l.path(upperDir), st.Mode&0o7777), l.dir.Chmod(0o755))
	if err != nil {
		return nil, errors.Join(err, l.remove())
	}
	return l, nil
}

// open finds the layers of a workspace, beneath its mount if it has one.
func open(workspace string) (*layers, error) {
	l, covering := &layers{name: workspace}, 0
	if s := Find(workspace); s != nil {
		l.loop, covering = s.loop, s.covering
	}
	err := beneath(workspace, covering, func() (err error) {
		if l.workspace, err = openDir(unix.AT_FDCWD, workspace); err == nil {
			l.dir, err = openDir(int(l.workspace.Fd()), snapshot.Layers)
		}
		return err
	})
	if err == nil {
		err = l.readStage()
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// beneath does work where the topmost mounts at a directory are gone. No other process sees that.
func beneath(dir string, mounts int, work func() error) error {
	if mounts == 0 {
		return work()
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // the namespace belongs to the thread, which ends with this goroutine
		err := unix.Unshare(unix.CLONE_NEWNS)
		if err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
		}
		for ; mounts > 0 && err == nil; mounts-- {
			err = unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		}
		if err == nil {
			err = work()
		}
		done <- err
	}()
	return <-done
}

// lock fails with [unix.EWOULDBLOCK] while another process looks after the layers.
func (l *layers) lock() error { return unix.Flock(int(l.dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

func (l *layers) readStage() error {
	value := make([]byte, 64)
	n, err := unix.Fgetxattr(int(l.dir.Fd()), stageAttribute, value)
	if err != nil {
		return fmt.Errorf("%s lacks the attribute %s, so it is a copy or was not made by tuck, or this process may not mount: %w", snapshot.Layers, stageAttribute, err)
	}
	if l.stage = stage(value[:n]); !slices.Contains([]stage{building, filling, filled, copied}, l.stage) {
		return fmt.Errorf("%s is at the stage %q, which only a newer tuck knows", snapshot.Layers, l.stage)
	}
	return nil
}

func (l *layers) setStage(next stage) error {
	err := unix.Fsetxattr(int(l.dir.Fd()), stageAttribute, []byte(next), 0)
	if err == nil && next != building {
		err = l.dir.Sync()
	}
	if err != nil {
		return fmt.Errorf("set %s: %w", stageAttribute, err)
	}
	l.stage = next
	return nil
}

// moveAll moves a directory's entries to another, where each gets a longer name if its own is taken.
func moveAll(from, to string) error {
	entries, err := os.ReadDir(from)
	for _, e := range entries {
		if e.Name() == snapshot.Layers || e.Name() == "lost+found" && paths.Exists(from+"/"+snapshot.Layers) {
			continue
		}
		moved := error(unix.EEXIST)
		for name := e.Name(); errors.Is(moved, unix.EEXIST); name += ".found" {
			moved = unix.Renameat2(unix.AT_FDCWD, from+"/"+e.Name(), unix.AT_FDCWD, to+"/"+name, unix.RENAME_NOREPLACE)
		}
		if moved != nil {
			err = errors.Join(err, fmt.Errorf("move %q: %w", e.Name(), moved))
		}
	}
	return err
}

// abandon takes down what a restore has built, and gives the restore its own directory back.
func (l *layers) abandon() error {
	if l.loop != "" {
		if err := unix.Unmount(fdPath(l.workspace), unix.MNT_DETACH); err != nil && Find(l.name) != nil {
			// The directory was opened in another namespace.
			if err := unix.Unmount(l.name, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
				return fmt.Errorf("unmount %q: %w", l.name, err)
			}
		}
	}
	err := os.Rename(l.path(upperDir)+"/"+snapshot.Unfinished, fdPath(l.workspace)+"/"+snapshot.Unfinished)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return l.remove()
}

// remove deletes the layers. What marks them as such goes last.
func (l *layers) remove() error {
	for _, dir := range []string{viewDir, lowerDir} {
		_ = unix.Unmount(l.path(dir), unix.MNT_DETACH) // a process that was killed may have left a mount
	}
	for _, name := range []string{noteFile, viewDir, privateDir} {
		if err := os.RemoveAll(l.path(name)); err != nil {
			return err
		}
	}
	return unix.Unlinkat(int(l.workspace.Fd()), snapshot.Layers, unix.AT_REMOVEDIR)
}

package overlay

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// parentVariable holds, across the exec, a descriptor of the directory above the overlay in the namespace that has it.
// One of the overlay itself would keep it from being unmounted.
const parentVariable = "_TUCK_OVERLAY_PARENT"

// keepParent returns the variable for the exec. It must come before the namespace is left.
func keepParent(dir string) (variable string, fd int, err error) {
	if fd, err = unix.Open(filepath.Dir(dir), unix.O_PATH|unix.O_DIRECTORY, 0); err != nil {
		return "", 0, fmt.Errorf("open the directory above %q: %w", dir, err)
	}
	return parentVariable + "=" + strconv.Itoa(fd), fd, nil
}

// frontOf returns a path that leads this process, and no child of it, to the overlay on dir.
func frontOf(dir string) string {
	fd, err := strconv.Atoi(os.Getenv(parentVariable))
	if err != nil {
		return dir
	}
	unix.CloseOnExec(fd)
	return fdPath(fd) + "/" + filepath.Base(dir)
}

// OpenFront opens the directory as everyone else sees it. The subscriber must make its own changes there: the kernel
// would go on showing the others what it has cached.
func (f *Feed) OpenFront() (*os.Root, error) { return os.OpenRoot(f.front) }

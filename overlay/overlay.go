// Package overlay mounts a FUSE view over a directory, at the same path, and reports what changes through it.
//
// Two processes take part. The server answers the kernel, lives until the directory is unmounted, and needs no one
// else. The subscriber calls [Enter], which moves it to a mount namespace where the path shows the backing directory,
// and gets a [Feed].
//
// Invariants:
//   - A path is marked before its change is visible, and again afterwards, since a capture may come between the two.
//   - No operation waits for a subscriber. Marks that do not fit are dropped, and the subscriber is told to sweep.
//   - The server holds the backing directory by a descriptor. It is mounted nowhere else.
//   - While anything is known to reach the backing directory past the mount, every barrier asks for a sweep and the kernel
//     caches nothing.
//   - The kernel checks permissions. The server, which is root, follows no link and acts only on the inode that the
//     kernel checked.
package overlay

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// enteredVariable holds "PID:ADDRESS" across the exec. The pid keeps a child from taking it for its own.
const enteredVariable = "_TUCK_OVERLAY_ENTERED"

// Options are the settings of [Enter].
type Options struct {
	// Launcher is put before the server's command. It must exec that command, and keep its descriptors.
	Launcher []string
	// Recheck is how often a blind [Feed] asks for a sweep. With zero it does so only at barriers.
	Recheck time.Duration
}

// Enter mounts the overlay on dir, or finds the one that is there, and subscribes to it. Dir is absolute and free of
// links. The caller must be root, and its main function must begin with [Serve].
//
// On success the first call does not return: it executes the program again, with the same pid, arguments, environment
// and inherited descriptors, in a mount namespace without the overlay. There the same call returns the feed.
func Enter(dir string, options Options) (*Feed, error) {
	if address, ok := enteredAddress(); ok {
		return connect(dir, address, options.Recheck)
	}
	if os.Geteuid() != 0 {
		return nil, errors.New("the overlay needs root")
	}
	address, err := ensureMounted(dir, options.Launcher)
	if err != nil {
		return nil, err
	}
	// A server that cannot be used is found out here, while the process can still do without it.
	feed, err := connect(dir, address, 0)
	if err != nil {
		return nil, err
	}
	feed.Close()
	return nil, onSpareThread(func() error { return execBeneath(dir, address) })
}

// Entered says whether this process is the one that [Enter] executed.
func Entered() bool {
	_, ok := enteredAddress()
	return ok
}

func enteredAddress() (string, bool) {
	return strings.CutPrefix(os.Getenv(enteredVariable), strconv.Itoa(os.Getpid())+":")
}

// execBeneath returns only on failure, and leaves its thread in another namespace. Only an exec can take every thread
// of a Go program there.
func execBeneath(dir, address string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	cwd, cwdErr := unix.Getwd()
	parent, fd, err := keepParent(dir)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	// Later mounts still arrive, and the unmount below stays here.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("isolate the mount namespace: %w", err)
	}
	mount, err := findMount(dir)
	if err != nil {
		return err
	}
	if mount == nil {
		return fmt.Errorf("the overlay on %q was unmounted", dir)
	}
	if err := detach(dir, mount.device); err != nil {
		return err
	}
	// A working directory inside the overlay would keep the server from ever ending.
	if cwdErr == nil && within(cwd, dir) {
		if err := unix.Chdir(cwd); err != nil {
			return fmt.Errorf("return to %q: %w", cwd, err)
		}
	}
	env := []string{fmt.Sprintf("%s=%d:%s", enteredVariable, os.Getpid(), address), parent}
	for _, entry := range os.Environ() {
		if !strings.HasPrefix(entry, enteredVariable+"=") && !strings.HasPrefix(entry, parentVariable+"=") {
			env = append(env, entry)
		}
	}
	return fmt.Errorf("execute %q: %w", program, unix.Exec(program, os.Args, env))
}

// onSpareThread runs f on a thread that ends with it.
func onSpareThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			done <- f()
			return
		}
		// The main thread never ends, and /proc/self speaks for it. Holding it sends f elsewhere.
		defer runtime.UnlockOSThread()
		done <- onSpareThread(f)
	}()
	return <-done
}

// within says whether path is dir or lies beneath it. Both are clean and absolute.
func within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

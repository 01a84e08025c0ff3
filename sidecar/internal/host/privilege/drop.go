// Package privilege lets root act for another user without lending that user any of root's power.
//
// Root does three things first: it starts a keeper, which stays root and alone reads the store's and the hook's
// secrets; it makes the directories that the owner needs and could not make; and it binds the socket. It touches only
// paths that nobody but root can redirect. Then the process becomes the owner for good, and closes its memory and
// environment to the owner's other processes.
package privilege

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/host/config"
)

// Drop makes every thread of this process the owner, with the owner's groups and home.
func Drop(owner *config.Owner) error {
	// Root's working directory may be closed to the owner, and no child could start there.
	if err := os.Chdir("/"); err != nil {
		return err
	}
	if err := setIDs(owner); err != nil {
		return fmt.Errorf("become the user %q: %w", owner.Name, err)
	}
	// The kernel does this on a change of user too, unless fs.suid_dumpable says otherwise.
	if err := Seal(); err != nil {
		return err
	}
	return setEnvironment(owner)
}

// As does work on files with the owner's rights, while this process stays root.
func As(owner *config.Owner, work func() error) error {
	// These ids belong to the thread, which ends with this goroutine since it is never unlocked.
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := errors.Join(unix.Setgroups(nil), unix.Setfsgid(owner.GID), unix.Setfsuid(owner.UID))
		if err == nil {
			err = work()
		}
		done <- err
	}()
	return <-done
}

// Seal keeps other processes of the same user out of this one: no ptrace, no /proc/PID/environ, mem or fd.
func Seal() error {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("close the process to its user: %w", err)
	}
	return nil
}

func setIDs(owner *config.Owner) error {
	if err := syscall.Setgroups(groupsOf(owner)); err != nil {
		return err
	}
	if err := syscall.Setresgid(owner.GID, owner.GID, owner.GID); err != nil {
		return err
	}
	return syscall.Setresuid(owner.UID, owner.UID, owner.UID)
}

// groupsOf gives a user that the system has no record of only its own group.
func groupsOf(owner *config.Owner) []int {
	groups := []int{owner.GID}
	ids, _ := (&user.User{Username: owner.Name, Gid: strconv.Itoa(owner.GID)}).GroupIds()
	for _, id := range ids {
		if gid, err := strconv.Atoi(id); err == nil && gid != owner.GID {
			groups = append(groups, gid)
		}
	}
	return groups
}

// setEnvironment also removes the secrets, which the keeper has by now.
func setEnvironment(owner *config.Owner) error {
	env := environmentOf(owner, os.Environ())
	os.Clearenv()
	var errs []error
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); name != "" && !strings.HasPrefix(name, "AWS_") && name != "CREDENTIALS_DIRECTORY" {
			errs = append(errs, os.Setenv(name, value))
		}
	}
	return errors.Join(errs...)
}

// environmentOf lets Git find the owner's settings in place of root's.
func environmentOf(owner *config.Owner, env []string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "XDG_") && !strings.HasSuffix(name, "_DIRS") || name == "HOME" || name == "USER" || name == "LOGNAME"
	})
	return append(env, "HOME="+cmp.Or(owner.Home, "/"), "USER="+owner.Name, "LOGNAME="+owner.Name)
}

// For returns the ids and the environment with which root starts a program as the owner.
func For(owner *config.Owner, env []string) (*syscall.Credential, []string) {
	ids := &syscall.Credential{Uid: uint32(owner.UID), Gid: uint32(owner.GID)}
	for _, gid := range groupsOf(owner) {
		ids.Groups = append(ids.Groups, uint32(gid))
	}
	return ids, environmentOf(owner, env)
}

package service

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/host/privilege"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/store/awskeys"
)

// startCommand runs it as the workspace's owner, in a process group of its own, so that it gets each signal once.
func (e *entry) startCommand(command []string, dir string) error {
	// The restore may have made the workspace, and the owner follows from that.
	if err := e.Reload(); err != nil {
		return err
	}
	_ = os.Chdir(dir) // if that is gone, the old one will do
	path, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	group, err := unix.IoctlGetInt(0, unix.TIOCGPGRP)
	e.foreground = err == nil && group == unix.Getpgrp()
	attributes := &syscall.ProcAttr{Env: e.commandEnvironment(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true, Foreground: e.foreground}}
	if owner := e.Config.Owner; owner != nil {
		attributes.Sys.Credential, attributes.Env = privilege.For(owner, attributes.Env)
	}
	e.command.pid, err = syscall.ForkExec(path, command, attributes)
	return err
}

// commandEnvironment leads to the sidecar, and not to the store's keys. With a directory for a store, AWS variables
// are the command's own.
func (e *entry) commandEnvironment() []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return store.IsS3(e.Config.Store) && awskeys.IsSecret(entry) ||
			strings.HasPrefix(entry, "CREDENTIALS_DIRECTORY=") || strings.HasPrefix(entry, "TUCK_SOCKET=")
	})
	return append(env, "TUCK_SOCKET="+socketPath(e.Config, e.options.Boot, os.Geteuid() == 0))
}

// failedStartCode follows the shell.
func failedStartCode(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return 127
	}
	return 126
}

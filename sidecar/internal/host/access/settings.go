package access

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/tuck/tuck/overlay"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Settings are the flags, and the configuration that they lead to.
type Settings struct {
	Flags  config.Flags
	Config *config.Config
}

// Load reads the flags, the environment and the config file.
func Load(flags config.Flags) (*Settings, error) {
	s := &Settings{Flags: flags}
	if err := s.Reload(); err != nil {
		return nil, err
	}
	return s, nil
}

// Reload is for when the workspace has changed hands, since the owner and the default paths follow from it.
func (s *Settings) Reload() (err error) {
	s.Config, err = config.Load(s.Flags)
	return err
}

// Fork returns the session from which the service starts a new one, and the turn before which it does. Either may be zero.
func (s *Settings) Fork() (session string, turn int, err error) {
	session, turn = cmp.Or(s.Flags.Fork, os.Getenv("TUCK_FORK")), s.Flags.Turn
	if text := os.Getenv("TUCK_FORK_TURN"); turn == 0 && text != "" {
		turn, err = strconv.Atoi(text)
	}
	if err != nil || turn < 0 || turn > 0 && session == "" {
		return "", 0, api.Errorf(api.CodeConfig, "--turn or TUCK_FORK_TURN takes a number from 1 on, and needs --fork or TUCK_FORK")
	}
	if err := config.CheckSession(session); err != nil && session != "" {
		return "", 0, api.Errorf(api.CodeConfig, "--fork or TUCK_FORK: %w", err)
	}
	return session, turn, nil
}

// MendMounts removes a dead FUSE overlay, through which the workspace would look missing and its owner be unknown. It then
// mounts a workspace again that has lost its image.
func (s *Settings) MendMounts() error {
	if s.Config.Workspace == "" {
		return nil
	}
	recoverOverlay := func(cfg *config.Config) (bool, error) { return overlay.Recover(cfg.Workspace) }
	for _, mend := range []func(*config.Config) (bool, error){recoverOverlay, MendMount} {
		changed, err := mend(s.Config)
		if changed && err == nil {
			err = s.Reload()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// AssumeVacantWorkspace is for a restore with no workspace named and no repository to find one by. It takes the current
// directory if that is empty, or was deleted under the shell.
func (s *Settings) AssumeVacantWorkspace() error {
	if s.Config.Workspace != "" {
		return nil
	}
	dir, err := os.Getwd()
	if err != nil {
		dir = os.Getenv("PWD")
	}
	if _, unfinished := os.Lstat(filepath.Join(dir, snapshot.Unfinished)); !filepath.IsAbs(dir) || !restore.Vacant(dir) && unfinished != nil {
		return api.Errorf(api.CodeNoWorkspace, "no workspace is named, and the current directory is neither empty nor in a Git repository").
			WithHint("name the path that the workspace had, with --workspace or TUCK_WORKSPACE")
	}
	if err != nil { // Git cannot start in a directory that is gone
		if err := os.Chdir("/"); err != nil {
			return err
		}
	}
	s.Flags.Workspace = dir
	return s.Reload()
}

// NeedWorkspace fails unless the workspace is a directory that exists.
func NeedWorkspace(cfg *config.Config) error {
	if err := cfg.NeedWorkspace(); err != nil {
		return err
	}
	switch info, err := os.Stat(cfg.Workspace); {
	case errors.Is(err, fs.ErrNotExist):
		return api.Errorf(api.CodeNoWorkspace, "the workspace %q does not exist", cfg.Workspace).
			WithHint("check --workspace or TUCK_WORKSPACE, or bring it back with `tuck restore`")
	case err != nil:
		return api.Errorf(api.CodeNoWorkspace, "find the workspace: %w", err)
	case !info.IsDir():
		return api.Errorf(api.CodeNoWorkspace, "the workspace %q is not a directory", cfg.Workspace)
	}
	return nil
}

// Exists says whether a path leads to anything.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/client"
)

// sandbox stands for a VM or a container: a disk, and tuck running on it as the service.
type sandbox struct {
	disk    string
	env     []string
	process *exec.Cmd
	exited  chan error
	sidecar *client.Client
	// hasConversation means that the agent has one to go on with.
	hasConversation bool
}

// startSandbox returns once the chat's work is on the sandbox's disk.
func startSandbox(c *chat, hookURL string) (*sandbox, error) {
	s := &sandbox{disk: filepath.Join(c.dir, "disk"), exited: make(chan error, 1)}
	if err := s.configure(c, hookURL); err != nil {
		return nil, err
	}
	s.process = exec.Command(*tuck, "run", "--service")
	s.process.Env, s.process.Stderr = s.env, os.Stderr
	s.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if err := s.process.Start(); err != nil {
		return nil, err
	}
	go func() { s.exited <- s.process.Wait() }()
	for cloned := false; ; {
		switch _, err := s.sidecar.Status(context.Background()); {
		case err == nil:
			return s, nil
		case api.CodeOf(err) == api.CodeNoWorkspace && !cloned: // the session is new
			if out, err := exec.Command("git", "clone", "--", *repo, s.path("work")).CombinedOutput(); err != nil {
				return nil, errors.Join(fmt.Errorf("clone: %w: %s", err, out), s.stop())
			}
			cloned = true
		}
		select {
		case err := <-s.exited:
			return nil, fmt.Errorf("tuck ended before it was ready: %w", err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (s *sandbox) path(name string) string { return filepath.Join(s.disk, name) }

// configure does what an image and its user data would. The store's keys and TUCK_IDENTITY_FILE come from the environment.
func (s *sandbox) configure(c *chat, hookURL string) error {
	if err := os.MkdirAll(s.path("home"), 0o700); err != nil {
		return err
	}
	s.sidecar = client.New(s.path("tuck.sock"))
	s.env = append(os.Environ(), "HOME="+s.path("home"), "TUCK_CONFIG="+s.path("tuck.toml"), "TUCK_STORE="+*storeAt, "TUCK_SESSION="+c.name,
		"TUCK_WORKSPACE="+s.path("work"), "TUCK_HOME="+s.path("home"), "TUCK_STATE="+s.path("state"), "TUCK_SOCKET="+s.path("tuck.sock"))
	if _, err := os.Stat(c.releaseFile()); err == nil {
		s.env = append(s.env, "TUCK_RELEASE="+c.releaseFile())
	}
	settings := fmt.Sprintf("[sleep]\nidle_after = %q\n[hook]\nurl = %q\nsecret_file = %q\n", *idle, hookURL, c.secretFile())
	return errors.Join(os.WriteFile(c.secretFile(), []byte(rand.Text()), 0o600), os.WriteFile(s.path("tuck.toml"), []byte(settings), 0o600))
}

func (s *sandbox) runAgent(ctx context.Context, message string) ([]byte, error) {
	command := exec.CommandContext(ctx, "sh", "-c", *agent)
	command.Dir, command.Env, command.Stdin, command.Stderr = s.path("work"), s.env, strings.NewReader(message), os.Stderr
	if s.hasConversation {
		command.Env = append(slices.Clip(s.env), "RESUME=1")
	}
	s.hasConversation = true
	return command.Output()
}

func (s *sandbox) released() bool {
	status, err := s.sidecar.Status(context.Background())
	return err == nil && status.Release != nil
}

// stop shuts the sandbox down in good order, so that tuck makes its last save.
func (s *sandbox) stop() error {
	return errors.Join(s.process.Process.Signal(syscall.SIGTERM), <-s.exited)
}

func (s *sandbox) delete() error { return os.RemoveAll(s.disk) }

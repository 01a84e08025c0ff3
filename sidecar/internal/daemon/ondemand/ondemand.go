// Package ondemand has what is particular to the sidecars that agents' hooks start: how one is started, and how the sessions that
// they leave behind are bounded.
package ondemand

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/tuck/tuck/overlay/procfs"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/client"
	"github.com/tuck/tuck/sidecar/internal/daemon/socket"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot/fleet"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// mark is a file in the state directory of a session that only hooks have used. It holds the workspace's path, and its time is
// that of the last start.
const mark = "on-demand"

// The sessions with a mark are removed, least recently used first, once they are this old or take this much together.
const (
	oldest  = 30 * 24 * time.Hour
	largest = 10 << 30
)

// Start runs a sidecar that outlives this process, and returns once it has its socket. Another hook may win the race to start
// it, or the last sidecar may still be ending.
func Start(ctx context.Context, cfg *config.Config) error {
	for {
		var output bytes.Buffer
		sidecar := exec.Command("/proc/self/exe", "run", "--on-demand", "--json")
		sidecar.Args[0], sidecar.Dir, sidecar.Stderr, sidecar.SysProcAttr = "tuck", cfg.Workspace, &output, &syscall.SysProcAttr{Setsid: true}
		if err := sidecar.Start(); err != nil {
			return err
		}
		exited := make(chan error, 1)
		go func() { exited <- sidecar.Wait() }()
		for running := true; running; {
			select {
			case <-ctx.Done():
				return errors.New("it did not start in time")
			case <-exited:
				running = false
			case <-time.After(5 * time.Millisecond):
			}
			if answers(ctx, cfg.Socket) {
				return nil
			}
		}
		failure := &api.Error{}
		lines := bytes.Split(bytes.TrimSpace(output.Bytes()), []byte("\n"))
		if json.Unmarshal(lines[len(lines)-1], failure) != nil || failure.Code == "" {
			return fmt.Errorf("it ended with %s", sidecar.ProcessState)
		} else if failure.Code != api.CodeStateLocked {
			return failure
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// Stop ends the session's sidecar if a hook started it, and waits for its last save. The next hook starts another.
func Stop(ctx context.Context, cfg *config.Config) {
	if !cfg.DefaultSocket || cfg.Socket == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, cfg.Service.ShutdownDeadline.Duration)
	defer cancel()
	status, err := client.New(cfg.Socket).Status(ctx)
	if err != nil || !slices.Contains(procfs.Arguments(status.PID), "--on-demand") || syscall.Kill(status.PID, syscall.SIGTERM) != nil {
		return
	}
	for _, alive := procfs.Stat(status.PID); alive && ctx.Err() == nil; _, alive = procfs.Stat(status.PID) {
		time.Sleep(10 * time.Millisecond)
	}
}

func answers(ctx context.Context, path string) bool {
	conn, err := socket.Dial(ctx, path)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// IsOwn reports whether a session is new, or only hooks have used it. It must be asked before the state directory is opened.
func IsOwn(cfg *config.Config) bool {
	return paths.Exists(filepath.Join(cfg.State, mark)) || !paths.Exists(filepath.Join(cfg.Store, cfg.Session))
}

// Mark records a start.
func Mark(cfg *config.Config) error {
	return os.WriteFile(filepath.Join(cfg.State, mark), []byte(cfg.Workspace), 0o600)
}

// Keep exempts a session from removal, since a person has saved to it.
func Keep(cfg *config.Config) {
	if cfg.DefaultStore && cfg.Owner == nil || cfg.Owner != nil && os.Geteuid() != 0 {
		_ = os.Remove(filepath.Join(cfg.State, mark)) // most often there is none
	}
}

// Workspace returns that of a session with a mark, or "".
func Workspace(cfg *config.Config, session string) api.Path {
	if !cfg.DefaultStore {
		return ""
	}
	path, _ := os.ReadFile(filepath.Join(cfg.DefaultState(session), mark))
	return api.Path(path)
}

// Prune removes the sessions with a mark that are past the bounds, but for this one and those that have a sidecar.
func Prune(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
	opened, err := store.Open(store.Options{Location: cfg.Store})
	if err != nil {
		return err
	}
	sessions, err := fleet.List(ctx, opened)
	slices.SortFunc(sessions, func(a, b api.Session) int { return b.LastWrite.Compare(a.LastWrite) })
	var total int64
	for _, s := range sessions {
		state := filepath.Join(filepath.Dir(cfg.State), s.Name)
		marked, statErr := os.Stat(filepath.Join(state, mark))
		if statErr != nil {
			continue
		}
		tooOld := time.Since(s.LastWrite) > oldest && time.Since(marked.ModTime()) > oldest
		if s.Name == cfg.Session || !tooOld && total+s.Bytes <= largest || answers(ctx, filepath.Join(state, "tuck.sock")) {
			total += s.Bytes
			continue
		}
		if removed, err := fleet.Remove(ctx, opened, cfg.Store, s.Name, false); err != nil || len(removed.Kept) > 0 {
			continue // it has just come into use
		}
		log.Info("removed an old session", "session", s.Name, "bytes", s.Bytes)
		entries, _ := os.ReadDir(state)
		for _, entry := range entries {
			if name := entry.Name(); name != "replaced" && name != "rewound" { // what those hold exists nowhere else
				err = errors.Join(err, os.RemoveAll(filepath.Join(state, name)))
			}
		}
		_ = os.Remove(state)
	}
	return err
}

package service

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/dustin/go-humanize/english"

	"github.com/tuck/tuck/sidecar/api"
)

// systemd tells the service manager how the sidecar is doing. With no manager it does nothing.
type systemd struct {
	log *slog.Logger
	// health is nil while no loop is running that could hang.
	health atomic.Pointer[func(context.Context) error]
	// wasReady means that the agent may have started.
	wasReady atomic.Bool
}

func (s *systemd) notify(assignments ...string) {
	if _, err := daemon.SdNotify(false, strings.Join(assignments, "\n")); err != nil {
		s.log.Warn("notify systemd", "error", err)
	}
}

// statusAssignment keeps a line break in a name from starting an assignment of its own.
func statusAssignment(status string) string {
	return "STATUS=" + strings.Join(strings.Fields(strings.ToValidUTF8(status, "?")), " ")
}

func (s *systemd) say(status string) { s.notify(statusAssignment(status)) }

func (s *systemd) ready(status string) {
	s.wasReady.Store(true)
	s.notify(daemon.SdNotifyReady, statusAssignment(status))
}

// stopping asks for the time that the last save may take, whatever the unit allows.
func (s *systemd) stopping(deadline time.Duration) {
	const margin = 15 * time.Second
	s.health.Store(nil)
	s.notify(daemon.SdNotifyStopping, statusAssignment("making the last save"),
		fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", (deadline+margin).Microseconds()))
}

// feedWatchdog pings only after the real loops have answered, so systemd restarts a sidecar that hangs.
func (s *systemd) feedWatchdog(ctx context.Context) {
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		s.log.Warn("read the watchdog's interval", "error", err)
	}
	for limit > 0 {
		if err := s.check(ctx, limit/2); err == nil {
			s.notify(daemon.SdNotifyWatchdog)
		} else if ctx.Err() == nil && s.health.Load() != nil {
			s.log.Error("not feeding the watchdog", "error", err)
		}
		if !pause(ctx, limit/4) {
			return
		}
	}
}

func (s *systemd) check(ctx context.Context, within time.Duration) error {
	health := s.health.Load()
	if health == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	return (*health)(ctx)
}

// showStatus keeps the line of `systemctl status` current.
func (s *systemd) showStatus(ctx context.Context, status func() api.Status) {
	for shown := ""; os.Getenv("NOTIFY_SOCKET") != "" && pause(ctx, 2*time.Second); {
		if line := statusLine(status()); line != shown {
			s.say(line)
			shown = line
		}
	}
}

func statusLine(status api.Status) string {
	parts := []string{strings.ReplaceAll(string(status.State), "_", " ")}
	if status.Cause != nil {
		parts[0] += " (" + string(status.Cause.Code) + ")"
	}
	switch {
	case status.DirtyPaths > 0:
		parts = append(parts, english.Plural(status.DirtyPaths, "unsaved path", ""))
	case status.Unsaved:
		parts = append(parts, "a save is due")
	default:
		parts = append(parts, "nothing unsaved")
	}
	if status.CheckpointError != nil {
		parts = append(parts, "saves fail ("+string(status.CheckpointError.Code)+")")
	}
	if status.Fenced {
		parts = append(parts, "another VM owns the session")
	}
	if status.Last != nil {
		parts = append(parts, "snapshot "+status.Last.ID)
	}
	return strings.Join(parts, "; ")
}

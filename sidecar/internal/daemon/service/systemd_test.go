package service

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/google/go-cmp/cmp"
)

func TestTheWatchdogIsFedOnlyWhileTheLoopsAnswer(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notify")
	manager, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	defer manager.Close()
	t.Setenv("NOTIFY_SOCKET", path)
	t.Setenv("WATCHDOG_USEC", "20000")

	// The loops answer, fail, hang, and answer again; the next question ends the test.
	ctx, cancel := context.WithCancel(t.Context())
	s := &systemd{log: slog.New(slog.DiscardHandler)}
	asked := 0
	health := func(ctx context.Context) error {
		s.say("asked\nREADY=1")
		switch asked++; asked {
		case 1, 4:
			return nil
		case 2:
			return errors.New("broken")
		case 5:
			cancel()
		}
		<-ctx.Done()
		return ctx.Err()
	}
	s.health.Store(&health)
	go s.feedWatchdog(ctx)

	const question = "STATUS=asked READY=1"
	for i, want := range []string{question, "WATCHDOG=1", question, question, question, "WATCHDOG=1", question} {
		message := make([]byte, 100)
		_ = manager.SetReadDeadline(time.Now().Add(time.Minute))
		n, _, err := manager.ReadFrom(message)
		if got := string(message[:n]); err != nil || got != want {
			t.Fatalf("message %d is %q, want %q: %v", i, got, want, err)
		}
	}
}

func TestJournalEntriesHaveFieldsAndOneLine(t *testing.T) {
	var message string
	var priority journal.Priority
	var fields map[string]string
	log := slog.New(journalHandler{send: func(m string, p journal.Priority, f map[string]string) error {
		message, priority, fields = m, p, f
		return nil
	}})
	log.With("snapshot", "abc").WithGroup("left").Warn("partial", "first-path", "two\nlines", "count", 2)

	want := map[string]string{"SYSLOG_IDENTIFIER": "tuck", "TUCK_SNAPSHOT": "abc", "TUCK_LEFT_FIRST_PATH": "two\nlines", "TUCK_LEFT_COUNT": "2"}
	if diff := cmp.Diff(want, fields); diff != "" {
		t.Error(diff)
	}
	if message != `partial snapshot=abc left.first-path="two\nlines" left.count=2` || priority != journal.PriWarning || strings.Contains(message, "\n") {
		t.Errorf("priority %d: %s", priority, message)
	}
}

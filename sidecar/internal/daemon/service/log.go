package service

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
)

// newLog writes to the journal if standard error leads there, and otherwise to standard error.
func newLog(asJSON bool) *slog.Logger {
	if asJSON {
		return slog.New(slog.NewJSONHandler(os.Stderr, nil))
	}
	if connected, _ := journal.StderrIsJournalStream(); connected && journal.Enabled() {
		return slog.New(journalHandler{send: journal.Send})
	}
	return slog.New(slog.NewTextHandler(os.Stderr, nil))
}

// journalHandler gives each attribute a field, such as TUCK_SNAPSHOT, and repeats it in the message for people.
type journalHandler struct {
	send  func(message string, priority journal.Priority, fields map[string]string) error
	attrs []slog.Attr
	group string
}

func (h journalHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo
}

func (h journalHandler) WithGroup(name string) slog.Handler {
	h.group += name + "."
	return h
}

func (h journalHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Clone(h.attrs)
	for _, attr := range attrs {
		h.attrs = append(h.attrs, slog.Attr{Key: h.group + attr.Key, Value: attr.Value})
	}
	return h
}

func (h journalHandler) Handle(_ context.Context, record slog.Record) error {
	attrs := slices.Clone(h.attrs)
	record.Attrs(func(attr slog.Attr) bool {
		attrs = append(attrs, slog.Attr{Key: h.group + attr.Key, Value: attr.Value})
		return true
	})
	message, fields := record.Message, map[string]string{"SYSLOG_IDENTIFIER": "tuck"}
	for _, attr := range attrs {
		value := attr.Value.Resolve().String()
		fields[journalField(attr.Key)] = value
		if quoted := strconv.Quote(value); value == "" || strings.Contains(value, " ") || quoted != `"`+value+`"` {
			value = quoted
		}
		message += " " + attr.Key + "=" + value
	}
	priority := journal.PriInfo
	switch {
	case record.Level >= slog.LevelError:
		priority = journal.PriErr
	case record.Level >= slog.LevelWarn:
		priority = journal.PriWarning
	}
	return h.send(message, priority, fields)
}

func journalField(key string) string {
	return "TUCK_" + strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToUpper(key))
}

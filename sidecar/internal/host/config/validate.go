package config

import (
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/store"
)

var sessionName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// CheckSession says why name cannot be a session's. A name is one segment of a key, and of a path.
func CheckSession(name string) error {
	if len(name) > 128 || !sessionName.MatchString(name) {
		return fmt.Errorf("%q is not a session name: use up to 128 letters, digits, dots, dashes and underscores, starting with a letter or digit", name)
	}
	return nil
}

func (l *loader) validate() error {
	if l.Session != "" {
		if err := CheckSession(l.Session); err != nil {
			return l.errorf("session", "%w", err)
		}
	}
	if err := store.CheckLocation(l.Store); err != nil {
		return l.errorf("store", "%w", err)
	}
	if err := store.CheckLocation(l.Warm.Store); err != nil {
		return l.errorf("warm.store", "%w", err)
	}
	// The AWS variables may be set for another program's sake, so they are judged only when they will be used.
	if l.UsesS3() {
		if err := store.CheckEndpoint(l.S3.Endpoint); err != nil {
			return l.errorf("s3.endpoint", "%w", err)
		}
	}
	if err := l.oneOf("runtime", l.Runtime, "vm", "container"); err != nil {
		return err
	}
	if err := l.oneOf("sleep.fallback", l.Sleep.Fallback, "always", "unless-files-left-out", "never"); err != nil {
		return err
	}
	if l.Encryption.Required && l.Encryption.AllowClear {
		return l.errorf("encryption.allow_clear", "cannot be set together with encryption.required")
	}
	if _, err := l.Rules(); err != nil {
		return l.errorf("capture", "%w", err)
	}
	if err := l.validateNumbers(); err != nil {
		return err
	}
	return l.validateHook()
}

func (l *loader) oneOf(key, value string, allowed ...string) error {
	if !slices.Contains(allowed, value) {
		return l.errorf(key, `%q is none of "%s"`, value, strings.Join(allowed, `", "`))
	}
	return nil
}

func (l *loader) validateNumbers() error {
	for _, number := range []struct {
		key   string
		value int64
	}{
		{"capture.max_file", int64(l.Capture.MaxFile)},
		{"capture.max_total", int64(l.Capture.MaxTotal)},
		{"sleep.idle_after", l.Sleep.IdleAfter.Nanoseconds()},
		{"sleep.attempts", int64(l.Sleep.Attempts)},
		{"sleep.window", l.Sleep.Window.Nanoseconds()},
		{"sleep.busy_for", l.Sleep.BusyFor.Nanoseconds()},
		{"sleep.verify_timeout", l.Sleep.VerifyTimeout.Nanoseconds()},
		{"transfer.stall", l.Transfer.Stall.Nanoseconds()},
		{"retention.keep", int64(l.Retention.Keep)},
		{"hook.timeout", l.Hook.Timeout.Nanoseconds()},
		{"warm.max_size", int64(l.Warm.MaxSize)},
		{"warm.timeout", l.Warm.Timeout.Nanoseconds()},
		{"service.shutdown_deadline", l.Service.ShutdownDeadline.Nanoseconds()},
	} {
		if number.value <= 0 {
			return l.errorf(number.key, "must be more than zero")
		}
	}
	if l.Retention.Turns < 0 {
		return l.errorf("retention.turns", "must not be negative")
	}
	if l.Capture.MaxOptional < 0 {
		return l.errorf("capture.max_optional", "must not be negative")
	}
	return nil
}

func (l *loader) validateHook() error {
	hook := l.Hook
	if len(hook.Command) > 0 && hook.URL != "" {
		return l.errorf("hook.command", "cannot be set together with hook.url")
	}
	if len(hook.Command) > 0 && hook.Command[0] == "" {
		return l.errorf("hook.command", "must start with a program")
	}
	if hook.URL != "" {
		// The URL is not repeated, since it may hold a token.
		parsed, err := url.Parse(hook.URL)
		if err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
			return l.errorf("hook.url", "must be an http:// or https:// URL")
		}
	}
	return nil
}

// NeedWorkspace fails unless a workspace was named or found. It need not exist yet.
func (c *Config) NeedWorkspace() error {
	if c.Workspace == "" {
		return api.Errorf(api.CodeNoWorkspace, "no workspace is named, and the current directory is not in a Git repository").
			WithHint("run tuck inside the repository, or name a directory with --workspace or TUCK_WORKSPACE")
	}
	return nil
}

// NeedSession fails unless this process can work on a session: Session, Store, State and Socket are all known, and
// it is the configured user, or root.
func (c *Config) NeedSession() error {
	const hint = "name the session with --session or TUCK_SESSION"
	switch {
	case c.Session == "" && store.IsS3(c.Store):
		return api.Errorf(api.CodeConfig, "a session name is required with the store %q", c.Store).WithHint(hint)
	case c.Session == "":
		return api.Errorf(api.CodeNoWorkspace, "no session is named, and the current directory is not in a Git repository to derive one from").
			WithHint(hint + ", or the workspace with --workspace or TUCK_WORKSPACE")
	case c.Store == "" || c.State == "":
		return api.Errorf(api.CodeConfig, "the user has no home directory to hold the default store and state").
			WithHint("set --store and --state, or HOME")
	case c.User == "" || os.Geteuid() == 0:
		return nil
	}
	named, err := lookUpUser(c.User)
	if err != nil {
		return api.Errorf(api.CodeConfig, "user: %w", err).WithHint(settingsHint)
	}
	if named.UID != os.Geteuid() {
		return api.Errorf(api.CodeConfig, "only root can act for the user %q", c.User).WithHint("run tuck as that user, or as root")
	}
	return nil
}

package config

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/host/beacon"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// resolve makes every path absolute and fills in the defaults that depend on other settings.
func (l *loader) resolve() error {
	// The named user comes first, since "~/" in the workspace's path means their home.
	if err := l.findNamedOwner(); err != nil {
		return err
	}
	if err := l.directory("workspace", &l.Workspace); err != nil {
		return err
	}
	if l.Workspace == "" {
		l.Workspace = enclosingRepository()
		if dir, err := os.Getwd(); err == nil && l.Workspace != "" {
			if err := l.refuseOtherMounts("workspace", dir); err != nil {
				return err
			}
		}
	}
	if err := l.findWorkspaceOwner(); err != nil {
		return err
	}
	l.fillDefaults()
	// A user that the system has no record of has the home that is saved, once that exists.
	if l.Owner != nil && l.Owner.Home == "" && filepath.IsAbs(l.Home) {
		if _, err := os.Stat(l.Home); err == nil {
			l.Owner.Home = filepath.Clean(l.Home)
		}
	}

	errs := []error{
		l.directory("home", &l.Home),
		l.directory("state", &l.State),
		l.file("socket", &l.Socket),
		l.file("release", &l.Release),
		l.file("hook.secret_file", &l.Hook.SecretFile),
		l.file("encryption.identity_file", &l.Encryption.IdentityFile),
		l.file("s3.credentials_file", &l.S3.CredentialsFile),
		l.file("s3.config_file", &l.S3.ConfigFile),
		l.file("s3.ca_bundle", &l.S3.CABundle),
		l.file("wake.template", &l.Wake.Template),
	}
	if !store.IsS3(l.Store) {
		errs = append(errs, l.directory("store", &l.Store))
	}
	if !store.IsS3(l.Warm.Store) {
		errs = append(errs, l.directory("warm.store", &l.Warm.Store))
	}
	// A bare name is looked up on PATH.
	if len(l.Hook.Command) > 0 && strings.Contains(l.Hook.Command[0], "/") {
		errs = append(errs, l.file("hook.command", &l.Hook.Command[0]))
	}
	for i := range l.Capture.ExtraRoots {
		if l.Capture.ExtraRoots[i] == "" {
			return l.errorf("capture.extra_roots", "holds an empty path")
		}
		errs = append(errs, l.directory("capture.extra_roots", &l.Capture.ExtraRoots[i]))
	}
	if l.DefaultSocket && l.State != "" {
		l.Socket = filepath.Join(l.State, "tuck.sock")
	}
	return cmp.Or(cmp.Or(errs...), l.checkOverlap())
}

func (c *Config) fillDefaults() {
	c.DefaultStore, c.DefaultSession, c.DefaultSocket = c.Store == "", c.Session == "", c.Socket == ""
	if c.DefaultSession && c.Workspace != "" && !store.IsS3(c.Store) {
		c.Session = deriveSession(c.Workspace)
	}
	if c.DefaultStore {
		c.Store = c.defaultStore()
	}
	if c.State == "" && c.Session != "" {
		c.State = cmp.Or(c.DefaultState(c.Session), c.homelessState())
	}
}

// DefaultState returns where a session's state directory is if none is named, or "" for a user with no home.
func (c *Config) DefaultState(session string) string {
	return c.xdg("XDG_STATE_HOME", ".local/state", session)
}

func (c *Config) defaultStore() string { return c.xdg("XDG_DATA_HOME", ".local/share", "store") }

// xdg returns "" for a user with no home. Root's own XDG variables say nothing about the owner's directories.
func (c *Config) xdg(variable, underHome, name string) string {
	if base := os.Getenv(variable); c.Owner == nil && filepath.IsAbs(base) {
		return filepath.Join(base, "tuck", name)
	}
	// Container engines give "/" to a user who has no home.
	if home := c.userHome(); home != "" && (home != "/" || c.Owner == nil && unix.Access(home, unix.W_OK) == nil) {
		return filepath.Join(home, underHome, "tuck", name)
	}
	return ""
}

// homelessState is for a user with no home, as is common in containers. It returns "" if another user has taken the place.
func (c *Config) homelessState() string {
	uid := os.Geteuid()
	if c.Owner != nil {
		uid = c.Owner.UID
	}
	dir := filepath.Join(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), fmt.Sprintf("tuck-%d", uid))
	var stat unix.Stat_t
	if unix.Lstat(dir, &stat) == nil && stat.Uid != 0 && int(stat.Uid) != uid {
		return ""
	}
	return filepath.Join(dir, c.Session)
}

// file makes a path absolute. Links stay, because secrets are often rotated by moving one.
func (l *loader) file(key string, path *string) error {
	switch {
	case *path == "":
		return nil
	case strings.HasPrefix(*path, "$"):
		return l.errorf(key, `variables are not expanded in %q: write the path in full, or start it with "~/"`, *path)
	case *path == "~" || strings.HasPrefix(*path, "~/"):
		home := l.userHome()
		if home == "" {
			return l.errorf(key, "cannot expand %q: the user has no home directory", *path)
		}
		*path = filepath.Join(home, (*path)[1:])
	case !filepath.IsAbs(*path) && l.overridden[key] == "":
		*path = filepath.Join(filepath.Dir(cmp.Or(l.entries[key].file, l.File)), *path)
	}
	absolute, err := filepath.Abs(*path)
	if err != nil {
		return l.errorf(key, "resolve %q: %w", *path, err)
	}
	*path = absolute
	return nil
}

// directory makes a path absolute and free of links, so that one directory can be seen to lie inside another.
func (l *loader) directory(key string, path *string) error {
	if err := l.file(key, path); err != nil || *path == "" {
		return err
	}
	if err := l.refuseOtherMounts(key, *path); err != nil {
		return err
	}
	if resolved := paths.FollowLinks(*path); resolved != *path {
		l.written[resolved], *path = *path, resolved
	}
	return nil
}

// AsWritten returns the absolute path that named one of the directories, before its links were resolved.
func (c *Config) AsWritten(resolved string) string {
	return cmp.Or(c.written[resolved], resolved)
}

// checkOverlap refuses a state or store that would swallow a root, since nothing inside those is saved.
func (l *loader) checkOverlap() error {
	for _, root := range append([]string{l.Workspace, l.Home}, l.Capture.ExtraRoots...) {
		switch {
		case paths.Within(root, l.State):
			return l.errorf("state", "%q holds %q, which is to be saved: give the state a directory of its own", l.State, root)
		case paths.Within(root, l.Store):
			return l.errorf("store", "%q holds %q, which is to be saved: give the store a directory of its own", l.Store, root)
		case paths.Within(root, l.Warm.Store):
			return l.errorf("warm.store", "%q holds %q, which is to be saved: give the store a directory of its own", l.Warm.Store, root)
		}
	}
	return nil
}

// enclosingRepository looks for .git itself: asking Git would cost a process on every command, and root must not
// run Git in another user's repository.
func enclosingRepository() string {
	dir, err := os.Getwd()
	if err != nil {
		return ""
	}
	for dir = paths.FollowLinks(dir); ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return dir
		}
		if dir == "/" {
			return ""
		}
	}
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_]+`)

// deriveSession names a session after the workspace's last element, for people, and a digest of its whole path.
// Stores hold sessions under these names, so the rule must never change.
func deriveSession(workspace string) string {
	label := unsafeInName.ReplaceAllString(filepath.Base(workspace), "-")
	label = strings.Trim(label[:min(len(label), 20)], "-_")
	if label == "" {
		label = "workspace"
	}
	digest := sha256.Sum256([]byte(workspace))
	return fmt.Sprintf("%s-%x", label, digest[:5])
}

// ClientSocket returns where a client should look for the sidecar: the socket that was named, or else that of the
// workspace's sidecar, or the session's own if it exists, or the service's if that does.
func (c *Config) ClientSocket() string {
	if c.DefaultSocket && !c.Chosen("session") && !c.Chosen("state") {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		here, _ := os.Getwd()
		if socket, _ := beacon.Find(ctx, cmp.Or(c.Workspace, here)); socket != "" {
			return socket
		}
	}
	return c.clientSocket(ServiceSocket)
}

func (c *Config) clientSocket(service string) string {
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}
	if c.Socket == "" || c.DefaultSocket && !exists(c.Socket) && exists(service) {
		return service
	}
	return c.Socket
}

// Private returns what no snapshot may hold, wherever it lies: the state, a directory store, the socket, the secrets,
// and the user's config file, through which a snapshot could name a command.
func (c *Config) Private() []string {
	var private []string
	secrets := []string{c.Hook.SecretFile, c.Encryption.IdentityFile, c.S3.CredentialsFile, c.S3.ConfigFile, c.xdg("XDG_CONFIG_HOME", ".config", "tuck.toml")}
	for _, path := range slices.Concat([]string{c.State, c.Store, c.Warm.Store, c.Socket}, secrets, c.tokenFiles) {
		if filepath.IsAbs(path) {
			private = append(private, paths.FollowLinks(path))
		}
	}
	return private
}

package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/tuck/tuck/sidecar/api"
)

// Flags holds what the command line said. Empty means not given.
type Flags struct {
	Workspace, Store, Session, Home, State, Socket, User, Config, Release, IdentityFile string

	// Fork is a session from which a new one starts, and Turn the turn before which it does.
	Fork string
	Turn int

	Overlay *bool
	// Service means that the process is the machine's service.
	Service bool
}

// loader is a Config that is being filled in.
type loader struct{ *Config }

// Load reads and checks the settings. A session and a workspace may still be lacking, since a client of the socket
// needs neither: see [Config.NeedSession] and [Config.NeedWorkspace].
func Load(flags Flags) (*Config, error) {
	l := &loader{defaults()}
	if err := l.readFiles(cmp.Or(flags.Config, os.Getenv("TUCK_CONFIG")), cmp.Or(flags.Socket, os.Getenv("TUCK_SOCKET")), flags.Service); err != nil {
		return nil, err
	}
	if err := l.override(flags); err != nil {
		return nil, err
	}
	if err := l.validate(); err != nil {
		return nil, err
	}
	l.deriveUnset()
	if err := l.resolve(); err != nil {
		return nil, err
	}
	l.findArchives()
	if err := l.fillFromProfile(); err != nil {
		return nil, err
	}
	return l.Config, nil
}

// setting is a value that something other than the file can give.
type setting struct {
	key       string
	value     *string
	flag      string
	variables []string
	// The systemd credential either holds the value, or is the file that the value should name.
	heldBy, namesCredential string
}

func (l *loader) override(flags Flags) error {
	for _, s := range []setting{
		{key: "workspace", value: &l.Workspace, flag: flags.Workspace, variables: []string{"TUCK_WORKSPACE"}},
		{key: "store", value: &l.Store, flag: flags.Store, variables: []string{"TUCK_STORE"}, heldBy: "tuck.store"},
		{key: "session", value: &l.Session, flag: flags.Session, variables: []string{"TUCK_SESSION"}, heldBy: "tuck.session"},
		{key: "home", value: &l.Home, flag: flags.Home, variables: []string{"TUCK_HOME"}},
		{key: "state", value: &l.State, flag: flags.State, variables: []string{"TUCK_STATE"}},
		{key: "socket", value: &l.Socket, flag: flags.Socket, variables: []string{"TUCK_SOCKET"}},
		{key: "user", value: &l.User, flag: flags.User, variables: []string{"TUCK_USER"}},
		{key: "release", value: &l.Release, flag: flags.Release, variables: []string{"TUCK_RELEASE"}, namesCredential: "tuck.release"},
		{key: "warm.store", value: &l.Warm.Store, variables: []string{"TUCK_WARM_STORE"}},
		{key: "hook.secret_file", value: &l.Hook.SecretFile, namesCredential: "tuck.hook-secret"},
		{key: "encryption.identity_file", value: &l.Encryption.IdentityFile, flag: flags.IdentityFile, variables: []string{"TUCK_IDENTITY_FILE"}, namesCredential: "tuck.identity"},
		{key: "s3.endpoint", value: &l.S3.Endpoint, variables: []string{"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}},
		{key: "s3.region", value: &l.S3.Region, variables: []string{"AWS_REGION", "AWS_DEFAULT_REGION"}},
		{key: "s3.ca_bundle", value: &l.S3.CABundle, variables: []string{"AWS_CA_BUNDLE"}},
		{key: "s3.profile", value: &l.S3.Profile, variables: []string{"AWS_PROFILE"}},
		{key: "s3.config_file", value: &l.S3.ConfigFile, variables: []string{"AWS_CONFIG_FILE"}},
		{key: "s3.credentials_file", value: &l.S3.CredentialsFile, variables: []string{"AWS_SHARED_CREDENTIALS_FILE"}, namesCredential: "tuck.aws"},
	} {
		value, origin, err := s.lookUp()
		if err != nil {
			return err
		}
		if value != "" {
			*s.value, l.overridden[s.key] = value, origin
		}
	}
	if err := l.overrideBool("encryption.allow_clear", "TUCK_ALLOW_CLEAR", &l.Encryption.AllowClear); err != nil {
		return err
	}
	if flags.Overlay == nil {
		return l.overrideBool("overlay", "TUCK_OVERLAY", &l.Overlay)
	}
	l.Overlay = *flags.Overlay
	return nil
}

func (l *loader) overrideBool(key, variable string, value *bool) (err error) {
	if text := os.Getenv(variable); text != "" {
		l.overridden[key] = variable
		if *value, err = strconv.ParseBool(text); err != nil {
			return l.errorf(key, "%q is neither true nor false", text)
		}
	}
	return nil
}

func (s setting) lookUp() (value, origin string, err error) {
	if s.flag != "" {
		return s.flag, "--" + strings.ReplaceAll(s.key[strings.LastIndexByte(s.key, '.')+1:], "_", "-"), nil
	}
	for _, name := range s.variables {
		value = os.Getenv(name)
		if value != "" {
			return value, name, nil
		}
	}
	dir, name := os.Getenv("CREDENTIALS_DIRECTORY"), cmp.Or(s.heldBy, s.namesCredential)
	if dir == "" || name == "" {
		return "", "", nil
	}
	path, origin := filepath.Join(dir, name), "systemd credential "+name
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", "", nil
	case err != nil:
		return "", "", api.Errorf(api.CodeConfig, "read %s: %w", origin, err)
	case info.Size() <= 1:
		// A unit marks a credential as optional by giving it a blank fallback, and systemd wants at least one byte.
		return "", "", nil
	case s.namesCredential != "":
		return path, origin, nil
	}
	data, err := readSmall(path)
	if err != nil {
		return "", "", api.Errorf(api.CodeConfig, "read %s: %w", origin, err)
	}
	return strings.TrimSpace(string(data)), origin, nil
}

const settingsHint = "docs/configuration.md lists the settings and their values"

// errorf reports a bad value of key, and says where it was set.
func (l *loader) errorf(key, format string, args ...any) *api.Error {
	origin := l.overridden[key]
	switch {
	case origin != "":
	case l.entries[key].line > 0:
		origin = fmt.Sprintf("%s:%d: %s", l.entries[key].file, l.entries[key].line, key)
	case l.File != "":
		origin = l.File + ": " + key
	default:
		origin = key
	}
	return api.Errorf(api.CodeConfig, "%s: %w", origin, fmt.Errorf(format, args...)).WithHint(settingsHint)
}

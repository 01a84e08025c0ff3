package config

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func packagedFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "..", "..", "..", "packaging", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// parsePackaged reads and checks a config file, and leaves the environment and this machine's paths out of it.
func parsePackaged(t *testing.T, text string) *Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "tuck.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	l := &loader{Config: defaults()}
	if err := l.readFile(path, true, true); err != nil {
		t.Fatal(err)
	}
	if err := l.validate(); err != nil {
		t.Fatal(err)
	}
	l.File, l.entries = "", map[string]entry{}
	return l.Config
}

func TestAnInstancesSocketLeadsToItsOwnSettings(t *testing.T) {
	inUnit := func(variable string) string {
		value := regexp.MustCompile(variable + `=(\S+)`).FindStringSubmatch(packagedFile(t, "tuck@.service"))[1]
		return strings.ReplaceAll(value, "%i", "blue")
	}
	equal(t, defaultFile(inUnit("TUCK_SOCKET")), inUnit("TUCK_CONFIG"))
	for _, socket := range []string{"", ServiceSocket, "/run/tuck/../tuck.sock", "/srv/run/tuck/blue/tuck.sock"} {
		equal(t, defaultFile(socket), systemFile)
	}
}

func TestPackagedConfigShowsTheDefaults(t *testing.T) {
	text := packagedFile(t, "tuck.toml")
	compare := []cmp.Option{cmpopts.EquateEmpty(), cmpopts.IgnoreUnexported(Config{})}
	want := defaults()
	if diff := cmp.Diff(want, parsePackaged(t, text), compare...); diff != "" {
		t.Errorf("as installed, the file changes a setting:\n%s", diff)
	}

	want.Workspace, want.Home, want.User, want.Store = "/home/agent/work", "/home/agent", "agent", "s3://bucket/prefix"
	want.Hook.URL, want.Hook.SecretFile = "https://manager.example/tuck", "/etc/tuck/hook-secret"
	want.Encryption.IdentityFile = "/etc/tuck/identity"
	want.S3.Endpoint, want.S3.Region = "https://s3.example", "auto"
	uncommented := regexp.MustCompile(`(?m)^# (\w+ = )`).ReplaceAllString(text, "$1")
	if diff := cmp.Diff(want, parsePackaged(t, uncommented), compare...); diff != "" {
		t.Errorf("a commented key shows neither its default nor a known example:\n%s", diff)
	}
}

func TestPackagedUnitLoadsCredentialsThatAreRead(t *testing.T) {
	names := regexp.MustCompile(`(?m)^LoadCredential=(.*)$`).FindAllStringSubmatch(packagedFile(t, "tuck.service"), -1)
	dir := t.TempDir()
	for _, name := range names {
		if err := os.WriteFile(filepath.Join(dir, name[1]), []byte("value"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "TUCK_") || strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("CREDENTIALS_DIRECTORY", dir)
	l := &loader{Config: defaults()}
	if err := l.override(Flags{}); err != nil {
		t.Fatal(err)
	}
	if len(names) == 0 || len(l.overridden) != len(names) {
		t.Errorf("the unit loads %q, and these are read: %q", names, l.overridden)
	}
}

package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

// isolate makes a scratch directory the current one and the home, with an empty config file and no other settings.
func isolate(t *testing.T) string {
	t.Helper()
	dir := paths.FollowLinks(t.TempDir())
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if prefix, _, _ := strings.Cut(name, "_"); slices.Contains([]string{"TUCK", "AWS", "XDG", "CREDENTIALS"}, prefix) {
			t.Setenv(name, "")
		}
	}
	t.Chdir(dir)
	t.Setenv("HOME", dir)
	t.Setenv("TUCK_CONFIG", write(t, filepath.Join(dir, "etc/tuck.toml"), ""))
	return dir
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T, file string, flags Flags) *Config {
	t.Helper()
	write(t, os.Getenv("TUCK_CONFIG"), file)
	cfg, err := Load(flags)
	must(t, err)
	return cfg
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func requireError(t *testing.T, err error, code api.Code, mentions string) {
	t.Helper()
	if api.CodeOf(err) != code || !strings.Contains(err.Error(), mentions) {
		t.Errorf("got %v, want %s that mentions %q", err, code, mentions)
	}
}

func TestFlagsBeatVariablesBeatCredentialsBeatTheFile(t *testing.T) {
	dir := isolate(t)
	const file = `session = "file"`
	equal(t, load(t, file, Flags{}).Session, "file")
	t.Setenv("CREDENTIALS_DIRECTORY", dir)
	write(t, "tuck.session", "\n")
	equal(t, load(t, file, Flags{}).Session, "file")
	write(t, "tuck.session", "credential\n")
	write(t, "tuck.identity", "key")
	equal(t, load(t, file, Flags{}).Session, "credential")
	equal(t, load(t, file, Flags{}).Encryption.IdentityFile, dir+"/tuck.identity")
	t.Setenv("TUCK_SESSION", "variable")
	equal(t, load(t, file, Flags{}).Session, "variable")
	equal(t, load(t, file, Flags{Session: "flag"}).Session, "flag")

	t.Setenv("TUCK_OVERLAY", "1")
	equal(t, load(t, "overlay = false", Flags{}).Overlay, true)
	equal(t, load(t, "overlay = true", Flags{Overlay: new(false)}).Overlay, false)
}

func TestFileAsEditorsSaveIt(t *testing.T) {
	isolate(t)
	const file = "# Réglages\n[capture]\ninterval = \"1m30s\"\nmax_file = '1.5 GiB' # note\nmax_total = 5_000\n" +
		"[[capture.caches]]\npattern = \"**/out\"\nrebuild = \"make\"\n"
	for _, text := range []string{file, "\ufeff" + file, strings.ReplaceAll(file, "\n", "\r\n"), strings.ReplaceAll(file, "\n", " \n\t")} {
		capture := load(t, text, Flags{}).Capture
		equal(t, capture.Interval.Duration, 90*time.Second)
		equal(t, capture.MaxFile, 3<<29)
		equal(t, capture.MaxTotal, 5000)
		equal(t, capture.MaxOptional, 256<<20)
		equal(t, capture.Caches[0].Rebuild, "make")
	}
}

func TestMistakesInTheFileNameTheirLine(t *testing.T) {
	isolate(t)
	for file, mentions := range map[string]string{
		"[capture]\nintervall = '3s'":                 `:2: unknown key "capture.intervall"; did you mean "capture.interval"?`,
		"[hook]\nstore = '/x'":                        `:2: unknown key "hook.store"; did you mean "store"?`,
		"[capture]\ninterval = 30":                    `:2: capture.interval: "30" is not a duration`,
		"\ufeff[capture]\ninterval = 30":              `:2: capture.interval: "30" is not a duration`,
		"[capture]\ninterval = '-1s'":                 `:2: capture.interval: "-1s" is not a duration`,
		"[capture]\nmax_file = '1,5GiB'":              `:2: capture.max_file: "1,5GiB" is not a size`,
		"[capture]\nmax_file = 1.5":                   `:2: capture.max_file: "1.5" is not a size`,
		"[capture]\nextra_roots = '/a'":               ":2: capture.extra_roots: must be a list",
		"[capture]\nextra_roots = ['']":               ":2: capture.extra_roots: holds an empty path",
		"[capture]\nexclude = ['[']":                  `"["`,
		"[sleep]\nattempts = '3'":                     ":2: sleep.attempts: must be a whole number",
		"[retention]\nkeep = 0":                       ":2: retention.keep: must be more than zero",
		"runtime = 'VM'":                              `:1: runtime: "VM" is none of "vm", "container"`,
		"runtime = “vm”":                              "straight quotes",
		"session = '../up'":                           ":1: session: ",
		"store = 'https://example.invalid/b'":         "AWS_ENDPOINT_URL",
		"store = '$HOME/store'":                       ":1: store: variables are not expanded",
		"workspace = '/a/b'\nstate = '/a'":            `:2: state: "/a" holds "/a/b"`,
		"workspace = '/a'\nstore = '/a'":              `:2: store: "/a" holds "/a"`,
		"[hook]\nurl = 'manager/hook'":                ":2: hook.url: must be an http",
		"[hook]\nurl = 'http://m'\ncommand = ['a']":   ":3: hook.command: cannot be set together",
		"store = 's3://bucket'\ns3.endpoint = 'host'": ":2: s3.endpoint: must be an http",
		strings.Repeat("#", maxFileSize+1):            "larger than 1 MiB",
	} {
		write(t, os.Getenv("TUCK_CONFIG"), file)
		_, err := Load(Flags{})
		requireError(t, err, api.CodeConfig, mentions)
	}
}

func TestMistakesElsewhereNameTheirOrigin(t *testing.T) {
	isolate(t)
	_, err := Load(Flags{Config: "missing.toml"})
	requireError(t, err, api.CodeConfig, "missing.toml")
	_, err = Load(Flags{Session: "a b"})
	requireError(t, err, api.CodeConfig, "--session: ")

	// Another program's endpoint is no concern of a directory store.
	t.Setenv("AWS_ENDPOINT_URL", "host")
	load(t, "", Flags{})
	_, err = Load(Flags{Store: "s3://bucket"})
	requireError(t, err, api.CodeConfig, "AWS_ENDPOINT_URL: ")
}

func TestAProfileFillsInTheServer(t *testing.T) {
	dir := isolate(t)
	write(t, dir+"/.aws/config", "[default]\nregion = usual\n[profile own]\nregion = near\nendpoint_url = http://127.0.0.1:9\n")
	equal(t, load(t, "store = 's3://bucket'", Flags{}).S3, S3{Profile: "default"})
	t.Setenv("AWS_PROFILE", "own")
	equal(t, load(t, "store = 's3://bucket'", Flags{}).S3, S3{Profile: "own", Region: "near", Endpoint: "http://127.0.0.1:9"})
	equal(t, load(t, "store = 's3://bucket'\ns3.region = 'set'", Flags{}).S3.Region, "set")
}

func TestEveryKeyIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../../../docs/configuration.md")
	must(t, err)
	for key, wanted := range schema() {
		if !strings.HasPrefix(wanted, "a table") && !strings.HasPrefix(key, "capture.caches.") && !strings.Contains(string(manual), "`"+key+"`") {
			t.Errorf("the manual lacks %q", key)
		}
	}
}

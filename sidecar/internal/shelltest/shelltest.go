// Package shelltest is for tests that set up files and repositories with shell scripts.
package shelltest

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

// Main runs a package's tests with none of the machine's Git settings, and fails if they leak a goroutine.
func Main(m *testing.M) {
	for name, value := range map[string]string{
		"GIT_CONFIG_GLOBAL": os.DevNull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_AUTHOR_NAME": "test", "GIT_COMMITTER_NAME": "test",
		"GIT_AUTHOR_EMAIL": "test@example.invalid", "GIT_COMMITTER_EMAIL": "test@example.invalid", "GIT_EDITOR": "true",
	} {
		_ = os.Setenv(name, value)
	}
	goleak.VerifyTestMain(m)
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Run runs a script in a directory, and returns its output less the last line's end. The script has the function
// `put PATH [TEXT]`, which writes a file and makes the directories above it.
func Run(t testing.TB, dir, script string, args ...string) string {
	t.Helper()
	const prelude = `put() { case $1 in */*) mkdir -p "${1%/*}";; esac; echo "${2-$1}" >"$1"; }` + "\n"
	cmd := exec.CommandContext(t.Context(), "bash", append([]string{"-ec", prelude + script, "script"}, args...)...)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", script, err)
	}
	return strings.TrimSuffix(string(out), "\n")
}

// Seeds runs a property with each of so many seeds. Under TUCK_SOAK=1 there are ten times as many, and they are new.
func Seeds(t *testing.T, count int, property func(t *testing.T, random *rand.Rand)) {
	first := uint64(1)
	if os.Getenv("TUCK_SOAK") == "1" {
		first, count = rand.Uint64N(1e9), 10*count
	}
	for seed := first; seed < first+uint64(count); seed++ {
		t.Run("seed "+strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			property(t, rand.New(rand.NewPCG(seed, 0)))
		})
	}
}

// Package e2e drives the real tuck binary against real repositories.
//
// The tests share only the wire types with the product, and judge it with Git and the file system.
//
//	TUCK_SOAK=1            larger counts and fresh seeds
//	TUCK_E2E_BINARY=PATH   test this binary (built with -tags faults), and build none
//	CI=true                a missing prerequisite fails a test that it would otherwise skip
//
// Under `go test -race` the binary is built with -race too, and a race in any of its processes fails the run.
package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"
)

// patience bounds every wait. It detects a hang and measures nothing.
const patience = 3 * time.Minute

var (
	buildDir string

	// Each is built on first use, so that benchmarks and tests pay only for their own.
	faultsBinary = sync.OnceValues(func() (string, error) { return buildBinary("faults") })
	plainBinary  = sync.OnceValues(func() (string, error) { return buildBinary("") })
)

func TestMain(m *testing.M) {
	syscall.Umask(0o022)
	var err error
	if buildDir, err = os.MkdirTemp("", "tuck-bin"); err == nil {
		err = os.Chmod(buildDir, 0o755) // some tests run the binary as another user
	}
	if err == nil && racing() {
		err = collectRaces()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	reports, _ := filepath.Glob(filepath.Join(buildDir, "races", "*"))
	for _, report := range reports {
		text, _ := os.ReadFile(report)
		fmt.Fprintf(os.Stderr, "FAIL: tuck has a data race\n%s", text)
		code = 1
	}
	_ = os.RemoveAll(buildDir)
	os.Exit(code)
}

func racing() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// collectRaces has each process report to a file, since a sidecar that is killed has no exit code to tell with.
func collectRaces() error {
	dir := filepath.Join(buildDir, "races")
	return errors.Join(os.Mkdir(dir, 0o777), os.Chmod(dir, 0o777), os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+dir+"/report"))
}

func buildBinary(tags string) (string, error) {
	if given := os.Getenv("TUCK_E2E_BINARY"); given != "" {
		return filepath.Abs(given)
	}
	dir := filepath.Join(buildDir, "bin"+tags)
	build := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", racing()), "-tags", tags, "-o", dir+"/", "../cmd/...")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build tuck: %w\n%s", err, out)
	}
	return filepath.Join(dir, "tuck"), nil
}

// tester is what *testing.T, *testing.B and *rapid.T have in common.
type tester interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// skipOrFail ends a test that lacks a prerequisite.
func skipOrFail(t tester, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

func needPrograms(t tester, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			skipOrFail(t, "needs %s on PATH", program)
		}
	}
}

func needRoot(t tester) {
	t.Helper()
	if os.Geteuid() != 0 {
		skipOrFail(t, "needs root")
	}
}

func needFUSE(t tester) {
	t.Helper()
	needRoot(t)
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		skipOrFail(t, "needs FUSE: %v", err)
	}
	device.Close()
}

func soaking() bool { return os.Getenv("TUCK_SOAK") == "1" }

// scaled returns quick, or long under TUCK_SOAK=1.
func scaled(quick, long int) int {
	if soaking() {
		return long
	}
	return quick
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// eventually waits until done returns true.
func eventually(t tester, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience / 3)
	for pause := 5 * time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

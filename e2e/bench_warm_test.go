package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// onEmptyDisk returns a contender that starts with no workspace and no state. The old ones are moved away, and deleted
// only at the end: ext4 with no journal is slow to make files for a while after many were deleted.
func (m *machine) onEmptyDisk(name, script string, check func(outcome)) *contender {
	return &contender{name: name, m: m, check: check, prepare: func() *exec.Cmd {
		m.cutPower()
		m.sh(`cd "$ROOT"; rm -f "$W"/.tuck-mount/private/image; old=$(mktemp -dp .); for dir in "$W" "$TUCK_STATE"; do [ ! -e "$dir" ] || mv "$dir" "$old"; done; sync`)
		return m.script(script)
	}}
}

// printPeak runs a command once more, and sums the memory of its processes every 10 ms. A remote on this machine is
// one of its children, and does not count.
func (m *machine) printPeak(b *testing.B, what string, cmd *exec.Cmd, limit float64) {
	wait, ended := m.begin(cmd), make(chan outcome, 1)
	go func() { ended <- wait() }()
	var peak float64
	for ; len(ended) == 0; time.Sleep(10 * time.Millisecond) {
		var remotes []int
		for _, pid := range processTree(cmd.Process.Pid) {
			if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); bytes.HasPrefix(line, []byte("git-upload-pack")) {
				remotes = append(remotes, pid)
			}
		}
		all, _ := treeUsage(cmd.Process.Pid)
		theirs, _ := treeUsage(remotes...)
		peak = max(peak, all-theirs)
	}
	if done := <-ended; done.exit != 0 {
		b.Fatalf("%v", done)
	}
	printTarget(b, "peak memory, "+what, fmt.Sprintf("%.1f MiB", peak), fmt.Sprintf("under %g MiB", limit), peak < limit)
}

func BenchmarkWakeLinux(b *testing.B) {
	m := newLinuxMachine(b, "linux")
	m.sh(`TUCK_WARM_STORE=$ROOT/shared "$TUCK" warm`)
	m.newEditor().edit()
	m.save()
	want := m.sh(`git diff`)
	sameWork := func(done outcome) {
		woken := decode[api.Woken](b, done, 0)
		if m.sh(`git diff`) != want || slices.ContainsFunc(woken.Warnings, func(w string) bool { return !strings.Contains(w, "never released") }) {
			b.Fatalf("the restore lost the edits, or warned: %q", woken.Warnings)
		}
	}
	clone := m.onEmptyDisk("git clone", `git clone -q "file://$ORIGIN" "$W"`, nil)
	cold := m.onEmptyDisk("tuck restore, nothing warm", `exec "$TUCK" restore --json`, sameWork)
	warm := m.onEmptyDisk("tuck restore from warm.store", `TUCK_WARM_STORE=$ROOT/shared exec "$TUCK" restore --json`, sameWork)
	contest(b, 3, clone, cold, warm)
	printWithin(b, cold, clone, 1)
	printFaster(b, warm, clone, 3)
	m.printPeak(b, "nothing warm", cold.prepare(), 256)
	m.printPeak(b, "from warm.store", warm.prepare(), 256)
}

// nodeProject installs about 60,000 files.
const nodeProject = `{
	"name": "storefront",
	"scripts": {"test": "next --version && eslint --version && tsc --version"},
	"dependencies": {
		"@emotion/react": "11.14.0", "@emotion/styled": "11.14.0", "@mui/icons-material": "5.17.1", "@mui/material": "5.17.1",
		"eslint": "8.57.0", "eslint-config-next": "14.2.30", "jest": "29.6.4", "next": "14.2.30", "react": "18.2.0",
		"react-dom": "18.2.0", "rxjs": "7.8.1", "typescript": "5.5.4"
	}
}`

// newNodeMachine installs the package.json that TUCK_BENCH_NODE names, or else nodeProject, from the caller's registry.
func newNodeMachine(b *testing.B) *machine {
	needPrograms(b, "npm")
	project := []byte(nodeProject)
	if path := os.Getenv("TUCK_BENCH_NODE"); path != "" {
		var err error
		project, err = os.ReadFile(path)
		must(b, err)
	}
	m := newMachine(b)
	m.configure(keepCaches)
	for _, setting := range []string{"userconfig", "cache"} {
		value, err := exec.Command("npm", "config", "get", setting).Output()
		must(b, err)
		m.setenv("npm_config_"+setting, strings.TrimSpace(string(value)))
	}
	for _, setting := range []string{"audit=false", "fund=false", "update_notifier=false", "prefer_offline=true"} {
		name, value, _ := strings.Cut(setting, "=")
		m.setenv("npm_config_"+name, value)
	}
	m.setenv("NEXT_TELEMETRY_DISABLED", "1")
	must(b, os.WriteFile(filepath.Join(m.workspace, "package.json"), project, 0o644))
	if done := m.run(m.script(`npm install`)); done.exit != 0 {
		b.Skipf("needs an npm registry: %v", done)
	}
	m.sh(`put .gitignore node_modules; commit Packages; git push -q; put notes.txt`)
	printFigure(b, "node_modules holds %s files, in %s", m.sh(`find node_modules ! -type d | wc -l`), m.sh(`du -sh node_modules | cut -f1`))
	return m
}

func BenchmarkWakeNode(b *testing.B) {
	m := newNodeMachine(b)
	directory := m.store
	s3 := m.useS3()
	m.printPeak(b, "the first sleep", m.script(`exec "$TUCK" sleep`), 256)
	m.sh(`TUCK_STORE=$1 TUCK_STATE=$ROOT/other-state "$TUCK" sleep`, directory)
	s3.strike(s3test.Distant(50*time.Millisecond), "")
	passes := func(done outcome) {
		if woken := decode[api.Woken](b, done, 0); len(woken.Caches) != 1 {
			b.Fatalf("the cache did not come back: %q", woken.Warnings)
		}
		m.sh(`npm test`)
	}
	install := m.onEmptyDisk("git clone and npm ci", `git clone -q "file://$ORIGIN" "$W"; cd "$W"; npm ci`, nil)
	near := m.onEmptyDisk("tuck restore, from a directory", fmt.Sprintf(`TUCK_STORE=%q exec "$TUCK" restore --json`, directory), passes)
	far := m.onEmptyDisk("tuck restore, from S3 50 ms away", `exec "$TUCK" restore --json`, passes)
	contest(b, 3, install, near, far)
	printFaster(b, near, install, 8)
	printWithin(b, far, near, 1.5)
	m.printPeak(b, "from a directory", near.prepare(), 256)
	m.printPeak(b, "from S3", far.prepare(), 256)

	var stored int64
	for key, size := range s3.Objects() {
		if strings.Contains(key, "/warm/pieces/") {
			stored += size
		}
	}
	sleep := func(what string) (sent int64) {
		s3.proxy.Take()
		start := time.Now()
		m.printPeak(b, what, m.script(`exec "$TUCK" sleep`), 256)
		var index int64
		for _, request := range s3.proxy.Take() {
			if strings.Contains(request.Key, "/warm/pieces/") {
				sent += request.Bytes
			} else if strings.Contains(request.Key, "/warm/") {
				index += request.Bytes
			}
		}
		printFigure(b, "%-52s %.1f s, and an index of %d KiB", what, time.Since(start).Seconds(), index>>10)
		return sent
	}
	sent := sleep("a sleep with no change")
	printTarget(b, "cache bytes sent", fmt.Sprint(sent), "none", sent == 0)
	m.sh(`npm install dayjs@1.11.13`)
	share := 100 * float64(sleep("a sleep with one package added")) / float64(stored)
	printTarget(b, fmt.Sprintf("cache bytes sent, of %d MiB stored", stored>>20), fmt.Sprintf("%.1f%%", share), "under 5%", share < 5)
}

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// enter starts tuck as the entry point of a script, which begins in the workspace. Only a last save stores anything.
func (m *machine) enter(script string) *sidecarProcess {
	m.t.Helper()
	m.configure("capture.interval = '0s'")
	entry := m.launch(m.command(m.binary, "run", "--service", "--", "bash", "-c", shellPrelude+script))
	m.t.Cleanup(func() {
		// The children have process groups of their own.
		if entry.running() {
			for _, child := range childrenOf(entry.pid()) {
				_ = syscall.Kill(-child, syscall.SIGKILL)
			}
		}
	})
	return entry
}

func childrenOf(pid int) (children []int) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		listed, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/children", pid, thread.Name()))
		for field := range strings.FieldsSeq(string(listed)) {
			child, _ := strconv.Atoi(field)
			children = append(children, child)
		}
	}
	return children
}

func (s *sidecarProcess) requireExit(want int) {
	s.m.t.Helper()
	if got := s.wait(); got != want {
		s.m.t.Fatalf("exit %d, want %d", got, want)
	}
}

func (m *machine) awaitFile(name string) {
	m.t.Helper()
	eventually(m.t, name, func() bool { return pathExists(m.path(name)) })
}

func TestEntryPointRestoresRunsAndSaves(t *testing.T) {
	m, _ := newS3Machine(t)
	m.destroy()
	// The command makes the workspace, and ends before the sidecar has noticed.
	m.enter(`git clone -q "$ORIGIN" "$W"; put "$W/first"; exit 7`).requireExit(7)
	m.destroy()
	m.enter(`test -f first; tuck status; tuck list; is "${AWS_SECRET_ACCESS_KEY-}${NOTIFY_SOCKET-}" ''; put second; kill -KILL $$`).requireExit(137)
	m.destroy()
	m.enter(`test -f first; test -f second`).requireExit(0)

	m.launch(m.command(m.binary, "run", "--service", "--", "no-such-program")).requireExit(127)
	m.fails(api.CodeUsage, "run", "true")
}

func TestEntryPointPassesSignalsOn(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	entry := m.enter(`
		for signal in USR1 HUP INT; do trap "touch ../$signal" $signal; done
		trap 'put before-the-kill; touch ../TERM' TERM
		touch ../started; until [ -e ../end ]; do sleep 0.05 || true; done; put last-words`)
	m.awaitFile("started")
	for _, signal := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM} {
		entry.signal(signal)
		m.awaitFile(strings.TrimPrefix(unix.SignalName(signal), "SIG"))
	}
	// A command that is slow to stop may be killed together with tuck.
	eventually(t, "a save", func() bool { return len(m.listed()) > 0 })
	m.sh(`touch ../end`)
	entry.requireExit(0)
	m.requireRestores(m.describe())
}

func TestEntryPointWaitsForEveryProcessUnderIt(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	entry := m.enter(`setsid bash -c 'trap "sleep 0.5; echo words >last; exit" TERM; touch ../started; for i in $(seq 600); do sleep 0.1; done' & wait`)
	m.awaitFile("started")
	entry.signal(syscall.SIGTERM)
	entry.requireExit(143)
	m.sh(`test -s last`)
	m.requireRestores(m.describe())
}

func TestAServiceThatWaitsForAUsersWorkspaceAnswers(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		skipOrFail(t, "needs root")
	}
	m := newMachine(t)
	m.destroy()
	m.sh(`chmod 755 "$ROOT"`)
	m.setenv("TUCK_USER", "nobody")
	m.setenv("TUCK_SOCKET", m.state+"/tuck.sock")
	service := m.launch(m.command(m.binary, "run", "--service"))
	eventually(t, "an answer", func() bool { return strings.Contains(m.tuck("status").stderr, "waiting for the workspace") })
	requireEqual(t, "the children that wait", len(childrenOf(service.pid())), 0)
}

func TestAKilledEntryPointLeavesNoSidecarWaiting(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.destroy()
	entry := m.enter(`touch "$ROOT/started"; while kill -0 $PPID; do sleep 0.1; done`)
	m.awaitFile("started")
	entry.signal(syscall.SIGKILL)
	eventually(t, "the sidecar to end", func() bool { return strings.Contains(m.tuck("status").stderr, string(api.CodeNoSidecar)) })
}

func TestEntryPointOutlivesItsSidecar(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.enter(`
		sidecar() { tuck status --json | grep -Eo '"pid": ?[0-9]+' | tr -dc 0-9; }
		kill -KILL "$(sidecar)"; until tuck status 2>/dev/null; do sleep 0.05; done
		put unsaved; kill -KILL "$(sidecar)"`).requireExit(0)
	m.requireRestores(m.describe())
}

func TestEntryPointFailsWithTheRestoreOrTheLastSave(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.saveEdit(`put notes`)
	s3.strike(s3test.Denied, "/payloads/")
	m.enter(`put unsaved`).requireExit(1)
	m.destroy()
	m.enter(`touch "$ROOT/started"`).requireExit(1)
	m.sh(`not test -e "$ROOT/started"`)
}

func TestEntryPointSaysThatWorkWasLeftOut(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("capture.max_file = '1KiB'")
	m.launch(m.command(m.binary, "run", "--service", "--", "sh", "-c", `head -c 5000 /dev/urandom >"$W/big"`)).requireExit(3)
}

func TestACommandThatClonesTheWorkspaceFindsTheSidecarAtOnce(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.destroy()
	entry := m.command(m.binary, "run", "--service", "--", "bash", "-ec",
		`"$TUCK" status --json 2>&1 | grep -q no_workspace; git clone -q "$ORIGIN" "$W"; "$TUCK" hold -- true`)
	m.launch(entry).requireExit(0)
}

func TestAStateDirectoryCarriesNoReleaseToAnotherSession(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.enter(`tuck sleep`).requireExit(0)
	m.setenv("TUCK_SESSION", "next")
	m.enter(`tuck status --json | not grep -q released; tuck sleep --json | grep -q '"session": *"next"'`).requireExit(0)
}

func TestABootGoesByTheReleaseOnlyWhileThatStands(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.enter(`put notes one; tuck sleep --json >"$ROOT/first.json"`).requireExit(0)
	m.sh(`cd "$ROOT"; mkdir kept; cp -a "$W" kept/work; cp -a "$TUCK_STATE" kept/state`)

	// A container that starts again has the same variables.
	m.setenv("TUCK_RELEASE", m.path("first.json"))
	m.destroy()
	m.enter(`put notes two`).requireExit(0)
	m.destroy()
	m.enter(`is "$(cat notes)" two; tuck sleep --json >"$ROOT/second.json"`).requireExit(0)

	// The first disk has been overtaken.
	m.destroy()
	m.sh(`cd "$ROOT"; mv kept/work "$W"; mv kept/state "$TUCK_STATE"; put "$W/unsaved"`)
	m.setenv("TUCK_RELEASE", m.path("second.json"))
	m.enter(`is "$(cat notes)" two`).requireExit(0)
	side := slices.IndexFunc(m.listed(), func(s api.Snapshot) bool { return s.Side })
	requireMentions(t, m.tuck("diff", m.listed()[side].ID).stdout, "unsaved")
}

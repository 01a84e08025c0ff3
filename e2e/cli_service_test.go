package e2e

import (
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// A serviceRun is `tuck run --service` with a notification socket and a socket that is already listening, as systemd
// would start it. The tests of the packages use the real systemd, and these cover the cases too many to boot for.
type serviceRun struct {
	*sidecarProcess
	mu   sync.Mutex
	told strings.Builder
}

func (m *machine) launchService(args ...string) *serviceRun {
	m.t.Helper()
	m.remove(m.socket)
	m.remove(m.path("notify"))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: m.socket})
	must(m.t, err)
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	passed, err := listener.File()
	must(m.t, err)
	defer passed.Close()
	notify, err := net.ListenPacket("unixgram", m.path("notify"))
	must(m.t, err)
	m.t.Cleanup(func() { notify.Close() })
	must(m.t, os.Chmod(m.socket, 0o666))
	must(m.t, os.Chmod(m.path("notify"), 0o666))

	cmd := m.command("sh", append([]string{"-c", `LISTEN_PID=$$ exec "$0" run --service "$@"`, m.binary}, args...)...)
	cmd.Env = append(cmd.Env, "LISTEN_FDS=1", "NOTIFY_SOCKET="+m.path("notify"), "WATCHDOG_USEC=2000000")
	cmd.ExtraFiles = []*os.File{passed}
	s := &serviceRun{sidecarProcess: m.launch(cmd)}
	go func() {
		for message := make([]byte, 1<<16); ; {
			n, _, err := notify.ReadFrom(message)
			if err != nil {
				return
			}
			s.mu.Lock()
			fmt.Fprintf(&s.told, "%s\n", message[:n])
			s.mu.Unlock()
		}
	}()
	return s
}

func (s *serviceRun) said(assignment string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Contains(s.told.String(), assignment)
}

func (s *serviceRun) await(assignment string) *serviceRun {
	s.m.t.Helper()
	eventually(s.m.t, "the service to say "+assignment, func() bool { return s.said(assignment) || s.said("STATUS=failed") })
	if !s.said(assignment) {
		s.m.t.Fatalf("the service failed before it said %s", assignment)
	}
	return s
}

func (s *serviceRun) requireStops() {
	s.m.t.Helper()
	if exit := s.stop(); exit != 0 {
		s.m.t.Fatalf("exit %d on SIGTERM", exit)
	}
}

func (s *serviceRun) requireFails(exit int, code api.Code) {
	s.m.t.Helper()
	s.await("STATUS=failed")
	if got := s.wait(); got != exit || s.said("READY=1") {
		s.m.t.Fatalf("exit %d, want %d without ready", got, exit)
	}
	requireMentions(s.m.t, s.log(), "["+string(code)+"]")
}

func TestServiceSavesAtShutdownAndRestoresBeforeReady(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.configure(`capture.interval = "0s"`)
		if mode == withOverlay {
			needFUSE(t)
			m.setenv("TUCK_OVERLAY", "true")
		}
		service := m.launchService().await("READY=1")
		m.sh(`put notes; echo more >>README`)
		want := m.describe()
		service.requireStops()
		service.await("STOPPING=1").await("EXTEND_TIMEOUT_USEC=75000000")

		m.destroy()
		service = m.launchService().await("READY=1")
		requireSame(t, "at ready", want, m.describe())
		requireMentions(t, m.sh(`tuck prompt`), "git status")
		if tracker := m.status().Tracker; string(tracker) != string(mode) {
			t.Errorf("tracked by %s", tracker)
		}

		// A crash leaves newer work than the snapshot's.
		m.sh(`rm notes; put newer`)
		want = m.describe()
		service.kill()
		m.launchService().await("READY=1")
		requireSame(t, "after a restart", want, m.describe())
		if m.save().Side {
			t.Errorf("the restart lost the session")
		}
	}, withNotify, withOverlay)
}

func TestServiceWaitsForItsWorkspace(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.remove(m.workspace)
	m.launchService().await("READY=1").requireStops()

	service := m.launchService().await("READY=1").await("WATCHDOG=1")
	requireMentions(t, m.fails(api.CodeNoWorkspace, "status").Message, "waiting", m.workspace)
	if pathExists(m.workspace) {
		t.Fatalf("the service made the workspace")
	}
	// No pause: what is asked once the workspace exists must not be refused.
	m.sh(`git clone -q "file://$ORIGIN" "$W"; tuck activity busy; put "$W/notes"`)
	want := m.describe()
	service.requireStops()
	m.requireRestores(want)
}

func TestServiceRefusesWhatWouldLoseWork(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.setenv("TUCK_RELEASE", `{"id":"1","type":"release","session":"test","decision":"sleep","snapshot":"`+m.save().ID+`"}`)
	m.destroy()
	m.setStore(m.path("mistyped"))
	m.launchService().requireFails(1, api.CodeUnknownSession)

	m.unsetenv("TUCK_STORE")
	service := m.launchService()
	service.requireFails(2, api.CodeConfig)
	requireMentions(t, service.log(), "default store")
}

func TestServiceReportsAFailedRestoreAndBuriesNothing(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	manager := startManager(t)
	must(t, os.WriteFile(m.path("secret"), []byte(managerSecret), 0o600))
	m.configure(fmt.Sprintf("[hook]\nurl = %q\nsecret_file = %q\n", manager.url, m.path("secret")))
	m.sh(`put notes; save`)
	want, stored := m.describe(), m.storeFiles()
	m.destroy()

	m.sh(`mv "$ORIGIN" "$ORIGIN.away"`)
	m.launchService().requireFails(1, api.CodeHistoryUnavailable)
	manager.requireHeard("restore_failed")
	if now := m.storeFiles(); !slices.Equal(slices.Sorted(maps.Keys(now)), slices.Sorted(maps.Keys(stored))) {
		t.Errorf("the store went from %v to %v", stored, now)
	}

	m.sh(`mv "$ORIGIN.away" "$ORIGIN"`)
	m.launchService().await("READY=1")
	requireSame(t, "after the second start", want, m.describe())
	manager.requireHeard("restore_failed restored")
}

func TestServiceThatLostItsStateKeepsBothWorks(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`put notes first`)
	good := m.save().ID
	m.sh(`put notes newer`)
	want := m.describe()
	m.remove(m.state)

	if exit := m.launchService().await("READY=1").stop(); exit != 1 {
		t.Fatalf("with its work on a side line, the service exited %d", exit)
	}
	requireSame(t, "after the start", want, m.describe())
	if listed := m.listed(); len(listed) != 2 || !listed[0].Side || listed[1].ID != good {
		t.Errorf("the store lists %+v", listed)
	}
}

func TestServiceRefillsAWorkspaceThatARebootLost(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`put notes first; put ~/chat first; tuck sleep --json >"$ROOT/release"`)
	m.setenv("TUCK_RELEASE", m.path("release"))
	m.destroy()
	service := m.launchService().await("READY=1")
	m.sh(`put README later; put ~/chat later`)
	service.requireStops()
	// The event is stale now, though the environment file still names it.
	service = m.launchService().await("READY=1")
	service.requireStops()
	if strings.Contains(service.log(), "restor") {
		t.Fatalf("a restart tried to restore")
	}
	m.sh(`put ~/chat 'later than any snapshot'`)
	want := m.describe()
	m.remove(m.workspace)

	service = m.launchService().await("READY=1")
	requireSame(t, "after the reboot", want, m.describe())
	service.requireStops()
	m.unsetenv("TUCK_RELEASE")
	m.requireRestores(want)
}

func TestServiceStartsNoSessionThatItCannotLookFor(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.remove(m.workspace)
	m.configure(`hook.command = ["sh", "-c", "cat >>$ROOT/heard"]`)
	// As an image that always passes the file has it at its first boot.
	m.sh(`echo >"$ROOT/release"`)
	m.setenv("TUCK_RELEASE", m.path("release"))
	s3.strike(s3test.Denied, "")
	m.launchService().requireFails(1, api.CodeStoreDenied)
	requireMentions(t, m.sh(`cat "$ROOT/heard"`), `"type":"restore_failed"`, `"code":"store_denied"`)

	s3.proxy.Heal()
	m.launchService().await("READY=1").await("STATUS=waiting")
}

func TestServiceRestartsDuringAStoreOutage(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.configure("transfer.stall = \"1m\"\nservice.shutdown_deadline = \"300ms\"\n")
	m.sh(`put notes; save`)
	s3.strike(s3test.Stall, "")

	service := m.launchService().await("READY=1")
	m.sh(`put more`)
	if exit := service.stop(); exit != 1 {
		t.Errorf("exit %d with the last save lost", exit)
	}
	requireMentions(t, service.log(), "service.shutdown_deadline")
}

func TestServiceRestoresOverTheImageWhenTheStoreAnswersLate(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.sh(`put .git/info/exclude '*.out'; put notes; put build.out later; save`)
	want := m.describe()
	m.destroy()
	m.sh(`git clone -q "$ORIGIN" "$W"; cd "$W"; put .git/info/exclude '*.out'; put build.out image`)

	s3.proxy.Inject(s3test.Rule{Key: "head", Times: 1, Fault: s3test.Denied})
	m.launchService().await("READY=1")
	requireSame(t, "after the boot", want, m.describe())
}

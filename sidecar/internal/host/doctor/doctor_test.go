package doctor

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/config"
)

func requireVerdict(t *testing.T, check api.Check, want api.Verdict, mentions string) {
	t.Helper()
	needsRemedy := want == api.VerdictWarning || want == api.VerdictFailed
	if check.Verdict != want || (check.Remedy != "") != needsRemedy || !strings.Contains(check.Detail+check.Remedy, mentions) {
		t.Errorf("got %+v, want %s that mentions %q", check, want, mentions)
	}
}

func TestHookSettings(t *testing.T) {
	for _, test := range []struct {
		hook     config.Hook
		want     api.Verdict
		mentions string
	}{
		{config.Hook{}, api.VerdictSkipped, "no hook"},
		{config.Hook{URL: "https://manager.example/hunter2", SecretFile: "/secret"}, api.VerdictOK, "manager.example"},
		{config.Hook{URL: "http://[::1]:80/hunter2", SecretFile: "/secret"}, api.VerdictOK, "::1"},
		{config.Hook{URL: "http://manager.example/hunter2", SecretFile: "/secret"}, api.VerdictWarning, "https://"},
		{config.Hook{URL: "https://me:hunter2@manager.example"}, api.VerdictWarning, "hook.secret_file"},
		{config.Hook{Command: []string{"sh", "hunter2"}}, api.VerdictOK, "/sh"},
		{config.Hook{Command: []string{"/no/such/program"}}, api.VerdictFailed, "/no/such/program"},
	} {
		check := checkHook(Inputs{Config: &config.Config{Hook: test.hook}})
		requireVerdict(t, check, test.want, test.mentions)
		if strings.Contains(check.Detail, "hunter2") {
			t.Errorf("the check repeats a token: %+v", check)
		}
	}
}

func TestEncryptionIsAdvisedWhenHomeIsSaved(t *testing.T) {
	requireVerdict(t, checkEncryption(Inputs{Config: &config.Config{}}), api.VerdictSkipped, "not set")
	requireVerdict(t, checkEncryption(Inputs{Config: &config.Config{Home: "/home/agent"}}), api.VerdictWarning, "encryption.identity_file")
}

func TestWatchesAreCountedOnceAndHeldAgainstTheLimit(t *testing.T) {
	home := t.TempDir()
	if err := os.MkdirAll(filepath.Join(home, "work/a/b"), 0o755); err != nil {
		t.Fatal(err)
	}
	count := countDirectories(t.Context(), &config.Config{Home: home, Workspace: filepath.Join(home, "work")})
	requireVerdict(t, judgeWatches(count, 8), api.VerdictOK, "up to 4 of 8")
	requireVerdict(t, judgeWatches(count, 7), api.VerdictWarning, "fs.inotify.max_user_watches")
}

func TestFUSEMattersOnlyToTheOverlay(t *testing.T) {
	in := Inputs{Config: &config.Config{}, FUSEErr: errors.New("no device")}
	requireVerdict(t, checkFUSE(in), api.VerdictSkipped, "no device")
	in.Config.Overlay = true
	requireVerdict(t, checkFUSE(in), api.VerdictFailed, "modprobe fuse")
}

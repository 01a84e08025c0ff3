package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

func TestAServerWithoutConditionsIsRefusedBeforeAnySave(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.sh(`put notes`)
	for _, fault := range []s3test.Fault{s3test.DropConditions, s3test.Refuse(http.StatusNotImplemented, "NotImplemented")} {
		s3.strike(fault, "", s3test.Put)
		requireMentions(t, m.fails(api.CodeStoreUnsupported, "save").Message, "conditional writes")
		if done := m.tuck("run", "--service", "--", "touch", m.path("started")); pathExists(m.path("started")) {
			t.Errorf("the command was started: %+v", done)
		} else {
			requireMentions(t, done.stderr, "conditional writes")
		}
		if left := s3.Objects(); len(left) > 0 {
			t.Errorf("left %v", left)
		}
		s3.proxy.Heal()
	}
	s3.strike(s3test.RefuseQuotedMatch, "", s3test.Put)
	m.diagnose()
	m.save()
	m.sh(`put more`)
	m.roundTrip()
	s3.requireNoLitter(m)
}

func TestAMissingKeyNeverTurnsEncryptionOff(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("encryption.required = true")
	requireMentions(t, m.fails(api.CodeConfig, "save").Message, "encryption.required")
	m.useIdentity(newIdentity(t))
	m.saveEdit(`put secret`)
	stored := m.storeFiles()

	m.configure("")
	m.sh(`put more`)
	for _, args := range [][]string{{"save"}, {"save", "--state", m.path("fresh")}, {"save", "--state", m.path("fresh"), "--adopt"}} {
		requireMentions(t, m.fails(api.CodeWrongKey, args...).Hint, "allow_clear")
	}
	if now := m.storeFiles(); !maps.Equal(now, stored) {
		t.Errorf("the store held %v, and now holds %v", stored, now)
	}
	m.configure("encryption.allow_clear = true")
	m.save()
	m.configure("")
	m.sh(`put last`)
	m.roundTrip()
}

func TestARootInAnotherMountNamespaceIsRefused(t *testing.T) {
	t.Parallel()
	needRoot(t)
	needPrograms(t, "unshare")
	m := newMachine(t)
	container := m.launch(m.command("unshare", "--mount", "sh", "-c", `touch "$ROOT/unshared"; exec sleep infinity`))
	eventually(t, "the namespace", func() bool { return pathExists(m.path("unshared")) || !container.running() })
	if !container.running() {
		skipOrFail(t, "needs a mount namespace: %s", container.log())
	}
	inside := fmt.Sprintf("/proc/%d/root", container.pid())
	m.sh(`ln -s "$1" "$ROOT/link"`, inside)
	for _, flag := range []string{"--workspace", "--home", "--state", "--store"} {
		for _, path := range []string{inside + m.path("new"), m.path("link") + m.workspace, fmt.Sprintf("/proc/%d/cwd/work", container.pid())} {
			requireMentions(t, m.fails(api.CodeConfig, "restore", flag, path).Message, flag, "mount namespace")
		}
	}
	m.sh(`cd "$1$W"; unset TUCK_WORKSPACE; not tuck save 2>"$ROOT/said"; grep 'mount namespace' "$ROOT/said"`, inside)
	m.save("--workspace", "/proc/self/root"+m.workspace)
	m.configure(fmt.Sprintf("capture.extra_roots = [%q]", inside+m.path("extra")))
	m.fails(api.CodeConfig, "save")
}

package e2e

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// diagnose requires exactly the named checks to fail, each with a remedy.
func (m *machine) diagnose(failing ...string) map[string]api.Check {
	m.t.Helper()
	diagnosis := verb[api.Diagnosis](m, min(len(failing), 1), "doctor")
	checks := map[string]api.Check{}
	var failed []string
	for _, check := range diagnosis.Checks {
		checks[check.Name] = check
		if check.Verdict == api.VerdictFailed && check.Remedy != "" {
			failed = append(failed, check.Name)
		}
	}
	if !slices.Equal(failed, failing) || diagnosis.OK != (len(failing) == 0) {
		m.t.Fatalf("want %q to fail, got %+v", failing, diagnosis)
	}
	return checks
}

func TestDoctorPassesASoundMachineAndLeavesNothing(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.useIdentity(newIdentity(t))
	m.sh(`echo 'hook.command = ["touch", "'"$ROOT"'/called"]' | cat - "$TUCK_CONFIG" >../both; mv ../both "$TUCK_CONFIG"`)
	m.saveEdit(`put notes`)
	checks := m.diagnose()
	for _, name := range []string{"git", "remote", "store", "store write", "store read", "store conditional write",
		"store delete", "encryption", "session", "hook", "inotify"} {
		if checks[name].Verdict != api.VerdictOK {
			t.Errorf("%s: %+v", name, checks[name])
		}
	}
	m.requireNoLitter()
	m.sh(`test ! -e "$ROOT/called"`)
	requireMentions(t, m.sh(`tuck doctor`), "inotify", "fuse")
}

func TestDoctorFindsEachFaultOfAStore(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.diagnose()
	if left := s3.Objects(); len(left) > 0 {
		t.Errorf("the doctor left %v", left)
	}
	for failing, rule := range map[string]s3test.Rule{
		"store":                   {Fault: s3test.Denied},
		"store write":             {Ops: s3test.Writes, Fault: s3test.Denied},
		"store read":              {Ops: []s3test.Op{s3test.Get}, Key: "doctor", Fault: s3test.FlipReply},
		"store conditional write": {Ops: []s3test.Op{s3test.Put}, Skip: 1, Fault: s3test.DropConditions},
		"store delete":            {Ops: []s3test.Op{s3test.Delete}, Fault: s3test.Denied},
	} {
		s3.proxy.Inject(rule)
		m.diagnose(failing)
		s3.proxy.Heal()
	}
	m.setStore("s3://nonesuch")
	requireMentions(t, m.diagnose("store")["store"].Remedy, "create the bucket")
}

func TestDoctorReportsEveryFaultOfAMachineAtOnce(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.useIdentity(newIdentity(t))
	m.saveEdit(`put notes`)
	m.useIdentity(newIdentity(t))
	requireMentions(t, m.diagnose("session")["session"].Remedy, "identity_file")

	remote := m.serveOrigin()
	remote.down.Store(true)
	m.sh(`git remote set-url origin "$1"`, strings.Replace(remote.url, "://", "://agent:hunter2@", 1))
	m.configure("encryption.identity_file = 'no-key'\nhook.url = 'http://127.0.0.1/'\nhook.secret_file = 'no-secret'")
	checks := m.diagnose("remote", "encryption", "hook")
	requireMentions(t, checks["encryption"].Detail+checks["hook"].Detail, "no-key", "no-secret")
	if text := m.tuck("doctor").String(); strings.Contains(text, "hunter2") || !strings.Contains(text, checks["remote"].Remedy) {
		t.Errorf("want the remedy and no password in %s", text)
	}

	m.configure("")
	m.setenv("TUCK_SESSION", "other")
	m.setenv("PATH", m.root)
	m.diagnose("git")
}

// MinIO takes Amazon's policy language, and issues temporary keys under a policy.
func TestTheDocumentedPolicyServesOneSessionAndNoOther(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	s3 := m.useServer(s3test.MinIO)
	manual, err := os.ReadFile("../docs/keys.md")
	must(t, err)
	policy := regexp.MustCompile("(?s)## Keys for one session.*?```json\n(.*?)```").FindSubmatch(manual)[1]
	issuer, err := credentials.NewSTSAssumeRole(s3.URL, credentials.STSAssumeRoleOptions{
		AccessKey: s3test.AccessKey, SecretKey: s3.Secret,
		Policy: strings.NewReplacer("BUCKET", s3test.Bucket, "PREFIX", "fleet", "SESSION", "test").Replace(string(policy)),
	})
	must(t, err)
	keys, err := issuer.GetWithContext(nil)
	must(t, err)
	m.setenv("AWS_ACCESS_KEY_ID", keys.AccessKeyID)
	m.setenv("AWS_SECRET_ACCESS_KEY", keys.SecretAccessKey)
	m.setenv("AWS_SESSION_TOKEN", keys.SessionToken)

	m.configure("retention.keep = 1")
	if check := m.diagnose()["store multipart cleanup"]; check.Verdict != api.VerdictOK {
		t.Errorf("%+v", check)
	}
	m.saveEdit(largeCommit)
	m.sh(withoutLargeCommit)
	m.roundTrip()
	s3.requireNoLitter(m)
	m.fails(api.CodeStoreDenied, "list", "--session", "test2")
	m.fails(api.CodeStoreDenied, "sessions")
	verb[api.Removed](m, 0, "remove", "test")
	if left := s3.Objects(); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

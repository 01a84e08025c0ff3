package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// soonStalled makes a lasting fault end quickly. A busy machine can trip it too, so it is set only while a command
// may fail.
const soonStalled = "transfer.stall = '150ms'\n"

var storeFaults = map[string]s3test.Fault{
	"503":             s3test.Unavailable,
	"429":             s3test.Throttled,
	"403":             s3test.Denied,
	"stall":           s3test.Stall,
	"cut request":     s3test.CutRequest,
	"cut reply":       s3test.CutReply,
	"lost reply":      s3test.LoseReply,
	"withheld reply":  s3test.WithholdReply,
	"flipped request": s3test.FlipRequest,
	"flipped reply":   s3test.FlipReply,
	"web page":        s3test.WebPage,
}

// Each fault sets in at each request of a save, and lasts. By default the faults share the requests out among them.
func TestNoFaultGivesAFalseSavedOrLeavesLitter(t *testing.T) {
	t.Parallel()
	const retain, requests = "retention.keep = 1\n", 5
	quick := map[string][]int{"403": {0, 1, 2, 3, 4}, "lost reply": {1, 2, 3}, "503": {2}, "429": {4}, "flipped reply": {0}}
	for name, fault := range storeFaults {
		t.Run(name, func(t *testing.T) {
			m, s3 := newS3Machine(t)
			laptop := m.laptop()
			m.saveEdit(`put notes/first`)
			for spared := range requests {
				if steps := quick[name]; !soaking() && !slices.Contains(steps, spared) && (steps != nil || spared != 3) {
					continue
				}
				file := fmt.Sprint("notes/", spared)
				m.sh(`put "$1"`, file)
				m.configure(retain + soonStalled)
				s3.proxy.Inject(s3test.Rule{Skip: spared, Fault: fault})
				done := m.tuck("save", "--json")
				s3.proxy.Heal()
				m.configure(retain)
				if done.exit == 0 {
					laptop.sh(`tuck export --snapshot "$1" -o "out$3" "$2"; is "$(cat "out$3/$2")" "$2"`,
						decode[api.Saved](t, done, 0).ID, file, strconv.Itoa(spared))
				} else {
					requireClearFailure(t, done)
					verb[api.Verified](laptop, 0, "verify")
				}
				m.save()
				s3.requireNoLitter(m)
			}
			m.requireRestores(m.describe())
		})
	}
}

func TestPassingFaultsCostASaveAndARestoreOnlyTime(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.sh(ordinaryWork)
	once := func(fault s3test.Fault, part string, op s3test.Op) func() int {
		return s3.proxy.Inject(s3test.Rule{Ops: []s3test.Op{op}, Key: part, Times: 1, Fault: fault})
	}
	hits := []func() int{
		once(s3test.Unavailable, "", s3test.List),
		once(s3test.FlipRequest, "payloads", s3test.Put),
		once(s3test.CutRequest, "snapshots", s3test.Put),
		once(s3test.Refuse(http.StatusConflict, "ConditionalRequestConflict"), "head", s3test.Put),
		once(s3test.LoseReply, "head", s3test.Put),
		once(s3test.CutReply, "payloads", s3test.Get),
		once(s3test.Refuse(http.StatusInternalServerError, "InternalError"), "snapshots", s3test.Get),
	}
	if saved := m.save(); saved.Side {
		t.Fatalf("the writer took its own write for another's: %+v", saved)
	}
	m.requireRestores(m.describe())
	s3.requireNoLitter(m)
	for i, count := range hits {
		if count() != 1 {
			t.Errorf("fault %d never struck", i)
		}
	}
}

func TestNoFaultGivesAFalseVerified(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.saveEdit(`noise data 100000`)
	verb[api.Verified](m, 0, "verify")
	for name, code := range map[string]api.Code{
		"503": api.CodeStoreUnavailable, "403": api.CodeStoreDenied, "stall": api.CodeStoreStalled,
		"lost reply": api.CodeStoreUnavailable, "flipped reply": api.CodePayloadDamaged, "web page": api.CodeStoreUnavailable,
	} {
		laptop := m.laptop()
		laptop.configure("transfer.stall = '1s'")
		s3.strike(storeFaults[name], "payloads", s3test.Get)
		laptop.fails(code, "verify")
		s3.proxy.Heal()
	}
}

func TestARestoreThatTheStoreFailsTakesNothingOverAndCanBeRepeated(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.saveEdit(ordinaryWork + `noise data 100000`)
	fresh, requireUntouched := m.another(), s3.freezeMainLine(t)
	fresh.configure("transfer.stall = '1s'")
	for code, fault := range map[api.Code]s3test.Fault{api.CodeStoreStalled: s3test.StallReply, api.CodePayloadDamaged: s3test.FlipReply} {
		s3.strike(fault, "payloads", s3test.Get)
		fresh.fails(code, "restore")
		s3.proxy.Heal()
		fresh.sh(`test ! -e "$W"; is "$(ls -A ~)" ""`)
	}
	requireUntouched()
	fresh.configure("")
	fresh.restore()
	requireSame(t, "the restored machine", m.describe(), fresh.describe())
}

func TestADeletedPayloadIsNeverBuiltOn(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		s3 := m.useS3()
		m.start(mode)
		first := m.saveEdit(`noise data 100000`)
		s3.Remove(s3.newestPayloadKey(t, first.ID))
		m.fails(api.CodePayloadMissing, "verify")

		// With nothing changed, "saved" must be just as true.
		second := m.save()
		verb[api.Verified](m.laptop(), 0, "verify", second.ID)
		s3.Remove(s3.newestPayloadKey(t, second.ID))
		m.saveEdit(`put notes`)
		m.requireRestores(m.describe())
	}, noSidecar, withNotify)
}

func TestACheckpointTakesFiveRequestsAndIdlenessNone(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.configure("capture.interval = '100ms'\nretention.keep = 2")
	m.saveEdit(`put notes 0`)
	m.start(withNotify)
	m.save()
	for i := range 5 {
		before := m.status().Last.ID
		s3.proxy.Take()
		m.sh(`put ../next "$1"; mv ../next notes`, strconv.Itoa(i+1))
		eventually(t, "a checkpoint", func() bool {
			status := m.status()
			return status.Last.ID != before && !status.Unsaved
		})
		time.Sleep(100 * time.Millisecond)
		if requests := s3.proxy.Take(); len(requests) > 5 {
			t.Errorf("checkpoint %d took %v", i, requests)
		}
	}
	m.sh(`git status --short; cat notes; sleep 1`)
	m.status()
	if requests := s3.proxy.Take(); len(requests) > 0 {
		t.Errorf("an idle sidecar asked %v", requests)
	}
}

func TestSavesKeepWithinOneWriteASecondPerKey(t *testing.T) {
	m, s3 := newS3Machine(t)
	limit, _ := s3test.OneWriteASecond()
	s3.strike(limit, "", s3test.Put)
	m.saveEdit(`put notes 1`)
	m.saveEdit(`put notes 2`)
	m.requireRestores(m.describe())
	if saved := m.saveEdit(`put notes 3`); saved.Side {
		t.Errorf("the takeover was lost: %+v", saved)
	}
}

func TestASidecarPicksUpNewKeys(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.unsetenv("AWS_ACCESS_KEY_ID")
	m.unsetenv("AWS_SECRET_ACCESS_KEY")
	m.setenv("AWS_SHARED_CREDENTIALS_FILE", m.path("keys"))
	issue := func(secret string) {
		must(t, os.WriteFile(m.path("keys"), fmt.Appendf(nil, "[default]\naws_access_key_id = %s\naws_secret_access_key = %s\n", s3test.AccessKey, secret), 0o600))
	}
	issue("expired")
	m.start(withNotify)
	m.sh(`put notes`)
	m.fails(api.CodeStoreDenied, "save")
	issue(s3.Secret)
	m.roundTrip()
}

func TestMinIOServesTheMainJob(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	s3 := m.useServer(s3test.MinIO)
	m.configure("retention.keep = 1")
	m.saveEdit(ordinaryWork)
	m.saveEdit(largeCommit)
	verb[api.Verified](m, 0, "verify")
	m.requireRestores(m.describe())
	m.saveEdit(withoutLargeCommit)
	s3.requireNoLitter(m)
}

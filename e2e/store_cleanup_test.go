package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// Large files go up in pieces, but a commit's blob cannot be split, and this one is too large for one request.
const (
	largeCommit        = `noise large 18000000; git add large; git commit -qm Large large; `
	withoutLargeCommit = `git reset -q --soft HEAD~; git rm -qf large; forget`
)

// signalSaveAt runs a save until it makes the given request, and ends it there.
func (w *s3World) signalSaveAt(m *machine, signal os.Signal, op s3test.Op, part string) {
	m.t.Helper()
	reached := w.strike(s3test.Stall, part, op)
	save := m.command(m.binary, "save")
	wait := m.begin(save)
	eventually(m.t, fmt.Sprint("a request to ", op), func() bool { return reached() > 0 })
	must(m.t, save.Process.Signal(signal))
	wait()
	w.proxy.Heal()
}

// requireLeftovers holds while the parts of a multipart upload are in the bucket.
func (w *s3World) requireLeftovers(t tester) {
	t.Helper()
	if len(w.Uploads()) == 0 {
		t.Fatalf("no upload was left unfinished")
	}
}

func TestTheNextSaveRemovesTheUploadsOfAKilledOne(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.sh(`put first`)
	s3.signalSaveAt(m, os.Kill, s3test.Put, "head")
	m.saveAsOwner(`put second`)
	s3.requireNoLitter(m)

	m.sh(largeCommit)
	s3.signalSaveAt(m, os.Kill, s3test.Complete, "")
	s3.requireLeftovers(t)
	// Even a save that finds nothing new.
	m.saveEdit(withoutLargeCommit)
	s3.requireNoLitter(m)
	m.requireRestores(m.describe())
}

func TestAFailedOrInterruptedSaveRemovesItsOwnUploads(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.saveEdit(`put first`)
	m.sh(`put second`)
	s3.strike(s3test.Denied, "snapshots", s3test.Put)
	m.fails(api.CodeStoreDenied, "save")
	s3.requireNoLitter(m)
	s3.proxy.Heal()
	s3.signalSaveAt(m, os.Interrupt, s3test.Put, "snapshots")
	s3.requireNoLitter(m)
}

func TestGCCleansUpAfterADeadVM(t *testing.T) {
	m, s3 := newS3Machine(t)
	whole, want := m.saveEdit(ordinaryWork).ID, m.describe()
	m.sh(largeCommit)
	s3.signalSaveAt(m, os.Kill, s3test.Complete, "")
	s3.requireLeftovers(t)
	const neighbour = "fleet/test2/payloads/other.bundle"
	s3.Write(neighbour, []byte("another session's"))
	laptop, before := m.laptop(), s3.Objects()

	if young := verb[api.Collected](laptop, 0, "gc"); len(young.Objects) > 0 {
		t.Errorf("gc took objects that may be a running save's: %+v", young)
	}
	s3.proxy.Take()
	planned := verb[api.Collected](laptop, 0, "gc", "--dry-run", "--older-than", "0s")
	s3.requireOnlyReads(t)
	if !planned.DryRun || len(planned.Objects) == 0 || !maps.Equal(before, s3.Objects()) {
		t.Fatalf("planned %+v", planned)
	}
	if done := verb[api.Collected](laptop, 0, "gc", "--older-than", "0s"); !slices.Equal(done.Objects, planned.Objects) {
		t.Errorf("planned %+v, and did %+v", planned, done)
	}
	s3.Read(neighbour)
	s3.Remove(neighbour)
	s3.requireNoLitter(m)
	m.destroy()
	m.restore("--snapshot", whole)
	requireSame(t, "the restored machine", want, m.describe())
}

func TestGCIsSafeBesideARunningSave(t *testing.T) {
	m, s3 := newS3Machine(t)
	laptop := m.laptop()
	for i, part := range []string{"test/head", "snapshots", "test/head"} { // the first time, there is no head yet
		m.sh(`noise "data$1" 1000`, strconv.Itoa(i))
		hold, release := s3test.Hold()
		held := s3.proxy.Inject(s3test.Rule{Ops: []s3test.Op{s3test.Put}, Key: part, Times: 1, Fault: hold})
		wait := m.begin(m.command(m.binary, "save", "--json"))
		eventually(t, "the save to write "+part, func() bool { return held() == 1 })
		verb[api.Collected](laptop, 0, "gc", "--older-than", "0s")
		release()
		if saved := decode[api.Saved](t, wait(), 0); saved.Side {
			t.Fatalf("gc fenced the writer: %+v", saved)
		}
		verb[api.Verified](laptop, 0, "verify")
	}
	m.requireRestores(m.describe())
}

// The objects are sound, and only the reads of them are damaged.
func TestDamagedReadsCostNoSnapshot(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"gc", "--older-than", "0s"}, {"save"}} {
		t.Run(args[0], func(t *testing.T) {
			owner, s3 := newS3Machine(t)
			owner.saveEdit(`put notes`)
			stranger := owner.another()
			stranger.sh(`git clone -q "file://$ORIGIN" "$W"`)
			requireUntouched := s3.freezeMainLine(t)
			s3.strike(s3test.FlipReply, "", s3test.Get)
			stranger.tuck(args...)
			s3.proxy.Heal()
			requireUntouched()
		})
	}
}

func TestALostHeadCostsNoSnapshot(t *testing.T) {
	m, s3 := newS3Machine(t)
	first := m.saveEdit(`put notes 1`)
	second := m.saveEdit(`put notes 2`)
	for _, lose := range []func(string){s3.flipBit, s3.Remove} {
		lose(sessionInBucket + "head")
		verb[api.Collected](m, 0, "gc", "--older-than", "0s")
		m.requireListed(second.ID, first.ID)
		m.saveAsOwner(`true`)
		s3.requireNoLitter(m)
	}
	m.requireRestores(m.describe())
}

func TestRetentionKeepsTheNewestAndWhatTheyNeed(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("retention.keep = 2")
	m.saveEdit(`noise data 100000`)
	m.saveEdit(`put notes 1`)
	older := m.saveEdit(`put notes 2`)
	want := m.describe()
	newer := m.saveEdit(`put notes 3`)
	m.requireListed(newer.ID, older.ID)
	m.requireNoLitter()
	m.requireRestores(want, "--snapshot", older.ID)
}

func TestWorseSnapshotsNeverDisplaceBetterOnes(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("retention.keep = 1\ncapture.max_file = '50KiB'")
	partial := func(script string) api.Saved {
		m.sh(script)
		return verb[api.Saved](m, 3, "save")
	}
	complete := m.saveEdit(`put notes 1`)
	want := m.describe()
	partial(`noise ~/.claude/projects/chat.jsonl 100000`)
	point := partial(`put notes 2`)
	partial(`noise large 100000`)
	newest := partial(`put notes 3`)
	if !point.RecoveryPoint || newest.RecoveryPoint {
		t.Fatalf("saved %+v, and then %+v", point, newest)
	}
	verb[api.Collected](m, 0, "gc", "--older-than", "0s")
	m.requireListed(newest.ID, point.ID, complete.ID)
	verb[api.Verified](m, 0, "verify", point.ID)
	m.requireRestores(want, "--snapshot", complete.ID)
}

func TestRetentionKeepsTheReleasedSnapshot(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("retention.keep = 1")
	m.start(withNotify)
	m.sh(`put README edited; tuck activity idle`)
	released, want := verb[api.Decided](m, 0, "sleep").Snapshot, m.describe()
	m.saveEdit(`put server.log 1`)
	m.saveEdit(`put server.log 2`)
	m.requireRestores(want, "--snapshot", released)
}

// Every checkpoint replaces one incompressible file and adds a small one, so old payloads are mostly, never wholly, dead.
func TestCompactionBoundsRestoresAndTheStore(t *testing.T) {
	const keep, steady, churn = 20, 256 << 10, 32 << 10
	m, s3 := newS3Machine(t)
	m.configure("capture.interval = '0s'")
	m.sh(`noise steady "$1"; mkdir notes`, strconv.Itoa(steady))
	m.start(withNotify)
	random, data := rand.NewChaCha8([32]byte{}), make([]byte, churn)
	checkpoints, worstRatio, longestChain, mostRequests := scaled(60, 1000), 0.0, 0, 0
	for i := range checkpoints {
		_, _ = random.Read(data)
		must(t, os.WriteFile(filepath.Join(m.workspace, "churn"), data, 0o644))
		must(t, os.WriteFile(filepath.Join(m.workspace, "notes", strconv.Itoa(i)), data[:64], 0o644))
		s3.proxy.Take()
		saved := m.save()
		if i > 0 { // the first also probes the server
			mostRequests = max(mostRequests, len(s3.proxy.Take()))
		}
		longestChain = max(longestChain, len(s3.payloadKeys(t, saved.ID)))

		stored, needed := int64(0), int64(steady+churn*min(i+1, keep)+64*(i+1))
		for key, size := range s3.Objects() {
			if stored += size; !strings.Contains(key, "/payloads/") {
				needed += size
			}
		}
		worstRatio = max(worstRatio, float64(stored)/float64(needed))
	}
	s3.requireNoLitter(m)
	m.requireRestores(m.describe())
	requests := len(s3.proxy.Take())
	t.Logf("%d checkpoints of at most %d requests: the restore took %d, the longest chain had %d payloads, the store peaked at %.2f times the need",
		checkpoints, mostRequests, requests, longestChain, worstRatio)
	// Ten of the 50 are for a restore's requests other than payloads.
	if requests > 50 || longestChain > 40 || worstRatio > 2 || mostRequests > 5 {
		t.Error("a bound was passed")
	}
}

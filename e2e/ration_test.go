package e2e

import (
	"fmt"
	"io/fs"
	"slices"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// largeRequest is more than an interim snapshot sends, and less than a full piece.
const largeRequest = 3 << 20

// strikeLarge lets some large uploads through, and applies a fault to the rest.
func (w *s3World) strikeLarge(after int, fault s3test.Fault) (hits func() int) {
	return w.proxy.Inject(s3test.Rule{AtLeast: largeRequest, Skip: after, Fault: fault})
}

// takeSent sums the bodies of the requests since the last look at them.
func (w *s3World) takeSent() (bytes int64) {
	for _, request := range w.proxy.Take() {
		bytes += max(0, request.Bytes)
	}
	return bytes
}

// requireNewestHas runs a script on a restore of the newest snapshot, however partial that is.
func (m *machine) requireNewestHas(script string) {
	m.t.Helper()
	w := m.newWitness()
	w.setenv("TUCK_SESSION", "witness-"+m.listed()[0].ID)
	w.configure(`transfer.stall = "1s"`) // the store may take no copies for the fork
	if done := w.tuck("restore", "--fork", "test", "--snapshot", m.listed()[0].ID); done.exit != 0 && done.exit != 3 {
		m.t.Fatalf("%v", done)
	}
	w.sh(script)
	w.tuck("remove", "witness-"+m.listed()[0].ID) // there is none if the store took no copies
}

const (
	smallWork    = `put app/main.go committed; git commit -qam Work; put README edited; put note; put ~/.claude/projects/chat.jsonl;`
	hasSmallWork = `is "$(cat app/main.go README note)" $'committed\nedited\nnote'; test -f ~/.claude/projects/chat.jsonl;`
	hasCommit    = `is "$(git show HEAD:app/main.go)" committed;`
)

func TestSmallWorkIsStoredBeforeLargeContent(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		large    string
		required bool
	}{
		"ignored":      {`echo dist >.git/info/exclude; noise dist/app 7M`, false},
		"in home":      {`noise ~/download 7M`, false},
		"untracked":    {`noise data 7M`, true},
		"many files":   {`mkdir data; head -c 7M /dev/urandom | split -b 50k - data/`, true},
		"staged":       {`noise data 9M; git add data`, true},
		"committed":    {`noise data 9M; git add data; git commit -qm Data data`, true},
		"a transcript": {`noise ~/.claude/projects/long.jsonl 7M`, true},
	} {
		t.Run(name, func(t *testing.T) {
			m, s3 := newS3Machine(t)
			m.save()
			m.sh(smallWork + c.large)
			hold, release := s3test.Hold()
			held := s3.strikeLarge(0, hold)
			wait := m.begin(m.command(m.binary, "save", "--json"))
			eventually(t, "a large upload", func() bool { return held() > 0 })

			interim := verb[api.Shown](m, 0, "show", m.listed()[0].ID)
			pending := func(total api.SkipTotal) bool { return total.Reason == api.ReasonPending }
			if interim.Complete == c.required || !slices.ContainsFunc(interim.Skipped.Totals, pending) {
				t.Errorf("while large content is on its way, the newest snapshot is %+v", interim)
			}
			m.requireNewestHas(hasSmallWork + hasCommit)
			release()
			if saved := decode[api.Saved](t, wait(), 0); !saved.Complete || saved.Skipped.Count > 0 {
				t.Errorf("in the end, saved %+v", saved)
			}
			s3.requireNoLitter(m)
			m.requireRestores(m.describe())
		})
	}
}

func TestEditsAreStoredBeforeALargeHistory(t *testing.T) {
	t.Parallel()
	const manyFiles = `mkdir data; head -c 18M /dev/urandom | split -b 50k - data/; git add data; git commit -qm Data;`
	for name, history := range map[string]string{
		"of small files":   manyFiles,
		"with no remote":   manyFiles + `git remote remove origin;`,
		"of middling size": `mkdir data; head -c 6M /dev/urandom | split -b 20k - data/; git add data; git commit -qm Data;`,
		"of one file":      `noise data 7M; git add data; git commit -qm Data;`,
		"of edits": `mkdir data; split -b 200k <(head -c 6M /dev/zero) data/; git add data; git commit -qm Data; git push -q
			head -c 6M /dev/urandom | split -b 200k - data/;`,
	} {
		t.Run(name, func(t *testing.T) {
			m, s3 := newS3Machine(t)
			m.sh(history + `put README edited; put note`)
			hold, release := s3test.Hold()
			held := s3.strikeLarge(0, hold)
			wait := m.begin(m.command(m.binary, "save", "--json"))
			eventually(t, "a large upload", func() bool { return held() > 0 })
			requireEqual(t, "whether the first snapshot is complete", m.listed()[0].Complete, false)
			m.requireNewestHas(`is "$(cat README note)" $'edited\nnote'`)
			release()
			if saved := decode[api.Saved](t, wait(), 0); !saved.Complete || saved.UploadedBytes > 19<<20 {
				t.Errorf("in the end, saved %+v", saved)
			}
			m.requireRestores(m.describe())
		})
	}
}

func TestAnInterimSnapshotKeepsTheStashesThatWereStored(t *testing.T) {
	m, s3 := newS3Machine(t)
	whole := m.saveEdit(`put README old; git stash -q`).ID
	m.sh(`noise data 9M; git stash -qu; put note`)
	stalled := s3.strikeLarge(0, s3test.Stall)
	saving := m.launch(m.command(m.binary, "save"))
	eventually(t, "the link to stall", func() bool { return stalled() > 0 })
	saving.kill()
	m.destroy()
	requireMentions(t, m.tuck("restore").stdout+m.tuck("prompt").stdout, "refs/stash", "the index was not saved", whole)
	m.sh(`test -f note; is "$(git stash list | wc -l)" 1; git stash pop -q; is "$(cat README)" old`)
}

func TestLargeWorkIsStoredBeforeLargeOptionalContent(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.sh(`echo a-build >.gitignore; noise a-build 45M; noise work 7M`)
	stalled := s3.strikeLarge(3, s3test.Stall)
	m.launch(m.command(m.binary, "save"))
	eventually(t, "the link to stall", func() bool { return stalled() > 0 })
	m.requireNewestHas(fmt.Sprintf(`cmp work %q/work; test ! -e a-build`, m.workspace))
}

func TestEditsPassAnUploadThatNeverEnds(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.configure("capture.interval = '100ms'\nservice.shutdown_deadline = '15s'")
	stalled := s3.strikeLarge(0, s3test.Stall)
	sidecar := m.start(withNotify)
	m.sh(`echo dist >.git/info/exclude; noise "$ROOT/app" 7M; mkdir dist; mv "$ROOT/app" dist`)
	eventually(t, "a large upload", func() bool { return stalled() > 0 })
	m.sh(smallWork)
	commit := m.sh(`git rev-parse HEAD`)
	eventually(t, "a checkpoint of the commit", func() bool { return m.listed()[0].Commit == commit })
	m.sh(`put last`)
	sidecar.stop()
	m.requireNewestHas(hasSmallWork + `test -f last`)
}

func TestAnUploadGoesOnWhereItStopped(t *testing.T) {
	t.Parallel()
	const size = 30 << 20
	for name, c := range map[string]struct {
		mode   watchMode
		resume func(*machine, *sidecarProcess)
	}{
		"a later try":        {withNotify, func(m *machine, _ *sidecarProcess) { m.save() }},
		"a later command":    {noSidecar, func(m *machine, _ *sidecarProcess) { m.save() }},
		"the last save":      {withNotify, func(_ *machine, s *sidecarProcess) { s.stop() }},
		"a sidecar's return": {withNotify, func(m *machine, s *sidecarProcess) { s.kill(); m.start(withNotify); m.save() }},
	} {
		t.Run(name, func(t *testing.T) {
			m, s3 := newS3Machine(t)
			m.configure("capture.interval = '0s'")
			sidecar := m.start(c.mode)
			m.sh(`noise data "$1"`, fmt.Sprint(size))
			s3.strikeLarge(2, s3test.Denied)
			m.fails(api.CodeStoreDenied, "save")
			var stored int64
			for _, size := range s3.Objects() {
				stored += size
			}
			s3.proxy.Heal()
			s3.takeSent()
			m.sh(smallWork)
			c.resume(m, sidecar)
			if sent := s3.takeSent(); stored < 2*largeRequest || stored+sent > size+1<<20 {
				t.Errorf("of %d bytes, %d were stored, and then %d were sent", size, stored, sent)
			}
			s3.requireNoLitter(m)
			m.requireRestores(m.describe())
		})
	}
}

func TestPiecesAreReusedOnlyWhileTheyAreWantedAndThere(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"deleted":   `rm data`,
		"rewritten": `noise data 9M`,
		"collected": `TUCK_STATE="$ROOT/laptop" tuck gc --older-than 0s`,
	} {
		t.Run(name, func(t *testing.T) {
			m, s3 := newS3Machine(t)
			m.configure("capture.interval = '0s'")
			m.start(withNotify)
			m.sh(`noise data 12M`)
			s3.strikeLarge(1, s3test.Denied)
			m.fails(api.CodeStoreDenied, "save")
			s3.proxy.Heal()
			m.saveEdit(script)
			var stored int64
			for _, size := range s3.Objects() {
				stored += size
			}
			m.sh(`(($1 < $(cat data 2>/dev/null | wc -c) + 1000000))`, fmt.Sprint(stored))
			s3.requireNoLitter(m)
			m.requireRestores(m.describe())
		})
	}
}

func TestAFailingStoreLeavesTheStateFlat(t *testing.T) {
	t.Parallel()
	for name, work := range map[string]string{
		"small files": `for i in $(seq 15); do noise "data$i" 100k; done`,
		"commits":     `noise data 1500k; commit Data`,
		"large files": `noise data 6M`,
	} {
		t.Run(name, func(t *testing.T) {
			m, s3 := newS3Machine(t)
			m.configure("capture.interval = '0s'")
			m.start(withNotify)
			m.save()
			m.sh(work)
			s3.strike(s3test.Denied, "", s3test.Writes...)
			var sizes [5]int64
			for i := range sizes {
				m.sh(`put note "$1"`, fmt.Sprint(i))
				m.fails(api.CodeStoreDenied, "save")
				m.walk(m.state, func(_ string, info fs.FileInfo) bool { sizes[i] += info.Size(); return true })
			}
			if sizes[4] > sizes[0]+1<<20 {
				t.Errorf("the state directory went through the sizes %v", sizes)
			}
			s3.proxy.Heal()
			m.roundTrip()
		})
	}
}

func TestASilentRemoteHoldsUpNoCheckpointAndNoLastSave(t *testing.T) {
	t.Parallel()
	for name, answersFirst := range map[string]bool{"after an answer": true, "from the start": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			remote := m.serveOrigin()
			// The deadline is shorter than tuck's patience with a remote.
			m.configure("capture.interval = '50ms'\nservice.shutdown_deadline = '15s'")
			remote.silent.Store(!answersFirst)
			sidecar := m.start(withNotify)
			if answersFirst {
				m.save()
			}
			remote.silent.Store(true)
			commit := m.sh(`put pushed; commit Pushed; git push -q "$ORIGIN" main; git update-ref refs/remotes/origin/main main;` +
				smallWork + `git rev-parse HEAD`)
			eventually(t, "a question to the remote", func() bool { return remote.waiting.Load() > 0 })
			eventually(t, "a checkpoint", func() bool { last := m.status().Last; return last != nil && last.Commit == commit })
			if remote.abandoned.Load() > 0 {
				t.Errorf("the checkpoint came only once the question had been given up")
			}
			m.sh(`put last`)
			if exit := sidecar.stop(); exit != 0 {
				t.Errorf("the sidecar exited %d", exit)
			}
			remote.silent.Store(false)
			m.requireRestores(m.describe())
		})
	}
}

// A save with large content publishes twice, with the pieces between.
func TestKillAtEveryStepOfALargeSave(t *testing.T) {
	t.Parallel()
	for i, step := range namedSteps(t, "publish", "piece", "prune") {
		for pass := 1; pass <= 2; pass++ {
			if !soaking() && pass == 1 && step != "publish.head" && step != "piece.stored" {
				continue // much as in a small save
			}
			t.Run(fmt.Sprint(step, ":", pass), func(t *testing.T) {
				t.Parallel()
				killLargeSaveAt(t, []watchMode{noSidecar, withNotify}[(i+pass)%2], fmt.Sprint(step, ":", pass))
			})
		}
	}
}

func killLargeSaveAt(t *testing.T, mode watchMode, step string) {
	m := newMachine(t)
	m.configure("retention.keep = 1\ncapture.interval = '0s'")
	m.saveEdit(`put data first`)
	acknowledged := m.describe()
	m.sh(smallWork)
	interim := m.describe()
	m.sh(`noise data 9M`)
	m.setenv("TUCK_FAULT", step)
	if m.saveOrDie(m.start(mode)) {
		t.Fatalf("the save does not reach %s", step)
	}
	m.unsetenv("TUCK_FAULT")
	w := m.newWitness()
	w.tuck("restore", "--fork", "test", "--snapshot", m.listed()[0].ID)
	requireOneOf(t, "the newest snapshot", w.describe(), acknowledged, interim, m.describe())
	w.sh(`tuck remove witness`)

	m.start(mode)
	if saved := m.save(); saved.Side {
		t.Errorf("the crash cost the session: %+v", saved)
	}
	m.requireNoLitter()
	if stored := m.storeBytes(); stored > 10<<20 {
		t.Errorf("the store holds %d bytes", stored)
	}
	m.requireRestores(m.describe())
}

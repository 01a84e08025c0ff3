package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// turn runs a script as one turn of an agent.
func (m *machine) turn(script string, args ...string) {
	m.t.Helper()
	m.sh("tuck activity busy\n("+script+"\n)\ntuck activity idle", args...)
}

// labels returns the labels in `tuck list`, oldest first, with a bar between two snapshots.
func (m *machine) labels() string {
	m.t.Helper()
	var labels []string
	for _, snapshot := range slices.Backward(verb[[]api.Snapshot](m, 0, "list")) {
		labels = append(labels, snapshot.Label)
	}
	return strings.Join(labels, " | ")
}

func changesOf(changes []api.Change) string {
	var words []string
	for _, change := range changes {
		words = append(words, change.Kind+" "+string(change.Path))
	}
	return strings.Join(words, ", ")
}

func requireEqual[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %q, want %q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func TestTheLastTurnsAreKeptAcrossSleeps(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("capture.interval = \"0s\"\n[retention]\nkeep = 1\nturns = 2")
	m.start(withNotify)
	m.turn(`put one; save; tuck activity busy; put two; save; put three`)
	m.sh(`put between`)
	m.turn(`put four`)
	requireEqual(t, "labels", m.labels(), "turn 1 start | turn 1 end | turn 2 start | turn 2 end")
	requireMentions(t, m.tuck("list").stdout, "LABEL", "turn 2 start")

	m.sh(`tuck sleep`)
	m.destroy()
	m.restore()
	m.start(withNotify)
	m.sh(`tuck activity busy; put five; tuck activity busy --new-turn; put six; tuck activity idle; tuck activity idle`)
	requireEqual(t, "labels", m.labels(), "turn 3 start | turn 3 end, turn 4 start | turn 4 end")
	requireMentions(t, m.fails(api.CodeUnknownTurn, "rewind", "--turn", "2").Message, "no longer kept")
	requireMentions(t, m.fails(api.CodeUnknownTurn, "diff", "--turn", "5").Message, "the last is 4")
}

func TestATurnThatStartsWithNothingUnsavedCostsNothing(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("capture.interval = \"0s\"\nretention.keep = 1")
	sidecar := m.start(withNotify)
	m.sh(`put notes; save`)
	before := m.footprint(m.store)
	m.sh(`tuck activity busy`)
	requireEqual(t, "labels", m.labels(), "turn 1 start")
	requireEqual(t, "changes", changesOf(verb[api.Diff](m, 0, "diff", "--turn", "1").Changes), "")
	requireSame(t, "the store", before, m.footprint(m.store))

	sidecar.kill()
	m.start(withNotify)
	m.sh(`put more; save; put most; tuck activity idle`)
	requireEqual(t, "labels", m.labels(), "turn 1 start | turn 1 end")
}

func TestTurnsDoNotWaitForTheStore(t *testing.T) {
	m, world := newS3Machine(t)
	m.start(withNotify)
	m.save()
	held, release := s3test.Hold()
	world.strike(held, "", s3test.Put)
	m.sh(`put notes before`)
	m.turn(`put notes one`)
	m.turn(`put notes two`)
	release()
	m.sh(`tuck rewind; is "$(cat notes)" one; tuck rewind --turn 1; is "$(cat notes)" before`)
}

func TestATurnThatWaitsOutlivesARestartOrIsKnownToBeLost(t *testing.T) {
	m, world := newS3Machine(t)
	sidecar := m.start(withNotify)
	m.turn(`put good`)
	m.sh(`save; put between`)
	world.strike(s3test.Stall, "", s3test.Put)
	m.turn(`put bad`)
	sidecar.kill()
	world.proxy.Heal()
	sidecar = m.start(withNotify)
	requireEqual(t, "changes", changesOf(m.rewind().Changes), "deleted bad")

	m.sh(`save; put later`)
	world.strike(s3test.Stall, "", s3test.Put)
	m.turn(`put bad`)
	sidecar.kill()
	world.proxy.Heal()
	m.remove(m.state + "/waiting")
	m.start(withNotify)
	requireMentions(t, m.fails(api.CodeUnknownTurn, "rewind").Message, "could not be saved")
	m.turn(`put worse`)
	requireEqual(t, "changes", changesOf(m.rewind().Changes), "deleted worse")
}

func TestWritesThatChangeNothingKeepNothingAwake(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(fmt.Sprintf("sleep.idle_after = \"2s\"\nhook.command = [\"sh\", \"-c\", \"cat >>%s\"]", m.path("events")))
	m.sh(`put notes; : >"$ROOT/events"`)
	m.start(withNotify)
	const churn = `git fetch -q; for file in README notes; do cat $file >"$ROOT/copy"; mv "$ROOT/copy" $file; done; sleep 0.2; cat "$ROOT/events"`
	eventually(t, "a release", func() bool { return strings.Contains(m.sh(churn), `"release"`) })
	m.sh(churn)
	verb[api.Decided](m, 0, "sleep")
	requireEqual(t, "whether it was withdrawn", strings.Contains(m.sh(churn), "release_withdrawn"), false)
}

func TestAgentsKeepTheVMAwakeAndTheirTurnsApart(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withNotify)
	m.sh(`tuck activity busy --agent a; put early; tuck activity busy --agent b; put late; tuck activity idle --agent b; tuck activity idle`)
	requireMentions(t, strings.Join(verb[api.Decided](m, 5, "sleep").Awake, " "), `"a"`)
	requireMentions(t, m.fails(api.CodeAgentBusy, "rewind").Message, `"a"`)
	m.sh(`put last; tuck activity idle --agent a`)
	verb[api.Decided](m, 0, "sleep")
	requireEqual(t, "turn 1", changesOf(verb[api.Diff](m, 0, "diff", "--turn", "1").Changes), "added early, added last, added late")
	requireEqual(t, "turn 2", changesOf(verb[api.Diff](m, 0, "diff", "--turn", "2").Changes), "added late")
	m.fails(api.CodeUsage, "activity", "busy", "--agent", "two\nlines")
}

func TestDiffShowsATurnsWorkWithoutHome(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withNotify)
	m.turn(`echo more >>app/main.go; rm README; put 'app/*'; put apple; commit Work; put ~/.claude/projects/chat; git init -q lib; put lib/x`)
	m.sh(`put afterwards`)
	requireEqual(t, "all", changesOf(verb[api.Diff](m, 0, "diff", "--turn", "1").Changes),
		"deleted README, added app/*, modified app/main.go, added apple, added lib/x")
	requireEqual(t, "chosen", m.sh(`cd app; tuck diff --turn 1 . ../lib | xargs`), "added app/* modified app/main.go added lib/x commit "+m.sh(`git rev-parse --short=10 @`)+" Work")
	requireEqual(t, "patch", m.sh(`tuck diff --turn 1 -p 'app/*' "$W/lib/x" | grep ^diff | xargs`), "diff --git a/app/* b/app/* diff --git a/lib/x b/lib/x")
	m.sh(`tuck activity busy; put unfinished`)
	requireEqual(t, "open", changesOf(verb[api.Diff](m, 0, "diff", "--turn", "2").Changes), "added unfinished")
	m.fails(api.CodeUsage, "diff", "--turn", "0")
}

func TestATurnsEndsHoldWhatIsLargeAndUnsaved(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, turn string }{
		"a file":   {`noise big 17M`, `put big oops; noise other 17M`},
		"a commit": {`noise big 9M; commit Mine`, `git reset -q --hard HEAD~; forget; git gc -q --prune=now`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.configure("capture.interval = '0s'")
			m.start(withNotify)
			m.sh(c.before)
			before := m.rewindable()
			m.turn(c.turn)
			after := m.rewindable()
			undo := m.rewind().Undo
			requireSame(t, "the start of the turn", before, m.rewindable())
			m.rewind("--snapshot", undo)
			requireSame(t, "its end", after, m.rewindable())
			requireMentions(t, changesOf(verb[api.Diff](m, 0, "diff", "--turn", "1").Changes), "big")
		})
	}
}

func TestOnASlowLinkATurnsEndGivesWayAndItsLabelFollowsThePieces(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.configure("capture.interval = '0s'")
	m.start(withNotify)
	m.sh(`tuck activity busy; save; noise big 17M; put note`)
	stalled := s3.proxy.Inject(s3test.Rule{AtLeast: 12 << 20, Fault: s3test.Stall})
	m.sh(`tuck activity idle`)
	eventually(t, "the full capture to stall", func() bool { return stalled() > 0 })
	m.requireNewestHas(`test -f note; test ! -e big`)
	eventually(t, "the label to move", func() bool {
		newest := m.listed()[0]
		return newest.Complete && newest.Label == "turn 1 end"
	})
	requireEqual(t, "changes", changesOf(verb[api.Diff](m, 0, "diff", "--turn", "1").Changes), "added big, added note")
}

func TestATurnRightAfterARepositoryCameBackHasItsStart(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withNotify)
	for range 3 {
		m.sh(`tuck activity busy; rm -rf .git; tuck activity idle; tuck rewind
			tuck activity busy; put bad; tuck activity idle; tuck rewind; test ! -e bad; git fsck`)
	}
}

func TestAWakeTellsOfARewindUntilATurnFollows(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	wake := func() string {
		m.sh(`tuck sleep`)
		m.destroy()
		m.restore()
		m.start(withNotify)
		return m.tuck("prompt").stdout
	}
	m.start(withNotify)
	m.turn(`put feature`)
	undo := m.rewind().Undo
	if prompt := wake(); !strings.Contains(prompt, "rewound") || !strings.Contains(prompt, undo) || strings.Contains(prompt, "as you left it") {
		t.Errorf("after a rewind, the prompt is\n%s", prompt)
	}
	m.turn(`put other`)
	if prompt := wake(); strings.Contains(prompt, "rewound") {
		t.Errorf("after another turn, the prompt is\n%s", prompt)
	}
}

func TestAWorktreeComesBackAroundTheCachesThatStayed(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withNotify)
	m.turn(`git worktree add -q ../feature; cd ../feature; put web/package.json {}; put web/node_modules/x/index.js; put wip`)
	m.rewind("--snapshot", m.rewind().Undo)
	m.sh(`cd ../feature; test -f wip; test -f web/node_modules/x/index.js; git status`)
}

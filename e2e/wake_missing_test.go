package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

// withLesserParts leaves work in a submodule and in an ignored clone, each of which builds on a remote of its own.
const withLesserParts = withSubmodule + `library dep; put .gitignore deps; commit Ignore; git push -q
	git clone -q "file://$ROOT/dep" deps/dep; put deps/dep/lib.c edited
	(cd vendor/lib; put own.c; commit Own; put lib.c edited); put notes
`

func missingPaths(missing []api.Missing) string {
	var paths []string
	for _, part := range missing {
		paths = append(paths, string(part.Path))
	}
	slices.Sort(paths)
	return strings.Join(paths, " ")
}

func requireMissing(t tester, missing []api.Missing, want string) {
	t.Helper()
	if got := missingPaths(missing); got != want {
		t.Fatalf("%q is missing, want %q: %+v", got, want, missing)
	}
}

// wakesWithout restores, and requires that just the given paths are missing.
func (m *machine) wakesWithout(paths string, args ...string) api.Woken {
	m.t.Helper()
	woken := verb[api.Woken](m, 3*min(1, len(paths)), append([]string{"restore"}, args...)...)
	requireMissing(m.t, woken.Missing, paths)
	return woken
}

// fillsAllBut runs restore --missing, and requires that just the given paths are still missing.
func (m *machine) fillsAllBut(paths string, args ...string) api.Filled {
	m.t.Helper()
	filled := verb[api.Filled](m, 3*min(1, len(paths)), append([]string{"restore", "--missing"}, args...)...)
	requireMissing(m.t, filled.Missing, paths)
	return filled
}

func (m *machine) retains(id string) bool {
	m.t.Helper()
	return slices.ContainsFunc(m.listed(), func(s api.Snapshot) bool { return s.ID == id })
}

// churn makes more snapshots than are retained, and ends with the files as they were.
func (m *machine) churn() {
	m.t.Helper()
	m.sh(`for i in 1 2; do put churn $i; save; done; rm churn; save`)
}

// newStrandedMachine has saved withLesserParts, and lost the VM and both remotes.
func newStrandedMachine(t *testing.T) (m *machine, want description, id string) {
	t.Helper()
	m = newMachine(t)
	m.configure("capture.interval = \"0s\"\nretention.keep = 1\n")
	m.sh(withLesserParts)
	id, want = m.save().ID, m.describe()
	m.destroy()
	m.sh(`mv lib lib.away; mv dep dep.away`)
	return m, want, id
}

func TestWhatIsMissingIsFilledInLater(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m, want, id := newStrandedMachine(t)
		woken := m.wakesWithout("deps/dep vendor/lib")
		requireMentions(t, woken.Prompt, "deps/dep", "vendor/lib", "tuck restore --missing")
		requireMentions(t, woken.Missing[0].Why+woken.Missing[0].Snapshot, m.root, id)
		m.start(mode)
		m.sh(`test -f notes; git status >/dev/null; not test -e vendor/lib/own.c -o -e deps/dep`) // the overlay now caches that
		m.churn()
		m.fillsAllBut("deps/dep vendor/lib")

		m.sh(`mv "$ROOT/lib.away" "$ROOT/lib"`)
		m.fillsAllBut("deps/dep")
		for _, flag := range []string{"--once", "--once=false"} {
			_, since, _ := strings.Cut(verb[api.Briefing](m, 0, "prompt", flag).Prompt, "are back")
			if !strings.Contains(since, "vendor/lib") || strings.Contains(since, "deps/dep") {
				t.Errorf("with %s, the agent hears that this is back: %q", flag, since)
			}
		}
		if m.churn(); !m.retains(id) {
			t.Fatal("the only copy of some work was pruned")
		}
		m.sh(`mv "$ROOT/dep.away" "$ROOT/dep"`)
		m.fillsAllBut("")
		requireSame(t, "the filled machine", want, m.describe())
		if again := m.fillsAllBut(""); m.retains(id) || len(again.Filled) > 0 {
			t.Errorf("the old snapshot is still kept, or was used again: %+v", again)
		}
		m.requireRestores(want)
	}, noSidecar, withNotify, withOverlay)
}

func TestWhatIsMissingOutlastsLaterWakes(t *testing.T) {
	t.Parallel()
	m, want, id := newStrandedMachine(t)
	m.wakesWithout("deps/dep vendor/lib")
	m.churn()
	m.sh(`"$TUCK" sleep; "$TUCK" gc --older-than 0s`)
	m.destroy()
	m.sh(`mv lib.away lib`)
	woken := m.wakesWithout("deps/dep")
	if woken.Agent != api.AgentResume || strings.Contains(woken.Prompt, "as you left it") || woken.Missing[0].Snapshot != id {
		t.Errorf("%+v", woken)
	}
	m.destroy() // before any save has what came back
	m.sh(`mv dep.away dep`)
	requireMentions(t, m.wakesWithout("").Prompt, "are back", "vendor/lib", "deps/dep")
	requireSame(t, "the third machine", want, m.describe())
	if m.save(); m.retains(id) {
		t.Error("the old snapshot is still kept")
	}
}

func TestAFillDestroysNoWorkThatCameSince(t *testing.T) {
	t.Parallel()
	m, want, id := newStrandedMachine(t)
	m.wakesWithout("deps/dep vendor/lib")
	m.sh(`git clone -q "$ROOT/dep.away" deps/dep; put deps/dep/later; mv "$ROOT/lib.away" "$ROOT/lib"`)
	requireMentions(t, m.fillsAllBut("deps/dep").Missing[0].Why, "work of its own")
	m.destroy()
	requireMentions(t, strings.Join(m.wakesWithout("").Warnings, "\n"), id, "deps/dep", "--forget")
	m.sh(`test -f deps/dep/later`)

	// The remote is still gone, and the clone has its history.
	m.fillsAllBut("", "--force")
	requireSame(t, "the filled machine", want, m.describe())
	m.sh(`test -n "$(find "$TUCK_STATE/replaced" -name later)"`)
}

func TestWhatIsMissingCanBeGivenUp(t *testing.T) {
	t.Parallel()
	m, _, id := newStrandedMachine(t)
	m.wakesWithout("deps/dep vendor/lib")
	m.fails(api.CodeUsage, "restore", "--forget")
	m.fails(api.CodeUsage, "restore", "--missing", "--snapshot", id)
	if filled := m.fillsAllBut("", "--forget"); len(filled.Forgotten) != 2 {
		t.Errorf("%+v", filled)
	}
	if m.churn(); m.retains(id) {
		t.Error("the old snapshot is still kept")
	}
	m.destroy()
	m.wakesWithout("")
}

func TestAKilledFillCompletesWhenRunAgain(t *testing.T) {
	t.Parallel()
	for _, step := range []string{"restore.intent", "restore.file:9", "restore.written", "restore.synced"} {
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			m, want, _ := newStrandedMachine(t)
			m.wakesWithout("deps/dep vendor/lib")
			if done := m.run(m.script(`cd "$ROOT"; mv lib.away lib; mv dep.away dep; TUCK_FAULT=$1 exec "$TUCK" restore --missing`, step)); done.exit != -1 {
				t.Fatalf("it was not killed: %v", done)
			}
			m.fillsAllBut("")
			requireSame(t, "the filled machine", want, m.describe())
		})
	}
}

func TestAForkFillsInWithoutItsParent(t *testing.T) {
	t.Parallel()
	m, want, _ := newStrandedMachine(t)
	m.setenv("TUCK_SESSION", "fork")
	m.wakesWithout("deps/dep vendor/lib", "--fork", "test")
	m.sh(`tuck remove test; save; cd "$ROOT"; mv lib.away lib; mv dep.away dep`)
	m.fillsAllBut("")
	requireSame(t, "the filled machine", want, m.describe())
}

func TestTheServiceIsReadyWithoutALesserPart(t *testing.T) {
	t.Parallel()
	m, _, _ := newStrandedMachine(t)
	manager := startManager(t)
	m.sh(`put "$ROOT/secret" "$1"`, managerSecret)
	m.configure(fmt.Sprintf("[hook]\nurl = %q\nsecret_file = %q\n", manager.url, m.path("secret")))
	service := m.launchService().await("READY=1")
	event := manager.requireHeard("restored")[0]
	requireMissing(t, event.Missing, "deps/dep vendor/lib")
	requireMentions(t, service.log(), "vendor/lib")
	m.sh(`test -f notes`)
}

func TestAnExportNeedsOnlyTheRepositoriesThatItIsAskedFor(t *testing.T) {
	t.Parallel()
	m, _, _ := newStrandedMachine(t)
	m.sh(`"$TUCK" export --output out notes; test -f out/notes; "$TUCK" export --output all.bundle`)
	if exported := verb[api.Exported](m, 3, "export", "--output", m.path("more"), "vendor/lib"); exported.Files == 0 || len(exported.Missing) == 0 {
		t.Fatalf("without its history, the submodule gave %+v", exported)
	}
}

func TestLostBranchesAndRemotesCostAWarning(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`colleague 'put a; commit A; git push -q origin HEAD:gone; git reset -q --hard HEAD~; put b; commit B; git push -q origin HEAD:stays'
		library second; git remote add second "file://$ROOT/second"; git fetch -q --all; put notes; "$TUCK" sleep`)
	m.destroy()
	m.sh(`git -C "$ORIGIN" branch -qD gone; expunge; rm -rf second`)
	woken := m.wakesWithout("")
	requireMentions(t, strings.Join(woken.Warnings, "\n"), "dropped")
	requireMentions(t, woken.Prompt, "` in `\".\"`")
	requireMentions(t, woken.Prompt, "refs/remotes/origin/gone", "refs/remotes/second/main", "with the differences")
	m.sh(`test -f notes; git fsck; git gc -q; git rev-parse -q --verify origin/stays; not git rev-parse -q --verify origin/gone`)
}

func TestAWorktreeThatGitHasPrunedStaysMissing(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("retention.keep = 1")
	id := m.saveEdit(`git worktree add -q --detach ../side; cd ../side; put own; commit Own`).ID
	m.destroy()
	m.sh(`rm -r "$ROOT/side"; put "$ROOT/side/other"`)
	m.wakesWithout(m.path("side"))
	m.sh(`rm -r ../side; git worktree prune`)
	requireMentions(t, m.fillsAllBut(m.path("side")).Missing[0].Why, "pruned", id)
	if m.churn(); !m.retains(id) {
		t.Error("the only copy of its work was pruned")
	}
}

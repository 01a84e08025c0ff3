package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

// aboutRemotes matches the oracle's facts that a rewind leaves as they are.
const aboutRemotes = `refs/remotes/|origin/|FETCH_HEAD|branch\.ab|status (Your branch|and have|  \(use "git (push|pull))`

// rewindable describes what a rewind must put back.
func (m *machine) rewindable() description {
	m.t.Helper()
	return m.describeTree(m.workspace, ".").without(aboutRemotes)
}

func (m *machine) rewind(args ...string) api.Rewound {
	m.t.Helper()
	return verb[api.Rewound](m, 0, append([]string{"rewind"}, args...)...)
}

// Each case's work is taken back and brought back. Check then runs on the state before, and again on the state after.
var rewindCases = []struct {
	name, before, work, check string
	needs                     []string
}{
	{
		name:   "files of every kind",
		before: `put a/b/c; put d; ln -s d link; put locked/f; chmod 555 locked; put one; ln one two; mkdir empty; noise large 9000000`,
		work: `rm -r a d link empty; put a; put d/e; mkfifo pipe; chmod 755 locked; put locked/g; chmod 500 locked; rm two; ln README three
			chmod 600 app/main.go; echo x >>large; put "$(printf 'caf\351\n')"`,
	},
	{name: "hard links", before: `put one; ln one two`, work: `rm two; cp one two; put three; ln three four`, check: `is $(find . -links 2 -type f -not -path './.git/*' | wc -l) 2`},
	{
		name:   "history that Git has pruned",
		before: `put mine; commit Mine; git tag -am Tag tag; git branch other; echo x >>README; git stash -q; put staged; git add staged; rm staged`,
		work:   `git reset -q --hard origin/main; git tag -d tag; git branch -D other; git stash clear; forget; git gc -q --prune=now`,
	},
	{name: "a rebase that began", before: `fork`, work: `stops git rebase main`},
	{name: "a merge that ended", before: `fork; stops git merge main`, work: `put README both; commit Merged`},
	{name: "packed refs", before: `git branch a; git pack-refs --all; git branch b`, work: `git branch -D a b; git branch a/b; git pack-refs --all`},
	{name: "the repository is deleted", before: `put mine; commit Mine`, work: `rm -rf .git`},
	{name: "a repository begins", work: `git init -q app; cd app; commit Inner; git clone -q "file://$ORIGIN" ../copy`},
	{name: "a submodule and a worktree", before: `library lib`, work: `git submodule -q add "$ROOT/lib" lib; commit Lib; git worktree add -q tree; put tree/new`},
	{name: "config and hooks", work: `git config user.name Other; git remote add up /nowhere; put .git/hooks/pre-commit; git sparse-checkout set app`},
	{
		name: "LFS content", needs: []string{"git-lfs"},
		before: `git lfs install --local >/dev/null; git lfs track '*.bin' >/dev/null; noise a.bin 5000; commit Large; git push -q`,
		work:   `noise a.bin 6000; commit Larger; git lfs prune >/dev/null`,
	},
}

func TestWorkIsTakenBackAndBroughtBack(t *testing.T) {
	t.Parallel()
	modes, formats := []watchMode{withNotify, noSidecar, withOverlay}, repositoryFormats()
	for i, c := range rewindCases {
		for n := range scaled(1, len(modes)*len(formats)) {
			mode, format := modes[(i+n)%len(modes)], formats[(i/2+n/len(modes))%len(formats)]
			t.Run(fmt.Sprintf("%s/%s,%s", c.name, mode, format.name), func(t *testing.T) {
				t.Parallel()
				needPrograms(t, c.needs...)
				m := newEmptyMachine(t)
				for name, value := range format.env {
					m.setenv(name, value)
				}
				m.sh(seedWorkspace + "\n" + c.before)
				m.start(mode)
				start, before := m.save(), m.rewindable()
				m.sh(c.work)
				after := m.rewindable()

				undo := m.rewind("--snapshot", start.ID).Undo
				requireSame(t, "the rewound workspace", before, m.rewindable())
				m.sh(c.check)
				if again := m.rewind("--snapshot", start.ID); again.ChangesTotal > 0 || again.Git {
					t.Errorf("a second rewind did something: %+v", again)
				}
				m.rewind("--snapshot", undo)
				requireSame(t, "the workspace after the undo", after, m.rewindable())
				m.sh(c.check)
				m.roundTrip()
			})
		}
	}
}

func TestARewindLeavesWhatIsNotItsOwn(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("capture.max_file = \"1MiB\"")
	m.sh(`put .gitignore node_modules; put package.json {}; commit Node; git push -q; put node_modules/a; put grows small; noise shrinks 2000000
		git remote set-url origin --push https://me:old-secret@example.invalid/x; put chat.log said`)
	m.start(withNotify)
	m.sh(`tuck activity idle --transcript "$W/chat.log"`)
	m.turn(`put node_modules/b; noise grows 2000000; put shrinks small; noise new/huge 2000000; put new/small; put ~/notes; put chat.log more
		echo edit >>README; git commit -qm Edit README; git push -q "file://$ORIGIN" main; git fetch -q; git pack-refs --all; git config a.b c
		git config http.extraHeader 'Authorization: new-secret'; git remote add other https://me:other-secret@example.invalid/y`)
	const untouched = `stat -c '%n %i %z' node_modules/* grows shrinks new/huge ~/notes chat.log app/main.go; git rev-parse origin/main`
	before := m.sh(untouched)

	rewound := m.rewind()
	requireEqual(t, "changes", changesOf(rewound.Changes), "modified README, deleted new/small")
	requireEqual(t, "kept", fmt.Sprint(rewound.Kept), "[grows new/huge shrinks]")
	requireEqual(t, "what must stay", m.sh(untouched), before)
	m.sh(`is "$(git log -1 --format=%s)" Node; not git config a.b; is "$(git remote)" origin; test README -nt new/huge; git diff-files --quiet`)
	requireMentions(t, m.sh(`git config --list`), "old-secret", "new-secret")
	requireMentions(t, m.sh(`tuck prompt --once`), "start of turn 1", "README", "new/huge", "Pushes, deployments")
	m.fails(api.CodeNoPrompt, "prompt", "--once")

	m.rewind("--snapshot", rewound.Undo)
	requireMentions(t, m.sh(`git config --list`), "old-secret", "new-secret", "other-secret")
}

func TestARemovedRepositoryComesBackWithItsSecrets(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withNotify)
	m.turn(`git init -q lib; git -C lib config http.extraHeader 'Authorization: secret'`)
	undo := m.rewind().Undo
	m.sh(`test ! -e lib; tuck rewind --snapshot "$1"; is "$(git -C lib config http.extraHeader)" 'Authorization: secret'`, undo)
}

func TestARepositoryThatCannotComeBackHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`library lib; git clone -q "file://$ROOT/lib" lib; put lib/mine; save`)
	m.start(withNotify)
	m.turn(`rm -rf lib; put lib/other; put bad`)
	m.sh(`mv "$ROOT/lib" "$ROOT/away"`)
	rewound := m.rewind()
	requireEqual(t, "result", fmt.Sprint(changesOf(rewound.Changes), rewound.Kept), "deleted bad[lib]")
	requireMentions(t, fmt.Sprint(rewound.KeptBecause), "its history cannot be fetched")
	m.sh(`test -e lib/other; mv "$ROOT/away" "$ROOT/lib"; tuck rewind; test -e lib/mine; test ! -e lib/other`)
}

func TestARewindNeverOverwritesWhatNoSaveHasSeen(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("capture.interval = \"0s\"")
	m.start(withNotify)
	m.turn(`put notes first; put other`)
	m.sh(`sleep 0.1; save; ln notes "$ROOT/outside"; save; echo unwatched >>"$ROOT/outside"`)
	rewound := m.rewind()
	if !slices.Contains(rewound.Kept, "notes") { // the save may have seen it after all
		m.rewind("--snapshot", rewound.Undo)
	}
	requireMentions(t, m.sh(`cat notes`), "unwatched")
}

func TestARewindOfPathsChangesOnlyThose(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withNotify)
	m.turn(`echo bad >>app/main.go; put app/new; put apple; rm -r docs; echo bad >>README; commit Bad`)
	for _, bad := range [][]string{{"app", "mistyped"}, {"../outside"}, {m.home}, {".git/HEAD"}, {""}, {"--turn", "1", "--snapshot", "x"}, {"--snapshot", ""}} {
		m.fails(api.CodeUsage, append([]string{"rewind"}, bad...)...)
	}
	m.fails(api.CodeUnknownSnapshot, "rewind", "--snapshot", "nothing")
	m.sh(`is "$(git status --short)" ""; cd app; tuck rewind . ../docs/guide.md`)
	requireEqual(t, "status", m.sh(`git log -1 --format=%s; git status --short`), "Bad\n M app/main.go\n D app/new\n?? docs/")
}

func TestARewindWithdrawsARelease(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.configure(fmt.Sprintf("retention.keep = 1\nhook.command = [\"sh\", \"-c\", \"cat >>%s\"]", m.path("events")))
		sidecar := m.start(withNotify)
		m.sh(`tuck activity busy; put untracked`)
		m.fails(api.CodeAgentBusy, "rewind")
		m.sh(`test -e untracked; tuck rewind --force; test ! -e untracked; put untracked; tuck activity idle; tuck sleep`)
		if mode == noSidecar {
			sidecar.stop()
		}
		m.rewind()
		eventually(t, "the withdrawal", func() bool { return strings.Contains(m.sh(`cat "$ROOT/events"`), "the workspace was rewound") })
		if slices.ContainsFunc(verb[[]api.Snapshot](m, 0, "list"), func(s api.Snapshot) bool { return s.Released }) {
			t.Errorf("the store still holds the release")
		}
	}, withNotify, noSidecar)
}

func TestARewindReachesTurnsFromBeforeASleep(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`put mine; commit Mine; git worktree add -q tree`)
	m.start(withNotify)
	before := m.rewindable()
	m.turn(`git worktree remove tree; git branch -D tree; git reset -q --hard origin/main; forget`)
	m.sh(`tuck sleep`)
	next := m.another()
	m.destroy()
	next.restore()
	next.rewind()
	requireSame(t, "the rewound workspace", before, next.rewindable())
	requireMentions(t, next.sh(`tuck prompt --once`), "restored on a new", "was rewound")
}

func TestARewindInALinkedWorktreeMovesOnlyItsOwnBranch(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`git worktree add -q "$ROOT/feature"`)
	m.setWorkspace(m.path("feature"))
	m.start(withNotify)
	m.turn(`put bad; commit Bad; git switch -qc worse; cd "$ROOT/work"; put theirs; commit Theirs`)
	m.rewind()
	m.sh(`is "$(git branch --show-current), $(git log -1 --format=%s), $(git status --short)" "feature, Add the guide, "; is "$(git log -1 --format=%s main)" Theirs`)
}

func TestAWorktreeBesideTheWorkspaceIsRemovedAndMadeAgain(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withNotify)
	m.turn(`git worktree add -q ../feature; cd ../feature; put staged; git add staged; put untracked`)
	feature := m.describeTree(m.path("feature"), ".")
	undo := m.rewind().Undo
	m.sh(`test ! -e ../feature; is "$(git worktree list | wc -l)" 1`)
	m.rewind("--snapshot", undo)
	requireSame(t, "the worktree", feature, m.describeTree(m.path("feature"), "."))
}

func TestADatabaseNeverMeetsTheLogOfALaterVersion(t *testing.T) {
	t.Parallel()
	needPrograms(t, "sqlite3")
	m := newMachine(t)
	m.sh(`sqlite3 app.db 'pragma journal_mode=wal; create table t(x); insert into t values (1)'`)
	m.start(withNotify)
	m.turn(`sqlite3 app.db '.dbconfig no_ckpt_on_close on' 'insert into t values (2)'; test -s app.db-wal`)
	undo := m.rewind().Undo
	m.sh(`is "$(sqlite3 app.db 'select count(*) from t')" 1`)
	m.rewind("--snapshot", undo)
	m.sh(`is "$(sqlite3 app.db 'select count(*) from t')" 2`)
}

func TestWhatOnlyWorksWholeGoesBackWholeOrStays(t *testing.T) {
	t.Parallel()
	needPrograms(t, "sqlite3")
	m := newMachine(t)
	m.configure("capture.max_file = \"1MiB\"")
	const insert = `insert() { sqlite3 app.db '.dbconfig no_ckpt_on_close on' "insert into t values ($1)" >/dev/null; };`
	m.sh(insert + `sqlite3 app.db 'pragma journal_mode=wal; create table t(x)'; insert 1; put pg/PG_VERSION; put pg/table old; put pg/index old`)
	m.start(withNotify)
	m.turn(insert + `insert 2; put pg/table new; noise pg/index 2000000; put other`)
	server, err := os.OpenFile(filepath.Join(m.workspace, "app.db"), os.O_RDWR, 0)
	must(t, err)

	rewound := m.rewind()
	must(t, server.Close())
	requireEqual(t, "changes", changesOf(rewound.Changes), "deleted other")
	requireMentions(t, fmt.Sprint(rewound.Kept, rewound.KeptBecause), "[app.db pg]", "app.db a process has it open")
	eventually(t, "the database to go back", func() bool { return m.rewind("app.db").KeptTotal == 0 }) // a child that is being started shares the descriptor
	m.sh(`is "$(cat pg/table), $(sqlite3 app.db 'select * from t')" "new, 1"`)
}

func TestABuildAfterARewindSeesWhatIsOutOfDate(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`put .gitignore '*.o'; put stale.o; touch -d yesterday stale.o; put stale.c; put edited.c; touch -d yesterday edited.c`)
	m.start(withNotify)
	m.turn(`put stale.o built; put edited.c new; put "$ROOT/built-elsewhere"; sleep 0.02`)
	m.rewind()
	m.sh(`test stale.c -nt stale.o; test edited.c -nt "$ROOT/built-elsewhere"`)
}

func TestATurnThatRemovedTheWorkspaceIsTakenBack(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`put mine; commit Mine; put notes`)
	m.start(withNotify)
	before := m.rewindable()
	m.sh(`tuck activity busy; cd "$ROOT"; rm -rf "$W"; tuck activity idle; tuck rewind`)
	requireSame(t, "the rewound workspace", before, m.rewindable())
}

func TestAKilledRewindCompletesOnARerun(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("retention.keep = 1")
	m.sh(`fork; put a/b; put staged; git add staged; git stash -q`)
	start, before := m.save(), m.rewindable()
	m.sh(`rm README; tuck rewind --snapshot "$1" README`, start.ID) // which keeps it
	m.sh(`git stash pop -q; commit Staged; put a/b; stops git rebase main; rm -r docs; put docs; git init -q lib; put lib/x`)
	after := m.rewindable()
	for step := 1; ; step += scaled(7, 1) {
		rewind := m.command(m.binary, "rewind", "--json", "--snapshot", start.ID)
		rewind.Env = append(rewind.Env, fmt.Sprint("TUCK_FAULT=rewind.step:", step))
		if done := m.run(rewind); done.exit != -1 {
			if decode[api.Rewound](t, done, 0); step == 1 {
				t.Fatalf("it was never killed")
			}
			return
		}
		requireMentions(t, m.sh(`tuck prompt`), "cut off")
		undo := m.rewind("--snapshot", start.ID).Undo
		requireSame(t, fmt.Sprint("the rerun after step ", step), before, m.rewindable())
		m.rewind("--snapshot", undo)
		requireSame(t, fmt.Sprint("the undo after step ", step), after, m.rewindable())
	}
}

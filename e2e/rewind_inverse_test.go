package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

// In each case a person works after the turn. The rewind must then print what is said, and leave what check asserts.
var laterWorkCases = []struct{ name, before, turn, later, said, check string }{
	{
		name: "other lines", before: `seq 9 >list; commit List; echo 'list merge=evil' >.gitattributes; git config merge.evil.driver 'touch ran'`,
		turn: `sed -i 2s/.*/agent/ list`, later: `sed -i 8s/.*/person/ list; git add list`,
		said: "merged  list", check: `is "$(xargs <list)" "1 2 3 4 5 6 7 person 9"; test ! -e ran`,
	},
	{
		name: "a branch and a stash", turn: `put bad; commit Bad; git branch agent; put s; git stash -qu -m agent`,
		later: `git branch person origin/main; put mine; git stash -qu -m person`, said: "Took 1 commit off branch main",
		check: `is "$(git branch --format='%(refname:short)' | xargs)" "main person"; is "$(git stash list --format=%s)" "On main: person"; test ! -e bad`,
	},
	{
		name: "a commit on top", turn: `put bad; commit Bad`, later: `put mine; commit Mine`, said: "Left branch main with the turn's commits",
		check: `is "$(git log -2 --format=%s | xargs)" "Mine Bad"; is "$(git status -s)" " D bad"`,
	},
	{
		name: "a file in the turn's directory", turn: `put new/bad`, later: `put new/mine`, said: "deleted  new/bad", check: `is "$(ls new)" mine`,
	},
	{
		name: "a hard link", before: `put package.json; put node_modules/dep/package.json; ln README node_modules/dep/README; cp README "$ROOT/was"`,
		turn: `echo bad >node_modules/dep/README`, said: "README", check: `cmp README "$ROOT/was"`,
	},
}

func TestARewindKeepsLaterWork(t *testing.T) {
	t.Parallel()
	for _, c := range laterWorkCases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(c.before)
			m.start(withNotify)
			m.turn(c.turn)
			m.sh(c.later)
			before := m.rewindable()
			requireMentions(t, m.sh(`tuck rewind --dry-run`), "Would take back turn 1", c.said[strings.Index(c.said, " ")+1:])
			requireSame(t, "the dry run", before, m.rewindable())
			requireMentions(t, m.sh(`tuck rewind`), "Took back turn 1", c.said)
			m.sh(c.check)
		})
	}
}

func TestAConflictChangesNothingAndGivesTheWaysOn(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withNotify)
	start := m.rewindable()
	m.turn(`put README agent; put other; commit Bad`)
	m.sh(`put README person`)
	before := m.rewindable()
	refusal := m.fails(api.CodeConflict, "rewind")
	requireMentions(t, refusal.Message, `"README"`)
	requireSame(t, "the refused rewind", before, m.rewindable())
	requireEqual(t, "changes", changesOf(m.rewind("other").Changes), "deleted other")
	m.sh(strings.Split(refusal.Hint, "`")[3])
	requireSame(t, "the snapshot in the hint", start, m.rewindable())
}

func TestRewindsStepBackAlongTheTimeline(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withNotify)
	m.sh(`for n in 1 2 3; do tuck activity busy --agent a --prompt "$(printf 'add \033[2J%s\nsecond line' $n)"; put $n; commit $n; tuck activity idle --agent a; done`)
	m.turn(`true`)
	timeline := func() (text string) {
		for _, turn := range verb[[]api.Turn](m, 0, "turns") {
			text += fmt.Sprintf("%d:%d,%d,%t ", turn.Number, turn.Work.Files, turn.Work.CommitsTotal, turn.TakenBack)
		}
		return text
	}
	requireEqual(t, "alone", changesOf(m.rewind("--turn", "2", "--only").Changes), "deleted 2")
	// The agent is asked to undo.
	m.sh(`tuck activity busy; tuck rewind; tuck activity idle; test -e 1; test ! -e 3`)
	m.roundTrip()
	requireEqual(t, "after a wake", timeline(), "5:0,0,false 4:0,0,false 3:1,1,true 2:1,1,true 1:1,1,false ")
	if listed := m.sh(`tuck turns`); strings.Contains(listed, "\x1b") || strings.Contains(listed, "second line") || !strings.Contains(listed, "[2J3") {
		t.Errorf("the list is %q", listed)
	}
	undo := m.rewind().Undo
	requireEqual(t, "with none left", m.sh(`tuck rewind`), "Nothing to take back")
	m.rewind("--snapshot", undo)
	requireEqual(t, "after the undo", m.rewind().Turn, 1)
}

func TestATurnThatWasOnlyStashedCanStillBeTakenBack(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withNotify)
	m.turn(`put bad`)
	m.sh(`git stash -qu; tuck rewind; git stash pop -q; tuck rewind; test ! -e bad`)
}

func TestAnotherAgentsWorkIsNotPartOfATurn(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`git worktree add -q ../feature -b feature`)
	m.start(withNotify)
	m.sh(`tuck activity busy --agent a; cd ../feature; tuck activity busy --agent b; put good; commit Good
		cd "$W"; put bad; commit Bad; tuck activity idle --agent a; tuck activity idle --agent b
		tuck rewind --turn 1 --only; test ! -e bad; test -e ../feature/good; is "$(git log -1 --format=%s feature)" Good`)
	m.sh(`tuck activity busy --agent a; tuck activity busy --agent b; put both; tuck activity idle --agent a; tuck activity idle --agent b`)
	requireMentions(t, m.fails(api.CodeTurnUnclear, "rewind").Message, "turns 4 and 3 overlapped")
	requireEqual(t, "forced", changesOf(m.rewind("--force").Changes), "deleted both")
}

func TestARewindKeepsDataThatATurnOnlyRenamed(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`capture.max_optional = "100KiB"`)
	m.sh(`put .gitignore data/; mkdir data; for i in $(seq 8); do noise data/part$i 20000; done`)
	m.start(withNotify)
	m.turn(`mv data dataset`)
	requireMentions(t, fmt.Sprint(m.rewind().KeptBecause), "had no room for")
	m.sh(`is $(find . -name 'part?' -printf '%f\n' | sort -u | wc -l) 8`)
}

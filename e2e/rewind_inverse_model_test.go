package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tuck/tuck/sidecar/api"
)

// Each of these leaves $mark, a word that says who did it, in a file or in Git. $file and $line are drawn at random.
var markedWork = []string{
	`if [ -e $file ]; then sed -i "${line}s/.*/$mark/" $file; fi`,
	`if [ -e $file ]; then sed -i "${line}a $mark" $file; fi`,
	`if [ -e $file ]; then sed -i "${line}s/.*/$mark/" $file; git add $file; fi`,
	`mkdir -p new; echo $mark >new/$mark`,
	`git add -A; git commit -q --allow-empty -m $mark`,
	`git branch $mark`,
	`git switch -qc $mark`,
	`echo $mark >stashed; git add stashed; git stash push -q -m $mark -- stashed`,
}

// Only agents do these.
var destructiveWork = []string{`rm -f $file`, `git reset -q --hard`, `git clean -qfd`, `git stash clear`}

func TestARewindKeepsAPersonsWorkOrChangesNothing(t *testing.T) {
	rapidDefaults(t, map[string]string{
		"rapid.checks": fmt.Sprint(scaled(4, 200)), "rapid.seed": fmt.Sprint(scaled(1, 0)), "rapid.nofailfile": "true",
	})
	rapid.Check(t, func(t *rapid.T) {
		m := newMachine(t)
		m.configure(`capture.interval = "0s"`)
		m.sh(`for f in a b c; do seq 30 >$f; done; commit Lists`)
		m.start(withNotify)
		marks := 0
		work := func(who string, choices []string, least int) (script string) {
			for _, step := range rapid.SliceOfN(rapid.SampledFrom(choices), least, 3).Draw(t, who) {
				marks++
				script += fmt.Sprintf("mark=%s-%d file=%s line=%d\n%s\n", who, marks, rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "file"), rapid.IntRange(1, 30).Draw(t, "line"), step)
			}
			return script
		}
		const turns = 3
		for turn := 1; turn <= turns; turn++ {
			m.sh("tuck activity busy\n" + work(fmt.Sprint("turn", turn), slices.Concat(markedWork, destructiveWork), 1) + "tuck activity idle\n" + work("person", markedWork, 0))
		}
		first := fmt.Sprint(rapid.IntRange(1, turns).Draw(t, "first"))
		for _, args := range [][]string{{}, {"--turn", first}, {"--turn", first, "--only"}} {
			m.checkInverse(args)
		}
	})
}

// checkInverse runs a rewind, judges it and undoes it.
func (m *machine) checkInverse(args []string) {
	find := func(script, pattern string) []string {
		return strings.Fields(m.run(m.script(`{ ` + script + `; } | grep -aoE '` + pattern + `' | sort -u`)).stdout)
	}
	const inFiles = `grep -rh --exclude-dir=.git . .`
	// A turn may have committed or staged a person's lines, so those count wherever they are.
	const anywhere = inFiles + `; git grep -h --cached .; git log --branches -p; git stash list -p; git for-each-ref`
	before, personal := m.rewindable(), find(anywhere, `person-[0-9]+`)
	done := m.run(m.command(m.binary, append([]string{"rewind", "--json"}, args...)...))
	if done.exit != 0 {
		if !strings.Contains(done.stderr, `"conflict"`) && !strings.Contains(done.stderr, `"unknown_turn"`) {
			m.t.Fatalf("%v", done)
		}
		requireSame(m.t, "the refused rewind", before, m.rewindable())
		return
	}
	rewound, left := decode[api.Rewound](m.t, done, 0), find(anywhere, `person-[0-9]+`)
	for _, mark := range personal {
		if !slices.Contains(left, mark) {
			m.t.Fatalf("%s is lost after %v", mark, done)
		}
	}
	for _, turn := range rewound.Turns {
		if marks := find(inFiles, fmt.Sprintf(`turn%d-[0-9]+`, turn.Number)); len(marks) > 0 {
			m.t.Fatalf("%v are still in the files after %v", marks, done)
		}
	}
	m.sh(`git fsck --no-dangling --no-progress; git status >/dev/null`)
	m.rewind("--snapshot", rewound.Undo)
	requireSame(m.t, "the undone rewind", before, m.rewindable())
}

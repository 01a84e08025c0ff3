package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

func BenchmarkRewind(b *testing.B) {
	m := newLinuxMachine(b, "linux")
	linux := m.newEditor()
	m.startWarm()
	rewindAfter := func(name, script, later string) *contender {
		return &contender{
			name: name, m: m,
			prepare: func() *exec.Cmd {
				m.sh(`tuck activity busy`)
				linux.edit()
				m.sh(script + "\ntuck activity idle\n" + later + "\nsave")
				return m.command(m.binary, "rewind", "--json")
			},
			check: func(done outcome) {
				if decode[api.Rewound](b, done, 0).ChangesTotal != len(linux.files) {
					b.Fatalf("%v", done)
				}
				m.sh(`save`) // the checkpoint that follows must not slow the next contender
			},
		}
	}
	edits, commit := rewindAfter("tuck rewind, 15 changed files, Linux", "", ""), rewindAfter("the same, and a commit of them", `git commit -qam Turn`, "")
	merged := rewindAfter("the same, each edited again since", "", `sed -i "1i /* $RANDOM */" `+strings.Join(linux.files, " "))
	status := &contender{name: "git status", m: m, prepare: func() *exec.Cmd {
		m.sh(settleIndex)
		return m.command("git", "-C", m.workspace, "status")
	}}
	contest(b, 11, edits, merged, commit, status)
	printWithin(b, edits, status, 1)
	printWithin(b, merged, status, 1)
	printFigure(b, "%-52s %.2f×", "with a commit, against git status", commit.median()/status.median())
}

func BenchmarkRewindBesideRepositories(b *testing.B) {
	beside := func(repositories int) *contender {
		m := newMachine(b)
		m.configure(`capture.interval = "0s"`)
		m.sh(fmt.Sprintf(`for i in $(seq %d); do git init -q nested/$i; (cd nested/$i; put file; commit Nested); done`, repositories))
		m.start(withNotify)
		return &contender{
			name: fmt.Sprintf("tuck rewind, beside %d nested repositories", repositories), m: m,
			prepare: func() *exec.Cmd {
				m.sh(`tuck activity busy; echo $RANDOM >>README; tuck activity idle; save`)
				return m.command(m.binary, "rewind", "--json")
			},
			check: func(done outcome) {
				if m.sh(`save`); decode[api.Rewound](b, done, 0).ChangesTotal != 1 {
					b.Fatalf("%v", done)
				}
			},
		}
	}
	few, many := beside(20), beside(200)
	contest(b, 11, few, many)
	printWithin(b, many, few, 2)
}

func BenchmarkTurns(b *testing.B) {
	m := newMachine(b)
	m.start(withNotify)
	m.sh(`for i in $(seq 50); do tuck activity busy --prompt "Request $i"; put file$i; commit "Turn $i"; tuck activity idle; done; save`)
	lister := func(verb string) *contender {
		return &contender{name: "tuck " + verb + ", 50 turns", m: m, prepare: func() *exec.Cmd { return m.command(m.binary, verb) }}
	}
	turns, list := lister("turns"), lister("list")
	contest(b, 11, turns, list)
	printWithin(b, turns, list, 2)
}

package e2e

import (
	"os/exec"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

func BenchmarkRewind(b *testing.B) {
	m := newLinuxMachine(b, "linux")
	linux := m.newEditor()
	m.startWarm()
	rewindAfter := func(name, script string) *contender {
		return &contender{
			name: name, m: m,
			prepare: func() *exec.Cmd {
				m.sh(`tuck activity busy`)
				linux.edit()
				m.sh(script + "\ntuck activity idle; save")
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
	edits, commit := rewindAfter("tuck rewind, 15 changed files, Linux", ""), rewindAfter("the same, and a commit of them", `git commit -qam Turn`)
	status := &contender{name: "git status", m: m, prepare: func() *exec.Cmd {
		m.sh(settleIndex)
		return m.command("git", "-C", m.workspace, "status")
	}}
	contest(b, 11, edits, commit, status)
	printWithin(b, edits, status, 1)
	printFigure(b, "%-52s %.2f×", "with a commit, against git status", commit.median()/status.median())
}

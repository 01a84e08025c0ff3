package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

// breakGit puts a Git on PATH that runs script in place of the given command.
func (m *machine) breakGit(verb, script string) {
	m.t.Helper()
	git, err := exec.LookPath("git")
	must(m.t, err)
	m.sh(`put "$ROOT/broken/git" "$1"; chmod +x "$ROOT/broken/git"`,
		"#!/bin/sh\nif [ \"$1\" = "+verb+" ]; then "+script+"; fi\nexec '"+git+"' \"$@\"")
	m.setenv("PATH", m.path("broken")+":"+m.sh(`echo "$PATH"`))
}

func TestAFailureOfGitGetsAHintThatFits(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ verb, script, hint string }{
		"killed":        {"pack-objects", `kill -9 $$`, "memory"},
		"killed midway": {"pack-objects", `printf PACK; echo warning: busy >&2; kill -9 $$`, "memory"},
		"crashed":       {"pack-objects", `ulimit -c 0; kill -SEGV $$`, "crashed"},
		"no memory":     {"pack-objects", `echo 'fatal: Out of memory, malloc failed' >&2; exit 128`, "memory"},
		"reader killed": {"cat-file", `kill -9 $$`, "memory"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(ordinaryWork)
			m.breakGit(c.verb, c.script)
			requireMentions(t, m.fails(api.CodeGit, "save").Hint, c.hint)
		})
	}
}

func TestEveryVerbSaysThatGitIsMissing(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(ordinaryWork)
	m.save()
	fresh := m.another()
	for m, verbs := range map[*machine][]string{m: {"save", "verify", "diff"}, fresh: {"restore"}} {
		m.setenv("PATH", m.path("nothing"))
		for _, verb := range verbs {
			requireMentions(t, m.fails(api.CodeGit, verb).Hint, "install Git")
		}
	}
}

func TestAPartialSnapshotGetsAHintForItsReason(t *testing.T) {
	t.Parallel()
	settings := []string{"capture.max_file", "capture.max_total", "capture.extra_roots"}
	for i, work := range []string{
		`noise large 200000`,
		`for i in 1 2 3 4; do noise "part$i" 90000; done`,
		`git worktree add -q "$ROOT/far/away/tree"; put "$ROOT/far/away/tree/new"`,
	} {
		t.Run(settings[i], func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.configure("capture.max_file = '100KB'\ncapture.max_total = '300KB'")
			m.sh(work)
			for _, done := range []outcome{m.tuck("save"), m.tuck("sleep")} {
				for j, setting := range settings {
					if done.exit == 0 || strings.Contains(done.stdout+done.stderr, setting) != (i == j) {
						t.Fatalf("want only %s named by %v", settings[i], done)
					}
				}
			}
		})
	}
}

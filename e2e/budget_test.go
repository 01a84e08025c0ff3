package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

func (m *machine) savePartial() api.Saved {
	m.t.Helper()
	saved := verb[api.Saved](m, 3, "save")
	if saved.Complete || saved.ID == "" {
		m.t.Fatalf("save exited 3 with %+v", saved)
	}
	return saved
}

// restorePartial destroys the VM and restores a snapshot that left something out.
func (m *machine) restorePartial() {
	m.t.Helper()
	m.destroy()
	if done := m.tuck("restore"); done.exit != 0 && done.exit != 3 {
		m.t.Fatalf("%v", done)
	}
}

func requireSkip(t tester, saved api.Saved, want api.Skip) {
	t.Helper()
	if got := skipOf(t, saved.Skipped, string(want.Path)); got != want {
		t.Errorf("reported %+v, want %+v", got, want)
	}
}

func TestAHugeFileIsNotReadAndMakesTheSnapshotPartial(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.start(mode)
		m.sh(ordinaryWork + `truncate -s 1T huge`)
		opened := m.spyOnOpens(m.workspace)
		saved := m.savePartial()
		requireSkip(t, saved, api.Skip{Path: "huge", Reason: api.ReasonTooLarge, Tier: api.TierRepository, Bytes: 1 << 40})
		if saved.RecoveryPoint || saved.UploadedBytes > 100_000 || slices.Contains(opened(), "huge") {
			t.Errorf("the file was opened, or the save is not as it should be: %+v", saved)
		}
		requireMentions(t, m.tuck("save").stdout, "huge")
		m.sh(`put more`)
		m.savePartial() // though the file has not changed since

		w := m.newWitness()
		if done := w.tuck("restore", "--fork", "test"); done.exit != 0 && done.exit != 3 {
			t.Fatalf("%v", done)
		}
		requireSame(t, "the rest of the work", m.describe("./huge"), w.describe())
		m.sh(`truncate -s 1K huge`)
		m.roundTrip()
	}, noSidecar, withNotify)
}

func TestAFileThatOutgrowsTheLimitKeepsItsLastSavedVersion(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("[capture]\nmax_file = \"100KiB\"")
	m.start(withNotify)
	m.sh(`put log small; put README edit; save; noise log 200000; noise README 200000; noise app/main.go 200000; put other`)
	saved := m.savePartial()
	requireSkip(t, saved, api.Skip{Path: "log", Reason: api.ReasonTooLarge, Tier: api.TierRepository, Bytes: 200000, Stale: true})
	m.restorePartial()
	m.sh(`is "$(cat log README app/main.go other | xargs)" 'small edit package main other'`)
}

func TestBudgetsGoByTier(t *testing.T) {
	t.Parallel()
	type verdict struct{ complete, recoveryPoint bool }
	for name, test := range map[string]struct {
		config, work string
		want         verdict
		skip         api.Skip
		after        string
	}{
		"ignored files, smallest first": {
			`max_optional = "100KB"`, `put .gitignore '*.out'; noise a.out 90000; noise b.out 30000; noise c.out 40000; noise untracked 200000`,
			verdict{true, true}, api.Skip{Path: "a.out", Reason: api.ReasonOverBudget, Tier: api.TierOptional, Bytes: 90000},
			`test -f b.out -a -f c.out -a -f untracked -a ! -e a.out`,
		},
		"an ignored file over the limit": {
			`max_file = "100KB"`, `put .gitignore '*.out'; noise a.out 200000`,
			verdict{true, true}, api.Skip{Path: "a.out", Reason: api.ReasonTooLarge, Tier: api.TierOptional, Bytes: 200000}, `test ! -e a.out`,
		},
		"agent state before the rest of home": {
			`max_optional = "10KB"`, `cd; noise .claude/projects/a.jsonl 50000; noise .codex/sessions/b.jsonl 50000
				noise .gemini/tmp/x/chats/c.json 50000; noise .local/share/opencode/storage/d.json 50000; noise download 20000`,
			verdict{true, true}, api.Skip{Path: "~/download", Reason: api.ReasonOverBudget, Tier: api.TierOptional, Bytes: 20000},
			`is "$(find ~ -type f -size +40k | wc -l)" 4`,
		},
		"the repository before agent state": {
			`max_total = "300KB"`, `noise work 200000; noise ~/.claude/projects/a.jsonl 150000`,
			verdict{false, true}, api.Skip{Path: "~/.claude/projects/a.jsonl", Reason: api.ReasonOverBudget, Tier: api.TierAgent, Bytes: 150000},
			`test -f work`,
		},
		"more work than fits": {
			`max_total = "300KB"`, `noise a 100000; noise b 250000`,
			verdict{false, false}, api.Skip{Path: "b", Reason: api.ReasonOverBudget, Tier: api.TierRepository, Bytes: 250000}, `test -f a`,
		},
		"what only a reflog names": {
			config: `max_optional = "10KB"`, work: `noise big 200000; commit Big; git reset -q --hard HEAD~1; git reset -q; put new; commit New`,
			want: verdict{true, true}, after: `test -f new; git fsck; git reflog; git gc -q`,
		},
		"a commit that does not fit": {
			config: `max_total = "100KB"`, work: `noise big 200000; commit Big; put note`, after: `test -f note`,
		},
		"a staged file that does not fit": {
			config: `max_total = "100KB"`, work: `noise big 200000; git add big; put note`, after: `test -f note; git status; git fsck`,
		},
		"history that does not fit, and no remote": {
			config: `max_total = "100KB"`, work: `noise big 200000; commit Big; git rm -q big; commit Gone; git remote remove origin; put README edit`,
			after: `is "$(cat README)" edit`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.configure("[capture]\n" + test.config)
			m.sh(test.work)
			saved := verb[api.Saved](m, map[bool]int{true: 0, false: 3}[test.want.complete], "save")
			if (verdict{saved.Complete, saved.RecoveryPoint}) != test.want || saved.Skipped.Count == 0 {
				t.Errorf("want %+v and a report, got %+v", test.want, saved)
			}
			if test.skip.Path != "" {
				requireSkip(t, saved, test.skip)
			} else if saved.UploadedBytes > 100_000 {
				t.Errorf("%d bytes were uploaded all the same", saved.UploadedBytes)
			}
			m.restorePartial()
			m.sh(test.after)
		})
	}
}

func TestRoomInTheBudgetIsTakenUpAgain(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("[capture]\nmax_optional = \"100KB\"")
	sidecar := m.start(withNotify)
	m.sh(`put .gitignore '*.out'; noise a.out 90000; noise b.out 30000; noise c.out 150000; save; rm b.out; save`)
	requireSame(t, "the snapshot after room was made", m.describe("./c.out"), m.newWitness().sees("test"))
	sidecar.kill()
	m.configure("")
	m.start(withNotify)
	m.roundTrip()
}

func TestWorkInAWorktreeOutsideEveryRootIsReported(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.start(mode)
		m.sh(`git worktree add -q --detach "$ROOT/far/outside"; cd "$ROOT/far/outside"; put done; commit Done`)
		m.save()
		m.sh(`put "$ROOT/far/outside/README" edit; put note`)
		saved := m.savePartial()
		if skip := skipOf(t, saved.Skipped, m.path("far/outside")); skip.Reason != api.ReasonOutsideRoots || saved.RecoveryPoint {
			t.Errorf("reported %+v in %+v", skip, saved)
		}
		commit := m.sh(`cd "$ROOT/far/outside"; commit Edit; git rev-parse HEAD`)
		m.save()
		m.destroy()
		m.remove(m.path("far/outside"))
		m.restore()
		m.sh(`git show "$1:done"; git fsck; test ! -e "$ROOT/far/outside"`, commit)
	}, noSidecar, withNotify)
}

func TestUnreadableWorkIsReported(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`put secret; put closed/file; put sealed/file; put open; chmod 0 secret closed; chmod 500 sealed`)
	save := m.command(m.binary, "save", "--json")
	if os.Geteuid() == 0 { // root can read anything
		const nobody = 65534
		m.sh(`chown -R "$1:$1" "$ROOT"`, fmt.Sprint(nobody))
		save.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	saved := decode[api.Saved](t, m.run(save), 3)
	for _, path := range []string{"secret", "closed"} {
		if skip := skipOf(t, saved.Skipped, path); skip.Reason != api.ReasonUnreadable || skip.Tier != api.TierRepository {
			t.Errorf("reported %+v", skip)
		}
	}
	want := m.describe("./secret", "./closed")
	m.destroy()
	m.sh(`chown --reference "$ROOT" ~`)
	restore := m.command(m.binary, "restore")
	restore.SysProcAttr.Credential = save.SysProcAttr.Credential
	if done := m.run(restore); done.exit != 0 && done.exit != 3 {
		t.Fatalf("%v", done)
	}
	requireSame(t, "the restored machine", want, m.describe("./closed"))
}

func TestTheReportStaysSmallAndExact(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("[capture]\nmax_file = \"1KB\"\nmax_optional = \"1B\"")
	m.sh(`put .gitignore logs; noise zz-important 2000; noise ~/.claude/projects/chat.jsonl 3000; put ~/.ssh/key`)
	// Links to a few files are the quickest way to so many paths. The names swell in JSON.
	count := scaled(20_000, 100_000)
	for i := range count {
		dir := filepath.Join(m.workspace, "logs", fmt.Sprint(i/1000))
		if name := filepath.Join(dir, fmt.Sprint(i, strings.Repeat("\x01\xff", 20))); i%1000 == 0 {
			m.sh(`put "$1/first" 123456`, dir)
		} else {
			must(t, os.Link(filepath.Join(dir, "first"), name))
		}
	}
	done := m.tuck("save", "--json")
	report := decode[api.Saved](t, done, 3).Skipped
	if compact, _ := json.Marshal(report); len(compact) >= 32<<10 {
		t.Errorf("the report takes %d bytes", len(compact))
	}
	optional := api.SkipTotal{Reason: api.ReasonOverBudget, Tier: api.TierOptional, Count: count, Bytes: int64(7 * count)}
	if report.Count != count+3 || report.Bytes != optional.Bytes+5000 || !slices.Contains(report.Totals, optional) {
		t.Errorf("%d paths and %d bytes, in %+v", report.Count, report.Bytes, report.Totals)
	}
	if first := report.Entries[:2]; first[0].Path != "zz-important" || first[1].Path != "~/.claude/projects/chat.jsonl" {
		t.Errorf("the report begins with %+v", first)
	}
	if text := m.tuck("save").stdout; strings.Count(text, "\n") > 60 || strings.Contains(text, "\x01") {
		t.Errorf("the summary is not fit for a terminal: %.2000q", text)
	}
}

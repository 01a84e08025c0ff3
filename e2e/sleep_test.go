package e2e

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

func TestSleepAndWake(t *testing.T) {
	vm := newSleepyVM(t)
	vm.sh(`put new.txt; commit 'Work'; echo edit >>README; put ~/.claude/projects/p/chat.jsonl`)
	want := vm.describe()
	decided := vm.decides(api.DecisionSleep)
	if again := vm.decides(api.DecisionSleep); again.Snapshot != decided.Snapshot || decided.Notice != "" {
		t.Fatalf("first %+v, then %+v", decided, again)
	}
	release := vm.manager.requireHeard("release")[0]

	woken := vm.wakes(api.AgentResume)
	requireSame(t, "the woken machine", want, vm.describe())
	restored := vm.manager.requireHeard("release restored")[1]
	if woken.ID != release.Snapshot || restored.Prompt != woken.Prompt || vm.sh(`"$TUCK" prompt`) != woken.Prompt {
		t.Fatalf("released %+v, restored %+v, woke to %+v", release, restored, woken)
	}

	// The second VM works and is lost, so the first one's release says nothing about the conversation any more.
	vm.sh(`echo unsaved >>README`)
	vm.wakes(api.AgentFresh, "--release", vm.releaseFile(release))
}

func TestSleepComesByItselfDespiteALog(t *testing.T) {
	vm := newSleepyVM(t, `sleep.idle_after = "500ms"`, `capture.interval = "200ms"`)
	vm.sh(`"$TUCK" activity busy; echo edit >>README; echo server.log >.gitignore`)
	before := len(vm.manager.events()) // it may have slept already, while it was clean
	logger := vm.script(`for i in $(seq 100000); do echo $i >>server.log; [ ! -e "$ROOT/stop" ] || break; sleep 0.02; done`)
	wait := vm.begin(logger)
	vm.sh(`"$TUCK" activity idle`)
	vm.awaitState(api.StateReleased)
	release := *vm.status().Release
	eventually(t, "a later save", func() bool { return vm.status().Last.ID != release.Snapshot })
	vm.sh(`touch "$ROOT/stop"`)
	wait()

	vm.sh(`echo last >>server.log`)
	want := vm.describe()
	if exit := vm.sidecar.stop(); exit != 0 {
		t.Fatalf("the sidecar exited with %d", exit)
	}
	if after := vm.manager.events()[before:]; after[len(after)-1].ID != release.ID || len(after) > 2 {
		t.Fatalf("the manager heard %+v", after)
	}
	vm.wakes(api.AgentResume, "--release", vm.releaseFile(release))
	requireSame(t, "the woken machine", want, vm.describe())
}

func TestSleepIsWithdrawn(t *testing.T) {
	for name, script := range map[string]string{
		"busy": `"$TUCK" activity busy`, "hold": `"$TUCK" hold -- true`,
		"tracked file": `echo more >>README`, "Git state": `git branch other`,
	} {
		t.Run(name, func(t *testing.T) {
			vm := newSleepyVM(t)
			vm.sh(`echo edit >>README; "$TUCK" activity idle`)
			vm.decides(api.DecisionSleep)
			vm.sh(`git status >/dev/null; put notes.txt; put ~/.bash_history; save`)
			if status := vm.status(); status.State != api.StateReleased {
				t.Fatalf("untracked files withdrew the release: %+v", status)
			}
			vm.sh(script)
			events := vm.manager.requireHeard("release release_withdrawn")
			if events[1].Withdraws != events[0].ID {
				t.Fatalf("%+v", events)
			}
			eventually(t, "the store to forget the release", func() bool { return !vm.listed()[0].Released })
			vm.wakes(api.AgentFresh, "--release", vm.releaseFile(events[0]))
		})
	}
}

func TestSleepWaitsForTurnsAndHolds(t *testing.T) {
	vm := newSleepyVM(t, `capture.interval = "1h"`)
	vm.sh(`"$TUCK" activity busy; echo edit >>README`)
	vm.crashAndRestart()
	if decided := vm.decides(api.DecisionBusy); decided.Attempts != 0 {
		t.Fatalf("%+v", decided)
	}
	requireMentions(t, strings.Join(vm.status().Awake, ", "), "busy")

	vm.sh(`"$TUCK" activity idle`)
	eventually(t, "the checkpoint at the end of the turn", func() bool { return vm.status().Last != nil })
	held := decode[api.Decided](t, vm.tuck("hold", "--name", "tests", "--", vm.binary, "sleep", "--json"), 5)
	requireMentions(t, strings.Join(held.Awake, ", "), "tests")
	vm.decides(api.DecisionSleep)
	vm.manager.requireHeard("release")

	vm.s3.proxy.Take()
	time.Sleep(500 * time.Millisecond)
	if requests := vm.s3.proxy.Take(); len(requests) > 0 {
		t.Fatalf("a released sidecar made the requests %+v", requests)
	}
}

func TestSleepYieldsToActivityDuringTheFinalSave(t *testing.T) {
	for name, c := range map[string]struct{ before, during string }{
		"busy":                    {`"$TUCK" activity idle`, `"$TUCK" activity busy`},
		"a tracked file":          {`"$TUCK" activity idle`, `echo late >>app/main.go`},
		"a write with no runtime": {``, `put late.txt`},
	} {
		t.Run(name, func(t *testing.T) {
			vm := newSleepyVM(t, `transfer.stall = "1m"`)
			vm.sh("echo edit >>README\n" + c.before)
			hold, proceed := s3test.Hold()
			held := vm.s3.strike(hold, "payloads/", s3test.Put)
			wait := vm.begin(vm.command(vm.binary, "sleep", "--json"))
			eventually(t, "the upload", func() bool { return held() > 0 })
			vm.sh(c.during)
			proceed()
			if decided := decode[api.Decided](t, wait(), 5); decided.Attempts != 0 || decided.Release != nil {
				t.Fatalf("%+v", decided)
			}
			vm.manager.requireHeard("")

			vm.sh(`"$TUCK" activity idle`)
			want := vm.describe()
			vm.decides(api.DecisionSleep)
			vm.manager.requireHeard("release")
			vm.wakes(api.AgentResume)
			requireSame(t, "the woken machine", want, vm.describe())
		})
	}
}

func TestSleepAuditsWhatTheWatcherMissed(t *testing.T) {
	vm := newSleepyVM(t)
	vm.saveEdit(`ln README "$ROOT/link"; echo edit >>README`)
	vm.sh(`echo unseen >>"$ROOT/link"`)
	want := vm.sh(`cat README`)
	vm.decides(api.DecisionSleep)
	vm.wakes(api.AgentResume)
	if got := vm.sh(`cat README`); got != want {
		t.Fatalf("README holds %q", got)
	}
}

func TestSleepNamesOptionalFilesFirst(t *testing.T) {
	vm := newSleepyVM(t, `capture.max_optional = "64KiB"`)
	vm.sh(`echo '*.db' >.gitignore; noise dev.db 200000`)
	decided := vm.decides(api.DecisionSleep)
	notice := vm.manager.requireHeard("notice release")[0].Notice
	requireMentions(t, notice, "dev.db")
	requireMentions(t, decided.Notice, notice)
	requireMentions(t, vm.wakes(api.AgentResume).Prompt, "dev.db")
}

func TestSleepNeedsNoWriteWhenAllIsSaved(t *testing.T) {
	vm := newSleepyVM(t)
	vm.saveEdit(`echo edit >>README`)
	vm.refuseWrites()
	vm.decides(api.DecisionSleep)
	vm.wakes(api.AgentResume, "--release", vm.releaseFile(vm.manager.requireHeard("release")[0]))
}

func TestWakeAfterACrash(t *testing.T) {
	vm := newSleepyVM(t)
	vm.saveEdit(`
		"$TUCK" activity busy --transcript https://chat.example.invalid/42
		put package.json {}; put package-lock.json {}; put node_modules/left-pad/index.js; echo node_modules >.gitignore
		git switch -qc 'fix-<b>'; echo mine >README; commit 'Mine'
		git switch -qc theirs main; echo theirs >README; git commit -qam 'Theirs'; git switch -q -; not git merge -q theirs`)
	vm.sh(`git clone -q "$ORIGIN" "$ROOT/other"; cd "$ROOT/other"; put a; commit a; put b; commit b; git push -q`)
	commit := vm.sh(`git rev-parse --short=12 HEAD`)
	requireMentions(t, vm.wakes(api.AgentFresh).Prompt,
		"https://chat.example.invalid/42", "git status", commit, `fix-\x3cb\x3e`, "merge is in progress", "node_modules", "npm ci", "has moved")

	must(t, os.WriteFile(vm.path("wake.tmpl"), []byte("Fresh: {{.Fresh}}, at {{.Commit}}\n"), 0o644))
	vm.configure(`wake.template = "` + vm.path("wake.tmpl") + `"`)
	requireMentions(t, vm.wakes(api.AgentFresh).Prompt, "Fresh: true, at "+commit)
}

func TestWakeReportsAFailedRestore(t *testing.T) {
	vm := newSleepyVM(t)
	saved := vm.saveEdit(`echo edit >>README`)
	vm.destroy()
	vm.s3.Remove(vm.s3.newestPayloadKey(t, saved.ID))
	for range 2 {
		vm.fails(api.CodePayloadMissing, "restore")
	}
	if e := vm.manager.requireHeard("restore_failed")[0]; e.Error.Code != api.CodePayloadMissing {
		t.Fatalf("%+v", e)
	}
	vm.fails(api.CodeNoPrompt, "prompt")
}

package e2e

import (
	"regexp"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

// sleepsCleanly requires a release with nothing given up.
func (m *machine) sleepsCleanly() api.Decided {
	m.t.Helper()
	decided := verb[api.Decided](m, 0, "sleep")
	if decided.Decision != api.DecisionSleep || decided.Notice != "" {
		m.t.Fatalf("want a plain sleep, got %+v", decided)
	}
	return decided
}

// sleepsAndWakes requires a release, loses the VM and restores it.
func (m *machine) sleepsAndWakes() api.Woken {
	m.t.Helper()
	m.sleepsCleanly()
	m.destroy()
	return verb[api.Woken](m, 0, "restore")
}

func TestAFinalSaveTakesWhatIsOverTheBudgetAndLaterSavesKeepIt(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`put .gitignore data/; commit Ignore; mkdir data
		yes row | head -c 270M >data/rows`)
	m.start(withNotify)
	requireMentions(t, asJSON(t, m.save().Skipped), "data/rows", "over_budget")
	m.sleepsCleanly()
	keeps := func() {
		t.Helper()
		if saved := m.saveEdit(`echo more >>README`); saved.Skipped.Count > 0 || saved.UploadedBytes > 20<<10 {
			t.Fatalf("a later save left out %+v, and sent %d bytes", saved.Skipped, saved.UploadedBytes)
		}
	}
	keeps()
	m.destroy()
	m.restore()
	keeps()
	m.sh(`is "$(stat -c %s data/rows)" $((270 << 20))`)
}

func TestALimitThatWasSetHoldsForTheFinalSave(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`capture = { max_optional = "1MiB" }`)
	m.sh(`put .gitignore data/; noise data/set 2M`)
	requireMentions(t, verb[api.Decided](m, 0, "sleep").Notice, "data/set")

	m.configure(`capture.max_file = "1MiB"`)
	sidecar := m.start(withNotify)
	m.sh(`noise results 2M`)
	if exit := sidecar.stop(); exit != 3 {
		t.Fatalf("after a partial last save, run exited %d", exit)
	}
}

func TestNoVMIsReleasedOnAStoreThatDiesWithIt(t *testing.T) {
	t.Parallel()
	for name, place := range map[string]func(*machine){
		"default":          func(m *machine) { m.unsetenv("TUCK_STORE") },
		"in the workspace": func(m *machine) { m.setStore(m.workspace + "/bucket/prefix") },
		"in home":          func(m *machine) { m.setStore(m.home + "/store") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			place(m)
			m.start(withNotify)
			m.saveEdit(`put notes`)
			for _, args := range [][]string{{"sleep"}, {"sleep", "--accept-partial"}, {"sleep", "--retry"}} {
				if decided := verb[api.Decided](m, 4, args...); decided.Cause.Code != api.CodeStoreLocal {
					t.Fatalf("%q: %+v", args, decided)
				}
			}
		})
	}
}

func TestIgnoredWorkThatCannotBeReadKeepsTheVMAwake(t *testing.T) {
	t.Parallel()
	needRoot(t)
	m := newMachine(t)
	m.setenv("TUCK_USER", "1234")
	m.sh(`put .gitignore pgdata/; chown -R 1234:1234 "$ROOT"; put pgdata/table; chmod 700 pgdata; chown -R 999 pgdata`)
	m.start(withNotify)
	blocked := verb[api.Decided](m, 4, "sleep")
	requireMentions(t, blocked.Notice, "pgdata", "capture.exclude", "--accept-partial")
	if decided := verb[api.Decided](m, 0, "sleep", "--accept-partial"); decided.Decision != api.DecisionFallback {
		t.Fatalf("got %+v", decided)
	}
}

func TestWorkInsideCachesComesBackAndSurvivesTheInstall(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`put package.json {}; put package-lock.json {}; put .gitignore node_modules; commit Node
		put "$ROOT/bin/npm" '#!/bin/sh
rm -rf node_modules; mkdir -p node_modules/a node_modules/b; echo a >node_modules/a/index.js; echo b >node_modules/b/index.js
echo {} >node_modules/.package-lock.json'; chmod +x "$ROOT/bin/npm"; "$ROOT/bin/npm"`)
	m.start(withNotify)
	if saved := verb[api.Shown](m, 0, "show", m.sleepsCleanly().Snapshot); saved.Files != 0 {
		t.Fatalf("an untouched cache cost %d files", saved.Files)
	}
	m.sh(`sleep .05; sed -i s/a/mended/ node_modules/a/index.js; put node_modules/.vite/deps
		git clone -q "file://$ORIGIN" node_modules/lib; cd node_modules/lib; put fix; commit Fix`)
	const intact = `is "$(cat node_modules/a/index.js)" mended; is "$(git -C node_modules/lib log -1 --format=%s)" Fix; not test -e node_modules/.vite`
	m.sleepsAndWakes()
	m.sh(intact + `; not test -e node_modules/b`)
	woken := m.sleepsAndWakes()
	m.sh(intact)

	command := regexp.MustCompile("\"(mv .*npm ci.*)\"`").FindStringSubmatch(woken.Prompt)
	if command == nil {
		t.Fatalf("the prompt has no command that keeps the work:\n%s", woken.Prompt)
	}
	m.sh(`PATH=$ROOT/bin:$PATH; ` + command[1] + `; test -e node_modules/b/index.js`)
	m.sleepsAndWakes()
	m.sh(intact + `; not test -e node_modules/b`)
}

func TestWithNoHomeOnlyThisWorkspacesConversationsComeBack(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.unsetenv("TUCK_HOME")
	m.start(withNotify)
	m.sh(`says() { printf '{"hook_event_name":"Stop","session_id":"s","cwd":"%s","transcript_path":"%s"}' "$1" "$2" | tuck agent hook claude; }
		cd ~; mkdir "$ROOT/other"; put .bashrc; put .claude/.credentials.json
		put .claude/projects/w/a.jsonl; put .claude/projects/w/a/subagents/1.jsonl; put .claude/file-history/a/1; says "$W" ~/.claude/projects/w/a.jsonl
		put .claude/projects/other/b.jsonl; says "$ROOT/other" ~/.claude/projects/other/b.jsonl
		put .codex/sessions/2030/01/02/ours.jsonl "{\"payload\":{\"cwd\":\"$W\"}}"; put .codex/sessions/2030/01/02/other.jsonl "{\"payload\":{\"cwd\":\"$W-2\"}}"
		put .gemini/tmp/work/.project_root "$W"; put .gemini/tmp/work/chats/1.json; put .gemini/tmp/other/.project_root /other`)
	for range 2 {
		if woken := m.sleepsAndWakes(); woken.Agent != api.AgentResume {
			t.Fatalf("the agent cannot resume:\n%s", woken.Prompt)
		}
		m.sh(`cd ~; is "$(find . -type f | sort | xargs)" "$(echo ./.claude/{file-history/a/1,projects/w/{a.jsonl,a/subagents/1.jsonl}} \
			./.codex/sessions/2030/01/02/ours.jsonl ./.gemini/tmp/work/{.project_root,chats/1.json})"`)
	}
}

func TestARootThatAMachineDoesNotSaveIsCarriedForward(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("retention.keep = 1")
	m.sh(`put ~/.claude/projects/w/c.jsonl said`)
	m.sleepsCleanly()
	m.destroy()
	for _, fix := range []string{"first", "second"} {
		laptop := m.another()
		laptop.unsetenv("TUCK_HOME")
		laptop.restore()
		laptop.saveEdit(`put "$1"`, fix)
		laptop.saveEdit(`echo again >>"$1"; is "$(ls -A ~)" ""`, fix)
	}
	m.sh(`put ~/.bashrc image`)
	m.restore()
	m.sh(`is "$(cat ~/.claude/projects/w/c.jsonl)" said; test -e first -a -e second`)
	m.save()
	m.saveEdit(`put third`)
	if listed := m.listed(); len(listed) != 1 {
		t.Fatalf("the snapshot that carried home is still kept: %+v", listed)
	}
}

func TestAHomeThatWasEmptiedIsRefilledByAnySave(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.saveEdit(`put ~/.claude/projects/w/c.jsonl said; put ~/.bashrc`)
	m.saveEdit(`find ~ -mindepth 1 -delete; put notes`)
	m.destroy()
	m.restore()
	m.sh(`is "$(cat ~/.claude/projects/w/c.jsonl)" said`)
}

func TestANewSessionInABucketNeedsAKeyOrLeaveToDoWithout(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.unsetenv("TUCK_ALLOW_CLEAR")
	for _, args := range [][]string{{"save"}, {"run"}, {"run", "--service"}, {"sleep"}} {
		done := m.tuck(args...)
		if requireMentions(t, done.stderr, "tuck keygen", "TUCK_ALLOW_CLEAR"); done.exit != 2 {
			t.Fatalf("%v", done)
		}
	}
	s3.requireOnlyReads(t)
	m.sh(`TUCK_ALLOW_CLEAR=true tuck save; put notes; tuck save; not tuck restore --fork test --session fork --workspace "$ROOT/fork" --state "$ROOT/s2"`)

	m.sh(`tuck keygen "$ROOT/key"; is "$(stat -c %a "$ROOT/key")" 600; cp "$ROOT/key" "$ROOT/was"; not tuck keygen "$ROOT/key"; cmp "$ROOT/key" "$ROOT/was"
		unset TUCK_CONFIG; put ~/.config/tuck/tuck.toml "encryption.identity_file = '$ROOT/key'"; tuck save --session keyed`)
	m.fails(api.CodeWrongKey, "show", "--session", "keyed")
	verb[api.Shown](m, 0, "show", "--session", "keyed", "--identity-file", m.path("key"))
}

func TestWithABucketARemoteAtALocalPathCountsAsNone(t *testing.T) {
	m, _ := newS3Machine(t)
	m.saveEdit(`git remote set-url origin "$ORIGIN"; put notes`)
	m.destroy()
	m.remove(m.origin)
	m.restore()
	m.sh(`test -e notes; git fsck`)
}

func TestIncludedGitSettingsLoseTheirSecrets(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.saveEdit(`secret() { put "$1" '[url "https://x:made-up@git.example.invalid/"]'; }
		git config -f ~/.gitconfig includeIf.gitdir:/work/.path '~/.work.inc'; secret ~/.work.inc; git config -f ~/.work.inc include.path 'a dir/more'; secret ~/'a dir/more'
		git init -q lib; git -C lib config include.path ../local.cfg; secret lib/local.cfg`)
	m.destroy()
	m.restore()
	m.sh(`test -e ~/'a dir/more' -a -e lib/local.cfg; not grep -r made-up ~ .`)
}

func TestOwnersAndAttributesComeBack(t *testing.T) {
	t.Parallel()
	needRoot(t)
	needPrograms(t, "python3")
	m := newMachine(t)
	m.saveEdit(`put data/table; put data/tool; ln -s table data/link; chown -hR 999:998 data; chmod 4755 data/tool
		python3 -c 'import os; os.setxattr("data/table", "user.tag", b"\xff")'`)
	m.destroy()
	m.restore()
	m.sh(`is "$(stat -c %u:%g data data/* | sort -u)" 999:998; is "$(stat -c %a data/tool)" 4755
		python3 -c 'import os; assert os.getxattr("data/table", "user.tag") == b"\xff"'`)
	m.destroy()
	m.sh(`chown -R 1234 "$ROOT"`)
	m.restore("--user", "1234")
	m.sh(`is "$(stat -c '%u %a' data/tool)" '1234 755'`)
}

func TestAForcedRestoreLeavesNothingBehindAndDestroysNothing(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.saveEdit(`git init -q lib; (cd lib; put a; commit A)`)
	want := m.describe()
	m.sh(`rm -rf lib; put lib precious; git init -q added; (cd added; put b; commit B); git init -q empty
		git worktree add -q -b inner inner; git -c protocol.file.allow=always submodule -q add "file://$ORIGIN" sub`)
	m.restore("--force")
	requireSame(t, "after the restore", want, m.describe())
	m.sh(`not test -e .git/worktrees/inner; not test -e .git/modules/sub; grep -rq precious "$TUCK_STATE/replaced"
		tuck gc --older-than 0s; grep -rq precious "$TUCK_STATE/replaced"; tuck gc --older-than 0s --discard; not grep -rq precious "$TUCK_STATE"`)
}

func TestARestoreAfterOneThatWasCutOffLeavesNoneOfThatOnesFiles(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	first := m.saveEdit(`put old; put docs/old; put new/old; put ~/old; git init -q lib; (cd lib; put a; commit A)`)
	m.saveEdit(`rm -rf old docs/old new/old lib; put new/file; put ~/new; save; rm ~/old`)
	want := m.describe()
	m.destroy()
	m.sh(`not env TUCK_FAULT=restore.written tuck restore --snapshot "$1"; test -e "$W/old"`, first.ID)
	m.restore()
	requireSame(t, "after the second restore", want, m.describe())
}

func TestTheDefaultSessionDoesNotReplaceAnotherProject(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.unsetenv("TUCK_SESSION")
	m.configure("retention.keep = 1")
	first := m.saveEdit(`put notes`)
	m.sh(`library other; cd "$ROOT"; rm -rf "$W"; git clone -q "file://$ROOT/other" "$W"`)
	m.fails(api.CodeTargetHasWork, "restore")
	m.saveEdit(`put second`)
	m.fails(api.CodeTargetHasWork, "rewind", "--snapshot", first.ID)
	m.saveEdit(`put third; test -e lib.c`)
	m.sh(`tuck export --snapshot "$1" --output "$ROOT/out" notes`, first.ID)
}

func TestFilesCanBeExportedWhenTheHistoryIsGone(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.saveEdit(`for i in $(seq 40); do put app/file$i; done; seq 5000 >app/long; commit Many; git push -q
		echo more >>app/long; put app/new mine; put app/deep/er too; put ~/chat`)
	m.destroy()
	m.sh(`git -C "$ORIGIN" update-ref refs/heads/main main~; expunge`)
	command := regexp.MustCompile("`(tuck export .*)`").FindStringSubmatch(m.fails(api.CodeHistoryUnavailable, "restore").Hint)
	done := m.run(m.script(`cd "$ROOT"; ` + command[1]))
	if requireMentions(t, done.stdout, "app/long"); done.exit != 3 {
		t.Fatalf("%v", done)
	}
	m.sh(`cd "$ROOT/rescued"; is "$(cat app/new app/deep/er | xargs)" 'mine too'; test -e '~/chat'; is "$(stat -c %a .)" 700`)
}

func TestAFullDiskStopsNeitherASmallSaveNorARemoval(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.mountTmpfs(m.path("vm"), "40m")
		m.mountTmpfs(m.store, "3m")
		m.setState(m.path("vm", "state"))
		m.start(mode)
		m.save()
		for range 3 {
			m.saveEdit(`not cat /dev/zero >>"$ROOT/vm/log" 2>/dev/null; echo more >>README`)
		}
		m.killSidecars()
		m.sh(`not cat /dev/zero >"$TUCK_STORE/other" 2>/dev/null; tuck expire --older-than 1ns; is "$(ls "$TUCK_STORE")" other`)
	}, noSidecar, withNotify)
}

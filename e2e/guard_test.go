package e2e

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

func TestRestoreRefusesToDestroyWorkThatStatusDoesNotShow(t *testing.T) {
	t.Parallel()
	const submodule = `library lib; git submodule -q add "file://$ROOT/lib" sub; commit Sub; git push -q; `
	const ownBranch = `reclone --recurse-submodules; cd sub; git switch -qc mine; put mine; commit Mine; git checkout -q -`
	for name, c := range map[string]struct{ saved, target string }{
		"a submodule that the snapshot lacks":      {submodule + `git rm -q sub; rm -rf .git/modules`, ownBranch},
		"a submodule that it has not checked out":  {submodule + `git submodule -q deinit sub`, ownBranch},
		"an ignored file where the snapshot links": {`git rm -qr app; ln -s README app`, `reclone; echo .env >.git/info/exclude; put app/.env`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(c.saved)
			m.save()
			m.destroy()
			m.sh(c.target)
			untouched := m.describe()
			m.fails(api.CodeTargetHasWork, "restore")
			requireSame(t, "the refused target", untouched, m.describe())
		})
	}
}

func TestWhatWasSavedAndThenPushedComesBackWhole(t *testing.T) {
	t.Parallel()
	for name, work := range map[string]string{
		"a tag":            `git tag -am One v1; save; git push -q origin v1`,
		"a deleted branch": `git switch -qc pr; put pr; commit PR; save; git push -q origin pr; git switch -q main; git branch -qD pr; forget`,
		"a reflog's commit": `put one; commit One; save; git push -q; git reset -q --hard HEAD~; git push -qf; git update-ref -d ORIG_HEAD
			git reflog expire --expire=now HEAD main`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(work)
			m.save()
			refs := m.sh(`git for-each-ref`)
			m.destroy()
			m.restore()
			m.sh(`git fsck; is "$(git for-each-ref)" "$1"`, refs)
		})
	}
}

func TestRestoreKeepsACopyOfWhatItReplacesUnasked(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`git init -q ~/notes; cd ~/notes; put today; commit Today`)
	m.save()
	for _, edit := range []string{"first", "second"} {
		m.sh(`put ~/notes/today "$1-edit"; put .git/hooks/pre-push "$1-hook"`, edit)
		m.restore()
	}
	m.sh(`is "$(grep -rhE -- '-(edit|hook)$' "$TUCK_STATE/replaced" | sort | xargs)" 'first-edit first-hook second-edit second-hook'`)
}

func TestWorkThatRulesCouldHideComesBack(t *testing.T) {
	t.Parallel()
	for name, work := range map[string]string{
		"a new file beside tracked ones in a cache's place": `put Cargo.toml; put target/lib.rs; commit Crate; save; put target/new.rs`,
		"a Git config that is then committed":               `put git/config $'[x]\ntoken = example'; sleep .1; save; commit Example`,
		"a cache's tracked file when Git cannot say so": `put package.json; put node_modules/a; commit Vendor; put node_modules/a edit
			put .git/index junk`,
		"a repository with a corrupt object": `put gone; commit Add; id=$(git rev-parse HEAD:gone); git rm -q gone; commit Remove
			truncate -s -6 "$(chmod u+w .git/objects/*/"${id:2}"; echo .git/objects/*/"${id:2}")"; put work`,
		"after a broken repository has gone": `git init -q n; (cd n; put x; commit X; put .git/index junk); save; mv n m; save; rm -rf m`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.start(withNotify)
			m.sh(work)
			m.save()
			m.sh(`cp -a "$W" "$ROOT/before"`)
			m.destroy()
			m.restore()
			m.sh(`diff -r -x .git "$ROOT/before" "$W" >&2`)
		})
	}
}

func TestWorkThatCannotBeSavedIsNeverCalledComplete(t *testing.T) {
	t.Parallel()
	const outside = `git worktree add -q --detach "$ROOT/far/outside"; `
	for name, work := range map[string]string{
		"a worktree in a cache":             `put Cargo.toml; put .gitignore target; git worktree add -q --detach target/tree; put target/tree/new`,
		"an outside edit that status hides": outside + `cd "$ROOT/far/outside"; git update-index --assume-unchanged README; put README edit`,
		"a broken repository's worktree":    outside + `put "$ROOT/far/outside/new"; put .git/index junk`,
		"a broken repository's lender":      `cd "$ROOT"; mv "$W" lender; git clone -q --shared lender "$W"; put "$W/.git/index" junk`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(work)
			if saved := m.savePartial(); saved.RecoveryPoint || saved.Skipped.Entries[0].Reason != api.ReasonOutsideRoots {
				t.Errorf("saved %+v", saved)
			}
		})
	}
}

func TestTheLastSavedVersionOutlastsCommitsAndRestores(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("[capture]\nmax_file = \"100KiB\"")
	m.sh(`put README first; sleep .1; save; put README committed; sleep .1; commit Second; put log small; save`)
	for range 2 {
		m.sh(`noise README 200000; noise log 200000`)
		m.savePartial()
		m.restorePartial()
		m.sh(`is "$(cat README log | xargs)" 'committed small'`)
	}
}

func TestAnUnreadableDirectoryKeepsItsLastSavedFiles(t *testing.T) {
	t.Parallel()
	needRoot(t)
	const nobody = 65534
	m := newMachine(t)
	m.sh(`put notes/deep/today; chown -R "$1:$1" "$ROOT"`, fmt.Sprint(nobody))
	asNobody := func(exit int, verb string) {
		cmd := m.command(m.binary, verb)
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		if done := m.run(cmd); done.exit != exit {
			t.Fatalf("%v", done)
		}
	}
	asNobody(0, "save")
	m.sh(`chmod 0 notes app`)
	asNobody(3, "save")
	must(t, os.RemoveAll(m.workspace))
	asNobody(0, "restore")
	m.sh(`is "$(cat notes/deep/today app/main.go | xargs)" 'notes/deep/today package main'`)
}

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// newSharingMachines returns an agent's VM and a CI job, each with a clone that has its packages installed.
func newSharingMachines(t *testing.T) (vm, ci *machine) {
	t.Helper()
	vm = newWarmMachine(t)
	vm.configure("")
	vm.setenv("TUCK_WARM_STORE", vm.path("shared"))
	ci = vm.another()
	ci.unsetenv("TUCK_SESSION")
	ci.setStore("s3://unused/prefix")
	ci.sh(`reclone; put node_modules/lib/index.js 'from CI'; noise node_modules/lib/native.node 100K`)
	return vm, ci
}

func (m *machine) publishes(caches ...api.Path) api.Warmed {
	m.t.Helper()
	warmed := verb[api.Warmed](m, 0, "warm")
	if !slices.Equal(warmed.Caches, caches) {
		m.t.Fatalf("published %+v; want the caches %q", warmed, caches)
	}
	return warmed
}

// sharedDir returns the one remote's directory in the shared store.
func (m *machine) sharedDir() string { return m.sh(`echo "$TUCK_WARM_STORE"/*`) }

func TestAWakeTakesHistoryAndCachesFromTheSharedStore(t *testing.T) {
	vm, ci := newSharingMachines(t)
	ci.publishes("node_modules")
	vm.sh(`is "$(find "$TUCK_WARM_STORE" ! -perm -004)" ''`)
	vm.saveEdit(`put notes.txt; commit Unpushed; put README edited`)
	want, shared := vm.describe("./node_modules"), vm.footprint(vm.path("shared"))

	vm.sh(`mv "$ORIGIN" "$ROOT/away"`)
	prompt, _ := vm.wakesWith("node_modules shared")
	requireMentions(t, prompt, "are back", "shared")
	vm.sh(`is "$(cat node_modules/lib/index.js)" 'from CI'; git fsck --full --no-dangling`)
	requireSame(t, "the workspace", want, vm.describe("./node_modules"))
	for _, args := range [][]string{{"verify"}, {"verify", "--rehearse"}} {
		if done := vm.laptop().tuck(args...); done.exit == 0 {
			t.Errorf("a snapshot verified with no remote: %v", done)
		}
	}

	// The remainder comes from the remote, and a cache for other packages does not come.
	vm.sh(`mv "$ROOT/away" "$ORIGIN"; put package-lock.json two; commit Upgrade; git push -q; put notes.txt later`)
	vm.save()
	want = vm.describe("./node_modules")
	prompt, _ = vm.wakesWith("")
	requireMentions(t, prompt, "npm ci")
	vm.sh(`git fsck --full --no-dangling; test ! -e node_modules`)
	requireSame(t, "the workspace", want, vm.describe("./node_modules"))
	requireSame(t, "the shared store", shared, vm.footprint(vm.path("shared")))
}

func TestWarmPublishesNothingUnpushed(t *testing.T) {
	vm, ci := newSharingMachines(t)
	secret := ci.sh(`git switch -qc private; put secret; commit Secret; git rev-parse HEAD:secret`)
	for _, script := range []string{
		`:`,
		`git switch -q main; put README edited`,
		`git update-index --assume-unchanged README`,
		`git update-index --no-assume-unchanged README; git checkout -q README; put untracked`,
	} {
		ci.sh(script)
		requireMentions(t, strings.Join(ci.publishes().Warnings, ""), "not pushed")
	}
	ci.sh(`rm untracked; put node_modules/.pnpm_patches/lib/index.js; put node_modules/.netrc`)
	ci.publishes("node_modules")
	vm.save()
	vm.wakesWith("node_modules shared")
	vm.sh(`not git cat-file -e "$1"; is "$(ls -A node_modules)" lib`, secret)

	ci.sh(`git remote remove origin`)
	ci.fails(api.CodeNoWorkspace, "warm")
	ci.unsetenv("TUCK_WARM_STORE")
	ci.fails(api.CodeConfig, "warm")
}

func TestWarmAddsOnlyWhatIsNewAndDropsWhatIsOld(t *testing.T) {
	vm, ci := newSharingMachines(t)
	vm.sh(`noise assets/large 1M; commit Asset; git push -q`)
	// pastGrace publishes as if the pieces that have been replaced so far had been so long ago.
	pastGrace := func() api.Warmed {
		rewriteIndex(t, filepath.Join(ci.sharedDir(), "index"), `"since":"2`, `"since":"1`)
		return ci.publishes("node_modules")
	}
	ci.sh(`reclone --depth 1; noise node_modules/native.node 100K`)
	ci.publishes("node_modules")
	if again := ci.publishes("node_modules"); again.UploadedBytes != 0 {
		t.Errorf("with nothing new: %+v", again)
	}
	ci.sh(`git fetch -q --unshallow`)
	var warmed api.Warmed
	for n := range 10 {
		ci.sh(`put package-lock.json "$1"; commit Upgrade; git push -q; noise node_modules/native.node 100K`, fmt.Sprint(n))
		if warmed = ci.publishes("node_modules"); warmed.UploadedBytes > 120<<10 || warmed.DeletedBytes > 0 {
			t.Fatalf("for a small commit: %+v", warmed)
		}
	}
	// The large file is in the history and in the checkout. Each archive has a table and a few pieces of data.
	if warmed = pastGrace(); warmed.StoredBytes > 2450<<10 || len(pieces(t, ci.sharedDir())) > 2*(8+3)+4 {
		count := len(pieces(t, ci.sharedDir()))
		t.Errorf("%d pieces remain: %+v", count, warmed)
	}
	vm.saveEdit(`git pull -q; git reset -q --hard HEAD~2`)
	vm.sh(`mv "$ORIGIN" "$ROOT/away"`)
	vm.wakesWith("node_modules shared")
	vm.sh(`git fsck --full --no-dangling; mv "$ROOT/away" "$ORIGIN"`)

	// What a force push has taken off the branch leaves the store too.
	ci.sh(`git reset -q --hard HEAD~11; git push -qf`)
	ci.publishes("node_modules")
	if warmed = pastGrace(); warmed.StoredBytes > 400<<10 {
		t.Errorf("after a force push: %+v", warmed)
	}
}

func TestBadSharedHistoryCostsAWakeOnlyAWarning(t *testing.T) {
	vm, ci := newSharingMachines(t)
	ci.sh(`rm -r node_modules`)
	vm.saveEdit(`rm -r node_modules; put notes.txt`)
	want := vm.describe()
	wakes := func(warning string) {
		t.Helper()
		_, warnings := vm.wakesWith("")
		requireMentions(t, warnings, warning)
		requireSame(t, "the workspace", want, vm.describe())
		vm.sh(`git fsck --full --no-dangling`)
	}
	wakes("has nothing for the remote")
	ci.publishes()
	must(t, os.WriteFile(pieces(t, ci.sharedDir())[0], []byte("damaged"), 0o644))
	wakes("damaged")
	if ci.publishes().UploadedBytes == 0 {
		t.Errorf("the damaged piece was not replaced")
	}
	if _, warnings := vm.wakesWith(""); warnings != "" {
		t.Errorf("after the repair: %s", warnings)
	}

	// Packs that match their digests, and were made by a Git that lied.
	for _, lie := range []string{
		`git rev-list HEAD | git pack-objects -q "$last"`,
		`git rev-list --objects HEAD | grep -v README | git pack-objects -q "$last"`,
		`echo HEAD | git pack-objects -q --revs "$last"; chmod u+w "$last"*; printf rubbish | dd of="$(echo "$last"*.pack)" bs=1 seek=20 conv=notrunc status=none`,
	} {
		ci.sh(`rm -rf "$TUCK_WARM_STORE"; mkdir -p "$ROOT/bin"
			printf '#!/bin/bash\nPATH=${PATH#*:}\n[ "$1" = pack-objects ] || exec git "$@"\nlast=${!#}; HEAD=%s\n%s\n' "$(git rev-parse HEAD)" "${1//HEAD/\$HEAD}" >"$ROOT/bin/git"
			chmod +x "$ROOT/bin/git"; PATH=$ROOT/bin:$PATH "$TUCK" warm`, lie)
		wakes("warm.store")
	}

	rewriteIndex(t, filepath.Join(ci.sharedDir(), "index"), `"tip":"`, `"tip":"0123456789abcdef01234567`)
	wakes("not of this repository")
}

func TestASharedBucketIsOnlyRead(t *testing.T) {
	vm, ci := newSharingMachines(t)
	directory := vm.store
	s3 := vm.useS3()
	vm.setStore(directory)
	vm.sh(`git remote set-url origin "file://$ORIGIN"`)
	for _, m := range []*machine{vm, ci} {
		m.setenv("TUCK_WARM_STORE", "s3://"+s3test.Bucket+"/warm")
		for name, value := range s3.proxy.Env() {
			m.setenv(name, value)
		}
	}
	ci.publishes("node_modules")
	s3.proxy.Take()
	vm.configure(keepCaches)
	vm.save()
	vm.wakesWith("node_modules shared")
	vm.sleeps()
	vm.wakesWith("node_modules own")
	s3.requireOnlyReads(t)

	// The shared cache stands in for a damaged one of the session's.
	must(t, os.Remove(vm.ownPieces()[0]))
	vm.wakesWith("node_modules shared")
	vm.configure("[warm]\ntimeout = \"1s\"")
	s3.strike(s3test.Stall, "", s3test.Get)
	_, warnings := vm.wakesWith("")
	requireMentions(t, warnings, "warm.store")
}

func TestAnImagesCloneTakesOnlyTheHistoryThatItLacks(t *testing.T) {
	vm, ci := newSharingMachines(t)
	ci.publishes("node_modules")
	image := vm.another()
	image.sh(`reclone`)
	first := ci.sh(`echo "$TUCK_WARM_STORE"/*/pieces/*`)
	ci.sh(`put later; commit Later; git push -q`)
	ci.publishes("node_modules")
	vm.saveEdit(`git pull -q; put notes.txt`)
	image.sh(`rm $1; mv "$ORIGIN" "$ROOT/away"; put node_modules/baked`, first)
	if _, warnings := image.restoresWith(""); warnings != "" {
		t.Errorf("warnings: %s", warnings)
	}
	image.sh(`git fsck --full --no-dangling; test -f later; test -f notes.txt; is "$(ls node_modules)" baked`)
}

package e2e

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

func TestAMountedWorkspaceWorksWhileItFills(t *testing.T) {
	w := newMountWorld(t)
	m, release := w.vm, w.holdLarge()
	if woken := w.vm.wakesMounted(); len(woken.Caches) != 1 {
		t.Fatalf("the cache is not back: %+v", woken)
	}
	requireMentions(t, m.tuck("status").stdout, "mounted", "filling")

	// None of this may wait for a large file.
	m.start(withNotify)
	m.sh(`is "$(git status --porcelain)" $' M README\n?? app/new.go'; is "$(tools/run.sh)" ran; git log --oneline >/dev/null; not test -e .tuck-mount`)
	if saved := m.save(); !saved.Complete {
		t.Errorf("saved %+v", saved)
	}
	m.turn(`mv docs manual; ln app/main.go app/twin.go; echo more >>app/twin.go; cmp app/{main,twin}.go; rm tools/run.sh; commit Turn`)
	m.sh(`tuck rewind; test -x tools/run.sh; test -f docs/guide.md; mv node_modules/lib node_modules/moved; mv node_modules/{moved,lib}`)
	if status := m.awaitMountState(api.MountFilling); status.Bytes == 0 || status.Bytes >= status.TotalBytes {
		t.Errorf("the status is %+v", status)
	}
	requireMentions(t, m.tuck("status").stdout, "mounted", "filling")

	release()
	m.awaitMountState(api.MountFilled)
	m.awaitFill()
	m.sh(`git fsck --full --no-dangling; is "$(eval "$2")" "$1"; put assets/later; mv assets moved`, w.packages, sumPackages)
	m.sleeps()
	want := m.describe("./node_modules")
	m.wakesMounted()
	requireSame(t, "the workspace", want, m.describe("./node_modules"))
}

func TestASleepDuringTheFillLeavesItsPieces(t *testing.T) {
	needMounts(t)
	m := newWarmMachine(t)
	m.configure(mountWarm + `timeout = "2s"`)
	s3 := m.useS3()
	m.sh(`for n in 1 2 3; do noise node_modules/large/$n.bin 2500K; done`)
	m.sleeps()
	exact, sums := m.exactly("node_modules"), m.sh(`cd node_modules/large; sha256sum *`)
	m.wakesMounted()
	m.requireExactly("node_modules", exact)

	hold, release := s3test.Hold()
	for key, size := range s3.Objects() {
		if size > 2<<20 {
			s3.strike(hold, key, s3test.Get)
		}
	}
	m.wakesMounted()
	if warnings := m.sleeps(); warnings != "" {
		t.Errorf("with the cache as it was: %s", warnings)
	}
	m.wakesWith("node_modules own")
	m.sh(`put node_modules/.cache/build`)
	requireMentions(t, m.sleeps(), "node_modules", "too long")
	release()
	m.awaitFill()
	m.sh(`cd node_modules/large; is "$(sha256sum *)" "$1"`, sums)
}

func TestAMountedWakeEqualsAnOrdinaryOneAfterTheBranchHasMoved(t *testing.T) {
	w := newMountWorld(t)
	m := w.vm
	m.sh(`chmod 600 app/util.go; chmod 700 docs; rm assets/2.bin; ln assets/3.bin twin; put .env; touch -d 2001-01-01 .env; put node_modules/lib/index.js patched; git add -f node_modules/lib/index.js`)
	m.save()
	w.ci.sh(`git rm -q docs/guide.md assets/4.bin; put docs; chmod -x tools/run.sh; put app/main.go changed; put added/file; rm assets/first; put assets/first/file; commit Later; git push -q`)
	w.ci.publishes("node_modules")
	want := m.describe("./node_modules")
	for _, config := range []string{mountWarm, keepCaches} {
		m.configure(config)
		if _, warnings := m.wakesWith("node_modules shared"); warnings != "" || isMounted(m.workspace) != (config == mountWarm) {
			t.Fatalf("with %q: %s", config, warnings)
		}
		requireSame(t, "the workspace", want, m.describe("./node_modules"))
		m.sh(`is "$(cat node_modules/lib/index.js)" patched; is "$(find node_modules/large -newer .env)" ''; test assets/3.bin -ef twin
			is "$(git diff-files --name-only -- app/main.go tools assets/1.bin assets/first)" ''; git fsck --full --no-dangling`)
	}
}

func TestAWakeThatTheOldMachineOvertakesIsMountedAllTheSame(t *testing.T) {
	w := newMountWorld(t)
	hold, release := s3test.Hold()
	held := w.s3.strike(hold, w.keys("history", true)[0], s3test.Get)
	m := w.vm.another()
	wait := m.begin(m.command(m.binary, "restore", "--json"))
	eventually(t, "the wake to read the history", func() bool { return held() > 0 })
	last := w.vm.saveEdit(`put late; rm app/new.go`)
	release()
	if woken := decode[api.Woken](t, wait(), 0); !woken.Mounted || woken.ID != last.ID {
		t.Fatalf("want a mount of %s, got %+v", last.ID, woken)
	}
	requireSame(t, "the workspace", w.vm.describe("./node_modules"), m.describe("./node_modules"))
}

func TestOnlyTheEditInAMountedCacheIsWork(t *testing.T) {
	w := newMountWorld(t)
	m := w.vm
	m.wakesMounted()
	m.sh(`echo patched >>node_modules/lib/index.js`)
	m.sleeps()
	if m.wakesMounted(); len(verb[api.Diff](m, 0, "diff").Changes) > 0 {
		t.Errorf("after the wake: %s", m.tuck("diff").stdout)
	}
	m.configure("")
	m.unsetenv("TUCK_WARM_STORE")
	m.wakesWith("")
	m.sh(`is "$(find node_modules -type f)" node_modules/lib/index.js; grep -q patched node_modules/lib/index.js`)
}

func TestAMountForAnotherUserGivesThemNothingOfRoots(t *testing.T) {
	w := newMountWorld(t)
	m, owner := w.vm, strconv.Itoa(ownerUID)
	w.forOwner()
	release := w.holdLarge()
	m.wakesMounted()
	m.requireOwners(m.workspace)
	filler := strconv.Itoa(m.mountProcesses("tuck-fill")[0])
	m.asOwner(`is "$(awk '/^Uid/ {print $2}' /proc/` + filler + `/status)" ` + owner + `; stops ls /proc/` + filler + `/fd; put mine; git status --short`)
	release()
	m.awaitFill()
	m.sh(`findmnt -no OPTIONS "$W" | grep -q nosuid,nodev`)

	m.cutPower()
	m.asOwner(`stops ls .tuck-mount/private; stops touch .tuck-mount/image; grep -q "tuck save" .tuck-mount/README`)
	if failure := failureOf(t, m.as(ownerUID, `"$TUCK" save --json`)); failure.Code != api.CodeNotMounted {
		t.Errorf("with no mount, the owner's save gave %+v", failure)
	}
	// A copy of the layers, such as a clone or a snapshot could bring, is never mounted.
	m.sh(`mkdir "$ROOT/copy"; cp -r --preserve=mode .tuck-mount "$ROOT/copy"`)
	requireMentions(t, m.fails(api.CodeNotMounted, "save", "--workspace", m.path("copy")).Message, "not made by tuck")
	m.save()
	m.asOwner(`test -f mine`)
}

func TestWhereNoMountCanBeMadeAWakeSaysWhy(t *testing.T) {
	w := newMountWorld(t)
	m := w.vm
	doctor := func() api.Check {
		var diagnosis api.Diagnosis
		must(t, json.Unmarshal([]byte(m.tuck("doctor", "--json").stdout), &diagnosis))
		return diagnosis.Checks[slices.IndexFunc(diagnosis.Checks, func(c api.Check) bool { return c.Name == "mount" })]
	}
	ordinary := func(script, why string) {
		t.Helper()
		m.destroy()
		woken := decode[api.Woken](t, m.run(m.script(script+` "$TUCK" restore --json`)), 0)
		if requireMentions(t, strings.Join(woken.Warnings, "\n"), "warm.mount was not used", why); woken.Mounted || len(woken.Caches) != 1 {
			t.Errorf("woke as %+v", woken)
		}
		w.requireWhole()
		m.sh(`not test -e .tuck-mount`)
		m.awaitFill()
	}
	if check := doctor(); check.Verdict != api.VerdictOK || m.sh(`find "$ROOT" -name '.tuck-doctor*'`) != "" {
		t.Errorf("the doctor says %+v", check)
	}
	ordinary(`reclone;`, "not empty")
	ordinary(`mkdir "$W"; cd "$W"; trap : EXIT;`, "current directory")
	ordinary(`setpriv --bounding-set -sys_admin`, "may not mount")
	ordinary(`unshare -m sh -c 'mount --bind /dev/null /dev/loop-control; exec "$@"' -`, "loop device")
	w.s3.proxy.Inject(s3test.Rule{Ops: []s3test.Op{s3test.Get}, Key: w.keys("history", true)[0], Fault: s3test.FlipReply, Times: 1})
	ordinary(``, "damaged")
	m.sh(`chmod g+s "$W"`)
	if check := doctor(); check.Verdict != api.VerdictWarning || !strings.Contains(check.Detail, "group") {
		t.Errorf("the doctor says %+v", check)
	}
}

func TestAMountReservesItsRoomFirst(t *testing.T) {
	w := newMountWorld(t)
	m := w.vm
	m.destroy()
	m.mountTmpfs(m.workspace, "24m")
	woken := verb[api.Woken](m, 0, "restore")
	requireMentions(t, strings.Join(woken.Warnings, "\n"), "warm.mount was not used", "room")
	requireSame(t, "the workspace", w.want, m.describe("./node_modules"))

	m.sh(`find "$W" "$TUCK_STATE" -mindepth 1 -delete; mount -o remount,size=48m "$W"`)
	release := w.holdLarge()
	if woken = verb[api.Woken](m, 0, "restore"); !woken.Mounted {
		t.Fatalf("it was not mounted on its volume: %q", woken.Warnings)
	}
	m.sh(`stops cp /dev/zero filler`)
	release()
	m.awaitFill()
	m.sh(`rm filler`)
	w.requireWhole()
}

func TestSystemAMountWorksOnXFSAndBtrfs(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"xfs", "btrfs"} {
		t.Run(kind, func(t *testing.T) {
			needPrograms(t, "mkfs."+kind)
			w := newMountWorld(t)
			m, volume := w.vm, w.vm.path("volume")
			m.destroy()
			m.sh(`truncate -s 400M "$1.img"; mkfs."$2" -q "$1.img"; mkdir "$1"`, volume, kind)
			if done := m.run(m.script(`mount -o loop "$1.img" "$1"`, volume)); done.exit != 0 {
				skipOrFail(t, "needs to mount %s: %v", kind, done)
			}
			t.Cleanup(func() {
				m.cutPower()
				_ = syscall.Unmount(volume, syscall.MNT_DETACH)
			})
			m.setWorkspace(volume + "/work")
			m.wakesMounted()
			m.sh(`mv docs manual; ln app/main.go twin`)
			m.cutPower()
			m.sh(`cd /; save; cd "$W"; mv manual docs; test twin -ef app/main.go; rm twin; cd /; "$TUCK" unmount`)
			w.requireWhole()
		})
	}
}

func TestUnmountLeavesAPlainDirectory(t *testing.T) {
	w := newMountWorld(t)
	m := w.vm
	m.wakesMounted()
	sidecar := m.start(withNotify)
	m.sh(`mv docs manual; put unsaved; ln unsaved twin; truncate -s 50M sparse`)
	want, exact := m.describe(), m.exactly(".")
	m.fails(api.CodeWorkspaceInUse, "unmount")
	sidecar.kill()
	if failure := failureOf(t, m.run(m.script(`trap : EXIT; "$TUCK" unmount --json`))); failure.Code != api.CodeWorkspaceInUse {
		t.Errorf("from inside, it gave %+v", failure)
	}
	for _, point := range []string{"unmount.copied", "unmount.moving"} {
		m.sh(`cd /; TUCK_FAULT=$1 stops "$TUCK" unmount`, point)
	}
	verb[api.Unmounted](m, 0, "unmount")
	if isMounted(m.workspace) || pathExists(m.workspace+"/.tuck-mount") || verb[api.Unmounted](m, 0, "unmount").WasMounted {
		t.Fatal("it is no plain directory")
	}
	if _, got, _ := strings.Cut(m.exactly("."), "\n"); !strings.HasSuffix(exact, got) { // the first line is the directory's own
		t.Errorf("the files were\n%s\nand are\n%s", exact, got)
	}
	m.sh(`test unsaved -ef twin; is "$(du -k sparse | cut -f1)" 0`)
	m.start(withNotify, "--service")
	requireSame(t, "the workspace", want, m.describe())
	m.save()
	m.wakesMounted()
	requireSame(t, "the workspace", want.without("node_modules"), m.describe().without("node_modules"))
}

func TestTheFUSEOverlayTracksAMountedWorkspace(t *testing.T) {
	w := newMountWorld(t)
	m, release := w.vm, w.holdLarge()
	m.wakesMounted()
	m.start(withOverlay)
	m.sh(`mv docs manual; echo more >>app/main.go`)
	m.save()
	release()
	m.awaitMountState(api.MountFilled)
	want := m.describe("./node_modules")
	m.wakesMounted()
	requireSame(t, "the workspace", want, m.describe("./node_modules"))
}

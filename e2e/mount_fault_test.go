package e2e

import (
	"strconv"
	"testing"
	"time"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

func TestReadsWaitWhileTheStoreIsDown(t *testing.T) {
	w := newMountWorld(t)
	m := w.vm
	w.strikeLarge(s3test.Refuse(403, "AccessDenied"))
	m.wakesMounted()
	m.start(withNotify)
	requireMentions(t, m.awaitMountState(api.MountWaiting).Trouble, "AccessDenied")
	ended := make(chan outcome, 1)
	wait := m.begin(m.script(`cat assets/*.bin | wc -c`))
	go func() { ended <- wait() }()
	m.saveEdit(`put app/main.go edited`)
	select {
	case done := <-ended:
		t.Fatalf("the read did not wait: %v", done)
	case <-time.After(time.Second):
	}
	w.s3.proxy.Heal()
	if done := <-ended; done.stdout != "9216000\n" || done.stderr != "" {
		t.Errorf("%v", done)
	}
	m.awaitMountState(api.MountFilled)
	m.sh(`is "$(eval "$2")" "$1"`, w.packages, sumPackages)
}

func TestKillingTheFillLosesNothing(t *testing.T) {
	w := newMountWorld(t)
	m, release := w.vm, w.holdLarge()
	m.wakesMounted()
	m.start(withNotify)
	for _, killed := range [][]string{{"tuck-fill"}, {"tuck-mount", "tuck-fill"}} {
		m.killMountProcesses(killed...)
		eventually(t, "another filler", func() bool { return len(m.mountProcesses("tuck-fill")) == 1 })
		m.awaitMountState(api.MountFilling)
	}
	release()
	m.awaitMountState(api.MountFilled)
	w.requireWhole()
	m.sleeps()
}

// forOwner has root wake the workspace for another user, so that its sidecar cannot take a fill up.
func (w *mountWorld) forOwner() {
	owner := strconv.Itoa(ownerUID)
	w.vm.sh(`chown -R "$1:$1" "$ORIGIN" "$TUCK_STORE"; git config --global safe.directory '*'`, owner)
	w.vm.setenv("TUCK_USER", owner)
}

func TestASaveTakesNoFailedReadForADeletion(t *testing.T) {
	w := newMountWorld(t)
	m, release := w.vm, w.holdLarge()
	w.forOwner()
	m.wakesMounted()
	m.start(withNotify)
	m.save()
	m.killMountProcesses("tuck-mount", "tuck-fill")
	m.awaitMountState(api.MountStopped)
	// The kernel forgets what it has read of the image, so that directories and the history cannot be read either.
	m.asOwner(`stops cat assets/*.bin; touch assets/*.bin; put app/later.go`)
	m.sh(`cd /; blockdev --flushbufs "/dev/$(findmnt -no SOURCE "$W" | cut -d: -f2)"; find "$W" -type f -exec dd if={} iflag=nocache count=0 status=none \; || :`)
	for _, verb := range []string{"save", "sleep"} {
		if done := m.as(ownerUID, `timeout 3 "$TUCK" `+verb); done.exit == 0 {
			t.Errorf("with files that cannot be read: %v", done)
		}
	}
	other := m.another()
	other.configure("")
	other.unsetenv("TUCK_WARM_STORE")
	other.setenv("TUCK_SESSION", "other")
	other.unsetenv("TUCK_USER")
	other.setenv("TUCK_STORE", other.path("copy"))
	other.sh(`cp -r "$1" "$TUCK_STORE"; "$TUCK" restore --fork test || [ $? = 3 ]; cd "$W"
		is "$(git status --porcelain -- . ':!app/later.go')" $' M README\n?? app/new.go'; git cat-file -e HEAD:notes.txt`, m.store)

	release()
	if !m.save().Complete {
		t.Error("root's save did not take the fill up")
	}
	m.awaitMountState(api.MountFilled)
}

func TestTheServiceRestartsToMendItsFill(t *testing.T) {
	w := newMountWorld(t)
	m, release := w.vm, w.holdLarge()
	w.forOwner()
	m.destroy()
	service := m.start(withNotify, "--service")
	m.awaitMountState(api.MountFilling)
	m.killMountProcesses("tuck-mount", "tuck-fill")
	if service.wait() == 0 {
		t.Error("the service ended as if nothing were wrong")
	}
	m.start(withNotify, "--service")
	release()
	m.awaitMountState(api.MountFilled)
	m.asOwner(`git fsck --full --no-dangling`)
}

func TestAMountComesBackAfterAReboot(t *testing.T) {
	w := newMountWorld(t)
	m, release := w.vm, w.holdLarge()
	m.wakesMounted()
	m.sh(`mv docs manual; put unsaved; rm app/util.go`)
	const unsaved = `test -f unsaved; test -f manual/guide.md; test ! -e app/util.go; test ! -e docs`
	m.cutPower()
	// What the kernel had not written is lost, and someone writes to the bare directory.
	m.sh(`is "$(ls -A)" .tuck-mount; dd if=/dev/zero of=.tuck-mount/private/image bs=4K seek=1 count=2 conv=notrunc status=none; put meanwhile; put unsaved again`)
	m.start(withNotify, "--service")
	m.sh(unsaved + `; test -f meanwhile; is "$(cat unsaved.found)" again`)
	release()
	m.awaitMountState(api.MountFilled)
	m.awaitFill()
	m.sh(`git fsck --full --no-dangling; put later`)
	want := m.describe()

	// A filled image needs no store, no state and no setting.
	m.cutPower()
	w.s3.strike(s3test.Stall, "")
	m.remove(m.state)
	m.configure("")
	m.unsetenv("TUCK_WARM_STORE")
	m.fails(api.CodeTargetHasWork, "restore")
	requireSame(t, "the workspace", want, m.describe())
	m.awaitFill()
}

func TestASidecarDoesNotSaveAWorkspaceThatHasLostItsMount(t *testing.T) {
	w := newMountWorld(t)
	m := w.vm
	m.wakesMounted()
	m.awaitFill()
	m.start(withNotify)
	newest := m.save().ID
	m.sh(`cd /; umount -l "$W"`)
	m.sh(`put meanwhile`)
	eventually(t, "saves to fail", func() bool { return m.tuck("save").exit != 0 })
	if m.fails(api.CodeNotMounted, "save"); m.listed()[0].ID != newest {
		t.Error("the bare directory was saved")
	}
}

func TestAMountedRestoreThatIsKilledCanBeRunAgain(t *testing.T) {
	w := newMountWorld(t)
	m := w.vm
	for i, point := range []string{"restore.fetched", "restore.intent", "restore.file", "restore.written", "restore.synced", "restore.done"} {
		m.destroy()
		m.sh(`TUCK_FAULT=$1 stops "$TUCK" restore`, point)
		if i%2 == 0 {
			m.cutPower()
		}
		m.fails(api.CodeRestoreUnfinished, "save")
		m.restoresWith(map[bool]string{true: "", false: "node_modules shared"}[point == "restore.done"])
		w.requireWhole()
		m.sh(`is "$(ls -A | grep -c tuck)" 0`)
	}
}

func TestLostPiecesAreMadeUpFor(t *testing.T) {
	w := newMountWorld(t)
	m := w.vm
	// As long as the remote gives the same pack, not even a read that is under way fails.
	w.s3.strike(s3test.FlipReply, w.keys("checkout", false)[1], s3test.Get)
	w.s3.strike(s3test.Refuse(403, "AccessDenied"), w.keys("checkout", false)[2], s3test.Get)
	w.s3.strike(s3test.Refuse(403, "AccessDenied"), "", s3test.List)
	w.s3.strike(s3test.Refuse(404, "NoSuchKey"), w.keys("history", false)[1], s3test.Get)
	m.wakesMounted()
	w.requireWhole()
	m.awaitFill()

	// Then the branch is rewritten, and the published commit goes. So does a piece of the cache.
	w.s3.proxy.Heal()
	w.ci.sh(`noise assets/3a.bin 10K; commit Dropped; git push -q`)
	w.ci.publishes("node_modules")
	w.ci.sh(`git push -qf origin HEAD~:main; expunge; git -C "$ORIGIN" -c core.compression=0 repack -qadF`)
	release := w.holdLarge()
	m.wakesMounted()
	m.sh(`tuck prompt --once; put node_modules/lib/index.js 'my own fix'`)
	for _, kind := range []string{"history", "checkout", "caches"} {
		keys := w.keys(kind, false)
		for _, key := range keys[1 : len(keys)-1] {
			w.s3.Remove(key)
		}
	}
	release()
	m.start(withNotify)
	m.awaitMountState(api.MountIncomplete)
	check := func() {
		t.Helper()
		requireSame(t, "the workspace", w.want, m.describe("./node_modules"))
		m.sh(`git fsck --no-dangling; is "$(find node_modules -type f)" node_modules/lib/index.js`)
	}
	check()
	requireMentions(t, m.sh(`tuck prompt --once`), "node_modules", "removed", "npm ci")

	m.cutPower()
	m.start(withNotify)
	m.awaitMountState(api.MountIncomplete)
	check()
	m.fails(api.CodeNoPrompt, "prompt", "--once")
	m.killSidecars()
	verb[api.Unmounted](m, 0, "unmount")
	check()
	m.awaitFill()
}

func TestReplacedPiecesOutlastAFill(t *testing.T) {
	w := newMountWorld(t)
	m, release := w.vm, w.holdLarge()
	m.wakesMounted()
	for range 4 {
		w.ci.sh(`for n in 1 2 3; do noise node_modules/large/$n.bin 10K; done; noise package-lock.json 1K; git rm -qrf --ignore-unmatch assets; commit Later; git push -q`)
		w.ci.publishes("node_modules")
	}
	m.sh(`mv "$ORIGIN" "$ROOT/away"`)
	release()
	m.awaitFill()
	w.requireWhole()
}

package e2e

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

func TestSavesFollowMountsInTheWorkspace(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`put data/covered; put settings covered; put "$ROOT/outside" first`)
	m.start(withNotify)
	m.save()
	saves := func(script string) {
		t.Helper()
		m.sh(script)
		m.requireJournalSave()
		copied := m.another()
		copied.restore("--fork", "test", "--session", filepath.Base(copied.path()))
		requireSame(t, "after "+script, m.describe(), copied.describe())
	}
	data := m.workspace + "/data"

	m.mountTmpfs(data, "1m")
	saves(`put data/notes first`)
	saves(`put data/notes second`)
	// The new file system takes the old one's mount ID and inode numbers.
	saves(`umount data; mount -t tmpfs -o mode=755 tmpfs data; put data/other first`)
	saves(`put data/other second`)
	saves(`umount data`)

	must(t, syscall.Mount(m.path("outside"), m.workspace+"/settings", "", syscall.MS_BIND, ""))
	t.Cleanup(func() { _ = syscall.Unmount(m.workspace+"/settings", syscall.MNT_DETACH) })
	saves(`:`)
	saves(`echo second >>settings`)
}

func TestAMountOnTopOfTheOverlayMakesTheSavePartial(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withOverlay)
	m.mountTmpfs(m.workspace+"/data", "1m")
	m.sh(`put data/notes`)
	saved := verb[api.Saved](m, 3, "save")
	requireMentions(t, asJSON(t, saved), `"data"`, "on top of the overlay")

	must(t, syscall.Unmount(m.workspace+"/data", 0))
	if saved := m.save(); !saved.Complete {
		t.Errorf("after the unmount: %+v", saved)
	}
}

package e2e

import (
	"fmt"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

// fillDisk leaves about the given number of bytes free on the file system at $ROOT/disk.
func (m *machine) fillDisk(free int) {
	m.t.Helper()
	m.sh(`cd "$ROOT/disk"; rm -f filler; not cat /dev/zero >filler; truncate -s "-$1" filler`, fmt.Sprint(free))
}

func (m *machine) freeDisk() { m.remove(m.path("disk", "filler")) }

func requireDiskFull(t tester, done outcome) {
	t.Helper()
	if failure := requireClearFailure(t, done); failure.Code != api.CodeDiskFull {
		t.Errorf("want code %s from %v", api.CodeDiskFull, done)
	}
}

// Each amount of room makes a different write the first to fail.
func diskRooms() []int {
	if soaking() {
		return []int{0, 4 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10, 128 << 10, 200 << 10, 210 << 10, 256 << 10, 512 << 10}
	}
	return []int{0, 8 << 10, 64 << 10, 210 << 10}
}

func TestAFullDiskFailsASaveClearly(t *testing.T) {
	t.Parallel()
	for name, move := range map[string]func(*machine, string){"state": (*machine).setState, "store": (*machine).setStore} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inModes(t, func(t *testing.T, mode watchMode) {
				m := newMachine(t)
				m.mountTmpfs(m.path("disk"), "16m")
				move(m, m.path("disk", name))
				sidecar := m.start(mode)
				m.save()
				w, acknowledged, failures := m.newWitness(), m.describe(), 0
				for turn, room := range diskRooms() {
					m.sh(`rm -f "$TUCK_STATE/reserve"`)
					m.fillDisk(room)
					m.sh(turnOfWork+`; noise "big$1" 200000`, fmt.Sprint(turn))
					now := m.describe()
					if done := m.tuck("save", "--json"); done.exit == 0 {
						acknowledged = now
					} else {
						failures++
						requireDiskFull(t, done)
					}
					requireOneOf(t, "the newest snapshot", w.sees("test"), acknowledged, now)
					m.freeDisk()
					if saved := m.save(); saved.Side || sidecar != nil && !sidecar.running() {
						t.Fatalf("the full disk cost the session or the sidecar: %+v", saved)
					}
					m.requireNoLitter()
					acknowledged = now
				}
				if failures == 0 {
					t.Errorf("no save noticed the full disk")
				}
				m.requireRestores(acknowledged)
			}, noSidecar, withNotify)
		})
	}
}

func TestAFullDiskFailsARestoreClearly(t *testing.T) {
	t.Parallel()
	for name, target := range map[string]string{"absent": `:`, "clone": `reclone`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(ordinaryWork + `noise committed 100000; git add committed; git commit -qm Big; noise untracked 100000`)
			m.save()
			want := m.describe()
			m.destroy()
			m.mountTmpfs(m.path("disk"), "16m")
			m.setWorkspace(m.path("disk", "work"))
			for _, room := range diskRooms() {
				m.destroy()
				m.sh(target)
				m.fillDisk(room)
				done := m.tuck("restore", "--json")
				m.freeDisk()
				if done.exit != 0 || room == 0 {
					requireDiskFull(t, done)
					m.restore()
				}
				requireSame(t, "the restored machine", want, m.describe())
			}
		})
	}
}

func TestLostStateCostsNoWork(t *testing.T) {
	t.Parallel()
	for name, loss := range map[string]string{
		"all of it":                `rm -rf "$TUCK_STATE"`,
		"the private repositories": `rm -rf "$TUCK_STATE/repos"`,
		"their objects":            `find "$TUCK_STATE/repos" -type f -path '*/objects/*' -not -name alternates -delete`,
		"the journal":              `rm "$TUCK_STATE"/journal.db*`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inModes(t, func(t *testing.T, mode watchMode) {
				m := newMachine(t)
				sidecar := m.start(mode)
				m.sh(ordinaryWork + `save; put unsaved; ` + loss + `; put notes/later; git stash drop -q`)
				saved := m.save()
				if saved.Side && (name != "all of it" || len(saved.Warnings) == 0) {
					t.Errorf("the session was lost without need, or without a word: %+v", saved)
				}
				requireSame(t, "the snapshot", m.describe(), m.newWitness().sees("test", "--snapshot", saved.ID))
				m.sh(`put app/last`)
				m.save("--adopt")
				sidecar.kill()
				m.start(mode)
				m.sh(`put app/after-restart`)
				m.roundTrip()
			}, noSidecar, withNotify)
		})
	}
}

func TestAnEmptiedStoreIsNotTakenForAFullOne(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.start(mode)
		for _, loss := range []string{`rm -r "$TUCK_STORE"`, `rm "$TUCK_STORE"/test/payloads/*`} {
			m.sh(`put "$RANDOM"; commit More; put "$RANDOM"; save; ` + loss)
			requireSame(t, "the snapshot", m.describe(), m.newWitness().sees("test", "--snapshot", m.save().ID))
		}
	}, noSidecar, withNotify)
}

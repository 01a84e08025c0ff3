package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

func (m *machine) status() api.Status {
	m.t.Helper()
	return verb[api.Status](m, 0, "status")
}

func (m *machine) requireJournalSave() {
	m.t.Helper()
	if saved := m.save(); saved.Scan != api.ScanJournal {
		m.t.Errorf("the save scanned the tree: %+v", m.status())
	}
}

func TestCheckpointsFollowChangesAndOnlyChanges(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.configure("[capture]\ninterval = \"50ms\"")
		m.sh(`put package.json {}; put .gitignore node_modules; put node_modules/a/index.js; put ~/.cache/file`)
		m.start(mode)
		m.save()
		before := m.storeFiles()
		m.sh(`put "$ROOT/new"; mv "$ROOT/new" .`)
		eventually(t, "a checkpoint", func() bool { return !maps.Equal(before, m.storeFiles()) && m.status().DirtyPaths == 0 })
		if !m.save().Unchanged {
			t.Errorf("the checkpoint left something for a save to do")
		}

		quiet := m.footprint(m.store + "/test")
		m.sh(`cat README; git status; git log; put node_modules/a/more.js; put ~/.cache/more`)
		time.Sleep(500 * time.Millisecond)
		requireSame(t, "the store, with nothing to save,", quiet, m.footprint(m.store+"/test"))
		m.requireRestores(m.describe("./node_modules", "~/.cache"))
	}, withNotify, withOverlay)
}

func TestAnEditDuringACaptureStaysDirty(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		sidecar := m.start(mode)
		m.save()
		m.sh(`put README first; put new first; noise ballast 1500K`)
		before := m.storeFiles()
		save := m.command(m.binary, "save")
		wait := m.begin(save)
		saver := save.Process
		if sidecar != nil {
			saver = sidecar.cmd.Process
		}
		// Once the store is being written the files have been read, and the journal has yet to be acknowledged.
		for deadline := time.Now().Add(patience); maps.Equal(before, m.storeFiles()) && time.Now().Before(deadline); {
			time.Sleep(200 * time.Microsecond)
		}
		_ = saver.Signal(syscall.SIGSTOP) // fails only if the save is over, and then the edit is an ordinary one
		m.sh(`put README again; put new again; put newer`)
		_ = saver.Signal(syscall.SIGCONT)
		if done := wait(); done.exit != 0 {
			t.Fatalf("%v", done)
		}
		if sidecar != nil {
			eventually(t, "the edits to count as dirty", func() bool { return m.status().DirtyPaths > 0 })
		}
		m.roundTrip()
	}, noSidecar, withNotify, withOverlay)
}

func TestFilesThatNeverRestAreSavedOnceTheyDo(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.start(mode)
		writer := m.begin(m.script(`for ((n = 0; n < 100000; n++)); do
			noise README $((RANDOM * 8)); echo $n >>log; put churn/$((n % 3))/a/file $n; rm -rf churn/$(((n + 1) % 3))
			put spare; mv spare app/main.go; rm -rf shape; if ((n % 2)); then put shape; else put shape/inner; fi
			if [ -e "$ROOT/enough" ]; then break; fi
		done`))
		for range scaled(5, 100) {
			if done := m.tuck("save"); done.exit != 0 {
				t.Errorf("a busy workspace must still be saved: %v", done)
			}
		}
		m.sh(`touch "$ROOT/enough"`)
		if done := writer(); done.exit != 0 {
			t.Fatalf("%v", done)
		}
		m.roundTrip()
	}, noSidecar, withNotify, withOverlay)
}

func TestAMappedFileStaysDirtyWhileItIsMapped(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.start(mode)
		m.sh(`noise mapped 4096`)
		file, err := os.OpenFile(filepath.Join(m.workspace, "mapped"), os.O_RDWR, 0)
		must(t, err)
		page, err := syscall.Mmap(int(file.Fd()), 0, 4096, syscall.PROT_WRITE, syscall.MAP_SHARED)
		must(t, err)
		must(t, file.Close())
		copy(page, "the first store")
		m.save()
		copy(page, "a second store raises no event, and moves no time")
		must(t, syscall.Munmap(page))
		m.roundTrip()
	}, noSidecar, withNotify)
}

func TestAnOverflowCostsOneSweepAndNoData(t *testing.T) {
	t.Parallel()
	limit, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	must(t, err)
	queue, err := strconv.Atoi(strings.TrimSpace(string(limit)))
	if must(t, err); queue > 1<<20 {
		t.Skipf("the kernel queues %d events, too many to overflow", queue)
	}
	m := newMachine(t)
	sidecar := m.start(withNotify)
	m.save()
	sweeps := m.status().Sweeps

	m.freeze(sidecar)
	for i := range queue + 100 { // two files in turn, since the kernel merges repeats
		must(t, os.Chmod(filepath.Join(m.workspace, "app", []string{"main.go", "util.go"}[i%2]), 0o644))
	}
	m.sh(`put README unheard; put new/deep/file; mv docs manual; git add README; git branch unheard; put ~/.profile`)
	sidecar.signal(syscall.SIGCONT)
	m.save()
	if status := m.status(); status.Sweeps != sweeps+1 || !strings.Contains(status.LastSweep, "overflow") {
		t.Errorf("after %d sweeps and one overflow: %+v", sweeps, status)
	}
	m.sh(`put new/deep/later; put manual/later`)
	m.requireJournalSave()
	m.requireRestores(m.describe())
}

func TestDirectoriesPastTheWatchLimitArePolled(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{1, 30} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.configure("[capture]\ninterval = \"100ms\"")
			m.setenv("TUCK_FAULT_WATCHES", fmt.Sprint(limit))
			m.sh(`for n in {1..40}; do put many/$n/file; done`)
			m.start(withNotify)
			if status := m.status(); status.PolledDirs == 0 {
				t.Errorf("status shows no polling: %+v", status)
			}
			requireMentions(t, m.tuck("status").stdout, "poll")
			m.save()

			before := m.storeFiles()
			m.sh(`put "$ROOT/new"; mv "$ROOT/new" many/9/`)
			eventually(t, "a checkpoint of a change that raised no event", func() bool { return !maps.Equal(before, m.storeFiles()) })
			m.sh(`for n in {1..40}; do echo edit >>many/$n/file; put many/$n/deeper/new; done; rm -r many/7; mv many/8 moved; commit Many
				put ~/.config/tool/settings`)
			m.roundTrip()
		})
	}
}

func TestCachesAreNotWatched(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`put .gitignore node_modules; put package.json {}; mkdir -p node_modules/{1..200} ~/.cache/{1..200}`)
	sidecar := m.start(withNotify)
	m.save()
	m.sh(`put rust/Cargo.toml; mkdir -p node_modules/{201..400} rust/target/{1..200} env/lib/{1..200}; put env/pyvenv.cfg`)
	saved := m.save()
	if watches := kernelWatches(t, sidecar.pid()); watches == 0 || watches > 100 {
		t.Errorf("the sidecar holds %d watches", watches)
	}
	for path, command := range map[string]string{"node_modules": "npm install", "rust/target": "cargo build", "env": "venv"} {
		requireMentions(t, skipOf(t, saved.Skipped, path).Rebuild, command)
	}
}

func TestChangesWhileNoSidecarRanAreFound(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		sidecar := m.start(mode)
		m.sh(`put kept; put gone/file; put README edit; save; put unsaved`)
		sidecar.kill()
		m.sh(`put kept KEPT; rm -r gone; git checkout -q README; mv app src; git branch meanwhile`)
		m.start(mode)
		m.save()
		m.sh(`put src/later`)
		m.requireJournalSave()
		m.requireRestores(m.describe())
	}, withNotify, withOverlay)
}

func TestAWorkspaceThatIsReplacedIsFollowed(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withNotify)
	m.sh(`put old; save; mv "$W" "$ROOT/old"; cd "$ROOT"; git clone -q "file://$ORIGIN" "$W"; cd "$W"; put new; save
		put app/newer; put "$ROOT/old/app/stray"`)
	m.roundTrip()
}

func TestADamagedJournalIsSetAsideAndRebuilt(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		mode   watchMode
		damage string
	}{
		"overwritten":           {noSidecar, `rm -f journal.db-*; noise journal.db 20000`},
		"overwritten, watching": {withNotify, `rm -f journal.db-*; noise journal.db 20000`},
		"cut short":             {withNotify, `rm -f journal.db-*; truncate -s 5000 journal.db`},
		"its tables spoilt": {noSidecar,
			`rm -f journal.db-*; head -c $(($(stat -c %s journal.db) - 4096)) /dev/urandom | dd of=journal.db bs=4096 seek=1 conv=notrunc`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(`put old; put README edit; save; put new; rm old; cd "$TUCK_STATE"; ` + test.damage)
			sidecar := m.start(test.mode)
			done := m.tuck("save", "--json")
			if saved := decode[api.Saved](t, done, 0); saved.Side {
				t.Errorf("the session was lost with the journal: %+v", saved)
			}
			told := done.stdout + done.stderr
			if sidecar != nil {
				told += sidecar.log()
			}
			requireMentions(t, told, "journal", "damaged")
			m.sh(`ls "$TUCK_STATE" | grep -q '^journal.*damaged'`)
			m.requireRestores(m.describe())
		})
	}
}

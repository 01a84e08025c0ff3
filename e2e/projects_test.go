package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

func TestAWorktreeBesideTheWorkspaceNeedsNoSetting(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.start(mode)
		m.save()
		m.saveEdit(`git worktree add -q -b feature ../feature; git worktree add -q --detach ../gone; put ../stranger/file`)
		m.sh(`git worktree remove ../gone; cd ../feature; put done; commit Done; put README staged; git add README; put deep/new`)
		m.save()
		if m.sh(`put ../feature/deep/new again`); mode != noSidecar {
			m.requireJournalSave()
		}
		m.save()
		beside := func() description { return m.describeTree(m.path("feature"), "../feature") }
		want := beside()
		m.killSidecars()
		whole := m.describe()
		m.sh(`rm -r ../feature ../stranger`)
		m.requireRestores(whole)
		requireSame(t, "the worktree", want, beside())
		m.sh(`test ! -e ../gone -a ! -e ../stranger`)
	}, noSidecar, withNotify, withOverlay)
}

func TestASparseFileCountsByItsData(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.configure("capture.max_file = '1MiB'\ncapture.max_total = '2MiB'")
		m.start(mode)
		const poke = `poke() { echo "$1" | dd of=disk.img bs=1 seek="$1" conv=notrunc status=none; };`
		m.saveEdit(poke + `truncate -s 40M disk.img hole; poke 0; poke 20000000`)
		m.sh(poke + `poke 30000000`)
		m.roundTrip()
		m.sh(`(($(du -kc disk.img hole | tail -1 | cut -f1) < 4096))`)
		m.sh(`dd if=/dev/urandom of=disk.img bs=1M count=2 seek=5 conv=notrunc status=none`)
		if skip := skipOf(t, m.savePartial().Skipped, "disk.img"); skip.Reason != api.ReasonTooLarge {
			t.Errorf("with too much data, it is reported as %+v", skip)
		}
	}, noSidecar, withNotify)
}

func TestAPnpmWorkspaceKeepsItsPatchesAndItsCommand(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.configure("capture.max_optional = '1B'")
		m.sh(`echo node_modules >.gitignore; put pnpm-lock.yaml; put pnpm-workspace.yaml
			for dir in . packages/ui; do put "$dir/package.json" {}; put "$dir/node_modules/dep/index.js"; done`)
		m.start(mode)
		m.save()
		m.saveEdit(`put node_modules/.pnpm_patches/dep/index.js first`)
		saved := m.saveEdit(`put node_modules/.pnpm_patches/dep/index.js second`)
		requireMentions(t, skipOf(t, saved.Skipped, "packages/ui/node_modules").Rebuild, "pnpm install")
		m.destroy()
		m.restore()
		m.sh(`is "$(cat node_modules/.pnpm_patches/dep/index.js)" second; test ! -e node_modules/dep`)
	}, noSidecar, withNotify, withOverlay)
}

func TestABrokenNestedRepositoryStopsNoSave(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]string{
		"its index":      `noise .git/index 500`,
		"its config":     `echo '[broken' >>.git/config`,
		"its HEAD":       `echo 1234567890123456789012345678901234567890 >.git/refs/heads/main`,
		"its refs":       `echo garbage >.git/packed-refs`,
		"a lost blob":    `rm -f ".git/objects/$(git rev-parse HEAD~:lib.c | sed 's|..|&/|')"`,
		"an empty tree":  `tree=.git/objects/$(git rev-parse HEAD^{tree} | sed 's|..|&/|'); rm -f "$tree"; touch "$tree"`,
		"its pack":       `git gc -q; chmod u+w .git/objects/pack/*.pack; truncate -s 40 .git/objects/pack/*.pack`,
		"a newer format": `git config core.repositoryformatversion 1; git config extensions.future true`,
		"a dead link":    `rm -rf .git; echo 'gitdir: /no/such/place' >.git`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(`library work/nested; cd nested; put lib.c edited; ` + damage)
			m.start(withNotify)
			m.saveEdit(`put note first`)
			m.saveEdit(`put note second; put nested/new`)
			const files = `find nested note -type f -print0 | sort -z | xargs -0 cksum`
			want := m.sh(files)
			m.destroy()
			m.restore()
			requireSame(t, "the broken repository", strings.Split(want, "\n"), strings.Split(m.sh(files), "\n"))
		})
	}
}

func TestCheckpointsFailNoOpenOfTheAgents(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.start(mode)
		wait, ended := m.begin(m.script(`for _ in $(seq "$1"); do save; done`, strconv.Itoa(scaled(8, 300)))), make(chan outcome, 1)
		go func() { ended <- wait() }()
		for i := 0; len(ended) == 0; i++ {
			file, err := os.OpenFile(filepath.Join(m.workspace, fmt.Sprint("f", i%20)), os.O_WRONLY|os.O_CREATE|syscall.O_NONBLOCK, 0o644)
			must(t, err)
			_, err = fmt.Fprint(file, i)
			must(t, errors.Join(err, file.Close()))
			time.Sleep(50 * time.Microsecond)
		}
		if done := <-ended; done.exit != 0 {
			t.Fatalf("%v", done)
		}
		m.roundTrip()
	}, withNotify, withOverlay)
}

func TestAFileThatIsOnlyOpenIsNotReadAgain(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		const size = 16 << 20
		m := newMachine(t)
		m.configure("capture.interval = '0s'")
		sidecar := m.start(mode)
		m.sh(`head -c "$1" <(yes 'GET /items 200') >server.log`, strconv.Itoa(size))
		log, err := os.OpenFile(filepath.Join(m.workspace, "server.log"), os.O_RDWR|os.O_APPEND, 0)
		must(t, err)
		defer log.Close()
		read := func() int {
			bytes, err := strconv.Atoi(m.sh(`awk '/^rchar/ {print $2}' "/proc/$1/io"`, strconv.Itoa(sidecar.pid())))
			must(t, err)
			return bytes
		}
		// A file that has only just changed may be read once more, since its time cannot yet vouch for it.
		eventually(t, "three saves that do not read the log", func() bool {
			before := read()
			for i := range 3 {
				m.saveEdit(`put note "$1"`, fmt.Sprint(i))
			}
			return read()-before < size
		})
		_, err = log.WriteString("one more line\n")
		must(t, err)
		m.save()
		requireSame(t, "the snapshot", m.describe(), m.newWitness().sees("test"))
	}, withNotify, withOverlay)
}

func TestNoWorktreeGoesUnnoticed(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withNotify)
	m.saveEdit(`git worktree add -q ../feature; git worktree add -q ../orphan; git worktree add -q ../far/clean; put ../feature/new`)
	saved := m.saveEdit(`mv ../feature ../renamed; put ../renamed/more`)
	if skip := skipOf(t, saved.Skipped, m.path("far/clean")); skip.Reason != api.ReasonOutsideRoots || !saved.Complete {
		t.Errorf("a clean worktree elsewhere is reported as %+v", skip)
	}
	m.sh(`rm -r .git/worktrees/orphan; put ../orphan/work`)
	requireEqual(t, "why the orphan is left out", skipOf(t, m.savePartial().Skipped, m.path("orphan")).Reason, api.ReasonOutsideRoots)
	m.saveEdit(`rm -r ../orphan`)
	m.destroy()
	m.sh(`rm -r "$ROOT/renamed" "$ROOT/far"`)
	requireMentions(t, verb[api.Woken](m, 0, "restore").Prompt, "far/clean")
	m.sh(`is "$(git -C ../renamed status --short | xargs)" '?? more ?? new'`)
}

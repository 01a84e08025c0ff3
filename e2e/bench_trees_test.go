package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

// buildLinuxScript makes $1 a bare repository with one commit: the kernel sources that Debian packages.
const buildLinuxScript = `
	package=$(apt-cache depends linux-source | grep -om1 'linux-source-[0-9.]*')
	apt-get download "$package"; dpkg-deb -x "$package"_*.deb deb
	mkdir tree; cd tree; tar -xf ../deb/usr/src/"$package".tar.* --strip-components 1
	git init -q
	grep -vxF '/*' .gitignore >../rules; mv ../rules .gitignore # Debian adds a rule that ignores everything
	git -c core.bigFileThreshold=1 add -Af; git commit -qm Linux
	git clone -q --bare . "$1.new"; git -C "$1.new" repack -adq --window 0; mv "$1.new" "$1"`

// linuxRepository returns TUCK_BENCH_LINUX, or else a repository that is built once, in the user's cache directory.
func linuxRepository(b *testing.B) string {
	b.Helper()
	if named := os.Getenv("TUCK_BENCH_LINUX"); named != "" {
		path, err := filepath.Abs(named)
		must(b, err)
		return path
	}
	cache, err := os.UserCacheDir()
	must(b, err)
	repository := filepath.Join(cache, "tuck", "linux.git")
	if !pathExists(repository) {
		m := newEmptyMachine(b)
		if done := m.run(m.script(`parents "$1"; rm -rf "$1.new"`+buildLinuxScript, repository)); done.exit != 0 {
			b.Skipf("needs TUCK_BENCH_LINUX to name a Linux repository, or apt to fetch linux-source: %s", done.stderr)
		}
	}
	return repository
}

// newLinuxMachine has a clean clone of the Linux tree. Benchmarks reuse the clones, and one that needs two at once
// gives them different names.
func newLinuxMachine(b *testing.B, clone string) *machine {
	b.Helper()
	repository, m := linuxRepository(b), newEmptyMachine(b)
	m.origin = filepath.Join(buildDir, "linux.git")
	m.setenv("ORIGIN", m.origin)
	m.setWorkspace(filepath.Join(buildDir, clone))
	m.sh(`test -d "$ORIGIN" || git clone -q --bare "$1" "$ORIGIN"
		test -d "$W" || git clone -q "$ORIGIN" "$W"
		cd "$W"; git remote set-url origin "file://$ORIGIN"; git reset -q --hard origin/HEAD; forget; git prune; git clean -qffdx; `+settleIndex, repository)
	return m
}

// Git distrusts its index for the files that were written in the same second as it.
const settleIndex = `sleep 1.1; git update-index -q --refresh --force-write-index`

// amongAThousand makes a repository of 1,000 pushed files. Fifteen are those that e edits, so that only the tree's size differs.
func amongAThousand(b *testing.B, e editor) editor {
	b.Helper()
	m := newEmptyMachine(b)
	writeFiles(b, filepath.Join(m.workspace, "small"), 1000-len(e.files), "small")
	m.sh(`git init -q; (cd "$1"; shift; cp --parents "$@" "$W"); commit Start; git gc -q; publish; `+settleIndex,
		append([]string{e.m.workspace}, e.files...)...)
	return editor{m, e.files}
}

// An editor appends a new line to each of 15 C files, spread evenly through a repository.
type editor struct {
	m     *machine
	files []string
}

func (m *machine) newEditor() editor {
	m.t.Helper()
	all, e := strings.Split(m.sh(`git ls-files '*.c'`), "\n"), editor{m: m}
	for i := range 15 {
		e.files = append(e.files, all[(2*i+1)*len(all)/30])
	}
	return e
}

func (e editor) edit() {
	e.m.t.Helper()
	e.m.sh(`for file; do echo "// $EPOCHREALTIME" >>"$file"; done`, e.files...)
}

// contender edits, and then times a command.
func (e editor) contender(name string, check func(outcome), command ...string) *contender {
	return &contender{name: name, m: e.m, check: check, prepare: func() *exec.Cmd {
		e.edit()
		return e.m.command(command[0], command[1:]...)
	}}
}

// warmSave starts a sidecar that takes no checkpoints of its own, and times saves through it.
func (e editor) warmSave(name string, settings ...string) *contender {
	e.m.t.Helper()
	e.m.startWarm(settings...)
	return e.contender(name, e.m.requireSavedBy(api.ScanJournal), e.m.binary, "save", "--json")
}

// startWarm takes lines for the config file's [capture] table.
func (m *machine) startWarm(settings ...string) *sidecarProcess {
	m.t.Helper()
	m.configure("[capture]\ninterval = \"0s\"\n" + strings.Join(settings, "\n"))
	sidecar := m.start(withNotify)
	m.save()
	return sidecar
}

func (m *machine) requireSavedBy(scan api.Scan) func(outcome) {
	return func(done outcome) {
		if saved := decode[api.Saved](m.t, done, 0); saved.Scan != scan || saved.Unchanged || saved.Files < 15 {
			m.t.Fatalf("want a new snapshot by a %s scan from %v", scan, done)
		}
	}
}

// stockGit times a capture by stock Git, through to a bundle. It works in a repository of its own, which borrows
// the workspace's objects, so that a sidecar has nothing to notice.
func (e editor) stockGit(name, startIndex string) *contender {
	e.m.t.Helper()
	head := e.m.sh(`git init -q --bare "$ROOT/stock"; echo "$W/.git/objects" >"$ROOT/stock/objects/info/alternates"; git rev-parse HEAD`)
	return e.contender(name, nil, "sh", "-ec", `cd "$W"; export GIT_DIR="$ROOT/stock" GIT_WORK_TREE="$W"
		`+startIndex+`; git add -A
		git commit-tree -m Snapshot -p "$0" "$(git write-tree)" >"$GIT_DIR/refs/heads/snapshot"
		git bundle create -q "$ROOT/stock.bundle" snapshot "^$0"`, head)
}

func (e editor) scanBaseline() *contender {
	return e.stockGit("the scan baseline", `cp .git/index "$GIT_DIR/index"`)
}

package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// mountedWake returns a contender that wakes with some variables, and then runs a script in the workspace.
func (m *machine) mountedWake(name, variables, then string, check func()) *contender {
	return m.onEmptyDisk(name, variables+` "$TUCK" restore --json; cd "$W"; { `+then+`; } >&2`, func(done outcome) {
		if woken := decode[api.Woken](m.t, done, 0); !woken.Mounted {
			m.t.Fatalf("it was not mounted: %q", woken.Warnings)
		}
		check()
		m.awaitFill()
		m.sh(variables + ` "$TUCK" sleep`) // so that the next wake has a release to end
	})
}

// nearAndFar returns the variables for stores in directories, and for stores on an S3 server. It runs prepare for each, and
// then moves the server 50 ms away.
func (m *machine) nearAndFar(prepare string) (near, far string) {
	near = fmt.Sprintf(`TUCK_STORE=%q TUCK_WARM_STORE=%q`, m.store, m.path("shared"))
	s3 := m.useS3()
	far = "TUCK_WARM_STORE=s3://" + s3test.Bucket + "/warm"
	for _, variables := range []string{near, far} {
		m.sh(`export TUCK_STATE=$(mktemp -dp "$ROOT") ` + variables + "; " + prepare)
	}
	s3.strike(s3test.Distant(50*time.Millisecond), "")
	return near, far
}

func BenchmarkMountLinux(b *testing.B) {
	needMounts(b)
	m := newLinuxMachine(b, "mounted")
	m.setWorkspace(m.path("work"))
	m.sh(`mv "$1" "$W"`, filepath.Join(buildDir, "mounted"))
	m.configure(mountWarm)
	m.newEditor().edit()
	near, far := m.nearAndFar(`"$TUCK" warm; "$TUCK" sleep`)
	want := m.sh(`git diff`)
	sameWork := func() { m.sh(`is "$(git diff)" "$1"`, want) }
	const clone, status = `git clone -q "file://$ORIGIN" "$W"`, `git status --short`
	cloned, clonedAndAsked := m.onEmptyDisk("git clone", clone, nil), m.onEmptyDisk("git clone and git status", clone+`; cd "$W"; `+status, nil)
	ready, asked := m.mountedWake("a mounted wake", near, ":", sameWork), m.mountedWake("a mounted wake and git status", near, status, sameWork)
	farReady, farAsked := m.mountedWake("the wake from S3 50 ms away", far, ":", sameWork), m.mountedWake("the same and git status", far, status, sameWork)
	contest(b, 3, cloned, clonedAndAsked, farReady, farAsked, ready, asked)
	printFaster(b, ready, cloned, 15)
	printFaster(b, asked, clonedAndAsked, 6)
	printWithin(b, farReady, ready, 2)
	printWithin(b, farAsked, asked, 2)

	// The last wake has filled, and its processes have ended.
	plain, archive := newLinuxMachine(b, "linux"), m.path("files.tar")
	plain.sh(`git ls-files 'drivers/*' | sed -n 1,20000p | tar -cf "$1" -T -`, archive)
	for _, work := range []struct{ name, script string }{
		{"git status", status}, {"a search", `stops grep -r --exclude-dir=.git 'no such text' .`},
		{"an untar of 20,000 files", `tar -xf '` + archive + `' -C "$(mktemp -dp .)"`},
	} {
		in := func(m *machine, name string) *contender {
			m.sh(work.script)
			return &contender{name: work.name + name, m: m, prepare: func() *exec.Cmd {
				m.sh(`sync`)
				return m.script(work.script)
			}}
		}
		filled, native := in(m, ", after the fill"), in(plain, ", in a plain directory")
		contest(b, 7, filled, native)
		printWithin(b, filled, native, 1.4)
	}
}

func BenchmarkMountNode(b *testing.B) {
	needMounts(b)
	m := newNodeMachine(b)
	m.configure(mountWarm)
	near, far := m.nearAndFar(`mv notes.txt ..; "$TUCK" warm; mv ../notes.txt .; "$TUCK" sleep`)
	passes := func() { m.sh(`npm test`) }
	const install = `git clone -q "file://$ORIGIN" "$W"; cd "$W"; npm ci`
	installed, installedAndTested := m.onEmptyDisk("git clone and npm ci", install, nil), m.onEmptyDisk("git clone, npm ci and npm test", install+"; npm test", nil)
	ready, tested := m.mountedWake("a mounted wake", near, ":", passes), m.mountedWake("a mounted wake and npm test", near, "npm test", passes)
	farReady, farTested := m.mountedWake("the wake from S3 50 ms away", far, ":", passes), m.mountedWake("the same and npm test", far, "npm test", passes)
	contest(b, 3, installed, installedAndTested, ready, tested, farReady, farTested)
	printFaster(b, ready, installed, 25)
	printFaster(b, tested, installedAndTested, 10)
	printWithin(b, farReady, ready, 2)
	printWithin(b, farTested, tested, 2)
}

func BenchmarkMountScale(b *testing.B) {
	needMounts(b)
	var wakes []*contender
	for _, files := range []int{8000, 80_000, 800_000} {
		m := newManyFilesMachine(b, files)
		m.configure(mountWarm)
		m.setenv("TUCK_WARM_STORE", m.path("shared"))
		m.newEditor().edit()
		want := m.sh(`"$TUCK" warm >&2; save; git diff`)
		wakes = append(wakes, m.mountedWake(strconv.Itoa(files)+" files", "", ":", func() { m.sh(`is "$(git diff)" "$1"`, want) }))
	}
	contest(b, 5, wakes...)
	printWithin(b, wakes[1], wakes[0], 3)
	printWithin(b, wakes[2], wakes[1], 3)
	wakes[2].m.printPeak(b, "800,000 files", wakes[2].prepare(), 500)
}

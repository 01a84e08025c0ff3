package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

func BenchmarkRestore(b *testing.B) {
	saver := newLinuxMachine(b, "linux")
	saver.newEditor().edit()
	saver.save()
	want := saver.sh(`git diff`)
	m := saver.another()
	sameWork := func(outcome) {
		if m.sh(`git diff`) != want {
			b.Fatalf("the restore lost the edits")
		}
	}
	command := func(name, prepare string, check func(outcome), args ...string) *contender {
		return &contender{name: name, m: m, check: check, prepare: func() *exec.Cmd {
			m.sh(prepare + `; sync`)
			return m.command(args[0], args[1:]...)
		}}
	}
	const destroy = `cd "$ROOT"; rm -rf "$W" "$TUCK_STATE"`
	clone := command("git clone", destroy, nil, "git", "clone", "-q", "file://"+m.origin, m.workspace)
	// Without locks it cannot refresh the index, so the restore meets the clone as it was made.
	fresh := command("git status in the fresh clone", `:`, nil, "git", "--no-optional-locks", "-C", m.workspace, "status")
	into := command("tuck restore into the fresh clone", `:`, sameWork, m.binary, "restore")
	settled := command("git status with a settled index", settleIndex, nil, "git", "-C", m.workspace, "status")
	contest(b, 3, clone, fresh, into, settled)
	printWithin(b, into, fresh, 5)
	printWithin(b, into, settled, 5)
}

func BenchmarkIdle(b *testing.B) {
	const idle = 35 * time.Second // longer than the default interval between checkpoints
	m := newLinuxMachine(b, "linux")
	sidecar := m.start(withNotify)
	m.newEditor().edit()
	m.save()
	time.Sleep(3 * time.Second) // a save ends by returning its memory, two seconds after it has answered
	opened := m.spyOnOpens(m.store)
	_, before := treeUsage(sidecar.pid())
	time.Sleep(idle)
	memory, after := treeUsage(sidecar.pid())
	requests := len(opened())
	printTarget(b, "idle on Linux: resident memory", fmt.Sprintf("%.1f MiB", memory), "under 64 MiB", memory < 64)
	printTarget(b, fmt.Sprint("CPU time in ", idle), fmt.Sprint(after-before), "one 10 ms tick at most", after-before <= 10*time.Millisecond)
	printTarget(b, "files and directories opened in the store", fmt.Sprint(requests), "none", requests == 0)
}

func BenchmarkLargeFile(b *testing.B) {
	m := newMachine(b)
	m.configure("[capture]\ninterval = \"0s\"\nmax_file = \"3GiB\"")
	sidecar := m.start(withNotify)
	m.save()
	m.sh(`noise large 2G`)
	save, start := m.command(m.binary, "save", "--json"), time.Now()
	wait, ended := m.begin(save), make(chan outcome, 1)
	go func() { ended <- wait() }()
	var peak float64
	for len(ended) == 0 {
		memory, _ := treeUsage(sidecar.pid(), save.Process.Pid)
		peak = max(peak, memory)
		time.Sleep(10 * time.Millisecond)
	}
	if saved := decode[api.Saved](b, <-ended, 0); saved.UploadedBytes < 2<<30 {
		b.Fatalf("the file was not stored: %+v", saved)
	}
	printFigure(b, "%-52s %.1f s", "tuck save, 2 GiB of random bytes", time.Since(start).Seconds())
	printTarget(b, "peak memory of the sidecar, its children and the CLI", fmt.Sprintf("%.1f MiB", peak), "under 160 MiB", peak < 160)
}

func BenchmarkUntar(b *testing.B) {
	archive := filepath.Join(b.TempDir(), "files.tar")
	newLinuxMachine(b, "linux").sh(`git ls-files 'drivers/*' | sed -n 1,20000p | tar -cf "$1" -T -`, archive)
	untar := func(name string, mode watchMode) *contender {
		m := newMachine(b)
		m.configure("[capture]\ninterval = \"0s\"")
		m.start(mode)
		return &contender{name: name, m: m,
			prepare: func() *exec.Cmd { return m.command("tar", "-xf", archive, "-C", m.sh(`sync; mktemp -dp "$W"`)) },
			check:   func(outcome) { time.Sleep(time.Second) }, // the sidecar's backlog must not slow the next contender
		}
	}
	watched, unwatched := untar("untar of 20,000 files, watched", withNotify), untar("the same, unwatched", noSidecar)
	contest(b, 7, watched, unwatched)
	printWithin(b, watched, unwatched, 1.3)
}

func BenchmarkFleet(b *testing.B) {
	const sidecars, rounds = 100, 10
	server := s3test.Start(b, s3test.Versity)
	proxy, first := server.Proxy(), newMachine(b)
	for name, value := range proxy.Env() {
		first.setenv(name, value)
	}
	first.setStore("s3://" + s3test.Bucket + "/fleet")
	first.setenv("TUCK_ALLOW_CLEAR", "true")
	first.configure("[capture]\ninterval = \"2s\"\n[retention]\nkeep = 5")
	writeFiles(b, filepath.Join(first.workspace, "src"), 1000, "source")
	first.sh(`commit Source; git gc -q; git push -q`)
	var fleet []*machine
	for n := range sidecars {
		m := first.another()
		m.setenv("TUCK_SESSION", fmt.Sprint("vm", n))
		m.sh(`git clone -q "file://$ORIGIN" "$W"`)
		m.start(withNotify)
		m.save()
		fleet = append(fleet, m)
	}

	proxy.Take()
	start := time.Now()
	for round := range rounds {
		for _, m := range fleet { // 15 files, each with 2 KiB of text that is new and compresses by half
			m.sh(`head -c 15360 /dev/urandom | od -An -vtx8 -w1024 | { n=0; while read -r line; do echo "$line" >"src/d00$((n % 10))/f$((n + 10)).txt"; n=$((n + 1)); done; }`)
		}
		for _, m := range fleet {
			eventually(b, fmt.Sprint("checkpoint ", round), func() bool { return !m.status().Unsaved })
		}
	}
	reportFleet(b, proxy.Take(), time.Since(start), server.Objects(), fleet)
}

func reportFleet(b *testing.B, requests []s3test.Request, took time.Duration, objects map[string]int64, fleet []*machine) {
	var checkpoints, sent, stored float64
	for _, request := range requests {
		sent += float64(request.Bytes)
		if request.Op == s3test.Put && filepath.Base(request.Key) == "head" {
			checkpoints++
		}
	}
	for _, size := range objects {
		stored += float64(size)
	}
	failures := 0
	for _, m := range fleet {
		failures += m.sidecars[0].complaints()
		if m.tuck("verify").exit != 0 || !m.save().Unchanged {
			failures++
		}
	}
	printFigure(b, "%d sidecars made %.0f checkpoints in %.0f s", len(fleet), checkpoints, took.Seconds())
	printFigure(b, "%-52s %.2f requests, %.1f KiB sent", "each checkpoint", float64(len(requests))/checkpoints, sent/checkpoints/1024)
	printFigure(b, "%-52s %.1f objects, %.1f KiB", "each session at the end", float64(len(objects)/len(fleet)), stored/float64(len(fleet))/1024)
	printTarget(b, "warnings logged, and sessions that do not verify", fmt.Sprint(failures), "none", failures == 0)
}

// complaints counts the warnings and errors in the sidecar's log.
func (s *sidecarProcess) complaints() int {
	return len(regexp.MustCompile(`\b(WARN|ERROR)\b`).FindAllString(s.log(), -1))
}

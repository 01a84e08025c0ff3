package e2e

import (
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// The benchmarks ignore b.N: run them with -benchtime 1x. docs/performance.md gives the method.

func BenchmarkSave(b *testing.B) {
	linux := newLinuxMachine(b, "linux").newEditor()
	save, baseline := linux.warmSave("tuck save, 15 changed files, Linux"), linux.scanBaseline()
	contest(b, 21, save, baseline)
	printFaster(b, save, baseline, 20)
}

func BenchmarkAfterGit(b *testing.B) {
	for _, step := range []struct{ name, script string }{{"add", `git add -u`}, {"commit", `git commit -qam Edit`}} {
		m := newLinuxMachine(b, "linux")
		linux := m.newEditor()
		m.startWarm()
		save := &contender{name: "tuck save after git " + step.name + ", Linux", m: m}
		save.prepare = func() *exec.Cmd {
			linux.edit()
			m.sh(step.script)
			return m.command(m.binary, "save", "--json")
		}
		save.check = func(done outcome) {
			if saved := decode[api.Saved](b, done, 0); saved.Unchanged || saved.Commit != m.sh(`git rev-parse HEAD`) {
				b.Fatalf("want a new snapshot of HEAD from %v", done)
			}
		}
		baseline := linux.scanBaseline()
		contest(b, 21, save, baseline)
		printFaster(b, save, baseline, 8)
		m.killSidecars()
	}
}

func BenchmarkIgnored(b *testing.B) {
	const rounds = 41
	cluttered := newLinuxMachine(b, "linux2")
	cluttered.sh(`echo /ignored/ >.git/info/exclude`)
	writeFiles(b, filepath.Join(cluttered.workspace, "ignored"), 100_000, "ignored")
	many := cluttered.newEditor().warmSave("tuck save beside 100,000 ignored files", `max_optional = "1MiB"`)
	if cluttered.save().Skipped.Count == 0 {
		b.Fatalf("the ignored files fit in the budget")
	}
	none := newLinuxMachine(b, "linux").newEditor().warmSave("the same save with none")
	cpu := func(c *contender) float64 {
		_, spent := treeUsage(c.m.sidecars[0].pid())
		return milliseconds(spent) / rounds
	}
	time.Sleep(3 * time.Second) // until the first saves have returned their memory
	manyBefore, noneBefore := cpu(many), cpu(none)
	contest(b, rounds, many, none)
	with, without := cpu(many)-manyBefore, cpu(none)-noneBefore
	printFigure(b, "%-52s %.1f ms; with none %.1f ms", "CPU time of the sidecar and its children, each save", with, without)
	printTarget(b, "against "+none.name, fmt.Sprintf("%.2f× the CPU", with/without), "within 1.5×", with/without <= 1.5)
}

func BenchmarkDistantStore(b *testing.B) {
	const roundTrip = 100 * time.Millisecond
	m := newLinuxMachine(b, "linux")
	s3, linux := m.useS3(), m.newEditor()
	near := linux.warmSave("tuck save to an S3 server on loopback")
	for range 21 { // past retention.keep, so that each save also has a snapshot to remove
		near.check(m.run(near.prepare()))
	}
	far := &contender{name: "the same, 100 ms away", m: m}
	far.prepare = func() *exec.Cmd {
		cmd := near.prepare()
		s3.strike(s3test.Distant(roundTrip), "")
		return cmd
	}
	far.check = func(done outcome) {
		near.check(done)
		time.Sleep(3 * roundTrip) // what follows the reply must not slow the next contender
		s3.proxy.Heal()
	}
	contest(b, 21, far, near)
	trips := (far.median() - near.median()) / milliseconds(roundTrip)
	printTarget(b, "round trips before the reply", fmt.Sprintf("%.1f", trips), "3 at most", math.Round(trips) <= 3)
}

func BenchmarkTreeSize(b *testing.B) {
	linux := newLinuxMachine(b, "linux").newEditor()
	small := amongAThousand(b, linux).warmSave("the same save among 1,000 files")
	large := linux.warmSave("tuck save, 15 changed files, Linux")
	contest(b, 41, large, small)
	printWithin(b, large, small, 1.5)
}

func BenchmarkUntracked(b *testing.B) {
	cluttered := newLinuxMachine(b, "linux2")
	writeFiles(b, filepath.Join(cluttered.workspace, "untracked"), 20_000, "untracked")
	many := cluttered.newEditor().warmSave("tuck save with 20,000 untracked files already saved")
	none := newLinuxMachine(b, "linux").newEditor().warmSave("the same save with none")
	contest(b, 41, many, none)
	printWithin(b, many, none, 1.5)
}

func BenchmarkLongSession(b *testing.B) {
	old := newLinuxMachine(b, "linux2").newEditor().warmSave("tuck save, checkpoints 490 to 510")
	for range 488 {
		old.check(old.m.run(old.prepare()))
	}
	young := newLinuxMachine(b, "linux").newEditor().warmSave("checkpoints 2 to 22")
	contest(b, 21, old, young)
	printWithin(b, old, young, 1.5)
}

func BenchmarkSleep(b *testing.B) {
	m := newLinuxMachine(b, "linux")
	linux := m.newEditor()
	m.startWarm()
	sleep := linux.contender("tuck sleep, 15 changed files, Linux", func(done outcome) {
		if decode[api.Decided](b, done, 0).Decision != api.DecisionSleep {
			b.Fatalf("%v", done)
		}
	}, m.binary, "sleep", "--json")
	baseline := linux.scanBaseline()
	contest(b, 11, sleep, baseline)
	printWithin(b, sleep, baseline, 1.5)
}

func BenchmarkFirstSave(b *testing.B) {
	m := newLinuxMachine(b, "linux")
	linux := m.newEditor()
	first := &contender{name: "first tuck save, no sidecar, no state, Linux", m: m, check: m.requireSavedBy(api.ScanFull),
		prepare: func() *exec.Cmd {
			m.remove(m.state)
			m.remove(m.store)
			linux.edit()
			return m.command(m.binary, "save", "--json")
		}}
	baseline := linux.scanBaseline()
	contest(b, 11, first, baseline)
	printWithin(b, first, baseline, 3)
}

func BenchmarkNewFiles(b *testing.B) {
	saveOf := func(count int) *contender {
		c := &contender{name: fmt.Sprintf("tuck save, %d,000 new files", count/1000)}
		c.prepare = func() *exec.Cmd {
			c.m = newMachine(b)
			c.m.startWarm()
			writeFiles(b, filepath.Join(c.m.workspace, "new"), count, "new")
			c.m.sh(`sync`)
			return c.m.command(c.m.binary, "save", "--json")
		}
		c.check = func(done outcome) {
			if c.m.killSidecars(); decode[api.Saved](b, done, 0).Files != count {
				b.Fatalf("%v", done)
			}
		}
		return c
	}
	many, few := saveOf(30_000), saveOf(3000)
	contest(b, 3, many, few)
	printWithin(b, many, few, 12)
}

func BenchmarkPeers(b *testing.B) {
	m := newLinuxMachine(b, "linux")
	linux := m.newEditor()
	peers := []*contender{linux.stockGit("git add -A with a fresh index", `rm -f "$GIT_DIR/index"`)}
	installed := func(program string) bool {
		_, err := exec.LookPath(program)
		if err != nil {
			printFigure(b, "%s is not installed", program)
		}
		return err == nil
	}
	if installed("zstd") {
		peers = append(peers, linux.contender("tar --zstd", nil, "tar", "--zstd", "-cf", m.path("tree.tar.zst"), "-C", m.workspace, "."))
	}
	if installed("restic") {
		m.setenv("RESTIC_REPOSITORY", m.path("restic"))
		m.setenv("RESTIC_CACHE_DIR", m.path("restic-cache"))
		m.setenv("RESTIC_PASSWORD", "benchmark")
		m.sh(`restic -q init; restic -q backup "$W"`)
		peers = append(peers, linux.contender("restic backup, incremental", nil, "restic", "-q", "backup", m.workspace))
	}
	if installed("jj") { // it writes in the workspace, so it gets its own
		own := newLinuxMachine(b, "linux-jj")
		own.sh(`jj git init --colocate; jj status; sleep 1; jj status`)
		peers = append(peers, own.newEditor().contender("jj snapshot, no monitor, no bundle", nil, "jj", "-R", own.workspace, "util", "snapshot"))
	}
	if installed("jj") && installed("watchman") {
		own := newLinuxMachine(b, "linux-watchman")
		own.setenv("WATCHMAN_SOCK", own.path("watchman"))
		own.launch(own.command("watchman", "--foreground", "--no-save-state", "--sockname", own.path("watchman"),
			"--logfile", own.path("watchman.log"), "--pidfile", own.path("watchman.pid")))
		eventually(b, "Watchman to start", func() bool { return pathExists(own.path("watchman")) })
		own.sh(`jj git init --colocate; jj config set --repo fsmonitor.backend watchman; jj status; sleep 1; jj status
			jj debug watchman query-clock`) // a snapshot that cannot reach Watchman would scan, and succeed
		peers = append(peers, own.newEditor().contender("jj snapshot under Watchman, no bundle", nil, "jj", "-R", own.workspace, "util", "snapshot"))
	}
	save := linux.warmSave("tuck save, 15 changed files, Linux")
	contest(b, 3, append(peers, save)...)
	for _, peer := range peers {
		printFigure(b, "%-52s %.0f× faster", "against "+peer.name, peer.median()/save.median())
	}
}

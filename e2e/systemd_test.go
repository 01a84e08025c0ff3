package e2e

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/google/go-cmp/cmp"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

const agentsWork = `
	git switch -qc feature; put app/feature.go; commit 'Add the feature'
	echo stashed >>README; git stash -q
	put staged.txt; git add staged.txt; echo edited >>app/main.go
	put notes/plan.md; chmod 600 notes/plan.md; chmod g+s notes; ln -s notes/plan.md link
	put ~/.claude/projects/work/chat.jsonl '{"role": "user"}'`

// describeWork prints the agent's files, their owners and the Git state. It passes over what the agent writes as it stops.
const describeWork = `
	git status --porcelain=v2 --branch --show-stash -- . ':!last-words'; git for-each-ref
	find . ~/.claude -name .git -prune -o -not -name last-words -printf '%p %u:%g %m %l\n' | sort
	find . ~/.claude -name .git -prune -o -not -name last-words -type f -print | sort | xargs sha256sum`

func (v *vm) requireWork(want string) {
	v.t.Helper()
	requireSame(v.t, "the work", strings.Split(want, "\n"), strings.Split(v.asAgent(describeWork), "\n"))
	v.asRoot(`is "$(find /home/agent -not -user agent)" ''`)
}

func (v *vm) useOverlay() {
	v.t.Helper()
	needFUSE(v.t)
	v.write("/etc/tuck/tuck.toml", "overlay = true\n"+fleetConfig)
}

func TestSystemServiceCarriesWorkToAFreshVM(t *testing.T) {
	for _, mode := range []watchMode{withNotify, withOverlay} {
		t.Run(string(mode), func(t *testing.T) {
			f := newFleet(t)
			first, second := f.newVM(), f.newVM()
			if mode == withOverlay {
				first.useOverlay()
				second.useOverlay()
			}

			// The workspace does not exist until the agent, which starts after tuck, clones it.
			first.boot()
			first.awaitAgent()
			first.asAgent(agentsWork)
			want := first.asAgent(describeWork)
			if saved := f.snapshots(); len(saved) != 0 {
				t.Fatalf("something was saved before the shutdown: %+v", saved)
			}
			first.shutDown()

			// A slow restore shows up an agent that does not wait for it.
			f.proxy.Inject(s3test.Rule{Ops: []s3test.Op{s3test.Get}, Key: "/payloads/", Fault: s3test.Slow(8 << 10)})
			second.boot()
			second.awaitAgent()
			second.requireWork(want)
			second.asAgent(`is "$(cat last-words)" stopped; grep -qx staged.txt /tmp/agent-found`)
			prompt := second.asAgent(`cat /tmp/agent-prompt`)
			requireMentions(t, prompt, "feature", "git status")
			if told := f.awaitEvent(api.EventRestored); told.Agent != api.AgentFresh || strings.TrimSpace(told.Prompt) != prompt {
				t.Errorf("the manager was told %+v, and the agent %q", told, prompt)
			}
			if mounted := second.runAs(agentID, `findmnt --types fuse.tuck "$W"`).exit == 0; mounted != (mode == withOverlay) {
				t.Errorf("the overlay is mounted: %v", mounted)
			}
			second.asRoot(`is "$(systemctl is-system-running)" running`)
		})
	}
}

func TestSystemServiceSleepsAndWakesOnSystemdCredentials(t *testing.T) {
	f := newFleet(t)
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	credentials := append(f.credentials(), "tuck.identity:"+identity.String(), "tuck.hook-secret:a-secret-for-the-hook")
	first, second := f.newVM(), f.newVM()
	for _, v := range []*vm{first, second} {
		must(t, os.Remove(v.file("/etc/tuck/tuck.env")))
	}

	first.boot(credentials...)
	first.awaitAgent()
	first.asAgent(agentsWork + `; tuck activity busy; tuck hold -- true; tuck activity idle; tuck sleep`)
	want := first.asAgent(describeWork)
	release, err := json.Marshal(f.awaitEvent(api.EventRelease))
	must(t, err)
	first.shutDown()
	for key := range f.s3.Objects() {
		if strings.Contains(key, "/payloads/") && !strings.HasPrefix(string(f.s3.Read(key)), "age-encryption.org/") {
			t.Errorf("%s is not encrypted", key)
		}
	}

	// This image comes with a clone.
	f.host.sh(`git clone -q "$W" "$1/work"; git -C "$1/work" remote set-url origin file:///mnt/origin.git
		chown -R --reference "$1" "$1"`, second.agentsHome())
	second.boot(append(credentials, "tuck.release:"+string(release))...)
	second.awaitAgent()
	second.requireWork(want)
	second.asAgent(`is "$(cat last-words)" stopped`)
	if woken := decode[api.Briefing](t, second.runAs(agentID, `tuck prompt --json`), 0); woken.Agent != api.AgentResume {
		t.Errorf("after a sleep the agent is told %+v", woken)
	}
}

func TestSystemServiceNeverRestoresOverNewerWork(t *testing.T) {
	f := newFleet(t)
	first := f.startedVM()
	first.asAgent(agentsWork)
	// The VM that made the snapshot, and then one that restored it.
	first.asAgent(`save`)
	requireKeepsNewerWork(first)
	first.shutDown()
	requireKeepsNewerWork(f.startedVM())
}

func requireKeepsNewerWork(v *vm) {
	v.t.Helper()
	v.asAgent(`echo 'before the crash' >>README`)
	want := v.asAgent(describeWork)
	v.asRoot(`systemctl kill --signal KILL tuck.service`)
	v.await("a restart", `is "$(systemctl show --value --property NRestarts tuck.service)" 1; systemctl is-active tuck.service`)
	v.requireWork(want)

	v.asAgent(`echo 'before the power cut' >>README`)
	want = v.asAgent(describeWork)
	v.cutPower()
	v.boot()
	v.awaitAgent()
	v.requireWork(want)
	if saved := decode[api.Saved](v.t, v.runAs(agentID, `tuck save --json`), 0); saved.Side {
		v.t.Errorf("the VM lost its session in the reboot: %+v", saved)
	}
}

func TestSystemFailedRestoreNeverBuriesTheGoodSnapshot(t *testing.T) {
	f := newFleet(t)
	first := f.startedVM()
	first.asAgent(agentsWork)
	want := first.asAgent(describeWork)
	first.shutDown()
	good := f.snapshots()

	f.proxy.Inject(s3test.Rule{Ops: []s3test.Op{s3test.Get}, Key: "/payloads/", Fault: s3test.Denied})
	second := f.newVM()
	second.boot()
	if told := f.awaitEvent(api.EventRestoreFailed); told.Error == nil {
		t.Errorf("the manager was given no cause: %+v", told)
	}
	second.asRoot(`not systemctl is-active tuck.service; not test -e /tmp/agent-started`)
	requireMentions(t, second.asRoot(`journalctl --unit tuck.service --priority err --output cat`), "restore")
	second.shutDown()
	if diff := cmp.Diff(good, f.snapshots()); diff != "" {
		t.Fatalf("the session changed after a failed restore:\n%s", diff)
	}

	// Work that someone starts there all the same is kept, but to one side.
	f.host.sh(`put "$1/work/unrelated.txt"; chown -R --reference "$1" "$1"`, second.agentsHome())
	second.boot()
	second.awaitAgent()
	second.shutDown()
	all := f.snapshots()
	mainLine := slices.DeleteFunc(slices.Clone(all), func(s api.Snapshot) bool { return s.Side })
	if len(all) == len(mainLine) || !cmp.Equal(good, mainLine) {
		t.Fatalf("want %+v and a side snapshot, got %+v", good, all)
	}

	// The service keeps trying, and the agent starts once it has succeeded.
	third := f.newVM()
	third.boot()
	third.asRoot(`not test -e /tmp/agent-started`)
	f.proxy.Heal()
	third.awaitAgent()
	third.requireWork(want)
}

func TestSystemServiceRefusesTheDefaultStore(t *testing.T) {
	f := newFleet(t)
	v := f.newVM()
	v.write("/etc/tuck/tuck.env", "TUCK_SESSION=chat\n")
	v.boot()
	v.await("the refusal", `journalctl --unit tuck.service --priority err --output cat | grep store`)
	v.asRoot(`not systemctl is-active tuck.service; not test -e /tmp/agent-started; not test -e /home/agent/.local/share/tuck`)

	// Settings may arrive late.
	v.asRoot(`printf %s "$1" >/etc/tuck/tuck.env`, f.environmentFile())
	v.awaitAgent()
}

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

func TestSystemSocketStartsTheService(t *testing.T) {
	v := newFleet(t).newVM()
	v.disable("tuck.service", "agent.service")
	v.boot()
	v.asAgent(`git clone -q file:///mnt/origin.git "$W"`)
	for range 2 {
		v.asRoot(`systemctl is-active tuck.socket; not systemctl is-active tuck.service`)
		v.asAgent(`tuck status`)
		v.await("the service to be ready", `systemctl is-active tuck.service`)
		v.asRoot(`systemctl stop tuck.service`)
		if result := v.property("Result"); result != "success" {
			t.Fatalf("the service stopped with %q", result)
		}
	}
}

func TestSystemWatchdogRestartsAFrozenSidecar(t *testing.T) {
	v := newFleet(t).newVM()
	v.write("/etc/systemd/system/tuck.service.d/watchdog.conf", "[Service]\nWatchdogSec=4s\n")
	v.boot()
	v.awaitAgent()
	frozen := v.property("MainPID")
	agent := v.asRoot(`systemctl show --value --property MainPID agent.service`)
	ping := v.property("WatchdogTimestampMonotonic")
	eventually(t, "a sign of life", func() bool { return v.property("WatchdogTimestampMonotonic") != ping })
	if pid := v.property("MainPID"); pid != frozen {
		t.Fatalf("a healthy sidecar was restarted")
	}

	v.asRoot(`kill -STOP "$1"`, frozen)
	v.asAgent(`put unseen.txt`)
	eventually(t, "another sidecar", func() bool { return v.property("MainPID") != frozen && v.property("ActiveState") == "active" })

	requireMentions(t, v.asRoot(`journalctl --unit tuck.service --output cat`), "Failed with result 'watchdog'")
	v.asRoot(`is "$(systemctl show --value --property MainPID agent.service)" "$1"`, agent)
	v.shutDown()
	v.startedVM().asAgent(`test -f unseen.txt`)
}

func TestSystemServiceRunsAsTheUnitSays(t *testing.T) {
	v := newFleet(t).startedVM()
	saved := decode[api.Saved](t, v.runAs(agentID, `put new.txt; tuck save --json`), 0)

	v.asRoot(`is "$(systemd-analyze verify --man=no tuck.service tuck.socket agent.service 2>&1)" ''`)
	v.asRoot(`is "$(cut -d ' ' -f 19 "/proc/$1/stat")" 10; is "$(ionice -p "$1")" 'best-effort: prio 7'`, v.property("MainPID"))
	requireMentions(t, v.asRoot(`cat "/proc/$1/status"`, v.property("MainPID")),
		"Uid:\t4201\t4201\t4201\t4201\n", "CapEff:\t0000000000000000\n", "NoNewPrivs:\t1\n", "Seccomp:\t2\n")
	if v.property("StatusText") == "" {
		t.Errorf("the service has no status line")
	}
	// The snapshot is a field of its own, so journalctl can select by it.
	v.await("the save's log entry", `journalctl --quiet --unit tuck.service TUCK_SNAPSHOT=`+saved.ID+` | grep .`)
}

func TestSystemServiceKeepsItsSecretFromTheAgentAndItsSocketFromOthers(t *testing.T) {
	for _, source := range []string{"environment file", "system credentials", "credstore"} {
		t.Run(source, func(t *testing.T) {
			f := newFleet(t)
			v := f.newVM()
			switch source {
			case "environment file":
				v.boot()
			case "system credentials":
				v.write("/etc/tuck/tuck.env", "TUCK_ALLOW_CLEAR=true\n")
				v.boot(f.credentials()...)
			case "credstore":
				v.write("/etc/tuck/tuck.env", "TUCK_ALLOW_CLEAR=true\n")
				for _, credential := range f.credentials() {
					name, value, _ := strings.Cut(credential, ":")
					v.write("/etc/credstore/"+name, value)
				}
				must(t, os.Chmod(v.file("/etc/credstore"), 0o700))
				v.boot()
			}
			v.awaitAgent()
			// Git runs this stand-in for ssh on tuck's behalf, so it shows what a child inherits.
			v.asAgent(`
				git config core.sshCommand 'env >>/tmp/inherited; git-upload-pack /mnt/origin.git #'; git config ssh.variant simple
				git remote set-url origin localhost:origin.git
				put new.txt; save; test -s /tmp/inherited`)

			v.write("/etc/wanted", f.s3.Secret)
			const search = `grep -rlsaFf /etc/wanted --devices=skip /etc/tuck /etc/credstore /run /home /tmp /var/lib /var/log /proc/[0-9]*/{environ,cmdline} || true`
			if v.asRoot(search) == "" {
				t.Fatalf("not even root finds the secret")
			}
			if found := v.asAgent(search); found != "" {
				t.Errorf("the agent can read the secret in %s", found)
			}
			v.asAgent(`not test -r "/proc/$1/mem"`, v.property("MainPID"))

			const ask = `curl --silent --output /dev/null --write-out '%{http_code}' --unix-socket /run/tuck/tuck.sock http://tuck/v1/status || true`
			for id, want := range map[int]string{0: "200", agentID: "200", strangerID: "403"} {
				if got := v.mustRunAs(id, ask); got != want {
					t.Errorf("user %d got %s from the socket, want %s", id, got, want)
				}
			}
			if done := v.runAs(strangerID, `cd /; tuck activity busy`); done.exit != 1 || strings.Contains(v.asAgent(`tuck status --json`), `"busy"`) {
				t.Errorf("a stranger was served: %v", done)
			}
		})
	}
}

func TestSystemOverlayOutlivesARestartAndAnUpgrade(t *testing.T) {
	v := newFleet(t).newVM()
	v.useOverlay()
	v.boot()
	v.awaitAgent()
	// The writer keeps one file open throughout, and appends each line that it is sent.
	v.asAgent(`mkfifo /tmp/lines; cat <>/tmp/lines >log.txt 2>/tmp/writer-errors &`)
	v.asRoot(`
		server=$(cat /sys/fs/cgroup/system.slice/*.scope/cgroup.procs)
		is "$(cut -d ' ' -f 19 "/proc/$server/stat")" 0; ionice -p "$server" | grep ^none`)

	for _, event := range []string{"systemctl restart tuck.service", "systemctl kill --signal KILL tuck.service", "dpkg --install /root/tuck.deb"} {
		old := v.property("MainPID")
		v.asRoot(event)
		v.asAgent(`echo "$1" >/tmp/lines`, event)
		eventually(t, "another sidecar", func() bool { return v.property("MainPID") != old && v.property("ActiveState") == "active" })
	}
	v.await("the last line", `grep dpkg /home/agent/work/log.txt`)
	requireMentions(t, v.asAgent(`is "$(cat /tmp/writer-errors)" ''; tuck status`), "log.txt")
	want := v.asAgent(`is "$(wc -l <log.txt)" 3; cat log.txt`)
	v.shutDown()
	v.startedVM().asAgent(`is "$(cat log.txt)" "$1"`, want)
}

func TestSystemRemovingThePackageSavesFirst(t *testing.T) {
	f := newFleet(t)
	v := f.startedVM()
	v.asAgent(`put unsaved.txt`)
	v.asRoot(`dpkg --remove tuck; not systemctl is-active tuck.service; not test -e /run/tuck/tuck.sock`)
	v.cutPower()
	f.startedVM().asAgent(`test -f unsaved.txt`)
}

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// addWorkspace starts tuck@NAME for a user, with a store and credentials of its own. It works in /srv/NAME/work.
func (v *vm) addWorkspace(name string, user int, settings string) {
	v.t.Helper()
	dir := "/etc/tuck/" + name
	v.write(dir+"/tuck.toml", fmt.Sprintf("workspace = '/srv/%s/work'\nuser = '%d'\n%s\ncapture.interval = '0s'\nhook.url = '%s/hook'\ns3.endpoint = '%[4]s'\n",
		name, user, settings, vmEndpoint))
	v.write(dir+"/tuck.env", fmt.Sprintf("TUCK_SESSION=chat-%s\nTUCK_ALLOW_CLEAR=%t\nTUCK_STORE=s3://%s/fleet\n", name, settings == "", s3test.Bucket))
	v.write(dir+"/tuck.aws", fmt.Sprintf("[default]\naws_access_key_id = %s\naws_secret_access_key = %s\n", s3test.AccessKey, v.s3.Secret))
	v.asRoot(`chmod 600 "/etc/tuck/$1/tuck.aws"; install -d -o "$2" -g "$2" "/srv/$1"
		[ -e "/srv/$1/origin.git" ] || { cp -r /mnt/origin.git "/srv/$1/origin.git"; chown -R "$2:$2" "/srv/$1"; }`, name, fmt.Sprint(user))
}

// inWorkspace runs a script as a workspace's user, who knows only its socket.
func (v *vm) inWorkspace(name string, user int, script string) string {
	v.t.Helper()
	return v.mustRunAs(user, `export HOME=/srv/$1 TUCK_SOCKET=/run/tuck/$1/tuck.sock; cd ~/work 2>/dev/null || cd
		watched() { timeout 60 sh -c 'until tuck status; do sleep 0.1; done' >/dev/null 2>&1; }
		`+script, name)
}

func (f *fleet) sessionsTold(kind api.EventType) (sessions []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, event := range f.events {
		if event.Type == kind {
			sessions = append(sessions, event.Session)
		}
	}
	return slices.Compact(sessions)
}

func TestSystemThreeWorkspacesOnOneVM(t *testing.T) {
	f := newFleet(t)
	v := f.startedVM()
	users := map[string]int{"a": agentID, "b": strangerID, "c": unlistedID}
	v.addWorkspace("a", users["a"], "")
	v.addWorkspace("b", users["b"], "encryption.required = true")
	v.addWorkspace("c", users["c"], "")
	v.asRoot(`systemctl enable --now tuck@a tuck@c; not systemctl start tuck@b; systemctl stop tuck@b
		journalctl --sync; journalctl --unit tuck@b --output cat | grep encryption.required`)
	v.write("/etc/tuck/b/tuck.identity", newIdentity(t))
	v.asRoot(`systemctl enable --now tuck@b || { journalctl --sync; journalctl --output cat --lines 12; false; }
		is "$(systemd-analyze verify --man=no tuck@a.service tuck@a.socket 2>&1)" ''`)
	for name, user := range users {
		v.inWorkspace(name, user, `git clone -q ~/origin.git work; cd work; watched; put "work-of-$1"; save; is "$(tuck list | wc -l)" 2`)
	}
	v.inWorkspace("a", users["a"], `not tuck status --socket /run/tuck/b/tuck.sock; not ls /var/lib/tuck@b; not cat /run/credentials/tuck@a.service/tuck.aws`)
	for key := range f.s3.Objects() {
		if strings.Contains(key, "/payloads/") && strings.HasPrefix(string(f.s3.Read(key)), "age-") != strings.Contains(key, "chat-b") {
			t.Errorf("%s has the wrong encryption", key)
		}
	}

	// One is released and removed, as the manual says, while the others go on.
	const others = `systemctl show --value --property MainPID tuck.service tuck@b.service tuck@c.service`
	before := v.asRoot(others)
	v.inWorkspace("b", users["b"], `tuck activity busy`)
	v.inWorkspace("a", users["a"], `put more; tuck sleep`)
	release := f.awaitEvent(api.EventRelease)
	manual, err := os.ReadFile("../docs/workspaces.md")
	must(t, err)
	removal := regexp.MustCompile("(?s)```sh\n(TUCK_SOCKET=.*?)```").FindSubmatch(manual)[1]
	v.asRoot(`NAME=a; ` + string(removal) + `rm -r /srv/a/work; not test -e /run/tuck/a/tuck.sock`)
	v.inWorkspace("c", users["c"], `put more; save; not grep -E '"state": ?"released"' <<<"$(tuck status --json)"`)

	// It wakes under another name. In single quotes, the event keeps its backslashes.
	v.addWorkspace("a", users["a"], "")
	release.Transcript = `a "quoted" path`
	v.asRoot(`mv /etc/tuck/a /etc/tuck/d; echo "TUCK_RELEASE='$1'" >>/etc/tuck/d/tuck.env; systemctl start tuck@d`, asJSON(t, release))
	v.inWorkspace("a", users["a"], `test -f work-of-a; test -f more; tuck prompt --json --socket /run/tuck/d/tuck.sock | grep resume`)
	if after := v.asRoot(others); after != before {
		t.Errorf("the other sidecars were %q, and are %q", before, after)
	}
	if told := f.sessionsTold(api.EventRelease); !slices.Equal(told, []string{"chat-a"}) {
		t.Errorf("the manager was told to release %q", told)
	}

	v.inWorkspace("c", users["c"], `put unsaved`)
	v.asRoot(`dpkg --remove tuck; not systemctl is-active tuck@b.service tuck@c.service tuck@c.socket; is "$(find /etc/systemd -name 'tuck@*')" ''`)
	f.snapshots()
	if saved := verb[[]api.Snapshot](f.host, 0, "list", "--session", "chat-c", "--store", "s3://"+s3test.Bucket+"/fleet"); len(saved) != 3 {
		t.Errorf("want a last save after two others, got %+v", saved)
	}
}

func TestSystemTheTemplateIsConfinedAsTheServiceIs(t *testing.T) {
	t.Parallel()
	confinement := func(unit string) string {
		text, err := os.ReadFile("../packaging/" + unit)
		must(t, err)
		return regexp.MustCompile(`(?s)# A restore takes.*\[Install\]`).FindString(string(text))
	}
	if service := confinement("tuck.service"); service == "" || service != confinement("tuck@.service") {
		t.Errorf("the units differ")
	}
}

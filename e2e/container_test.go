package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// unlistedID is a user who is not in the image's /etc/passwd.
const unlistedID = 10001

// A platform is what outlives the containers of one session. They share the host's loopback, where its servers are.
type platform struct {
	t      *testing.T
	host   *machine
	image  string
	keys   *issuer
	remote *httpRemote
}

func newPlatform(t *testing.T) *platform {
	t.Helper()
	needPrograms(t, "runc")
	needImageTools(t)
	t.Parallel()
	image, err := vmImage()
	must(t, err)
	p := &platform{t: t, host: newMachine(t), image: image, keys: newIssuer(t)}
	p.remote = p.host.serveOrigin()
	return p
}

// A container runs from the image, which is read-only, with a new volume on /home.
type container struct {
	*platform
	dir     string
	user    int
	env     []string
	mounts  []ociMount
	process *sidecarProcess
}

type ociMount struct {
	Destination string   `json:"destination"`
	Type        string   `json:"type"`
	Source      string   `json:"source"`
	Options     []string `json:"options"`
}

func tmpfsOn(dir string) ociMount { return ociMount{dir, "tmpfs", "tmpfs", []string{"mode=1777"}} }

func bindOn(dir, source string) ociMount { return ociMount{dir, "bind", source, []string{"bind"}} }

// newContainer gives it a Git password of its own, which only its credential helper knows. The last one's is revoked.
func (p *platform) newContainer(user int) *container {
	p.t.Helper()
	dir, err := os.MkdirTemp(p.host.root, "container")
	must(p.t, err)
	password := filepath.Base(dir)
	p.remote.password.Store(&password)
	p.host.sh(`cd "$1"; mkdir -m 1777 volume; mkdir secrets; printf %s "$2" >secrets/token
		printf '#!/bin/sh\necho username=agent; echo password=%s\n' "$3" >secrets/git-helper; chmod 755 secrets/git-helper
		printf 'capture.interval = "0s"\n' >secrets/tuck.toml`, dir, issuerToken, password)
	return &container{platform: p, dir: dir, user: user,
		mounts: []ociMount{
			{"/proc", "proc", "proc", nil}, tmpfsOn("/dev"), tmpfsOn("/tmp"), tmpfsOn("/var/tmp"), {"/run", "tmpfs", "tmpfs", []string{"mode=755"}},
			bindOn("/home", dir+"/volume"), bindOn("/mnt", dir+"/secrets"),
		},
		env: []string{
			"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "W=/home/work", "ROOT=/home", "TUCK=tuck", "REMOTE=" + p.remote.url,
			"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=credential.helper", "GIT_CONFIG_VALUE_0=/mnt/git-helper",
			"TUCK_CONFIG=/mnt/tuck.toml", "TUCK_WORKSPACE=/home/work", "TUCK_SESSION=chat", "TUCK_ALLOW_CLEAR=true", "TUCK_STORE=s3://" + s3test.Bucket + "/fleet",
			"AWS_ENDPOINT_URL=" + p.keys.url, "AWS_CONTAINER_CREDENTIALS_FULL_URI=" + p.keys.url + "/keys",
			"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=/mnt/token",
		},
	}
}

// ociSpec takes the image, the user, the arguments, the environment and the mounts. Root has a part of the capabilities
// that engines give by default.
const ociSpec = `{"ociVersion": "1.0.2", "root": {"path": %s, "readonly": true},
	"process": {"user": {"uid": %s, "gid": %[2]s}, "args": %s, "env": %s, "cwd": "/", "noNewPrivileges": true,
		"capabilities": {"bounding": CAPS, "effective": CAPS, "permitted": CAPS}},
	"mounts": %s, "linux": {"namespaces": [{"type": "pid"}, {"type": "ipc"}, {"type": "mount"}]}}`

func asJSON[T any](t tester, value T) string {
	t.Helper()
	text, err := json.Marshal(value)
	must(t, err)
	return string(text)
}

func (c *container) runc(verb ...string) []string {
	return append([]string{"--root", c.dir + "/runc"}, append(verb, filepath.Base(c.dir))...)
}

// start runs the container's first process, and does not wait for it.
func (c *container) start(args ...string) {
	c.t.Helper()
	capabilities := "[]"
	if c.user == 0 {
		capabilities = `["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_KILL", "CAP_SETGID", "CAP_SETUID"]`
	}
	spec := fmt.Sprintf(strings.ReplaceAll(ociSpec, "CAPS", capabilities),
		asJSON(c.t, c.image), strconv.Itoa(c.user), asJSON(c.t, args), asJSON(c.t, c.env), asJSON(c.t, c.mounts))
	must(c.t, os.WriteFile(c.dir+"/config.json", []byte(spec), 0o600))
	c.t.Cleanup(c.destroy)
	c.process = c.host.launch(c.host.command("runc", c.runc("run", "--no-new-keyring", "--bundle", c.dir)...))
}

// enter starts tuck as the entry point of a script, and waits until the script has run. Its shell then stays, and
// writes once more when it is told to stop.
func (c *container) enter(script string) {
	c.t.Helper()
	c.start("tuck", "run", "--service", "--", "bash", "-c", shellPrelude+script+`
		trap 'echo stopped >>"$W/last-words"; exit 0' TERM; touch /home/started; sleep infinity & wait`)
	c.await("started")
}

func (c *container) await(name string) {
	c.t.Helper()
	eventually(c.t, name, func() bool {
		if !c.process.running() {
			c.t.Fatalf("the container ended with exit %d", c.process.wait())
		}
		return pathExists(filepath.Join(c.dir, "volume", name))
	})
}

func (c *container) exec(user int, script string, args ...string) outcome {
	c.t.Helper()
	command := append(c.runc("exec", "--user", fmt.Sprintf("%d:%[1]d", user)), "bash", "-c", shellPrelude+script, "script")
	done := c.host.run(c.host.command("runc", append(command, args...)...))
	if done.exit != 0 {
		c.t.Fatalf("%v", done)
	}
	return done
}

// beside runs a script in another container of the same Pod, which shares only the volumes and knows only the socket.
func (c *container) beside(script string) {
	c.t.Helper()
	other := *c
	other.dir += "-agent"
	must(c.t, os.Mkdir(other.dir, 0o700))
	other.mounts = slices.DeleteFunc(slices.Clone(c.mounts), func(m ociMount) bool { return m.Destination == "/mnt" })
	other.env = slices.DeleteFunc(slices.Clone(c.env), func(entry string) bool {
		return strings.HasPrefix(entry, "AWS_") || strings.HasPrefix(entry, "TUCK_") && !strings.HasPrefix(entry, "TUCK_SOCKET=")
	})
	other.start("bash", "-c", shellPrelude+script)
	other.process.requireExit(0)
}

// destroy kills every process at once, and takes the volume away.
func (c *container) destroy() {
	c.host.run(c.host.command("runc", c.runc("delete", "--force")...))
	c.process.wait()
	c.host.remove(c.dir + "/volume")
}

const describeContainer = `
	git status --porcelain=v2 --branch --show-stash; git for-each-ref refs/heads refs/stash; git worktree list
	git -C ../work-fix status --porcelain=v2 --branch
	find /home/work* -name .git -prune -o -printf '%p %U %m %l\n' | sort
	find /home/work* -name .git -prune -o -type f -print | sort | xargs sha256sum`

const containersWork = `
	git switch -qc feature; put app/feature.go; commit 'Add the feature'; echo stashed >>README; git stash -q
	put staged.txt; git add staged.txt; put notes/plan.md; ln -s notes/plan.md link
	git worktree add -q -b fix ../work-fix; cd ../work-fix; put fix.go; commit 'Start the fix'; put staged.go; git add staged.go; put draft.go`

func TestSystemAContainerSleepsIsDestroyedAndWakes(t *testing.T) {
	p := newPlatform(t)
	first := p.newContainer(unlistedID)
	first.enter(`
		not getent passwd "$(id -u)"; is "$PPID" 1; not cat /proc/1/environ; is "${AWS_CONTAINER_CREDENTIALS_FULL_URI-}" ''
		git clone -q "$REMOTE" "$W"; cd "$W"; until tuck status >/dev/null 2>&1; do sleep 0.1; done; save
		(true & sleep 0.1 &)` + containersWork)
	p.keys.outliveKeys()
	first.exec(unlistedID, `not grep -s '^State:.Z' /proc/[0-9]*/status`)
	decided := decode[api.Decided](t, first.exec(unlistedID, `tuck sleep --json`), 0)
	want := first.exec(unlistedID, describeContainer).stdout
	first.destroy()

	// This one's volume was cloned beforehand, and root starts tuck for the volume's owner.
	second := p.newContainer(0)
	second.env = append(second.env, "TUCK_RELEASE="+asJSON(t, decided.Release))
	p.host.sh(`git clone -q "$ORIGIN" "$1"; git -C "$1" remote set-url origin "$2"; chown -R "$3:$3" "$1"`,
		second.dir+"/volume/work", p.remote.url, strconv.Itoa(unlistedID))
	second.enter(`is "$(id -u)" ` + strconv.Itoa(unlistedID) + `; tuck prompt --json >/home/prompt`)
	requireSame(t, "the work", strings.Split(want, "\n"), strings.Split(second.exec(unlistedID, describeContainer).stdout, "\n"))
	if woken := decode[api.Briefing](t, second.exec(unlistedID, `cat /home/prompt`), 0); woken.Agent != api.AgentResume {
		t.Errorf("after a sleep the agent is told %+v", woken)
	}
	p.keys.outliveKeys()
	if exit := second.process.stop(); exit != 0 {
		t.Fatalf("the container stopped with exit %d", exit)
	}
	second.destroy()

	// Here tuck is a sidecar container's only program, and the workspace is the top of a volume that root owns.
	third := p.newContainer(unlistedID)
	p.host.sh(`mkdir -m 2777 "$1/volume/work" "$1/disk"; mkdir -m 700 "$1/disk/lost+found"`, third.dir)
	third.mounts = append(third.mounts, bindOn("/home/work", third.dir+"/disk"))
	third.env = append(third.env, "TUCK_SOCKET=/home/tuck.sock")
	third.start("tuck", "run", "--service")
	eventually(t, "the restore", func() bool {
		return !third.process.running() || strings.Contains(third.process.log(), "msg=watching")
	})
	third.beside(`is "$(cat last-words)" stopped; test -f staged.txt; put more
		tuck diff | grep more; save; tuck list | grep complete; is "$(tuck diff | grep -c more)" 0`)
	if exit := third.process.stop(); exit != 0 {
		t.Fatalf("the sidecar stopped with exit %d", exit)
	}
}

// The shell's script has the shape that the Dev Container CLI gives it: the Features' entry points, and then the command.
func TestSystemTheDevContainerFeature(t *testing.T) {
	p := newPlatform(t)
	built, err := builtPackages()
	must(t, err)
	dir := filepath.Join(filepath.Dir(built.binary), "devcontainer", "tuck")
	var feature struct {
		Entrypoint, PostStartCommand string
		ContainerEnv                 map[string]string
	}
	text, err := os.ReadFile(dir + "/devcontainer-feature.json")
	must(t, err)
	must(t, json.Unmarshal(text, &feature))

	for _, check := range []string{`put notes`, `test -f notes`} {
		c := p.newContainer(0)
		c.mounts = append(c.mounts, bindOn("/opt", dir), tmpfsOn("/usr/local"), tmpfsOn("/var/lib"))
		for name, value := range feature.ContainerEnv {
			c.env = append(c.env, name+"="+value)
		}
		c.start("sh", "-ec", `/opt/install.sh; git clone -q "$REMOTE" "$W"; chown -R 10001:10001 "$W"; touch /home/built
			trap 'exit 0' TERM
			`+feature.Entrypoint+`
			exec "$@"; sleep infinity`, "-")
		c.await("built")
		c.exec(unlistedID, feature.PostStartCommand+"; "+check)
		c.process.stop()
		c.destroy()
	}
}

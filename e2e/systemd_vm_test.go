package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

const (
	agentID    = 4201
	strangerID = 4202
)

// A vm is a container that boots systemd from the image. Its disk lasts from one boot to the next.
type vm struct {
	*fleet
	// dir holds the layers of the root file system, and "home", which is mounted on /home.
	dir string

	nspawn *sidecarProcess
	// init is systemd's pid on the host, or 0 while the VM is off.
	init    int
	cgroups []string
}

// newVM returns a VM that has the fleet's settings in its files, and has never booted.
func (f *fleet) newVM() *vm {
	f.t.Helper()
	dir, err := os.MkdirTemp(f.host.root, "vm")
	must(f.t, err)
	v := &vm{fleet: f, dir: dir}
	f.host.sh(`cd "$1"; mkdir -p upper scratch root home/agent; chown "$2:$2" home/agent`, dir, strconv.Itoa(agentID))
	layers := fmt.Sprintf("lowerdir=%s,upperdir=%[2]s/upper,workdir=%[2]s/scratch", f.image, dir)
	if err := syscall.Mount("overlay", v.file("/"), "overlay", 0, layers); err != nil {
		skipOrFail(f.t, "needs to mount an overlayfs: %v", err)
	}
	f.t.Cleanup(func() {
		v.cutPower()
		if f.t.Failed() {
			journal := f.host.run(f.host.command("journalctl", "--lines=40", "--unit=tuck.*", "--unit=agent.service", "--unit=*.scope",
				"--directory", v.file("/var/log/journal")))
			f.t.Logf("the journal of %s ends:\n%s", filepath.Base(dir), journal.stdout)
		}
		_ = syscall.Unmount(v.file("/"), syscall.MNT_DETACH)
	})
	v.write("/etc/tuck/tuck.toml", fleetConfig)
	v.write("/etc/tuck/tuck.env", f.environmentFile())
	must(f.t, os.Chmod(v.file("/etc/tuck/tuck.env"), 0o600))
	return v
}

// file returns where the host finds a path on the VM's root file system.
func (v *vm) file(path string) string { return filepath.Join(v.dir, "root", path) }

// agentsHome returns where the host finds /home/agent.
func (v *vm) agentsHome() string { return filepath.Join(v.dir, "home", "agent") }

func (v *vm) write(path, text string) {
	v.t.Helper()
	must(v.t, os.MkdirAll(filepath.Dir(v.file(path)), 0o755))
	must(v.t, os.WriteFile(v.file(path), []byte(text), 0o644))
}

// disable takes units out of the next boot.
func (v *vm) disable(units ...string) {
	v.t.Helper()
	for _, unit := range units {
		must(v.t, os.Remove(v.file("/etc/systemd/system/multi-user.target.wants/"+unit)))
	}
}

// boot returns once systemd has started every unit or seen it fail. Credentials are given as NAME:VALUE.
func (v *vm) boot(credentials ...string) {
	v.t.Helper()
	args := []string{"--quiet", "--directory", v.file("/"), "--machine", filepath.Base(v.dir), "--register=no", "--keep-unit",
		"--private-network", "--link-journal=no", "--resolv-conf=off", "--console=pipe",
		"--bind", v.dir + "/home:/home", "--bind", v.host.path("outside") + ":/mnt"}
	devices, _ := filepath.Glob("/dev/loop*")
	for _, device := range append(devices, "/dev/fuse") {
		if pathExists(device) {
			args = append(args, "--bind="+device)
		}
	}
	for _, credential := range credentials {
		name, value, _ := strings.Cut(credential, ":")
		must(v.t, os.WriteFile(filepath.Join(v.dir, name), []byte(value), 0o600))
		args = append(args, "--load-credential", name+":"+filepath.Join(v.dir, name))
	}
	// A host whose PID 1 is not systemd gives nspawn neither a cgroup nor a /run of its own.
	const isolate = `
		for cgroup in $CGROUPS; do echo $$ >"$cgroup/cgroup.procs"; done
		mount -t tmpfs tmpfs /run
		exec systemd-nspawn "$@" --boot systemd.unit=multi-user.target systemd.mask=console-getty.service`
	v.makeCgroups()
	cmd := v.host.command("unshare", append([]string{"--mount", "sh", "-ec", isolate, "boot"}, args...)...)
	cmd.Env = append(cmd.Env, "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1", "CGROUPS="+strings.Join(v.cgroups, " "))
	v.nspawn = v.host.launch(cmd)

	eventually(v.t, "systemd to start", func() bool {
		if !v.nspawn.running() {
			skipOrFail(v.t, "needs to boot a container: %s", v.nspawn.log())
		}
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", v.nspawn.pid()))
		for child := range strings.FieldsSeq(string(children)) {
			if pathExists("/proc/" + child + "/root/run/systemd/private") {
				v.init, _ = strconv.Atoi(child)
			}
		}
		return v.init != 0
	})
	v.await("the boot to end", `case $(systemctl is-system-running || true) in running | degraded) ;; *) exit 1 ;; esac`)
}

func (v *vm) makeCgroups() {
	for _, hierarchy := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd"} {
		if pathExists(hierarchy + "/cgroup.procs") {
			cgroup, err := os.MkdirTemp(hierarchy, "tuck-e2e")
			if err != nil {
				skipOrFail(v.t, "needs to make a cgroup: %v", err)
			}
			v.cgroups = append(v.cgroups, cgroup)
			must(v.t, os.Chmod(cgroup, 0o755))
		}
	}
}

// shutDown stops every unit in order, as a manager that stops the VM would have it do.
func (v *vm) shutDown() {
	v.t.Helper()
	if exit := v.nspawn.stop(); exit != 0 {
		v.t.Fatalf("the shutdown ended with exit %d", exit)
	}
	v.cutPower()
}

// cutPower ends every process at once.
func (v *vm) cutPower() {
	if v.nspawn != nil && v.nspawn.running() {
		if v.init == 0 {
			v.nspawn.kill()
		} else {
			_ = syscall.Kill(v.init, syscall.SIGKILL)
			v.nspawn.wait()
		}
	}
	var dirs []string
	for _, cgroup := range v.cgroups {
		_ = filepath.WalkDir(cgroup, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	for _, dir := range slices.Backward(dirs) {
		_ = os.Remove(dir)
	}
	v.init, v.cgroups = 0, nil
}

// runAs runs a script in the VM, with none of the service's variables. It starts in the workspace, if there is one.
func (v *vm) runAs(id int, script string, args ...string) outcome {
	v.t.Helper()
	home := map[int]string{0: "/root", agentID: "/home/agent", strangerID: "/"}[id]
	return v.host.run(v.host.command("nsenter", append([]string{"--all", "--target", strconv.Itoa(v.init),
		"setpriv", "--reuid", strconv.Itoa(id), "--regid", strconv.Itoa(id), "--clear-groups",
		"env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + home, "TUCK=tuck", "W=/home/agent/work", "ROOT=/",
		"bash", "-c", shellPrelude + script, "script"}, args...)...))
}

func (v *vm) mustRunAs(id int, script string, args ...string) string {
	v.t.Helper()
	done := v.runAs(id, script, args...)
	if done.exit != 0 {
		v.t.Fatalf("exit %d from %s\n%s\n%s", done.exit, script, done.stdout, done.stderr)
	}
	return strings.TrimRight(done.stdout, "\n")
}

func (v *vm) asRoot(script string, args ...string) string {
	v.t.Helper()
	return v.mustRunAs(0, "cd /\n"+script, args...)
}

func (v *vm) asAgent(script string, args ...string) string {
	v.t.Helper()
	return v.mustRunAs(agentID, script, args...)
}

// await runs a script as root until it succeeds.
func (v *vm) await(what, script string) {
	v.t.Helper()
	eventually(v.t, what, func() bool { return v.runAs(0, "cd /\n"+script).exit == 0 })
}

// awaitAgent waits until the agent has a workspace, and the sidecar is watching it.
func (v *vm) awaitAgent() {
	v.t.Helper()
	v.await("the agent to start", `test -e /tmp/agent-started`)
	eventually(v.t, "the sidecar to watch", func() bool { return v.runAs(agentID, `tuck status`).exit == 0 })
}

// property returns a property of tuck.service.
func (v *vm) property(name string) string {
	v.t.Helper()
	return v.asRoot(`systemctl show --value --property "$1" tuck.service`, name)
}

func needSystemdBoot(t *testing.T) {
	t.Helper()
	needRoot(t)
	needPrograms(t, "systemd-nspawn", "journalctl", "unshare", "nsenter")
}

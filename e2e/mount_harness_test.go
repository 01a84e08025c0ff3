package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

const mountWarm = "[warm]\nmount = true\ncaches = true\n"

func needMounts(t tester) {
	t.Helper()
	needFUSE(t)
	if kinds, _ := os.ReadFile("/proc/filesystems"); !bytes.Contains(kinds, []byte("erofs")) || !pathExists("/dev/loop-control") {
		skipOrFail(t, "needs EROFS and loop devices")
	}
}

func isMounted(workspace string) bool {
	mounts, _ := mountinfo.GetMounts(mountinfo.SingleEntryFilter(workspace))
	return len(mounts) > 0 && strings.HasPrefix(mounts[0].Source, "tuck:")
}

// mountProcesses returns the machine's processes with a name, which is tuck-mount or tuck-fill.
func (m *machine) mountProcesses(name string) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		line, _ := os.ReadFile("/proc/" + e.Name() + "/cmdline")
		if pid, _ := strconv.Atoi(e.Name()); bytes.HasSuffix(line, []byte(name+"\x00")) {
			if env, _ := os.ReadFile("/proc/" + e.Name() + "/environ"); bytes.Contains(append([]byte{0}, env...), []byte("\x00ROOT="+m.root+"\x00")) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

func (m *machine) killMountProcesses(names ...string) {
	for _, name := range names {
		for _, pid := range m.mountProcesses(name) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
			eventually(m.t, name+" to die", func() bool { return !slices.Contains(m.mountProcesses(name), pid) })
		}
	}
}

// cutPower ends every process and every mount of tuck's, as a reboot does, and leaves the disk.
func (m *machine) cutPower() {
	m.killSidecars()
	mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(m.root))
	mounts = slices.DeleteFunc(mounts, func(i *mountinfo.Info) bool {
		return !strings.HasPrefix(i.Source, "tuck:") && !strings.Contains(i.Mountpoint, ".tuck-mount/")
	})
	if len(mounts) > 0 {
		m.killMountProcesses("tuck-mount", "tuck-fill")
	}
	for _, mount := range slices.Backward(mounts) {
		_ = syscall.Unmount(mount.Mountpoint, syscall.MNT_DETACH)
	}
}

func (m *machine) awaitFill() {
	m.t.Helper()
	eventually(m.t, "the mount's processes to end", func() bool {
		return len(m.mountProcesses("tuck-mount"))+len(m.mountProcesses("tuck-fill")) == 0
	})
}

// wakesMounted loses the VM, and restores it as a mount.
func (m *machine) wakesMounted(args ...string) api.Woken {
	m.t.Helper()
	m.destroy()
	woken := verb[api.Woken](m, 0, append([]string{"restore"}, args...)...)
	if !woken.Mounted || !isMounted(m.workspace) {
		m.t.Fatalf("it was not mounted: %q", woken.Warnings)
	}
	return woken
}

func (m *machine) awaitMountState(want api.MountState) (status api.MountStatus) {
	m.t.Helper()
	eventually(m.t, "the mount to be "+string(want), func() bool {
		status = *verb[api.Status](m, 0, "status").Mount
		return status.State == want
	})
	return status
}

// seedLarge pushes files that take several pieces of each kind, of which a wake needs none.
const seedLarge = `
	for n in 1 2 3 4 5 6; do noise assets/$n.bin 1500K; done; put assets/.gitignore '*.tmp'; ln -s 1.bin assets/first
	put tools/run.sh 'echo ran'; chmod +x tools/run.sh; commit Assets; git push -q
	for n in 1 2 3; do noise node_modules/large/$n.bin 2500K; done; put node_modules/.package-lock.json`

// mountWorld is a VM whose shared store is a bucket, and the job that has published to it.
type mountWorld struct {
	vm, ci *machine
	s3     *s3World
	// want describes the workspace that was saved, and packages its node_modules.
	want     description
	packages string
}

func newMountWorld(t *testing.T) *mountWorld {
	t.Helper()
	needMounts(t)
	vm := newWarmMachine(t)
	vm.configure(mountWarm)
	vm.sh(seedLarge)
	directory := vm.store
	w := &mountWorld{vm: vm, s3: vm.useS3()}
	vm.setStore(directory)
	vm.sh(`git remote set-url origin "file://$ORIGIN"`)
	vm.setenv("TUCK_WARM_STORE", "s3://"+s3test.Bucket+"/warm")
	w.ci = vm.another()
	w.ci.sh(`reclone; cp -a "$1/node_modules" .`, vm.workspace)
	w.ci.publishes("node_modules")
	vm.saveEdit(`put notes.txt; commit Unpushed; put README edited; put app/new.go`)
	w.want, w.packages = vm.describe("./node_modules"), vm.sh(sumPackages)
	return w
}

const sumPackages = `find node_modules -type f -exec sha256sum {} + | sort`

func (w *mountWorld) requireWhole() {
	w.vm.t.Helper()
	requireSame(w.vm.t, "the workspace", w.want, w.vm.describe("./node_modules"))
	w.vm.sh(`git fsck --full --no-dangling; is "$(eval "$2")" "$1"`, w.packages, sumPackages)
}

// keys returns those of the data's pieces that are hot, or are not. Kind is "history", "checkout" or "caches".
func (w *mountWorld) keys(kind string, hot bool) (keys []string) {
	type archive struct {
		Data []struct {
			Name string
			Hot  bool
		}
	}
	var index struct {
		Body struct {
			History, Caches []archive
			Checkout        archive
		}
	}
	for key := range w.s3.Objects() {
		if !strings.HasSuffix(key, "/index") {
			continue
		}
		must(w.vm.t, json.Unmarshal(w.s3.Read(key), &index))
		for _, a := range map[string][]archive{"history": index.Body.History, "caches": index.Body.Caches, "checkout": {index.Body.Checkout}}[kind] {
			for _, piece := range a.Data {
				if piece.Hot == hot {
					keys = append(keys, filepath.Dir(key)+"/pieces/"+piece.Name)
				}
			}
		}
	}
	if len(keys) == 0 {
		panic(fmt.Sprintf("no piece of the %s has hot = %v", kind, hot))
	}
	return keys
}

// holdLarge keeps back the pieces that hold nothing but large files.
func (w *mountWorld) holdLarge() (release func()) {
	hold, release := s3test.Hold()
	w.strikeLarge(hold)
	w.vm.t.Cleanup(release)
	return release
}

func (w *mountWorld) strikeLarge(fault s3test.Fault) {
	for _, kind := range []string{"history", "checkout", "caches"} {
		keys := w.keys(kind, false)
		for _, key := range keys[1 : len(keys)-1] {
			w.s3.strike(fault, key, s3test.Get)
		}
	}
}

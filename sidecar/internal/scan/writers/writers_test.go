package writers

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tempDir(t testing.TB) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	return dir
}

func open(t testing.TB, path string, flag int) *os.File {
	must(t, os.WriteFile(path, []byte("data"), 0o644))
	f, err := os.OpenFile(path, flag, 0)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

// mapFile leaves a mapping and no descriptor.
func mapFile(t testing.TB, path string, protection, flags int) []byte {
	f := open(t, path, os.O_RDWR)
	data, err := unix.Mmap(int(f.Fd()), 0, 4, protection, flags)
	must(t, errors.Join(err, f.Close()))
	t.Cleanup(func() { must(t, unix.Munmap(data)) })
	return data
}

// want takes entries of the form "open NAME" and "mapped NAME".
func want(t *testing.T, finder *Finder, root string, entries ...string) {
	t.Helper()
	files, err := finder.Find(root)
	must(t, err)
	var got []string
	for _, file := range files {
		var st unix.Stat_t
		if must(t, unix.Lstat(file.Path, &st)); st.Dev != file.Device || st.Ino != file.Inode {
			t.Errorf("%+v is on device %d with inode %d", file, st.Dev, st.Ino)
		}
		kind := "open "
		if file.Mapped {
			kind = "mapped "
		}
		got = append(got, kind+strings.TrimPrefix(file.Path, root+"/"))
	}
	if !slices.Equal(got, entries) {
		t.Errorf("found %q, want %q", got, entries)
	}
}

// shell starts a shell, and returns a function that has it run one line.
func shell(t *testing.T, dir string, launcher ...string) func(line string) {
	argv := slices.Concat(launcher, []string{"sh", "-e"})
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, errors.Join(err, cmd.Start()))
	t.Cleanup(func() { must(t, errors.Join(in.Close(), cmd.Wait())) })
	replies := bufio.NewReader(out)
	return func(line string) {
		t.Helper()
		_, err := in.Write([]byte(line + "; echo\n"))
		must(t, err)
		_, err = replies.ReadString('\n')
		must(t, err)
		time.Sleep(20 * time.Millisecond) // until it waits for the next line
	}
}

func TestMappedFilesAreToldFromOpenOnes(t *testing.T) {
	const readWrite = unix.PROT_READ | unix.PROT_WRITE
	root := filepath.Join(tempDir(t), "root")
	must(t, os.Mkdir(root, 0o755))
	open(t, root+"-beside", os.O_WRONLY)
	open(t, root+"/appended", os.O_WRONLY|os.O_APPEND)
	open(t, root+"/both", os.O_RDWR)
	mapFile(t, root+"/both", readWrite, unix.MAP_SHARED)
	open(t, root+"/read", os.O_RDONLY)
	mapFile(t, root+"/private", readWrite, unix.MAP_PRIVATE)
	mapFile(t, root+"/read-only", unix.PROT_READ, unix.MAP_SHARED)
	for _, name := range []string{"odd \n\xff ", `odd\012`, "odd" + deleted, "replaced"} {
		mapFile(t, root+"/"+name, readWrite, unix.MAP_SHARED)
	}
	must(t, errors.Join(os.Remove(root+"/replaced"), os.WriteFile(root+"/replaced", nil, 0o644)))
	want(t, new(Finder), root, "open appended", "mapped both", "mapped odd \n\xff ", "mapped odd"+deleted, `mapped odd\012`)
}

func TestAnotherProcessIsFollowedWhetherOrNotItRuns(t *testing.T) {
	dir := tempDir(t)
	root := dir + "/root"
	must(t, os.Mkdir(root, 0o755))
	run, finder := shell(t, dir), new(Finder)
	run("exec 3>outside")
	want(t, finder, root)
	must(t, os.Rename(dir+"/outside", root+"/inside"))
	want(t, finder, root, "open inside")
	run("exec 4>>root/log")
	want(t, finder, root, "open inside", "open log")
	run("exec 3>&- 4<root/log")
	want(t, finder, root)
}

func TestAWriterInAContainerIsFoundUnderOurPath(t *testing.T) {
	launcher := []string{"unshare", "--map-root-user", "--mount"}
	if out, err := exec.Command(launcher[0], append(launcher[1:], "true")...).CombinedOutput(); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatalf("no mount namespace: %v: %s", err, out)
		}
		t.Skipf("no mount namespace: %v: %s", err, out)
	}
	dir := tempDir(t)
	root := dir + "/root"
	must(t, errors.Join(os.MkdirAll(root+"/data", 0o755), os.Mkdir(dir+"/volume", 0o755), os.WriteFile(root+"/namesake", nil, 0o644)))
	run := shell(t, dir, launcher...)
	run("mount --bind root/data volume; mount -t tmpfs none root; exec 3>volume/log 4>root/namesake")
	want(t, new(Finder), root, "open data/log")
}

func TestAStoreAfterExposeMovesTheStatus(t *testing.T) {
	// The usual temporary directory may be in memory.
	disk, err := os.MkdirTemp("/var/tmp", "tuck")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(disk)) })
	var fs unix.Statfs_t
	if must(t, unix.Statfs(disk, &fs)); fs.Type == unix.TMPFS_MAGIC {
		t.Skip("/var/tmp is not on a disk")
	}
	t.Run("disk", func(t *testing.T) { requireExposed(t, disk+"/mapped") })
	t.Run("overlayfs", func(t *testing.T) {
		for _, name := range []string{"lower", "upper", "work", "merged"} {
			must(t, os.Mkdir(filepath.Join(disk, name), 0o755))
		}
		if err := unix.Mount("overlay", disk+"/merged", "overlay", 0, fmt.Sprintf("lowerdir=%s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work", disk)); err != nil {
			if os.Getenv("CI") == "true" {
				t.Fatal(err)
			}
			t.Skipf("needs to mount overlayfs: %v", err)
		}
		t.Cleanup(func() { must(t, unix.Unmount(disk+"/merged", unix.MNT_DETACH)) })
		requireExposed(t, disk+"/merged/mapped")
	})
}

func requireExposed(t *testing.T, path string) {
	t.Helper()
	data := mapFile(t, path, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	data[0] = 1
	f, err := os.Open(path)
	must(t, err)
	defer f.Close()
	var before, after unix.Stat_t
	must(t, errors.Join(Expose(f), unix.Stat(path, &before)))
	time.Sleep(20 * time.Millisecond)
	data[1] = 1
	if must(t, unix.Stat(path, &after)); after.Ctim == before.Ctim {
		t.Error("the second store left no trace")
	}
}

func BenchmarkFind(b *testing.B) {
	root := tempDir(b)
	open(b, root+"/log", os.O_WRONLY)
	b.Run("first", func(b *testing.B) {
		for b.Loop() {
			_, err := new(Finder).Find(root)
			must(b, err)
		}
	})
	b.Run("again", func(b *testing.B) {
		var finder Finder
		for b.Loop() {
			_, err := finder.Find(root)
			must(b, err)
		}
	})
}

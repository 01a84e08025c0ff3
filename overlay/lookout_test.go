package overlay

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestEveryEarlierWayInMeansDoubtUntilItIsGone(t *testing.T) {
	for name, enter := range map[string]func(*rig) (leave func() error){
		"entered": func(r *rig) func() error {
			shell := exec.Command("cat")
			shell.Dir = r.path("dir")
			input, err := shell.StdinPipe()
			must(r.t, errors.Join(err, shell.Start()))
			return func() error { return errors.Join(input.Close(), shell.Wait()) }
		},
		"opened a file":      func(r *rig) func() error { return r.open("dir/file", os.O_WRONLY).Close },
		"opened a directory": func(r *rig) func() error { return r.open("dir", os.O_RDONLY).Close },
		"mapped": func(r *rig) func() error {
			file := r.open("dir/file", os.O_RDWR)
			mapped, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
			must(r.t, errors.Join(err, file.Close()))
			return func() error { return unix.Munmap(mapped) }
		},
		"sees": func(r *rig) func() error {
			volume := filepath.Join(r.scratch, "volume")
			r.attach(r.path("dir"), volume, "", unix.MS_BIND, "")
			return func() error { return unix.Unmount(volume, unix.MNT_DETACH) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, true)
			r.write("dir/file", "text")
			leave := enter(r)
			r.mount()
			for range 2 {
				if verb, _, _ := strings.Cut(name, " "); !r.take().doubt || !strings.Contains(r.feed.Blind(), verb) {
					t.Errorf("no doubt, or the wrong reason: %q", r.feed.Blind())
				}
			}
			unasked := r.subscribe(time.Millisecond)
			eventually(t, "doubt with no barrier", func() bool { return unasked.pending().doubt })

			must(t, leave())
			if !r.take().doubt {
				t.Error("no doubt about what it did last")
			}
			// A child of the test may hold a copy of the descriptor between its fork and its exec.
			eventually(t, "sight to return", func() bool { return !r.take().doubt })
			if r.take().want(t); r.feed.Blind() != "" {
				t.Errorf("still blind: %s", r.feed.Blind())
			}
		})
	}
}

func TestAnEarlierReaderIsNoCauseForDoubt(t *testing.T) {
	r := newRig(t, true)
	r.write("file", "")
	r.open("file", os.O_RDONLY)
	r.mount().take().want(t)
}

func TestALaterMountInsideIsNamed(t *testing.T) {
	r := newRig(t, true).mount()
	r.attach("tmpfs", r.path("inner"), "tmpfs", 0, "")
	for range 2 {
		if !r.take().doubt || !strings.Contains(r.feed.Blind(), "inner") {
			t.Errorf("no doubt, or the wrong reason: %q", r.feed.Blind())
		}
		if hidden := r.feed.Hidden(); len(hidden) != 1 || hidden[0] != r.path("inner") {
			t.Errorf("the hidden mounts are %q", hidden)
		}
	}
	must(t, unix.Unmount(r.path("inner"), unix.MNT_DETACH))
	r.take()
	r.take().want(t)
}

func TestChangesMadeBeneathShowAtOnce(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		r.write("dir/file", "one")
		beneath, err := os.OpenRoot(r.dir)
		must(t, err)
		defer beneath.Close()
		r.mount().wantText(r.path("dir/file"), "one")
		wantError(t, "an absent file", unix.Access(r.path("dir/new"), 0), unix.ENOENT)
		_, err = os.ReadDir(r.path("dir"))
		must(t, err)

		must(t, errors.Join(beneath.WriteFile("dir/file", []byte("two"), 0), beneath.WriteFile("dir/new", []byte("new"), 0o644)))
		r.wantText(r.path("dir/file"), "two")
		r.wantText(r.path("dir/new"), "new")
		if entries, err := os.ReadDir(r.path("dir")); len(entries) != 2 {
			t.Errorf("listed %v, %v", entries, err)
		}

		log := r.open("dir/file", os.O_WRONLY|os.O_APPEND)
		must(t, errors.Join(beneath.WriteFile("dir/file", []byte("longer"), 0), beneath.Rename("dir", "moved")))
		_, err = log.WriteString(" still")
		must(t, errors.Join(err, beneath.Close()))
		r.wantText(filepath.Join(r.backing, "moved/file"), "longer still")

		// The overlay has never heard of the open file's new name.
		eventually(t, "sight to return", func() bool { return !r.take().doubt })
		_, err = log.WriteString(" more")
		if must(t, err); !r.take().covers("moved/file") {
			t.Error("a write to a file that was moved beneath the overlay went unreported")
		}
	})
}

func TestAWriteByAHardLinkOutsideShowsAtOnce(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		outside := filepath.Join(r.scratch, "outside")
		r.write("file", "one")
		must(t, os.Link(r.path("file"), outside))
		r.mount().wantText(r.path("file"), "one")
		must(t, os.WriteFile(outside, []byte("longer"), 0))
		if size := r.stat("file").Size; size != 6 {
			t.Errorf("the size is %d", size)
		}
		r.wantText(r.path("file"), "longer")
	})
}

// The server is root, and the directory's users can change what is beneath it.
func TestTheServerFollowsNoLinkPutBeneathIt(t *testing.T) {
	r := newRig(t, true)
	outside := filepath.Join(r.scratch, "outside")
	must(t, errors.Join(os.Mkdir(outside, 0o755), os.WriteFile(outside+"/file", []byte("outside"), 0o644)))
	r.write("dir/file", "inside")
	r.mount().wantText(r.path("dir/file"), "inside")
	dir, err := os.OpenRoot(r.path("dir"))
	must(t, err)
	defer dir.Close()
	must(t, errors.Join(os.Rename(r.backing+"/dir", r.backing+"/old"), os.Symlink(outside, r.backing+"/dir")))

	r.write("elsewhere", "") // the server holds on to the directory that it used last
	wantError(t, "a write", dir.WriteFile("file", nil, 0o644), unix.ESTALE)
	wantError(t, "a new file", dir.WriteFile("new", nil, 0o644), unix.ESTALE)
	r.wantText(outside+"/file", "outside")
	wantError(t, "the new file outside", unix.Access(outside+"/new", 0), unix.ENOENT)
}

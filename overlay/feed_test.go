package overlay

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestEachChangeMarksItsPathsAndNoOthers(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		r.write("dir/file", "text")
		r.mount().take().want(t)
		at := r.path
		for _, step := range []struct {
			name  string
			do    func() error
			marks []string
		}{
			{"read", func() error { r.wantText(at("dir/file"), "text"); _, err := os.ReadDir(at("dir")); return err }, nil},
			{"write", func() error { return os.WriteFile(at("dir/file"), []byte("new"), 0) }, []string{"dir/file"}},
			{"create", func() error { return os.WriteFile(at("\xff"), nil, 0o644) }, []string{"\xff"}},
			{"truncate", func() error { return os.Truncate(at("dir/file"), 1) }, []string{"dir/file"}},
			{"chmod", func() error { return os.Chmod(at("dir"), 0o700) }, []string{"dir"}},
			{"setxattr", func() error { return unix.Setxattr(at("dir/file"), "user.a", nil, 0) }, []string{"dir/file"}},
			{"mkdir", func() error { return os.Mkdir(at("empty"), 0o755) }, []string{"empty/"}},
			{"rmdir", func() error { return unix.Rmdir(at("empty")) }, []string{"empty/"}},
			{"symlink", func() error { return os.Symlink("dir", at("link")) }, []string{"link"}},
			{"rename a file", func() error { return os.Rename(at("link"), at("\xff")) }, []string{"link", "\xff"}},
			{"rename a directory", func() error { return os.Rename(at("dir"), at("moved")) }, []string{"dir/", "moved/"}},
			{"link", func() error { return os.Link(at("moved/file"), at("twin")) }, []string{"twin"}},
			{"write by one link", func() error { return os.WriteFile(at("twin"), nil, 0) }, []string{"twin", "moved/file"}},
			{"exchange", func() error { return unix.Renameat2(0, at("twin"), 0, at("moved"), unix.RENAME_EXCHANGE) }, []string{"twin/", "moved/"}},
			{"unlink", func() error { return unix.Unlink(at("moved")) }, []string{"moved"}},
			{"write by the last link", func() error { return os.WriteFile(at("twin/file"), nil, 0) }, []string{"twin/file"}},
		} {
			must(t, step.do())
			t.Run(step.name, func(t *testing.T) { r.drain().want(t, step.marks...) })
		}
	})
}

func TestAWriteToAFileWithAnUnknownLinkIsDoubted(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		r.write("file", "old")
		must(t, os.Link(r.path("file"), r.path("twin")))
		r.mount().write("file", "new")
		if !r.drain().doubt {
			t.Error("no doubt, though twin changed and was never looked up")
		}
		r.stat("twin")
		r.write("file", "newer")
		r.drain().want(t, "file", "twin")
	})
}

func (r *rig) wantWriters(names ...string) {
	r.t.Helper()
	for i, name := range names {
		names[i] = r.path(name)
	}
	if got := r.feed.Writers(); !slices.Equal(got, names) {
		r.t.Errorf("the writers are %q, want %q", got, names)
	}
}

func (r *rig) wantMapped(paths ...string) {
	r.t.Helper()
	if got := r.feed.Mapped(); !slices.Equal(got, paths) {
		r.t.Errorf("the mapped files are %q, want %q", got, paths)
	}
}

func TestTheEndOfAMappingIsMarkedThoughTheFileStaysOpen(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		r.write("db", "....")
		file := r.mount().open("db", os.O_RDWR)
		mapped, err := unix.Mmap(int(file.Fd()), 0, 4, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		must(t, err)
		mapped[0] = 'x'
		r.take()
		mapped[1] = 'x'
		must(t, unix.Munmap(mapped))
		r.take().want(t, "db")
		r.wantMapped()
	})
}

func TestAnOpenFileIsListedUntilItsLastWriterGoes(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		r.write("logs/out", "")
		r.mount().open("logs/out", os.O_RDONLY)
		first, second := r.open("logs/out", os.O_WRONLY), r.open("logs/out", os.O_WRONLY|os.O_APPEND)
		r.take().want(t, "logs/out")
		r.take().want(t) // an idle writer is no activity
		r.wantWriters("logs/out")

		must(t, errors.Join(first.Close(), os.Rename(r.path("logs"), r.path("old"))))
		r.take()
		r.wantWriters("old/out")
		_, err := second.WriteString("more")
		must(t, err)
		eventually(t, "a mark with no barrier", func() bool { return r.pending().marks["old/out"] })

		must(t, second.Close())
		r.drain().want(t, "old/out")
	})
}

func TestAMappedFileIsListedAndCurrentUntilItIsUnmapped(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		r.write("db", "....")
		must(t, unix.UtimesNano(r.path("db"), []unix.Timespec{{Sec: 1}, {Sec: 1}}))
		r.mount().stat("db")
		file := r.open("db", os.O_RDWR)
		r.take()
		r.wantWriters("db")
		r.wantMapped()
		mapped, err := unix.Mmap(int(file.Fd()), 0, 4, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		must(t, errors.Join(err, file.Close()))
		for i, want := range []string{"x...", "xx.."} { // the second store moves no time
			mapped[i] = 'x'
			r.take()
			r.wantWriters("db")
			r.wantMapped(r.path("db"))
			r.wantText(filepath.Join(r.backing, "db"), want)
			r.wantText(r.path("db"), want)
		}
		if r.stat("db").Mtim.Sec == 1 {
			t.Error("the overlay still shows the time from before the stores")
		}
		mapped[2] = 'x'
		must(t, unix.Munmap(mapped))
		r.drain().want(t, "db")
		r.wantText(filepath.Join(r.backing, "db"), "xxx.")
	})
}

func TestASubscriberThatStopsReadingBlocksNoOne(t *testing.T) {
	r := newRig(t, true).mount()
	long := strings.Repeat(strings.Repeat("d", 250)+"/", 14)
	r.write(long+"0", "")
	r.recorder.mu.Lock() // the feed stops at its next mark
	const renames = 3 * maxPending / 2 / (250 * 14)
	for i := range renames {
		if err := os.Rename(r.path(fmt.Sprint(long, i)), r.path(fmt.Sprint(long, i+1))); err != nil {
			t.Error(err)
			break
		}
	}
	r.recorder.mu.Unlock()
	if got := r.drain(); !got.doubt || len(got.marks) >= renames {
		t.Errorf("got %d of %d marks and doubt %v, want some dropped and doubt", len(got.marks), renames, got.doubt)
	}
	r.write("after", "")
	r.drain().want(t, "after")
}

func TestABarrierEndsWithItsContextWhileTheServerIsStopped(t *testing.T) {
	r := newRig(t, true).mount()
	must(t, os.Mkdir(r.path("dir"), 0o755))
	must(t, unix.Kill(r.server, unix.SIGSTOP))
	_, err := unix.Wait4(r.server, nil, unix.WUNTRACED, nil)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	wantError(t, "the barrier", r.feed.Barrier(ctx), context.DeadlineExceeded)
	if recovered, _ := Recover(r.dir); recovered {
		t.Error("a stopped server was taken for dead")
	}
	must(t, errors.Join(err, unix.Kill(r.server, unix.SIGCONT), os.Mkdir(r.path("later"), 0o755)))
	r.take().want(t, "dir/", "later/")
}

func TestSubscribersComeAndGo(t *testing.T) {
	r := newRig(t, true).mount()
	file := r.open("held", os.O_WRONLY|os.O_CREATE)
	must(t, r.feed.Close())
	r.write("unheard", "")

	if address, err := ensureMounted(r.dir, nil); address != r.address {
		t.Fatalf("found %q, %v, want the first server, %q", address, err, r.address)
	}
	r.recorder = r.subscribe(0)
	if !slices.Contains(r.feed.Writers(), r.path("held")) {
		t.Errorf("the writers are %q", r.feed.Writers())
	}
	must(t, file.Close())
	r.drain()
	second := r.subscribe(0)
	r.write("heard", "")
	r.drain().want(t, "heard")
	second.drain().want(t, "heard")
}

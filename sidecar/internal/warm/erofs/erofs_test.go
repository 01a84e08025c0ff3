package erofs

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

const usualTime = 1_700_000_000_123_456_789

// sample makes trees whose directories and links have every length around the end of a block, and collects the files' content.
type sample struct {
	*rand.Rand
	data []byte
}

func (s *sample) dir(depth, count int) archive.Entry {
	dir := archive.Entry{Mode: unix.S_IFDIR | 0o755, Mtime: usualTime}
	for n := range count {
		e := archive.Entry{Mode: unix.S_IFREG | 0o4640, Mtime: usualTime - s.Int64N(2)*s.Int64N(2*usualTime)}
		switch s.IntN(8) {
		case 0:
			e.Mode, e.Target = unix.S_IFLNK|0o777, strings.Repeat("t", 1+s.IntN(2)*4000+s.IntN(95))
		case 1:
			e.Mode = unix.S_IFIFO | 0o600
		case 2:
			e = archive.Entry{Mode: unix.S_IFREG | 0o600, Link: 7, Size: 5, Offset: block, Mtime: usualTime}
		case 3:
			e = s.dir(depth-1, min(depth, 1)*s.IntN(60))
		default:
			e.Offset, e.Size = int64(len(s.data)), s.Int64N(3)*s.Int64N(5000)
			s.data = append(s.data, bytes.Repeat([]byte{byte(n)}, int(archive.Padded(e.Size)))...)
		}
		e.Name = fmt.Sprint([]string{"!", "-", ".", ".a", "z", "\xe9"}[s.IntN(6)], n, strings.Repeat("n", s.IntN(240)))
		dir.Children = append(dir.Children, e)
	}
	slices.SortFunc(dir.Children, func(a, b archive.Entry) int { return strings.Compare(a.Name, b.Name) })
	return dir
}

func TestTheKernelReadsWhatWasWritten(t *testing.T) {
	for _, owner := range []uint32{1000, 100_000} {
		s := &sample{Rand: rand.New(rand.NewPCG(uint64(owner), 1)), data: bytes.Repeat([]byte("linked.."), 2*block/8)}
		top, dir := s.dir(2, 150), t.TempDir()
		image, err := os.Create(filepath.Join(t.TempDir(), "image"))
		if err == nil {
			_, err = image.Write(s.data)
		}
		if err := cmp.Or(err, New(&top, Options{Start: int64(len(s.data)), UID: owner, GID: 5, Mtime: usualTime}).Write(image), image.Close()); err != nil {
			t.Fatal(err)
		}
		if said, err := exec.Command("mount", "-t", "erofs", "-o", "ro,loop", image.Name(), dir).CombinedOutput(); err != nil {
			if os.Getenv("CI") == "true" && os.Geteuid() == 0 {
				t.Fatalf("%s", said)
			}
			t.Skipf("needs root, EROFS and loop devices: %s", said)
		}
		t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
		linked := 0
		top.Each(func(e *archive.Entry) { linked += int(e.Link) / 7 })
		var check func(path string, e *archive.Entry)
		check = func(path string, e *archive.Entry) {
			var st unix.Stat_t
			var content []byte
			err := unix.Lstat(path, &st)
			if e.Kind() == unix.S_IFREG {
				content, _ = os.ReadFile(path)
			}
			target, _ := os.Readlink(path)
			if err != nil || st.Mode != e.Mode || st.Ino != e.Inode || st.Mtim.Nano() != e.Mtime || st.Ctim.Nano() != e.Ctime || st.Uid != owner || st.Gid != 5 ||
				target != e.Target || !bytes.Equal(content, s.data[e.Offset:][:e.Size]) || e.Link != 0 && int(st.Nlink) != linked {
				t.Fatalf("%.60q is %+v: %v", path, st, err)
			}
			if !e.IsDir() {
				return
			}
			if listed, err := os.ReadDir(path); len(listed) != len(e.Children) {
				t.Fatalf("%.60q lists %d of %d names: %v", path, len(listed), len(e.Children), err)
			}
			for i := range e.Children {
				check(path+"/"+e.Children[i].Name, &e.Children[i])
			}
		}
		check(dir, &top)
	}
}

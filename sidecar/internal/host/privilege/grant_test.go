package privilege

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/internal/host/config"
)

func TestGrant(t *testing.T) {
	if os.Geteuid() != 0 {
		if os.Getenv("CI") == "true" {
			t.Fatal("needs root")
		}
		t.Skip("needs root")
	}
	owner := &config.Owner{Name: "agent", UID: 4242, GID: 4242}
	for _, c := range []struct{ name, setUp, dir, want string }{
		{"missing", ":", "a/b", "a 0 755, a/b 4242 700"},
		{"empty", "mkdir a", "a", "a 4242 755"},
		{"full", "mkdir a; touch a/f", "a", "a 0 755, a/f 0 644"},
		{"tuck's own", "mkdir -p a/d; touch a/mark a/d/f z; ln -s ../z a/link", "a",
			"a 4242 755, a/d 4242 755, a/d/f 4242 644, a/link 4242 777, a/mark 4242 644, z 0 644"},
		{"shared", "mkdir -m 1777 a", "a", "a 0 1777"},
		{"in a shared one", "mkdir -m 1777 a", "a/b", "a 0 1777, a/b 4242 700"},
		{"in a writable one", "mkdir -m 777 a", "a/b", "a 0 777"},
		{"in the owner's", "mkdir a; chown 4242 a", "a/b", "a 4242 755"},
		{"through root's link", "mkdir a; ln -s a link", "link/b", "a 0 755, a/b 4242 700, link 0 777"},
		{"through the owner's link", "mkdir a; ln -s a link; chown -h 4242 link", "link", "a 0 755, link 4242 777"},
		{"through root's link to the owner's", "mkdir a; ln -s a l1; chown -h 4242 l1; ln -s $PWD/l1 l2", "l2/b", "a 0 755, l1 4242 777, l2 0 777"},
		{"through a loop", "ln -s link link", "link/b", "link 0 777"},
	} {
		t.Run(c.name, func(t *testing.T) {
			top := t.TempDir()
			sh := func(script string) string {
				command := exec.Command("sh", "-ec", "umask 022; "+script)
				command.Dir = top
				out, err := command.CombinedOutput()
				if err != nil {
					t.Fatalf("%v: %s", err, out)
				}
				return strings.ReplaceAll(strings.TrimSpace(string(out)), "\n", ", ")
			}
			sh(c.setUp)
			if err := Grant(owner, filepath.Join(top, c.dir), 0o700, "mark"); err != nil {
				t.Fatal(err)
			}
			if got := sh(`find . -mindepth 1 -printf '%P %U %m\n' | LC_ALL=C sort`); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

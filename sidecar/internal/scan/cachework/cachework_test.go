package cachework

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/internal/shelltest"
)

func TestMain(m *testing.M) { shelltest.Main(m) }

const (
	npm = `mkdir node_modules; cd node_modules; put a/index.js; put a/lib/x.js; put @s/b/index.js; put .package-lock.json; sleep .02; `
	pip = `put .venv/pyvenv.cfg; cd .venv; put bin/activate; touch -d '1 minute ago' pyvenv.cfg bin/activate; site=lib/python3/site-packages
		install() { put $site/$1/m.py same; put $site/$1-1.dist-info/RECORD "$1/m.py,sha256=pjKK_HbptRgDtTpgaV6KHn9fD2e-q9KnLp1FbcdQgN0,5"; }
		install a; install b; sleep .02; `
	clone = `git init -q origin; git -C origin commit -q --allow-empty -m First; mkdir cache; cd cache; git clone -q ../origin lib; `
)

func TestFind(t *testing.T) {
	for _, c := range []struct{ name, cache, install, work, want string }{
		{"untouched", "node_modules", npm, `put .vite/deps; put a/.cache/x; put a/__pycache__/x; chmod -R g+w .`, ""},
		{"edited", "node_modules", npm, `echo more >>a/index.js; sed -i s/x/y/ a/lib/x.js`, "a/index.js a/lib/x.js"},
		{"added", "node_modules", npm, `put mine/index.js; put @s/b/new.js`, "@s/b/new.js mine"},
		{"moved in", "node_modules", `put old; ` + npm, `mv ../old a/old`, "a/old"},
		{"edited before another install", "node_modules", npm, `sed -i s/a/b/ a/index.js; put c/index.js; rm .package-lock.json; put .package-lock.json`, "a/index.js"},
		{"installed again", "node_modules", npm, `rm -r a .package-lock.json; put a/index.js; put .package-lock.json`, ""},
		{"copied", "node_modules", `put node_modules/.package-lock.json; sleep .02; cd node_modules; put a/index.js; put b/index.js`, ``, ""},
		{"no record", "node_modules", `mkdir node_modules; cd node_modules; put a/index.js; sleep 1.1`, `put a/new.js`, "a/new.js"},
		{"untouched venv", ".venv", pip, `put $site/a/__pycache__/m.pyc; install c`, ""},
		{"venv", ".venv", pip, `put $site/a/m.py edited; put $site/mine.pth; put scrape.py; install c`,
			"lib/python3/site-packages/a/m.py lib/python3/site-packages/mine.pth scrape.py"},
		{"a tool's clone", "cache", clone, `put lib/.cargo-ok`, ""},
		{"a clone with a commit", "cache", clone, `git -C lib commit -q --allow-empty -m Mine`, "lib"},
		{"a crate", "cache", `mkdir cache; cd cache; put c/lib.rs; put c/other.rs; put c/.cargo-ok; sleep .02`, `put c/lib.rs edited`, "c/lib.rs"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			top := t.TempDir()
			caches := []string{filepath.Join(top, c.cache)}
			var f Finder
			functions := shelltest.Run(t, top, c.install+"\ndeclare -f install || :; echo site=${site-}")
			f.Observe(caches)
			shelltest.Run(t, caches[0], functions+"\n"+c.work)
			found, err := f.Find(t.Context(), caches, Known{})
			shelltest.Must(t, err)
			if got := strings.ReplaceAll(strings.Join(found, " "), caches[0]+"/", ""); got != c.want {
				t.Errorf("found %q, want %q", got, c.want)
			}
		})
	}
}

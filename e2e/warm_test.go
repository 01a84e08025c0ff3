package e2e

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

const keepCaches = "[warm]\ncaches = true\n"

// seedPackages pushes a lock file, and installs what it names.
const seedPackages = `
	put package.json '{}'; put package-lock.json one; put .gitignore node_modules; commit Packages; git push -q
	put node_modules/lib/index.js lib; noise node_modules/lib/native.node 100K; chmod 750 node_modules/lib/native.node
	mkdir node_modules/.bin; ln -s ../lib/index.js node_modules/.bin/lib; ln node_modules/lib/native.node node_modules/twin`

func newWarmMachine(t *testing.T) *machine {
	t.Helper()
	t.Parallel()
	m := newMachine(t)
	m.configure(keepCaches)
	m.sh(seedPackages)
	return m
}

// exactly describes a directory in the workspace, with its times.
func (m *machine) exactly(dir string) string {
	m.t.Helper()
	return m.sh(`cd "$1"; find . -printf '%p %y %m %T@ %l' ! -type d -printf ' %n' , -printf '\n' | sort; find . -type f -exec sha256sum {} + | sort`, dir)
}

func (m *machine) requireExactly(dir, want string) {
	m.t.Helper()
	if got := m.exactly(dir); got != want {
		m.t.Fatalf("%s came back as\n%s\nand was\n%s", dir, got, want)
	}
}

func (m *machine) sleeps() (warnings string) {
	m.t.Helper()
	decided := verb[api.Decided](m, 0, "sleep")
	if decided.Decision != api.DecisionSleep {
		m.t.Fatalf("decided %+v", decided)
	}
	return strings.Join(decided.Warnings, "\n")
}

// wakesWith loses the VM, restores, and requires just the given caches, each as "PATH SOURCE".
func (m *machine) wakesWith(caches string, args ...string) (prompt, warnings string) {
	m.t.Helper()
	m.destroy()
	return m.restoresWith(caches, args...)
}

func (m *machine) restoresWith(caches string, args ...string) (prompt, warnings string) {
	m.t.Helper()
	woken := verb[api.Woken](m, 0, append([]string{"restore"}, args...)...)
	var got []string
	for _, c := range woken.Caches {
		got = append(got, fmt.Sprint(c.Path, " ", c.From))
	}
	if strings.Join(got, ", ") != caches {
		m.t.Fatalf("the caches %q came back; want %q. Warnings: %q", got, caches, woken.Warnings)
	}
	return woken.Prompt, strings.Join(slices.DeleteFunc(woken.Warnings, func(w string) bool { return strings.Contains(w, "never released") }), "\n")
}

// pieces returns the files of the pieces beneath a directory.
func pieces(t tester, dir string) []string {
	t.Helper()
	found, err := filepath.Glob(filepath.Join(dir, "pieces", "*"))
	must(t, err)
	return found
}

func (m *machine) ownPieces() []string { return pieces(m.t, filepath.Join(m.store, "test", "warm")) }

func TestCachesComeBackExactlyAndEncrypted(t *testing.T) {
	needPrograms(t, "age-keygen")
	m := newWarmMachine(t)
	s3 := m.useS3()
	m.sh(`age-keygen -o "$ROOT/identity" 2>/dev/null`)
	m.configure(keepCaches + "[encryption]\nidentity_file = \"identity\"\n[capture]\nkeep = [\"node_modules/mine\"]")
	m.sh(`put notes.txt; echo 'a hand edit' >>node_modules/lib/index.js; put node_modules/mine/patch.js; put node_modules/lib/.netrc`)
	sent := func() (bytes int64) {
		for _, request := range s3.proxy.Take() {
			if request.Op == s3test.Put && strings.Contains(request.Key, "/warm/pieces/") {
				bytes += request.Bytes
			}
		}
		return bytes
	}
	if warnings := m.sleeps(); warnings != "" || sent() < 100<<10 {
		t.Fatalf("the caches did not go up: %s", warnings)
	}
	for key := range s3.Objects() {
		if strings.Contains(key, "/warm/") && !strings.HasPrefix(string(s3.Read(key)), "age-encryption.org/") {
			t.Errorf("%s is not encrypted", key)
		}
	}
	if stored := m.listed()[0].StoredBytes; stored > 20<<10 {
		t.Errorf("the snapshot takes %d bytes", stored)
	}
	m.sh(`touch -r node_modules/lib "$ROOT/time"; rm node_modules/lib/.netrc; touch -r "$ROOT/time" node_modules/lib`)
	want := m.exactly("node_modules")

	prompt, warnings := m.wakesWith("node_modules own")
	m.requireExactly("node_modules", want)
	if requireMentions(t, prompt, "are back", "node_modules"); warnings != "" || strings.Contains(prompt, "npm ci") {
		t.Errorf("warnings: %s\nprompt: %s", warnings, prompt)
	}
	if m.sleeps(); sent() != 0 {
		t.Errorf("caches that had not changed were sent again")
	}
	m.wakesWith("node_modules own")
	m.requireExactly("node_modules", want)
}

func TestCachesAreOffByDefaultAndGoWithAFork(t *testing.T) {
	m := newWarmMachine(t)
	m.configure("")
	if m.sleeps(); len(m.ownPieces()) > 0 {
		t.Fatalf("caches were stored")
	}
	m.configure(keepCaches)
	m.sleeps()
	m.wakesWith("node_modules own", "--session", "child", "--fork", "test")
	m.configure("")
	prompt, _ := m.wakesWith("")
	requireMentions(t, prompt, "npm ci")
}

func TestCachesGoUpWhileIdleAndAreCleanedUp(t *testing.T) {
	m := newWarmMachine(t)
	m.configure(keepCaches + "[capture]\ninterval = \"100ms\"")
	m.start(withNotify)
	m.sh(`"$TUCK" activity busy; put notes.txt; "$TUCK" activity idle`)
	eventually(t, "the caches' index", func() bool { return pathExists(filepath.Join(m.store, "test/warm/index")) })
	first := m.ownPieces()

	m.sh(`put node_modules/late/index.js`) // no watcher sees this
	want := m.exactly("node_modules")
	if m.sleeps(); len(m.ownPieces()) != len(first) || slices.Equal(m.ownPieces(), first) {
		t.Fatalf("the pieces were %q, and are %q", first, m.ownPieces())
	}
	m.sh(`put "$TUCK_STORE/test/warm/pieces/orphan"`)
	if collected := verb[api.Collected](m, 0, "gc", "--older-than", "0s"); !slices.Equal(collected.Objects, []string{"test/warm/pieces/orphan"}) {
		t.Errorf("gc took %q", collected.Objects)
	}
	m.wakesWith("node_modules own")
	m.requireExactly("node_modules", want)

	m.sh(`rm -r node_modules`)
	if m.sleeps(); len(m.ownPieces()) > 0 {
		t.Errorf("a cache that was deleted is still stored")
	}
}

func TestAFencedVMLeavesTheCachesAlone(t *testing.T) {
	m := newWarmMachine(t)
	m.sleeps()
	m.another().restore()
	before := m.sh(`cat "$TUCK_STORE"/test/warm/index; ls "$TUCK_STORE"/test/warm/pieces; put node_modules/lib/index.js stale`)
	verb[api.Decided](m, 4, "sleep")
	if after := m.sh(`cat "$TUCK_STORE"/test/warm/index; ls "$TUCK_STORE"/test/warm/pieces`); after != before {
		t.Errorf("the old VM changed the caches")
	}
}

func TestNoFailureOfTheCachesSpoilsARelease(t *testing.T) {
	for name, c := range map[string]struct {
		settings, warning string
		fault             s3test.Fault
	}{
		"refused":   {warning: "was not kept", fault: s3test.Denied},
		"stalled":   {settings: `timeout = "2s"`, warning: "warm.timeout", fault: s3test.Stall},
		"too large": {settings: `max_size = "1MiB"`, warning: "warm.max_size"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newWarmMachine(t)
			s3 := m.useS3()
			m.sleeps()
			m.configure(keepCaches + c.settings)
			m.sh(`put notes.txt; noise node_modules/added 2M`)
			if c.fault != nil {
				s3.strike(c.fault, "/warm/pieces/", s3test.Put)
			}
			requireMentions(t, m.sleeps(), c.warning)
			// The copy from before must not pass for the present one.
			prompt, _ := m.wakesWith("")
			requireMentions(t, prompt, "Carry on", "npm ci")
			m.sh(`test -f notes.txt; test ! -e node_modules/lib`) // a file that is added well after the install is saved as work
		})
	}
}

func TestABadCacheCostsAWakeOnlyAWarning(t *testing.T) {
	m := newWarmMachine(t)
	s3 := m.useS3()
	m.sh(`put notes.txt; for n in 1 2 3; do noise node_modules/big$n 3M; done`)
	m.sleeps()
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(s3.Objects())), func(key string) bool { return !strings.Contains(key, "/warm/") })
	index, piece := keys[0], keys[len(keys)-1]
	m.configure(keepCaches + `timeout = "1s"`)
	for name, spoil := range map[string]func(){
		"a damaged piece": func() { s3.strike(s3test.FlipReply, piece, s3test.Get) },
		"a missing piece": func() { s3.strike(s3test.Refuse(404, "NoSuchKey"), piece, s3test.Get) },
		"a stalled piece": func() { s3.strike(s3test.StallReply, piece, s3test.Get) },
		"a damaged index": func() { s3.strike(s3test.FlipReply, index, s3test.Get) },
		"a stalled index": func() { s3.strike(s3test.Stall, index, s3test.Get) },
	} {
		spoil()
		prompt, warnings := m.wakesWith("")
		if !strings.Contains(warnings, "cache") || !strings.Contains(prompt, "npm ci") {
			t.Errorf("%s: warnings %q, prompt %s", name, warnings, prompt)
		}
		m.sh(`is "$(git status --porcelain --ignored)" '?? notes.txt'; is "$(ls -A | grep -c tuck)" 0`)
		s3.proxy.Heal()
	}
}

func TestACacheComesBackOnlyWhereItWorks(t *testing.T) {
	m := newWarmMachine(t)
	m.sh(`put "$ROOT/python"; put .venv/pyvenv.cfg; put .venv/bin/tool "#!$W/.venv/bin/python"; ln -s "$ROOT/python" .venv/bin/python`)
	m.sleeps()
	m.wakesWith(".venv own, node_modules own")

	_, warnings := m.another().restoresWith("node_modules own")
	requireMentions(t, warnings, ".venv", "absolute path")
	m.sh(`rm "$ROOT/python"`)
	_, warnings = m.wakesWith("node_modules own")
	requireMentions(t, warnings, ".venv", "lacks")

	rewriteIndex(t, filepath.Join(m.store, "test/warm/index"), `"platform":"`, `"platform":"another `)
	_, warnings = m.wakesWith("")
	requireMentions(t, warnings, "made on")
}

// rewriteIndex replaces text in an index, and gives it the digest to match.
func rewriteIndex(t tester, path, old, replacement string) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	_, body, _ := strings.Cut(strings.TrimSuffix(string(data), "}\n"), `"body":`)
	if !strings.Contains(body, old) {
		t.Fatalf("%q is not in %s", old, body)
	}
	body = strings.ReplaceAll(body, old, replacement)
	must(t, os.WriteFile(path, fmt.Appendf(nil, `{"format":1,"sha256":"%x","body":%s}`+"\n", sha256.Sum256([]byte(body)), body), 0o644))
}

func TestACraftedIndexPutsNothingInPlaceOfWork(t *testing.T) {
	m := newWarmMachine(t)
	m.sh(`put node_modules/CACHEDIR.TAG 'Signature: 8a477f597d28d172789f06886806bc55'; mkdir "$ROOT/outside"; ln -s "$ROOT/outside" link`)
	m.sleeps()
	m.sh(`rm -r node_modules`)
	want, was := m.describe(), "node_modules"
	for _, path := range []string{"app", "README", ".git/hooks", ".git", ".", "../escaped", m.path("outside/absolute"), "link", "link/through"} {
		rewriteIndex(t, filepath.Join(m.store, "test/warm/index"), fmt.Sprintf(`"path":%q`, was), fmt.Sprintf(`"path":%q`, path))
		_, warnings := m.wakesWith("")
		requireMentions(t, warnings, "was not restored")
		requireSame(t, path, want, m.describe())
		m.sh(`is "$(ls -A "$ROOT/outside")" ''; test ! -e "$ROOT/escaped"`)
		was = path
	}
}

func TestTheSessionsCacheReplacesAnImagesAndKeepsIt(t *testing.T) {
	m := newWarmMachine(t)
	m.sh(`put node_modules/lib/tracked.js; git add -f node_modules/lib/tracked.js; git commit -qm Vendor; git push -q`)
	m.sleeps()
	m.destroy()
	m.sh(`reclone; put node_modules/baked/index.js`)
	_, warnings := m.restoresWith("node_modules own")
	requireMentions(t, warnings, "replaced")
	m.sh(`test -f node_modules/lib/index.js; test ! -e node_modules/baked; is "$(git status --porcelain)" ''
		is "$(find "$TUCK_STATE" -name baked | wc -l)" 1`)
}

func TestARestoreThatIsKilledLeavesNoPartOfACache(t *testing.T) {
	m := newWarmMachine(t)
	m.sh(`put node_modules/.pnpm_patches/lib/index.js`)
	m.sleeps()
	want := m.exactly("node_modules")
	for _, point := range []string{"restore.fetched", "warm.displaced", "restore.synced"} {
		m.destroy()
		m.sh(`TUCK_FAULT=$1 stops "$TUCK" restore`, point)
		if pathExists(filepath.Join(m.workspace, "node_modules/lib")) {
			m.requireExactly("node_modules", want)
		}
		m.restoresWith("node_modules own")
		m.requireExactly("node_modules", want)
	}
}

func TestAnEncryptedSessionGetsNoClearCaches(t *testing.T) {
	needPrograms(t, "age-keygen")
	m := newWarmMachine(t)
	m.sh(`age-keygen -o "$ROOT/identity" 2>/dev/null`)
	const encrypt = "[encryption]\nidentity_file = \"identity\"\n"
	requireEncrypted := func(when string) {
		t.Helper()
		if clear := m.sh(`grep -rL '^age-encryption.org/' "$TUCK_STORE/test/warm" || true`); clear != "" || len(m.ownPieces()) == 0 {
			t.Fatalf("%s, there are the pieces %q, and in the clear %q", when, m.ownPieces(), clear)
		}
	}
	m.sleeps()
	m.configure(keepCaches + encrypt)
	m.sleeps()
	requireEncrypted("once a key is set")

	m.configure(keepCaches + "[sleep]\nattempts = 1")
	m.sh(`put node_modules/lib/index.js secret`)
	m.tuck("sleep")
	requireEncrypted("with the key gone")
}

func TestRemovingASessionTakesItsCaches(t *testing.T) {
	m := newWarmMachine(t)
	operator := m.another()
	operator.configure("")
	operator.unsetenv("TUCK_SESSION")
	for _, args := range [][]string{{"remove", "test"}, {"expire", "--older-than", "1ns"}} {
		// The second time only pieces are left, as when an upload ends after the removal.
		for _, script := range []string{`:`, `find "$TUCK_STORE/test" -type f ! -path '*/pieces/*' -delete`} {
			m.sleeps()
			if m.sh(script); len(m.ownPieces()) == 0 {
				t.Fatalf("no caches were stored")
			}
			verb[api.Removed](operator, 0, args...)
			m.sh(`is "$(find "$TUCK_STORE" -type f)" ''`)
		}
	}
}

func TestCachesGiveWayToWorkOnASmallDisk(t *testing.T) {
	m := newWarmMachine(t)
	m.sh(`yes text | head -c 12M >large || true; commit Large; git push -q
		rm -r node_modules; noise "$ROOT/large" 12M; mkdir -p node_modules/lib; cp "$ROOT/large" node_modules/lib`)
	m.sleeps()
	small := m.another()
	small.mountTmpfs(small.workspace, "20m")
	prompt, warnings := small.restoresWith("")
	requireMentions(t, warnings, "cache")
	requireMentions(t, prompt, "npm ci")
	small.sh(`is "$(git status --porcelain --ignored)" ''`)
}

func TestWhatASnapshotHasInACacheWinsOverTheCache(t *testing.T) {
	m := newWarmMachine(t)
	m.configure(keepCaches + "[capture]\nkeep = [\"node_modules/mine\"]")
	m.sh(`git init -q node_modules/mine; cd node_modules/mine; put patch.js one; commit One`)
	m.sleeps()
	m.sh(`cd node_modules/mine; put patch.js two; commit Two; put patch.js three`)
	m.save()
	m.wakesWith("node_modules own_other_time")
	m.sh(`test -f node_modules/lib/index.js; cd node_modules/mine; git fsck --no-dangling
		is "$(git log -1 --format=%s) $(cat patch.js) $(git status --porcelain)" 'Two three  M patch.js'`)
}

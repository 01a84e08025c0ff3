package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

// A workspaceState is something that must survive the loss of the VM. Its scripts start from newMachine's clone.
type workspaceState struct {
	name string
	// needs lists programs, and gitMinor is the oldest Git 2.x that can build the state.
	needs    []string
	gitMinor int
	// config is added to the [capture] table.
	config string
	// before runs ahead of the sidecar, work under it, asleep while there is no VM, and after on the new one.
	before, work, asleep, after string
	// instead is an alternative to after, and gets a restore of its own.
	instead string
	// leftOut paths must be named in the report, for the given reason, and stay away. Dropped ones only stay away.
	leftOut map[string]api.Reason
	dropped []string
	// varies matches the oracle's facts that a restore is allowed to change.
	varies string
	// classic states need SHA-1 and refs in files.
	classic bool
	// bothTargets states take different paths into an absent directory and a clone, so even a quick run tries both.
	bothTargets bool
}

var gitMinorVersion = sync.OnceValue(func() (minor int) {
	out, _ := exec.Command("git", "version").Output()
	_, _ = fmt.Sscanf(string(out), "git version 2.%d", &minor) // 0 if there is no Git, which every test reports
	return minor
})

// A repositoryFormat is the environment in which a state's repositories are made.
type repositoryFormat struct {
	name string
	env  map[string]string
}

func repositoryFormats() []repositoryFormat {
	formats := []repositoryFormat{
		{"sha1", nil},
		{"sha256", map[string]string{"GIT_DEFAULT_HASH": "sha256", "GIT_INDEX_VERSION": "4"}},
	}
	if gitMinorVersion() >= 45 {
		formats = append(formats, repositoryFormat{"reftable", map[string]string{"GIT_DEFAULT_REF_FORMAT": "reftable"}})
	}
	return formats
}

// A journey is one way through a save and a restore.
type journey struct {
	mode      watchMode
	intoClone bool
	format    repositoryFormat
}

// runStates gives each state one journey (or one for each target), in turn, or under TUCK_SOAK=1 every mode with both targets.
func runStates(t *testing.T, states []workspaceState, modes ...watchMode) {
	t.Helper()
	t.Parallel()
	if len(modes) == 0 || soaking() {
		modes = []watchMode{withNotify, noSidecar, withOverlay}
	}
	formats, ways := repositoryFormats(), 2*len(modes)
	for i, state := range states {
		for n := range ways {
			first, otherTarget := n == 0, state.bothTargets && n == len(modes)
			if quick := first || otherTarget; !quick && !soaking() {
				continue
			}
			way := (i + n) % ways
			j := journey{modes[way%len(modes)], way >= len(modes), formats[(i/2+n+n/3)%len(formats)]}
			if state.classic {
				j.format = formats[0]
			}
			target := map[bool]string{false: "absent", true: "clone"}[j.intoClone]
			t.Run(fmt.Sprintf("%s/%s,%s,%s", state.name, j.mode, target, j.format.name), func(t *testing.T) {
				t.Parallel()
				state.travel(t, j)
			})
		}
	}
}

func (s workspaceState) travel(t *testing.T, j journey) {
	needPrograms(t, s.needs...)
	if gitMinorVersion() < s.gitMinor {
		t.Skipf("Git 2.%d cannot make this state", gitMinorVersion())
	}
	m := newEmptyMachine(t)
	config := "[capture]\n" + strings.ReplaceAll(s.config, "$ROOT", m.root)
	m.configure(config)
	for name, value := range j.format.env {
		m.setenv(name, value)
	}
	m.sh(seedWorkspace + "\n" + s.before)
	m.start(j.mode)
	// With no sidecar, one target meets a first save and the other a later one.
	if j.mode != noSidecar || j.intoClone {
		m.save()
	}
	m.sh(s.work)
	s.saveUnnoticed(m)
	m.killSidecars()

	absent := slices.Clone(s.dropped)
	for path := range s.leftOut {
		absent = append(absent, path)
	}
	want := m.describe(absent...)
	cloneable := strings.Contains(m.run(m.script(`test -d .git && git remote -v`)).stdout, m.origin+" (fetch)")
	m.destroy()
	if s.asleep != "" {
		m.sh(s.asleep)
	}
	for name := range j.format.env {
		m.unsetenv(name) // the new VM's defaults are not the old one's
	}
	s.wakeWarm(m, config, want)
	if j.intoClone && cloneable && pathExists(m.origin) {
		m.sh(`git clone -q "file://$ORIGIN" "$W"`)
	}
	s.requireRestored(m, want)
	if soaking() { // what a restore made must be as good a start as the original
		m.save()
		verb[api.Verified](m, 0, "verify", "--rehearse")
		m.destroy()
		s.requireRestored(m, want)
	}
	if s.instead != "" {
		m.sh(s.instead)
		m.destroy()
		m.restore()
	}
	if s.after != "" {
		m.sh(s.after)
	}
}

// wakeWarm restores a fork from the shared store, as a mount where one can be made, and leaves the machine as it found it.
func (s workspaceState) wakeWarm(m *machine, config string, want description) {
	m.t.Helper()
	if s.asleep != "" { // it has set the machine up for the one restore
		return
	}
	env := m.env
	m.setenv("TUCK_WARM_STORE", m.path("shared"))
	m.setenv("TUCK_SESSION", "warm")
	published := m.run(m.script(`git clone -q "file://$ORIGIN" "$ROOT/ci"; TUCK_WORKSPACE=$ROOT/ci "$TUCK" warm`)).exit == 0
	before := m.sh(`ls -A "$ROOT"`)
	m.configure(config + "\n" + mountWarm)
	s.requireRestored(m, want, "--fork", "test")
	m.t.Logf("published: %v; mounted: %v", published, isMounted(m.workspace))
	m.save()
	m.destroy()
	m.sh(`cd "$ROOT"; ls -A | grep -vxFf <(echo "$1"; echo home) | xargs -rd '\n' rm -rf`, before)
	m.env = env
	m.configure(config)
}

// saveUnnoticed saves, and requires that no file was touched and that the report is honest.
func (s workspaceState) saveUnnoticed(m *machine) {
	m.t.Helper()
	untouched := append(m.footprint(m.workspace), m.footprint(m.home)...)
	saved := m.save()
	requireSame(m.t, "the machine after a save", untouched, append(m.footprint(m.workspace), m.footprint(m.home)...))
	for path, reason := range s.leftOut {
		if skip := skipOf(m.t, saved.Skipped, strings.TrimPrefix(path, "./")); skip.Reason != reason {
			m.t.Errorf("%s was left out as %s, want %s", path, skip.Reason, reason)
		}
	}
}

func (s workspaceState) requireRestored(m *machine, want description, args ...string) {
	m.t.Helper()
	m.restore(args...)
	got := m.describe()
	if s.varies != "" {
		want, got = want.without(s.varies), got.without(s.varies)
	}
	requireSame(m.t, "the restored machine", want, got)
}

// skipOf returns the report's entry for a path.
func skipOf(t tester, report api.Skipped, path string) api.Skip {
	t.Helper()
	for _, skip := range report.Entries {
		if strings.TrimSuffix(string(skip.Path), "/") == path {
			return skip
		}
	}
	t.Fatalf("the report does not name %q: %+v", path, report)
	return api.Skip{}
}

package e2e

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

// namedSteps returns the fault points in the product's source whose area is one of those given, or with none given all.
func namedSteps(t *testing.T, areas ...string) (steps []string) {
	t.Helper()
	point, source := regexp.MustCompile(`fault\.Point\("((\w+)\.[^"]+)"\)`), os.DirFS("../sidecar")
	must(t, fs.WalkDir(source, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := fs.ReadFile(source, path)
		for _, match := range point.FindAllStringSubmatch(string(text), -1) {
			if len(areas) == 0 || slices.Contains(areas, match[2]) {
				steps = append(steps, match[1])
			}
		}
		return err
	}))
	for _, area := range areas {
		if !slices.ContainsFunc(steps, func(step string) bool { return strings.HasPrefix(step, area+".") }) {
			t.Fatalf("the source names no step of %s", area)
		}
	}
	slices.Sort(steps)
	return slices.Compact(steps)
}

// seededRandom gives the same numbers on every quick run, and new ones under TUCK_SOAK=1.
func seededRandom(t tester) *rand.Rand {
	seed := uint64(scaled(1, rand.Int()))
	t.Logf("seed %d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

// turnOfWork leaves something that later turns still need, and replaces something that they do not.
const turnOfWork = `put "kept/$1"; noise replaced 2000; echo "$1" >>README; echo "$1" >>~/.profile
	if (($1 % 3 == 0)); then git add README kept; git commit -qm "Turn $1"; fi`

// saveOrDie saves, and returns false if the process that was saving was killed.
func (m *machine) saveOrDie(sidecar *sidecarProcess) bool {
	m.t.Helper()
	done := m.tuck("save")
	if done.exit != 0 && (sidecar == nil && done.exit != -1 || sidecar != nil && sidecar.wait() != -1) {
		m.t.Fatalf("%v", done)
	}
	return done.exit == 0
}

func TestKillAtEveryStepOfASave(t *testing.T) {
	t.Parallel()
	for i, step := range namedSteps(t, "capture", "publish", "prune", "compact") {
		modes := []watchMode{noSidecar, withNotify}
		if !soaking() {
			modes = modes[i%2:][:1]
		}
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			inModes(t, func(t *testing.T, mode watchMode) { killSaveAt(t, mode, step) }, modes...)
		})
	}
}

// killSaveAt works and saves until the step is reached.
func killSaveAt(t *testing.T, mode watchMode, step string) {
	m := newMachine(t)
	m.configure("[retention]\nkeep = 2")
	m.sh(ordinaryWork)
	m.save()
	acknowledged := m.describe()
	m.setenv("TUCK_FAULT", step)
	sidecar := m.start(mode)
	for turn := 0; ; turn++ {
		if m.sh(turnOfWork, fmt.Sprint(turn)); !m.saveOrDie(sidecar) {
			break
		}
		if acknowledged = m.describe(); turn == 100 {
			t.Fatalf("no save reaches %s", step)
		}
	}
	m.unsetenv("TUCK_FAULT")
	requireOneOf(t, "the newest snapshot", m.newWitness().sees("test"), acknowledged, m.describe())

	m.start(mode)
	if saved := m.save(); saved.Side {
		t.Errorf("the crash cost the session: %+v", saved)
	}
	m.requireNoLitter()
	for _, snapshot := range verb[[]api.Snapshot](m, 0, "list") {
		verb[api.Verified](m, 0, "verify", snapshot.ID)
	}
	m.requireRestores(m.describe())
}

func TestKillAtEveryStepOfTheFirstSave(t *testing.T) {
	t.Parallel()
	for _, step := range namedSteps(t, "publish") {
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(ordinaryWork+`not env TUCK_FAULT="$1" "$TUCK" save; put later`, step)
			if saved := m.save(); saved.Side {
				t.Errorf("the crash cost the session: %+v", saved)
			}
			m.requireNoLitter()
			m.requireRestores(m.describe())
		})
	}
}

func TestKillAtRandomMomentsOfASave(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		random, m := seededRandom(t), newMachine(t)
		m.configure("[retention]\nkeep = 2")
		m.sh(ordinaryWork)
		m.save()
		w, mayBe := m.newWitness(), []description{m.describe()}
		var sidecar *sidecarProcess
		span, wanted := 50*time.Millisecond, scaled(5, 100)
		for turn, kills := 0, 0; kills < wanted; turn++ {
			if sidecar == nil || !sidecar.running() {
				sidecar = m.start(mode)
			}
			m.sh(turnOfWork, fmt.Sprint(turn))
			mayBe = append(mayBe, m.describe())
			save := m.command(m.binary, "save")
			wait := m.begin(save)
			time.Sleep(time.Duration(random.Int64N(int64(span))))
			if sidecar.kill(); sidecar == nil {
				_ = save.Process.Kill() // fails only if the save is over
			}
			// The span follows the length of a save, so that most kills land inside one, at any point.
			if wait().exit == 0 {
				mayBe, span = mayBe[len(mayBe)-1:], span*3/4
			} else {
				kills, span = kills+1, span*9/8
			}
			mayBe = mayBe[requireOneOf(t, "the newest snapshot", w.sees("test"), mayBe...):]
			if random.IntN(3) == 0 || kills == wanted {
				sidecar = m.start(mode)
				if saved := m.save(); saved.Side {
					t.Fatalf("the crash cost the session: %+v", saved)
				}
				m.requireNoLitter()
				mayBe = mayBe[len(mayBe)-1:]
			}
		}
		m.requireRestores(m.describe())
	}, noSidecar, withNotify)
}

// requireRestoreCompletes follows a killed restore: a save must not bury the snapshot, and a rerun must finish. One
// that was killed on its way out needs no rerun, and has left the prompt.
func (m *machine) requireRestoreCompletes(want description) {
	m.t.Helper()
	over := !pathExists(filepath.Join(m.workspace, ".tuck-restore")) && m.tuck("prompt").exit == 0
	if done := m.tuck("save", "--json"); done.exit == 0 && !decode[api.Saved](m.t, done, 0).Side {
		requireSame(m.t, "the half-restored machine, which was saved,", want, m.describe())
	} else if done.exit != 0 {
		requireClearFailure(m.t, done)
	}
	if !over {
		m.restore()
	}
	requireSame(m.t, "the restored machine", want, m.describe())
	m.sh(`is "$(find "$ROOT" -maxdepth 1 \( -name '.tuck*' -o -name 'work?*' -o -name '.work*' \))" ''`)
}

const nestedWork = withSubmodule + ordinaryWork + `(cd vendor/lib; put new; commit New); rm -r docs; put docs; mkdir -m 555 sealed`

func TestKillAtEveryStepOfARestore(t *testing.T) {
	t.Parallel()
	for _, step := range namedSteps(t, "restore") {
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(nestedWork)
			m.save()
			want, kills := m.describe(), 0
			for _, target := range []string{`:`, `reclone`} {
				for pass := 1; pass <= scaled(1, 3); pass++ {
					m.destroy()
					if m.run(m.script(target+`; TUCK_FAULT=$1 exec "$TUCK" restore`, fmt.Sprint(step, ":", pass))).exit == -1 {
						kills++
						m.requireRestoreCompletes(want)
					}
				}
			}
			if kills == 0 {
				t.Errorf("no restore reaches %s", step)
			}
		})
	}
}

func TestKillAtRandomMomentsOfARestore(t *testing.T) {
	t.Parallel()
	random, m := seededRandom(t), newMachine(t)
	m.sh(nestedWork)
	m.save()
	want, span := m.describe(), 200*time.Millisecond
	for kills := 0; kills < scaled(4, 100); {
		m.destroy()
		m.sh([]string{`:`, `reclone`}[kills%2])
		restore := m.command(m.binary, "restore")
		wait := m.begin(restore)
		time.Sleep(time.Duration(random.Int64N(int64(span))))
		_ = restore.Process.Kill() // fails only if the restore is over
		if wait().exit == 0 {
			span = span * 3 / 4
			continue
		}
		kills, span = kills+1, span*9/8
		m.requireRestoreCompletes(want)
	}
}

func TestKillAtEveryStepOfKeepingTheCaches(t *testing.T) {
	t.Parallel()
	for _, step := range []string{"warm.uploaded", "warm.recorded"} {
		t.Run(step, func(t *testing.T) {
			m := newWarmMachine(t)
			m.sleeps()
			m.sh(`put notes.txt; noise node_modules/lib/native.node 100K; not env TUCK_FAULT="$1" "$TUCK" sleep`, step)
			if warnings := m.sleeps(); warnings != "" || len(m.ownPieces()) != 2 { // the table and the data
				t.Errorf("the next try left the pieces %q, and warned: %s", m.ownPieces(), warnings)
			}
			want := m.exactly("node_modules")
			m.wakesWith("node_modules own")
			m.requireExactly("node_modules", want)
		})
	}
}

func TestEveryStepIsKilledAtSomewhere(t *testing.T) {
	t.Parallel()
	tests, _ := filepath.Glob("*_test.go")
	var text strings.Builder
	for _, file := range append(tests, "../sidecar/internal/schedule/sleeper/history_test.go") {
		source, err := os.ReadFile(file)
		must(t, err)
		text.Write(source)
	}
	for _, step := range namedSteps(t) {
		area, _, _ := strings.Cut(step, ".")
		if !regexp.MustCompile(`namedSteps\(t[^)]*"` + area + `"|` + regexp.QuoteMeta(step)).MatchString(text.String()) {
			t.Errorf("no test fires the fault point %s", step)
		}
	}
}

package e2e

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// saveAside requires that the machine is fenced, and is told so.
func (m *machine) saveAside(script string) api.Saved {
	m.t.Helper()
	saved := m.saveEdit(script)
	if !saved.Side || len(saved.Warnings) == 0 {
		m.t.Fatalf("want a side snapshot and a warning, got %+v", saved)
	}
	if !slices.ContainsFunc(m.listed(), func(listed api.Snapshot) bool { return listed.ID == saved.ID && listed.Side }) {
		m.t.Fatalf("%s is not listed as a side snapshot", saved.ID)
	}
	return saved
}

func (m *machine) saveAsOwner(script string, args ...string) api.Saved {
	m.t.Helper()
	m.sh(script)
	saved := m.save(args...)
	if saved.Side {
		m.t.Fatalf("the owner made a side snapshot: %+v", saved)
	}
	return saved
}

// freezeMainLine returns a check that the head has not moved, and that every object is still there.
func (w *s3World) freezeMainLine(t tester) (requireUntouched func()) {
	head, objects := w.Read(sessionInBucket+"head"), w.Objects()
	return func() {
		t.Helper()
		if !bytes.Equal(head, w.Read(sessionInBucket+"head")) {
			t.Fatalf("the head moved")
		}
		now := w.Objects()
		for key := range objects {
			if _, kept := now[key]; !kept {
				t.Fatalf("%s was deleted", key)
			}
		}
	}
}

func TestARestoreFencesTheOldVM(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		old := newMachine(t)
		s3 := old.useS3()
		old.configure("retention.keep = 1\nsleep.retry_delay = '10ms'")
		old.start(mode)
		old.saveEdit(ordinaryWork + `noise data 100000`)
		fresh := old.another()
		fresh.restore()

		requireUntouched := s3.freezeMainLine(t)
		old.saveAside(`put late 1`)
		late := old.saveAside(`put late 2`)
		lateWork := old.describe()
		if decided := verb[api.Decided](old, 4, "sleep"); decided.Decision != api.DecisionBlocked {
			t.Errorf("a fenced VM decided %+v", decided)
		}
		if mode != noSidecar && !old.status().Fenced {
			t.Error("the status does not say that the VM is fenced")
		}
		requireUntouched()

		// The side snapshot must outlive all that the main line held when it was made.
		fresh.saveAsOwner(`rm data`)
		fresh.saveAsOwner(`put notes/next`)
		verb[api.Collected](fresh, 0, "gc", "--older-than", "0s")
		s3.requireNoLitter(fresh)
		requireSame(t, "the late work", lateWork, old.newWitness().sees("test", "--snapshot", late.ID))
		fresh.requireRestores(fresh.describe())
	}, noSidecar, withNotify)
}

func TestASaveInFlightLosesToATakeover(t *testing.T) {
	old, s3 := newS3Machine(t)
	old.saveEdit(`put notes`)
	old.sh(`put late`)
	hold, release := s3test.Hold()
	held := s3.proxy.Inject(s3test.Rule{Ops: []s3test.Op{s3test.Put}, Key: "test/head", Times: 1, Fault: hold})
	wait := old.begin(old.command(old.binary, "save", "--json"))
	eventually(t, "the write of the head", func() bool { return held() == 1 })
	fresh := old.another()
	fresh.restore()
	head := s3.Read(sessionInBucket + "head")
	release()

	late := decodeSaved(t, wait())
	if !late.Side || !bytes.Equal(head, s3.Read(sessionInBucket+"head")) {
		t.Fatalf("the old VM saved %+v", late)
	}
	requireSame(t, "the late work", old.describe(), old.newWitness().sees("test", "--snapshot", late.ID))
	fresh.saveAsOwner(`put next`)
	s3.requireNoLitter(fresh)
}

func TestAWriteThatATakeoverBuiltOnIsNotUndone(t *testing.T) {
	old, s3 := newS3Machine(t)
	old.saveEdit(`put notes`)
	old.sh(`noise late 1000`)
	hold, release := s3test.Hold()
	headWrites := s3test.Rule{Ops: []s3test.Op{s3test.Put}, Key: "test/head", Times: 1, Fault: s3test.LoseReply}
	s3.proxy.Inject(headWrites)
	headWrites.Fault = hold
	held := s3.proxy.Inject(headWrites)
	wait := old.begin(old.command(old.binary, "save", "--json"))
	eventually(t, "the second try", func() bool { return held() == 1 })
	fresh := old.another()
	restored := fresh.restore()
	release()
	decodeSaved(t, wait())
	old.saveAside(`put later`)
	fresh.sh(`test -f late`)
	verb[api.Verified](fresh.laptop(), 0, "verify", restored)
}

func TestSavesThatFindNothingNewLeaveTheOwnerAsItWas(t *testing.T) {
	t.Parallel()
	owner := newMachine(t)
	owner.start(withNotify)
	owner.saveAsOwner(`put notes`)
	for range 10 { // more than a machine remembers of its snapshots
		if owner.sh(`put passing; rm passing`); !owner.save().Unchanged {
			t.Fatal("it made a snapshot")
		}
	}
	twin := owner.another()
	twin.sh(`cp -a "$1" "$W"; cp -a "$2" "$TUCK_STATE"`, owner.workspace, owner.state)
	owner.saveAsOwner(`put ahead`)
	twin.saveAside(`put behind`)
	owner.sh(`put passing; rm passing; save`)
	owner.killSidecars()
	owner.saveAsOwner(`put later`)
}

func TestAWriterWithNoClaimSavesAsideUntilItAdopts(t *testing.T) {
	t.Parallel()
	for name, stranger := range map[string]func(owner *machine) *machine{
		"a fresh VM": func(owner *machine) *machine {
			m := owner.another()
			m.sh(`git clone -q "file://$ORIGIN" "$W"`)
			return m
		},
		"a copy of the VM that fell behind": func(owner *machine) *machine {
			m := owner.another()
			m.sh(`cp -a "$1" "$W"; cp -a "$2" "$TUCK_STATE"`, owner.workspace, owner.state)
			owner.saveAsOwner(`put ahead`)
			return m
		},
		"lost state": func(owner *machine) *machine {
			owner.remove(owner.state)
			return owner
		},
	} {
		t.Run(name, func(t *testing.T) {
			owner, s3 := newS3Machine(t)
			before := owner.saveEdit(`put notes`)
			m := stranger(owner)
			requireUntouched := s3.freezeMainLine(t)
			m.saveAside(`put mine`)
			requireUntouched()

			m.saveAsOwner(`true`, "--adopt")
			m.saveAsOwner(`put more`)
			verb[api.Verified](m, 0, "verify", before.ID)
			if m != owner {
				owner.saveAside(`put late`)
			}
			m.requireRestores(m.describe())
		})
	}
}

func TestADamagedReadOfTheHeadFreesNoFencedVM(t *testing.T) {
	old, s3 := newS3Machine(t)
	old.saveEdit(`put notes`)
	old.another().restore()
	requireUntouched := s3.freezeMainLine(t)
	s3.proxy.Inject(s3test.Rule{Ops: []s3test.Op{s3test.Get}, Key: "test/head", Times: 1, Fault: s3test.FlipReply})
	old.sh(`put late`)
	old.tuck("save")
	requireUntouched()
}

func TestOneOfSeveralFirstSavesOwnsTheSession(t *testing.T) {
	t.Parallel()
	first := newMachine(t)
	machines := []*machine{first, first.another(), first.another()}
	var waits []func() outcome
	for i, m := range machines {
		m.sh(`test -d "$W" || git clone -q "file://$ORIGIN" "$W"; put "$W/$1"`, strconv.Itoa(i))
	}
	for _, m := range machines {
		waits = append(waits, m.begin(m.command(m.binary, "save", "--json")))
	}
	var saves []api.Saved
	for _, wait := range waits {
		saves = append(saves, decodeSaved(t, wait()))
	}
	owners := 0
	for _, saved := range saves {
		verb[api.Verified](first, 0, "verify", saved.ID)
		if !saved.Side {
			owners++
		}
	}
	if owners != 1 {
		t.Errorf("%d writers own the session", owners)
	}
}

func TestARefusedTakeoverIsRetriedBeforeTheFirstSave(t *testing.T) {
	old, s3 := newS3Machine(t)
	old.saveEdit(ordinaryWork)
	fresh := old.another()
	s3.strike(s3test.Denied, "", s3test.Writes...)
	if woken := verb[api.Woken](fresh, 0, "restore"); len(woken.Warnings) == 0 {
		t.Error("the restore does not mention the refusal")
	}
	requireSame(t, "the restored machine", old.describe(), fresh.describe())
	s3.proxy.Heal()
	fresh.saveAsOwner(`put next`)
	old.saveAside(`put late`)
}

func TestALateTakeoverYieldsToANewerOne(t *testing.T) {
	old, s3 := newS3Machine(t)
	old.saveEdit(`put notes`)
	refused, newer := old.another(), old.another()
	s3.strike(s3test.Denied, "", s3test.Writes...)
	refused.restore()
	s3.proxy.Heal()
	newer.restore()
	newer.saveAsOwner(`put newer`)
	refused.saveAside(`put late`)
}

func TestForkAndExportTakeNothingOver(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.configure("retention.keep = 1")
	m.saveEdit(ordinaryWork)
	requireUntouched := s3.freezeMainLine(t)
	fork := m.newWitness()
	requireSame(t, "the fork", m.describe(), fork.sees("test"))
	fork.saveAsOwner(`put forked`)
	m.laptop().sh(`tuck export -o work.bundle`)
	requireUntouched()
	m.saveAsOwner(`put next`)

	// The fork owes its parent nothing.
	for key := range s3.Objects() {
		if strings.HasPrefix(key, sessionInBucket) {
			s3.Remove(key)
		}
	}
	fork.requireRestores(fork.describe())
}

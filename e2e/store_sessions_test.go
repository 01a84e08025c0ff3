package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// operator returns a machine that knows only the store.
func (m *machine) operator() *machine {
	m.t.Helper()
	operator := m.laptop()
	operator.unsetenv("TUCK_SESSION")
	return operator
}

func (m *machine) saveAs(session string) {
	m.t.Helper()
	m.save("--session", session, "--state", m.path("state-"+session))
}

func requireSessions(t tester, sessions []api.Session, want ...string) {
	t.Helper()
	var got []string
	for _, session := range sessions {
		got = append(got, session.Name+" "+string(session.State))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got the sessions %q, want %q", got, want)
	}
}

func (m *machine) requireSessions(want ...string) []api.Session {
	m.t.Helper()
	sessions := verb[[]api.Session](m, 0, "sessions")
	requireSessions(m.t, sessions, want...)
	return sessions
}

func TestSessionsAreListedAndRemovedWithNoKey(t *testing.T) {
	m, s3 := newS3Machine(t)
	operator := m.operator()
	operator.requireSessions()
	foreign := []string{"fleet/logs/payloads/today", "fleet/notes/head", "fleet/top"}
	for _, key := range foreign {
		s3.Write(key, []byte("another program's"))
	}
	m.useIdentity(newIdentity(t))
	m.saveAs("test-2")
	verb[api.Decided](m, 0, "sleep")
	m.remove(m.state)
	m.saveAside(`put late`)
	s3.Write(sessionInBucket+"warm/piece", []byte("a cache"))

	listed := operator.requireSessions("test released", "test-2 saved")[0]
	var bytes int64
	for key, size := range s3.Objects() {
		if strings.HasPrefix(key, sessionInBucket) {
			bytes += size
		}
	}
	if listed.Bytes != bytes || listed.Snapshots != 2 || !listed.LastSave.Equal(m.listed()[0].Time) {
		t.Errorf("got %+v, want %d bytes, and the side snapshot as the last of two", listed, bytes)
	}
	requireMentions(t, operator.sh(`tuck sessions`), "test-2", "released")
	requireMentions(t, operator.fails(api.CodeUnknownSession, "remove", "tset").Message, `did you mean "test"`)
	operator.fails(api.CodeUnknownSession, "remove", "notes")
	operator.fails(api.CodeUsage, "remove", "test/side")
	operator.fails(api.CodeUsage, "expire")
	requireMentions(t, operator.fails(api.CodeUsage, "expire", "--older-than", "7d").Message, "168h")
	operator.fails(api.CodeUsage, "expire", "--older-than", "1h", "--session", "test")

	s3.proxy.Take()
	requireSessions(t, verb[api.Removed](operator, 0, "remove", "test", "--dry-run").Sessions, "test released")
	requireSessions(t, verb[api.Removed](operator, 0, "expire", "--older-than", "1ns", "-n").Sessions, "test released", "test-2 saved")
	requireSessions(t, verb[api.Removed](operator, 0, "expire", "--older-than", "1h").Sessions)
	s3.requireOnlyReads(t)

	verb[api.Removed](operator, 0, "remove", "test")
	operator.requireSessions("test-2 saved")
	verb[api.Removed](operator, 0, "expire", "--older-than", "1ns")
	if left := slices.Sorted(maps.Keys(s3.Objects())); !slices.Equal(left, foreign) {
		t.Errorf("left %q", left)
	}
}

func TestAnUnknownSessionNamesNearOnes(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	for _, name := range []string{"chat-4711", "other"} {
		m.saveAs(name)
	}
	fresh := m.another()
	for _, args := range [][]string{
		{"restore", "--session", "chat-4171"}, {"restore", "--fork", "Chat-4711"}, {"show", "--session", "4711"}, {"verify", "--session", "chat_4711"},
	} {
		if said := fresh.fails(api.CodeUnknownSession, args...).Message; !strings.HasSuffix(said, `; did you mean "chat-4711"?`) {
			t.Errorf("%q: %s", args, said)
		}
	}
}

func TestARemovalSparesAStoreWithinTheSession(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	outer := m.store
	m.saveEdit(`put notes`)
	m.setStore(outer + "/test")
	m.remove(m.state)
	m.saveEdit(`put more`)
	requireSessions(t, verb[api.Removed](m.operator(), 0, "remove", "test", "--store", outer).Sessions, "test saved")
	requireSessions(t, verb[[]api.Session](m.operator(), 0, "sessions", "--store", outer))
	m.requireRestores(m.describe())
}

func TestExpiryGoesByTheLastSaveOrWake(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	for _, name := range []string{"aside", "damaged", "later-format", "old", "saved", "woken"} {
		m.saveAs(name)
	}
	m.sh(`echo junk >"$TUCK_STORE/damaged/head"; echo '{"format": 999}' >"$TUCK_STORE/later-format/head"
		find "$TUCK_STORE" -exec touch -d '8 days ago' {} +; put more`)
	m.saveAs("saved")
	m.save("--session", "aside")
	m.another().restore("--session", "woken")

	removed := verb[api.Removed](m.operator(), 3, "expire", "--older-than", "168h")
	requireSessions(t, removed.Sessions, "damaged damaged", "old saved")
	requireSessions(t, removed.Kept, "later-format unreadable")
	m.sh(`is "$(ls "$TUCK_STORE" | xargs)" 'aside later-format saved woken'`)
}

func TestAnInterruptedRemovalLeavesNoHalfSession(t *testing.T) {
	t.Parallel()
	for _, point := range []string{"remove.emptied", "remove.objects"} {
		m := newMachine(t)
		m.saveEdit(`noise data 100000`)
		fenced := m.another()
		fenced.sh(`git clone -q "$ORIGIN" "$W"`)
		fenced.saveAside(`put late`)
		operator := m.operator()
		interrupt := func() {
			operator.sh(`not env TUCK_FAULT="$1" tuck remove test`, point)
			operator.requireSessions("test removing")
			m.another().fails(api.CodeUnknownSession, "restore")
		}
		interrupt()
		m.save()
		m.requireRestores(m.describe())

		interrupt()
		verb[api.Removed](operator, 0, "expire", "--older-than", "168h")
		m.sh(`is "$(ls -A "$TUCK_STORE")" ''`)
	}
}

// holdHead starts a verb, and returns once its write of the head is waiting in the proxy.
func (w *s3World) holdHead(m *machine, args ...string) (finish func() outcome) {
	m.t.Helper()
	hold, release := s3test.Hold()
	hits := w.proxy.Inject(s3test.Rule{Ops: []s3test.Op{s3test.Put}, Key: "/head", Times: 1, Fault: hold})
	wait := m.begin(m.command(m.binary, withJSON(args)...))
	eventually(m.t, "the write of the head", func() bool { return hits() == 1 })
	return func() outcome {
		release()
		return wait()
	}
}

func TestARemovalLosesToWhatComesFirst(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.saveEdit(`noise data 100000`)
	operator, fenced := m.operator(), m.another()
	fenced.sh(`git clone -q "$ORIGIN" "$W"`)
	for _, first := range []func(){
		func() { m.saveEdit(`put more`) },
		func() { fenced.saveAside(`put on-a-new-side-line`) },
		func() { fenced.saveAside(`put on-that-line-again`) },
		func() { m.another().restore() },
	} {
		finish := s3.holdHead(operator, "remove", "test")
		first()
		want := m.listed()
		if failure := failureOf(t, finish()); failure.Code != api.CodeSessionInUse {
			t.Fatalf("got %+v", failure)
		}
		if got := m.listed(); !slices.EqualFunc(got, want, func(a, b api.Snapshot) bool { return a.ID == b.ID }) {
			t.Fatalf("the session had %+v, and now has %+v", want, got)
		}
	}
	m.requireRestores(m.describe())
	s3.requireNoLitter(m)
}

func TestASaveOutlivesTheRemovalOfItsSession(t *testing.T) {
	t.Parallel()
	for _, kind := range []s3test.Kind{s3test.Versity, s3test.MinIO} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			s3 := m.useServer(kind)
			m.configure("capture.interval = '0s'")
			m.sh(`noise data 100000`)
			sidecar, operator := m.start(withNotify), m.operator()
			requireWhole := func() {
				t.Helper()
				for _, snapshot := range m.listed() {
					verb[api.Verified](m, 0, "verify", snapshot.ID)
				}
				fork := m.another()
				fork.restore("--fork", "test", "--session", "fork")
				fork.sh(`diff -r -x .git "$1" "$W"`, m.workspace)
			}
			// The whole removal falls between a save's uploads and its swap: the session's first, and then a later one.
			for round := range 2 {
				m.sh(`put "round-$1"`, fmt.Sprint(round))
				finish := s3.holdHead(m, "save")
				verb[api.Removed](operator, 0, "remove", "test")
				decodeSaved(t, finish())
				requireWhole()
			}
			// With nothing changed, only the store can tell the sidecar that its snapshot has gone.
			for _, end := range []func(){
				func() { m.save() },
				func() { verb[api.Decided](m, 0, "sleep") },
				func() { verb[api.Decided](m, 0, "sleep") }, // which finds a release standing
				func() { sidecar.stop() },
			} {
				verb[api.Removed](operator, 0, "remove", "test")
				end()
				requireWhole()
			}
		})
	}
}

func TestRootRemovesAnotherUsersSessionAsThatUser(t *testing.T) {
	t.Parallel()
	needRoot(t)
	m := newMachine(t)
	m.saveEdit(`put notes`)
	m.sh(`chmod 755 "$TUCK_STORE"; chown -R 4201:4201 "$TUCK_STORE/test"`)
	operator := m.operator()
	operator.sh(`not env TUCK_FAULT=remove.emptied tuck remove test; is "$(find "$TUCK_STORE/test" -not -user 4201)" ''`)
	verb[api.Removed](operator, 0, "remove", "test")
	m.sh(`is "$(ls -A "$TUCK_STORE")" ''`)
}

func TestAnAgentWithNoKeysReadsThroughItsSidecar(t *testing.T) {
	m, _ := newS3Machine(t)
	m.useIdentity(newIdentity(t))
	m.start(withNotify)
	first, second := m.saveEdit(`put one`), m.saveEdit(`put two`)
	m.sh(`put three`)
	m.configure("")
	for _, lacking := range [][]string{
		{},
		{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"},
		{"TUCK_STORE", "TUCK_SESSION", "TUCK_STATE", "TUCK_HOME"},
	} {
		for _, name := range lacking {
			m.unsetenv(name)
		}
		m.sh(`tuck list | grep "$1"; tuck show "$1" | grep "$1"; is "$(tuck diff "$1" "$2" | xargs)" 'added two'
			tuck diff --patch "$2" | grep -x +three`, first.ID, second.ID)
		m.fails(api.CodeUnknownSnapshot, "show", "none")
	}
	// Another session is not the sidecar's to show.
	if other := verb[[]api.Snapshot](m, 0, "list", "--session", "other"); len(other) > 0 {
		t.Errorf("got %+v", other)
	}
}

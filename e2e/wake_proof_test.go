package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

// rehearsedTrip requires that what a sleep and a rehearsal pass comes back on a blank machine.
func (m *machine) rehearsedTrip(leftOut string) {
	m.t.Helper()
	m.sh(`"$TUCK" sleep; "$TUCK" verify --rehearse`)
	want := m.describe().without(leftOut)
	m.destroy()
	m.wakesWithout("")
	requireSame(m.t, "the restored machine", want, m.describe().without(leftOut))
}

func TestLocalRemotesAreTrustedOnlyAsAFreshMachineFindsThem(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"a path through the workspace": `library lib; mkdir vendor; cd vendor; git clone -q "$W/vendor/../../lib"`,
		"a relative path":              `git remote set-url origin ../origin.git`,
		"a path that omits .git":       `git remote set-url origin "$ROOT/origin"`,
		"one inside that omits .git":   `git clone -q --bare . hub.git; git clone -q "$W/hub" inner; put inner/new`,
		"a link in the workspace":      `ln -s "$ORIGIN" link; git remote set-url origin "$W/link"`,
		"a link into the workspace":    `git clone -q --bare . hub.git; ln -s "$W/hub.git" "$ROOT/link"; git remote set-url origin "$ROOT/link"`,
		"a second remote inside":       `library lib; mv "$ROOT/lib" lib; git remote add second "$W/lib"; git fetch -q second`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(`put notes; ` + script)
			m.rehearsedTrip(`second/`)
		})
	}
}

func TestPartialAndBorrowingClonesAreWholeAfterARestore(t *testing.T) {
	t.Parallel()
	for _, options := range []string{"--filter=blob:none", "--filter=tree:0", `--reference "$ROOT/other"`} {
		t.Run(options, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(`colleague 'git switch -qc topic; for v in draft final; do put dir/notes $v; commit $v; done; git push -q origin topic'
				reclone -b topic ` + options + `; put own; commit Own; put README edited; "$TUCK" sleep`)
			m.destroy()
			m.remove(m.path("other"))
			m.wakesWithout("")
			m.sh(`git fsck; git gc -q; git fsck; is "$(git show HEAD~2:dir/notes) $(cat README)" 'draft edited'; not test -e .git/objects/info/alternates`)
		})
	}
}

func TestLFSContentIsLeftOnlyToAServerThatGivesIt(t *testing.T) {
	t.Parallel()
	needPrograms(t, "git-lfs")
	// Like one in front of a bucket, this server signs a download for anything.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var batch struct {
			Objects []struct {
				OID     string          `json:"oid"`
				Size    int64           `json:"size"`
				Actions json.RawMessage `json:"actions"`
			} `json:"objects"`
		}
		if json.NewDecoder(r.Body).Decode(&batch) != nil {
			http.NotFound(w, r)
			return
		}
		for i, object := range batch.Objects {
			batch.Objects[i].Actions = fmt.Appendf(nil, `{"download":{"href":"http://%s/bucket/%s"}}`, r.Host, object.OID)
		}
		w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
		_ = json.NewEncoder(w).Encode(batch)
	}))
	t.Cleanup(server.Close)
	for name, setting := range map[string]string{
		"a server that only claims it": "lfs.url " + server.URL, "storage in the Git directory": "lfs.storage big",
		"storage elsewhere": `lfs.storage "$ROOT/shared"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(withLFS + `git config ` + setting + `; noise model.bin 50000; cp model.bin "$ROOT/old"; commit Old; noise model.bin 50000; cp model.bin "$ROOT/new"; commit New
				"$TUCK" sleep; rm -rf "$ROOT/shared"`)
			m.destroy()
			m.wakesWithout("")
			m.sh(`cmp model.bin "$ROOT/new"; git checkout -q HEAD~; cmp model.bin "$ROOT/old"`)
		})
	}
}

func TestARehearsalBorrowsNothingFromTheWorkspace(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	remote, password := m.serveOrigin(), "only-in-the-workspace"
	remote.password.Store(&password)
	m.sh(`git config http.extraHeader "Authorization: Basic $(printf "x:$1" | base64)"; put notes; save; "$TUCK" verify`, password)
	m.fails(api.CodeHistoryUnavailable, "verify", "--rehearse")
}

func TestARestoreOvertakesAMachineThatIsStillSaving(t *testing.T) {
	t.Parallel()
	old := newMachine(t)
	old.configure("retention.keep = 1")
	remote := old.serveOrigin()
	// While the new machine fetches the history, the old one saves, and so prunes the snapshot that is being restored.
	var racing atomic.Bool
	var fetches, saves atomic.Int32
	save := old.script(`noise dev.log 100000; exec "$TUCK" save --json`)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if racing.Load() && bytes.Contains(body, []byte("command=fetch")) {
			fetches.Add(1)
			out, _ := old.command(save.Path, save.Args[1:]...).Output()
			if bytes.Contains(out, []byte(`"side": false`)) || bytes.Contains(out, []byte(`"side":false`)) {
				saves.Add(1)
				_ = os.Link(old.workspace+"/dev.log", old.path(fmt.Sprint("saved", saves.Load())))
				_ = os.Remove(old.workspace + "/dev.log")
			}
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		remote.handler.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	old.sh(`git remote set-url origin "$1/origin.git"; put notes; save`, front.URL)

	m := old.another()
	racing.Store(true)
	woken := m.wakesWithout("")
	racing.Store(false)
	if saves.Load() == 0 || fetches.Load() != 1 || strings.Contains(woken.Prompt, "saved after") {
		t.Errorf("%d saves came between, the history was fetched %d times, and the prompt is:\n%s", saves.Load(), fetches.Load(), woken.Prompt)
	}
	m.sh(`cmp dev.log "$1"`, old.path(fmt.Sprint("saved", saves.Load())))
	if !old.save().Side || m.save().Side {
		t.Error("the session did not change hands")
	}
}

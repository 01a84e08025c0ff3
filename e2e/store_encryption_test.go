package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/tuck/tuck/sidecar/api"
)

// newIdentity returns the text of a key file.
func newIdentity(t tester) string {
	t.Helper()
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	return fmt.Sprintf("# public key: %s\n%s\n", identity.Recipient(), identity)
}

// useIdentity replaces the machine's configuration.
func (m *machine) useIdentity(text string) {
	m.t.Helper()
	must(m.t, os.WriteFile(m.path("identity"), []byte(text), 0o600))
	m.configure(fmt.Sprintf("encryption.identity_file = %q", m.path("identity")))
}

func TestEncryptionHidesContentsPathsAndBranches(t *testing.T) {
	m, s3 := newS3Machine(t)
	marker := rand.Text()
	// The content is incompressible, so that a bundle would hold it as it is.
	const plant = `git switch -qc "$1"; put "$1/$1"; commit "$1"; put ~/"$1"
		{ head -c 50000 /dev/urandom; echo "$1"; head -c 50000 /dev/urandom; } >content
		mkfifo "pipe-$1"; put ~/.claude/.credentials.json "$1"`
	holders := func() (keys []string) {
		for key := range s3.Objects() {
			data := append(s3.Read(key), key...)
			if bytes.Contains(data, []byte(marker)) || bytes.Contains(data, []byte(base64.StdEncoding.EncodeToString([]byte(marker[:24])))) {
				keys = append(keys, key)
			}
		}
		return keys
	}
	m.sh(plant, marker)
	m.save("--session", "plain", "--state", m.path("plain"))
	if len(holders()) == 0 {
		t.Fatal("the search misses the marker even without encryption")
	}
	for key := range s3.Objects() {
		s3.Remove(key)
	}

	m.useIdentity(newIdentity(t))
	sidecar := m.start(withNotify)
	m.sh(`tuck activity busy --agent "$1" --prompt "$1"; put turned; tuck activity idle --agent "$1"; tuck save`, marker)
	sidecar.stop()
	verb[api.Decided](m, 0, "sleep")
	m.sh(`rm ~/.claude/.credentials.json`)
	m.requireRestores(m.describe())
	m.remove(m.state)
	m.saveAside(`put late`)
	if keys := holders(); len(keys) > 0 {
		t.Errorf("the marker is in %q", keys)
	}
	for key := range s3.Objects() {
		if !strings.HasSuffix(key, "/head") && !bytes.HasPrefix(s3.Read(key), []byte("age-encryption.org/v1\n")) {
			t.Errorf("%s is no age file", key)
		}
	}
}

func TestAWrongOrMissingKeyIsNamedAndHarmsNothing(t *testing.T) {
	m, s3 := newS3Machine(t)
	m.useIdentity(newIdentity(t))
	m.saveEdit(ordinaryWork)
	requireUntouched := s3.freezeMainLine(t)
	wrong, keyless := m.another(), m.another()
	wrong.useIdentity(newIdentity(t))
	keyless.configure("")
	for _, other := range []*machine{wrong, keyless} {
		for _, args := range [][]string{{"restore"}, {"verify"}, {"show"}, {"list"}, {"export", "-o", "work.bundle"}} {
			failure := other.fails(api.CodeWrongKey, args...)
			requireMentions(t, failure.Message+failure.Hint, "identity_file")
		}
		other.tuck("gc", "--older-than", "0s")
		other.sh(`test ! -e "$W"; test ! -e work.bundle`)
	}
	requireUntouched()

	wrong.useIdentity("AGE-SECRET-KEY-1HUNTER2\n")
	if failure := wrong.fails(api.CodeConfig, "list"); strings.Contains(failure.Message, "HUNTER2") {
		t.Errorf("the error repeats the key: %s", failure.Message)
	}
}

// After each change, the newest snapshot must need nothing that was written before it.
func TestAKeyCanBeAddedAndReplaced(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	first, second := newIdentity(t), newIdentity(t)
	plain := m.saveEdit(`noise data 100000`)
	m.useIdentity(first)
	m.save()
	m.sh(`for object in "$TUCK_STORE"/test/payloads/*; do head -c 3 "$object" | grep -q age || rm "$object"; done`)
	m.fails(api.CodePayloadMissing, "verify", plain.ID)
	old := verb[api.Verified](m, 0, "verify")

	m.useIdentity(second + first)
	m.saveEdit(`put notes`)
	verb[api.Verified](m, 0, "verify", old.ID)
	m.useIdentity(second)
	m.requireRestores(m.describe())
}

func TestTheKeyIsNeverSaved(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	key := filepath.Join(m.home, "key.txt")
	identity := []byte(newIdentity(t))
	must(t, os.WriteFile(key, identity, 0o600))
	m.configure(fmt.Sprintf("encryption.identity_file = %q", key))
	m.saveEdit(`put ~/notes`)
	fresh := m.another()
	fresh.restore()
	fresh.sh(`test -f ~/notes; test ! -e ~/key.txt`)
}

package snapshot

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

func TestAWorseSnapshotNeverDisplacesABetterOne(t *testing.T) {
	head := Head{Release: &Release{Snapshot: "heir", Origin: "released"}}
	for _, e := range []Entry{
		{ID: "old", Complete: true, RecoveryPoint: true}, {ID: "released", Complete: true, RecoveryPoint: true},
		{ID: "heir", Complete: true, RecoveryPoint: true}, {ID: "complete", Complete: true, RecoveryPoint: true},
		{ID: "older point", RecoveryPoint: true}, {ID: "point", RecoveryPoint: true}, {ID: "a"}, {ID: "b"}, {ID: "c"},
	} {
		head = head.With(e, 2)
	}
	var kept []string
	for _, e := range head.Snapshots {
		kept = append(kept, e.ID)
	}
	if want := []string{"c", "b", "point", "complete", "heir", "released"}; !slices.Equal(kept, want) {
		t.Errorf("kept %q, want %q", kept, want)
	}
}

func TestCompactionBoundsTheChainAndWhatItUploadsAgain(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var chain []Payload
	var live, uploaded int64
	for range 5000 {
		added := int64(1) << random.IntN(20)
		live += added
		keep := reusable(chain, live)
		size := added + StoredBytes(chain[keep:])
		chain, uploaded = append(chain[:keep], Payload{Size: size, Estimate: live}), uploaded+size
		if len(chain) > MaxChain {
			t.Fatalf("the chain has %d payloads", len(chain))
		}
	}
	if uploaded > 10*live {
		t.Errorf("%d bytes of work took %d of uploads", live, uploaded)
	}
	if keep := reusable(chain, live/10); keep != 0 {
		t.Errorf("after most of the work was deleted, %d payloads stay", keep)
	}
}

func FuzzManifest(f *testing.F) {
	seeds, _ := filepath.Glob("../session/testdata/format1/store/*/snapshots/*.json")
	for _, seed := range seeds {
		data, err := os.ReadFile(seed)
		var e envelope
		if err != nil || json.Unmarshal(data, &e) != nil {
			f.Fatal(seed, err)
		}
		f.Add([]byte(e.Body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var m Manifest
		wrapped := fmt.Appendf(nil, `{"format":1,"sha256":%q,"body":%s}`, digest(body), body)
		if unwrap(wrapped, &m, "it", api.CodeManifestDamaged) != nil || m.check() != nil {
			return
		}
		m.Show()
		for _, repository := range m.Repositories {
			for _, part := range repository.Parts {
				if path := string(part.At.Path); path != "" && !filepath.IsLocal(path) {
					t.Fatalf("a part at %q was accepted", path)
				}
			}
		}
	})
}

func FuzzNotes(f *testing.F) {
	f.Add(EncodeNotes([]Note{{Name: "latin\xe9", Form: Chunks, Mode: new(uint32(0o600)), Link: 7}, {Name: ".git"}, {Name: ".tuck-x"}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		notes, _ := ParseNotes(data)
		for _, note := range notes {
			name := string(note.Name)
			if !filepath.IsLocal(name) || filepath.Base(name) != name || Unescape(Escape(name)) != name || strings.EqualFold(Escape(name), ".git") {
				t.Fatalf("%q was accepted, and escaped as %q", name, Escape(name))
			}
		}
	})
}

func TestCompactionSparesALiveBase(t *testing.T) {
	const base, churn = 1 << 20, 128 << 10
	chain := []Payload{{Size: base + churn, Estimate: base + churn}}
	for range 200 {
		keep := reusable(chain, base+churn)
		if chain = append(chain[:keep], Payload{Size: churn}); keep == 0 || StoredBytes(chain) > 3*base {
			t.Fatalf("%d payloads stay, and the chain takes %d bytes", keep, StoredBytes(chain))
		}
	}
}

func TestCompactionKeepsThePiecesThatAreOfUse(t *testing.T) {
	const mib = 1 << 20
	chain := []Payload{
		{ID: "first", Size: 1000, Estimate: 1000}, {ID: "used", Size: 8 * mib, Piece: true}, {ID: "second", Size: 1000},
		{ID: "spent", Size: 16 * mib, Piece: true}, {ID: "third", Size: 1000}, {ID: "used too", Size: 4 * mib, Piece: true},
	}
	use := func(p Payload) float64 { return map[string]float64{"used": 1, "spent": 0.1, "used too": 0.9}[p.ID] }
	for want, loses := range map[string]func([]Payload) bool{
		// What follows a payload that goes may be a delta on it, unless it is a piece.
		"first, used, second, used too":               func([]Payload) bool { return false },
		"first, used, second, spent, used too":        func(shorter []Payload) bool { return StoredBytes(shorter) < 16*mib },
		"first, used, second, spent, third, used too": func([]Payload) bool { return true },
	} {
		var kept []string
		for _, p := range Compact(chain, 13*mib, use, loses) {
			kept = append(kept, p.ID)
		}
		if got := strings.Join(kept, ", "); got != want {
			t.Errorf("kept %s, want %s", got, want)
		}
	}
}

package store

import (
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

func TestAServerThatWantsABareIfMatch(t *testing.T) {
	r := newRig(t, 0)
	r.strike(s3test.Put, 0, s3test.RefuseQuotedMatch)
	passesTheProbe(t, r)
	swapsOnlyFromTheCurrentVersion(t, r)

	old := put(t, r, "s/learnt", []byte("old"))
	r.Take()
	_, err := r.Swap(t.Context(), "s/learnt", []byte("new"), old)
	if requests := r.Take(); err != nil || len(requests) != 1 {
		t.Errorf("once the form is known, a swap took %v and ended with %v", requests, err)
	}
	if _, err := r.Swap(t.Context(), "s/learnt", []byte("late"), old); !errors.Is(err, ErrConflict) {
		t.Errorf("a swap from an old version: %v", err)
	}
}

func TestNothingIsWrittenToAServerWithoutConditions(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]s3test.Fault{
		"ignores":        s3test.DropConditions,
		"answers 501":    s3test.Refuse(http.StatusNotImplemented, "NotImplemented"),
		"answers 400":    s3test.Refuse(http.StatusBadRequest, "InvalidArgument"),
		"always refuses": s3test.Refuse(http.StatusPreconditionFailed, "PreconditionFailed"),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 0)
			r.strike(s3test.Put, 0, fault)
			guarded := Guard(r.Store, "s", filepath.Join(t.TempDir(), "memo"))
			_, err := guarded.Put(t.Context(), "s/payload", strings.NewReader("x"), 1)
			requireFailure(t, err, api.CodeStoreUnsupported, "conditional writes")
			_, err = guarded.Swap(t.Context(), "s/head", []byte("x"), "")
			requireFailure(t, err, api.CodeStoreUnsupported, "conditional writes")
			if left := r.server.Objects(); len(left) > 0 {
				t.Errorf("left %v", left)
			}
			r.Heal()
			put(t, guarded, "s/payload", []byte("x"))
		})
	}
}

func TestAServerIsProbedOnce(t *testing.T) {
	r := newRig(t, 0)
	memo := filepath.Join(t.TempDir(), "memo")
	requests := func(s Store) int {
		put(t, Guard(s, "s", memo), "s/payload", []byte("x"))
		return len(r.Take())
	}
	if first, second := requests(r.Store), requests(r.Store); first == 1 || second != 1 {
		t.Errorf("one write took %d requests, and in the next process %d", first, second)
	}
	other := r.server.Proxy()
	other.Inject(s3test.Rule{Ops: []s3test.Op{s3test.Put}, Fault: s3test.DropConditions})
	_, err := Guard(mustOpen(t, bucketOptions(r.server, other.URL, "p")), "s", memo).Swap(t.Context(), "s/head", []byte("x"), "")
	requireFailure(t, err, api.CodeStoreUnsupported, "conditional writes")
}

package store

import (
	"crypto/rand"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/store/awskeys"
)

func (r *rig) useKeys(t *testing.T, fetch func() (awskeys.Keys, error)) {
	opts := bucketOptions(r.server, r.URL, "p")
	opts.Credentials = fetch
	r.Store = mustOpen(t, opts)
}

func TestKeysAreFetchedAgainOnceRefused(t *testing.T) {
	r := newRig(t, 0)
	keys, fetches := keysWith("expired"), 0
	r.useKeys(t, func() (awskeys.Keys, error) {
		fetches++
		return keys, nil
	})
	_, err := r.List(t.Context(), "s/")
	requireFailure(t, err, api.CodeStoreDenied, "403")
	if requests := r.Take(); len(requests) != 1 {
		t.Errorf("the same keys were tried again: %v", requests)
	}

	keys, fetches = keysWith(r.server.Secret), 0
	r.exercise(t, noise(100))
	if fetches != 1 {
		t.Errorf("the keys were fetched %d times", fetches)
	}
}

func TestAKeyThatTheServerDoesNotKnowIsRenewed(t *testing.T) {
	r := newRig(t, 0)
	keys := awskeys.Keys{AccessKeyID: "revoked", SecretAccessKey: "revoked"}
	r.useKeys(t, func() (awskeys.Keys, error) { return keys, nil })
	_, err := r.List(t.Context(), "s/")
	requireFailure(t, err, api.CodeStoreDenied, "keys")

	keys = keysWith(r.server.Secret)
	r.exercise(t, noise(100))
}

func TestALastingRefusalCostsOneRenewal(t *testing.T) {
	r := newRig(t, 0)
	r.useKeys(t, func() (awskeys.Keys, error) { return keysWith(rand.Text()), nil })
	r.strike(s3test.List, 0, s3test.Denied)
	_, err := r.List(t.Context(), "s/")
	requireFailure(t, err, api.CodeStoreDenied, "403")
	if requests := r.Take(); len(requests) != 2 {
		t.Errorf("asked %v", requests)
	}
}

func TestWithoutKeysNothingIsAsked(t *testing.T) {
	r := newRig(t, 0)
	r.useKeys(t, func() (awskeys.Keys, error) { return awskeys.Keys{}, errors.New("no such file") })
	_, err := r.List(t.Context(), "s/")
	requireFailure(t, err, api.CodeStoreDenied, "no such file")
	if requests := r.Take(); len(requests) > 0 {
		t.Errorf("asked %v", requests)
	}
}

func TestKeysAreRenewedBeforeTheyExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var issued atomic.Int64
		var down, slow atomic.Bool
		ring := newKeyring(func() (awskeys.Keys, error) {
			if slow.Load() {
				time.Sleep(20 * time.Second)
			}
			if down.Load() {
				return awskeys.Keys{}, errors.New("the service is down")
			}
			return awskeys.Keys{AccessKeyID: strconv.FormatInt(issued.Add(1), 10), Expiration: time.Now().Add(100 * time.Minute)}, nil
		})
		after := func(minutes int, want string) {
			t.Helper()
			time.Sleep(time.Duration(minutes) * time.Minute)
			keys, err := ring.Retrieve()
			if want == "" && !errors.Is(err, errNoKeys) || want != "" && (err != nil || keys.AccessKeyID != want) {
				t.Fatalf("got %q, %v; want %q", keys.AccessKeyID, err, want)
			}
		}
		after(0, "1")
		after(79, "1")
		after(2, "2")
		down.Store(true)
		after(90, "2") // the old ones still work
		after(11, "")
		down.Store(false)
		after(0, "3")
		slow.Store(true)
		after(90, "3") // the request does not wait
		after(1, "4")
	})
}

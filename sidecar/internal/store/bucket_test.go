package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// A rig is a store, behind a proxy, on a server of its own.
type rig struct {
	Store
	*s3test.Proxy
	server *s3test.Server
}

// newRig takes a stall of zero for the default, which no test should reach.
func newRig(t *testing.T, stall time.Duration) rig {
	t.Helper()
	t.Parallel()
	server := s3test.Start(t, s3test.Versity)
	proxy := server.Proxy()
	opts := bucketOptions(server, proxy.URL, "p")
	opts.Stall = stall
	return rig{mustOpen(t, opts), proxy, server}
}

func (r rig) strike(op s3test.Op, times int, fault s3test.Fault) (hits func() int) {
	return r.Inject(s3test.Rule{Ops: []s3test.Op{op}, Times: times, Fault: fault})
}

// exercise makes every kind of small request, and checks what each did.
func (r rig) exercise(t *testing.T, data []byte) {
	t.Helper()
	put(t, r, "s/payload", data)
	version, err := r.Swap(t.Context(), "s/head", data, "")
	must(t, err)
	requireObject(t, r, "s/payload", data)
	must(t, r.Delete(t.Context(), "s/payload"))
	if objects := list(t, r, "s/"); len(objects) != 1 || objects["s/head"].Version != version {
		t.Fatalf("listed %v, want only the head at %q", objects, version)
	}
	if !bytes.Equal(r.server.Read("p/s/head"), data) {
		t.Fatal("the server holds other bytes")
	}
}

func TestEachCallIsOneRequest(t *testing.T) {
	r := newRig(t, 0)
	r.exercise(t, noise(100))
	if requests := r.Take(); len(requests) != 5 {
		t.Errorf("5 calls made %v", requests)
	}
}

func TestPassingFaultsAreRetried(t *testing.T) {
	t.Parallel()
	all := []s3test.Op{s3test.Put, s3test.Get, s3test.List, s3test.Delete}
	for name, test := range map[string]struct {
		fault s3test.Fault
		ops   []s3test.Op
	}{
		"500":          {s3test.Refuse(http.StatusInternalServerError, "InternalError"), all},
		"503":          {s3test.Unavailable, all},
		"409":          {s3test.Refuse(http.StatusConflict, "ConditionalRequestConflict"), all[:1]},
		"429":          {s3test.Throttled, all[:1]},
		"lost reply":   {s3test.LoseReply, all},
		"cut request":  {s3test.CutRequest, all[:1]},
		"cut reply":    {s3test.CutReply, all[1:]},
		"flipped byte": {s3test.FlipRequest, all[:1]},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 0)
			var hits []func() int
			for _, op := range test.ops {
				if op == s3test.Put {
					hits = append(hits, r.Inject(s3test.Rule{Ops: all[:1], Key: "head", Times: 1, Fault: test.fault}))
				}
				hits = append(hits, r.strike(op, 1, test.fault))
			}
			r.exercise(t, noise(100_000))
			if slices.ContainsFunc(hits, func(count func() int) bool { return count() == 0 }) {
				t.Error("a fault never struck")
			}
		})
	}
}

func TestLastingFaultsEndWithTheirCode(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		fault    s3test.Fault
		code     api.Code
		mentions string
	}{
		"503":       {s3test.Unavailable, api.CodeStoreUnavailable, "503"},
		"403":       {s3test.Denied, api.CodeStoreDenied, "AccessDenied"},
		"clock":     {s3test.Refuse(http.StatusForbidden, "RequestTimeTooSkewed"), api.CodeStoreDenied, "clock"},
		"region":    {s3test.Refuse(http.StatusBadRequest, "AuthorizationHeaderMalformed"), api.CodeStoreUnavailable, "AWS_REGION"},
		"no bucket": {s3test.Refuse(http.StatusNotFound, "NoSuchBucket"), api.CodeStoreUnavailable, "create the bucket"},
		"stall":     {s3test.Stall, api.CodeStoreStalled, "transfer.stall"},
		"web page":  {s3test.WebPage, api.CodeStoreUnavailable, "not an S3 server"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, map[string]time.Duration{"503": time.Second, "stall": 200 * time.Millisecond}[name])
			r.Inject(s3test.Rule{Fault: test.fault})
			for call, err := range callEach(t.Context(), r, "s/key") {
				t.Run(call, func(t *testing.T) { requireFailure(t, err, test.code, test.mentions) })
			}
		})
	}
}

func TestDamagedUploadIsNeverStored(t *testing.T) {
	r := newRig(t, time.Second)
	r.strike(s3test.Put, 0, s3test.FlipRequest)
	if _, err := r.Put(t.Context(), "s/key", bytes.NewReader(noise(1000)), 1000); err == nil {
		t.Error("the write passed")
	}
	if objects := r.server.Objects(); len(objects) > 0 {
		t.Errorf("the server holds %v", objects)
	}
}

func TestSwapRecognisesItsOwnWrite(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]s3test.Fault{"every reply lost": s3test.LoseReply, "reply withheld": s3test.WithholdReply} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2*time.Second)
			old := put(t, r, "s/head", []byte("first"))
			r.strike(s3test.Put, 0, fault)
			version, err := r.Swap(t.Context(), "s/head", []byte("second"), old)
			must(t, err)
			if data, object := get(t, r, "s/head"); string(data) != "second" || object.Version != version {
				t.Errorf("swapped to %q, and read %q as %q", version, data, object.Version)
			}
		})
	}
}

func TestSwapThatGetsNoAnswerIsAConflictOnlyIfTheObjectHasChanged(t *testing.T) {
	r := newRig(t, time.Second)
	stale := put(t, r, "s/head", []byte("first"))
	current := put(t, r, "s/head", []byte("second"))
	r.strike(s3test.Put, 0, s3test.CutRequest)
	for _, test := range []struct {
		key, old string
		conflict bool
	}{{"s/head", "", true}, {"s/head", stale, true}, {"s/gone", stale, true}, {"s/head", current, false}, {"s/gone", "", false}} {
		if _, err := r.Swap(t.Context(), test.key, noise(1000), test.old); err == nil || errors.Is(err, ErrConflict) != test.conflict {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestSwapThatCannotReadBackClaimsNeitherOutcome(t *testing.T) {
	r := newRig(t, 0)
	r.strike(s3test.Put, 1, s3test.LoseReply)
	r.strike(s3test.Get, 0, s3test.Denied)
	_, err := r.Swap(t.Context(), "s/head", []byte("first"), "")
	requireFailure(t, err, api.CodeStoreDenied, "403")
}

func TestSwapsKeepToOneWriteASecondOnceRefused(t *testing.T) {
	r := newRig(t, 0)
	limit, refused := s3test.OneWriteASecond()
	r.strike(s3test.Put, 0, limit)
	version := ""
	for i := range 4 {
		var err error
		version, err = r.Swap(t.Context(), "s/head", fmt.Append(nil, i), version)
		must(t, err)
	}
	if refused() > 1 {
		t.Errorf("%d writes were refused", refused())
	}
}

func TestSlowIsNotStalled(t *testing.T) {
	const stall = 2 * time.Second
	r := newRig(t, stall)
	// Small enough to vanish into a socket's buffers, and each way takes twice the stall.
	data := noise(2 << 20)
	r.server.Write("p/s/down", data)
	r.Inject(s3test.Rule{Fault: s3test.Slow(512 << 10)})
	uploaded := make(chan error)
	go func() {
		_, err := r.Put(t.Context(), "s/up", bytes.NewReader(data), int64(len(data)))
		uploaded <- err
	}()
	requireObject(t, r, "s/down", data)
	must(t, <-uploaded)
}

func TestSlowReaderIsNotAStall(t *testing.T) {
	r := newRig(t, time.Second)
	r.server.Write("p/s/key", noise(1<<20))
	body, _, err := r.Get(t.Context(), "s/key")
	must(t, err)
	defer body.Close()
	for range 2 {
		time.Sleep(1100 * time.Millisecond)
		_, err = io.CopyN(io.Discard, body, 512<<10)
		must(t, err)
	}
}

func TestDownloadResumesAsOftenAsItAdvances(t *testing.T) {
	r := newRig(t, 0)
	data := noise(1 << 20)
	put(t, r, "s/key", data)
	r.strike(s3test.Get, maxTries+2, s3test.CutReply)
	requireObject(t, r, "s/key", data)
}

func TestDownloadNeverMixesVersions(t *testing.T) {
	r := newRig(t, 0)
	put(t, r, "s/key", noise(1000))
	r.strike(s3test.Get, 1, s3test.CutReply)
	body, _, err := r.Get(t.Context(), "s/key")
	must(t, err)
	defer body.Close()
	r.server.Write("p/s/key", make([]byte, 1000))
	_, err = io.ReadAll(body)
	requireFailure(t, err, api.CodeStoreUnavailable, "replaced")
}

func TestStalledBodiesEnd(t *testing.T) {
	r := newRig(t, time.Second)
	r.server.Write("p/s/key", noise(1000))
	r.strike(s3test.Get, 0, s3test.StallReply)
	_, _, err := read(t.Context(), r, "s/key")
	requireFailure(t, err, api.CodeStoreStalled, "no progress")

	r.strike(s3test.Put, 0, s3test.Stall)
	_, err = r.Put(t.Context(), "s/key", bytes.NewReader(noise(PartSize)), PartSize)
	requireFailure(t, err, api.CodeStoreStalled, "no progress")
}

func TestListingCancelledMidwayIsAnError(t *testing.T) {
	r := newRig(t, 0)
	put(t, r, "s/key", nil)
	hits := r.strike(s3test.List, 0, s3test.StallReply)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		for hits() == 0 {
			time.Sleep(time.Millisecond)
		}
		cancel()
	}()
	if objects, err := r.List(ctx, "s/"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, %v", objects, err)
	}
}

func TestRefusedReadOfAMissingKeyIsNotFound(t *testing.T) {
	r := newRig(t, 0)
	put(t, r, "s/head.old", nil)
	r.strike(s3test.Get, 0, s3test.Denied)
	if _, _, err := r.Get(t.Context(), "s/head"); !errors.Is(err, ErrNotFound) {
		t.Errorf("a missing key: %v", err)
	}
	_, _, err := r.Get(t.Context(), "s/head.old")
	requireFailure(t, err, api.CodeStoreDenied, "403")
}

package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/store/awskeys"
)

// TestConformance holds every store to the same contract.
func TestConformance(t *testing.T) {
	t.Parallel()
	t.Run("directory", func(t *testing.T) {
		conform(t, func(t *testing.T) Store { return mustOpen(t, Options{Location: t.TempDir() + "/not/yet"}) })
	})
	for _, kind := range []s3test.Kind{s3test.Versity, s3test.MinIO} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			server := s3test.Start(t, kind)
			conform(t, func(t *testing.T) Store { return mustOpen(t, bucketOptions(server, server.URL, t.Name())) })
		})
	}
}

func conform(t *testing.T, open func(*testing.T) Store) {
	for name, test := range map[string]func(*testing.T, Store){
		"round trip":      roundTrips,
		"versions":        versionsFollowTheBytes,
		"missing":         missingIsNoFailure,
		"list":            listsExactlyThePrefix,
		"dirs":            namesTheFirstSegments,
		"probe":           passesTheProbe,
		"many":            listsAndDeletesPastOnePage,
		"swap":            swapsOnlyFromTheCurrentVersion,
		"swap race":       oneOfSeveralSwapsWins,
		"large swap":      conditionHoldsPastOnePart,
		"short body":      shortBodyWritesNothing,
		"bad keys":        refusesBadKeys,
		"cancelled calls": cancelledCallsFail,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

func roundTrips(t *testing.T, s Store) {
	for key, size := range map[string]int{
		"s/empty": 0, "s/one": 1, "s/a b+c%20&é?#": 100, "s/whole": PartSize, "s/deep/parts": PartSize + 1,
	} {
		data := noise(size)
		version := put(t, s, key, data)
		got, object := get(t, s, key)
		if !bytes.Equal(got, data) || object.Key != key || object.Size != int64(size) || object.Version != version {
			t.Errorf("%q: wrote %d bytes as %q, and read %d as %+v", key, size, version, len(got), object)
		}
		listed := list(t, s, "s/")[key]
		if listed.Version != version || listed.Size != int64(size) || time.Since(listed.Modified).Abs() > time.Hour {
			t.Errorf("%q: wrote %d bytes as %q, and listed %+v", key, size, version, listed)
		}
	}
}

func versionsFollowTheBytes(t *testing.T, s Store) {
	seen := map[string]bool{}
	for i := range 20 {
		seen[put(t, s, "s/key", []byte{byte(i)})] = true
	}
	if len(seen) != 20 {
		t.Errorf("20 writes had %d versions", len(seen))
	}
}

func namesTheFirstSegments(t *testing.T, s Store) {
	for _, key := range []string{"a/x", "a/y/z", "a-b/x", "a.b/x", "top"} {
		put(t, s, key, []byte("x"))
	}
	if names, err := s.Dirs(t.Context()); err != nil || !slices.Equal(names, []string{"a", "a-b", "a.b"}) {
		t.Errorf("got %q, %v", names, err)
	}
}

func passesTheProbe(t *testing.T, s Store) {
	revives, err := Probe(t.Context(), s, "s/probe")
	must(t, err)
	requireKeys(t, s, "s/")
	deleted := put(t, s, "s/key", []byte("old"))
	must(t, s.Delete(t.Context(), "s/key"))
	if _, err := s.Swap(t.Context(), "s/key", []byte("new"), deleted); (err == nil) != revives {
		t.Errorf("the probe says that swaps revive: %v; and one ended with %v", revives, err)
	}
}

func missingIsNoFailure(t *testing.T, s Store) {
	if _, _, err := s.Get(t.Context(), "s/none"); !errors.Is(err, ErrNotFound) {
		t.Errorf("Get: %v", err)
	}
	requireKeys(t, s, "s/")
	must(t, s.Delete(t.Context(), "s/none", "other/none"))
	must(t, s.Delete(t.Context()))
	must(t, s.Abort(t.Context(), "s/none"))
}

func listsExactlyThePrefix(t *testing.T, s Store) {
	for _, key := range []string{"s/head", "s/a/b/c", "s2/head", "s.x/head", "t"} {
		put(t, s, key, []byte(key))
	}
	requireKeys(t, s, "s/", "s/a/b/c", "s/head")
	requireKeys(t, s, "s/a/", "s/a/b/c")
	must(t, s.Delete(t.Context(), "s/none", "s/a/b/c"))
	requireKeys(t, s, "s/", "s/head")
}

func listsAndDeletesPastOnePage(t *testing.T, s Store) {
	keys := make([]string, 1010)
	var writers sync.WaitGroup
	for batch := range slices.Chunk(rand.Perm(len(keys)), 101) {
		writers.Go(func() {
			for _, i := range batch {
				keys[i] = fmt.Sprintf("s/%04d", i)
				if _, err := s.Put(t.Context(), keys[i], strings.NewReader("x"), 1); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	requireKeys(t, s, "s/", keys...)
	must(t, s.Delete(t.Context(), keys[1:]...))
	requireKeys(t, s, "s/", keys[0])
}

func swapsOnlyFromTheCurrentVersion(t *testing.T, s Store) {
	first, err := s.Swap(t.Context(), "s/head", []byte("first"), "")
	must(t, err)
	second, err := s.Swap(t.Context(), "s/head", []byte("second"), first)
	must(t, err)
	for _, old := range []string{"", first} {
		if _, err := s.Swap(t.Context(), "s/head", []byte("late"), old); !errors.Is(err, ErrConflict) {
			t.Errorf("swap from %q: %v", old, err)
		}
	}
	if data, object := get(t, s, "s/head"); string(data) != "second" || object.Version != second {
		t.Errorf("read %q as %q, want the second write, %q", data, object.Version, second)
	}
	requireKeys(t, s, "s/", "s/head")

	if !strings.Contains(t.Name(), string(s3test.MinIO)) { // see Store.Swap
		must(t, s.Delete(t.Context(), "s/head"))
		if _, err := s.Swap(t.Context(), "s/head", []byte("late"), second); !errors.Is(err, ErrConflict) {
			t.Errorf("swap of a deleted object: %v", err)
		}
	}
}

func oneOfSeveralSwapsWins(t *testing.T, s Store) {
	old := ""
	for round := range 10 {
		var racers sync.WaitGroup
		winners := make(chan string, 8)
		for racer := range cap(winners) {
			racers.Go(func() {
				data := fmt.Sprint(round, racer)
				if _, err := s.Swap(t.Context(), "s/head", []byte(data), old); err == nil {
					winners <- data
				} else if !errors.Is(err, ErrConflict) {
					t.Error(err)
				}
			})
		}
		racers.Wait()
		data, object := get(t, s, "s/head")
		if won := len(winners); won != 1 || <-winners != string(data) {
			t.Fatalf("round %d had %d winners, and left %q", round, won, data)
		}
		old = object.Version
	}
}

func conditionHoldsPastOnePart(t *testing.T, s Store) {
	put(t, s, "s/head", []byte("first"))
	if _, err := s.Swap(t.Context(), "s/head", noise(PartSize+1), ""); !errors.Is(err, ErrConflict) {
		t.Errorf("got %v", err)
	}
}

func shortBodyWritesNothing(t *testing.T, s Store) {
	for _, claimed := range []int64{6, PartSize + 1} {
		if _, err := s.Put(t.Context(), "s/key", strings.NewReader("short"), claimed); err == nil {
			t.Errorf("5 bytes passed for %d", claimed)
		}
	}
	requireKeys(t, s, "s/")
}

func refusesBadKeys(t *testing.T, s Store) {
	for _, key := range []string{"", ".", "../up", "s/../../up", "/root", "s//x", "s/", "s/\n", "s/\xff"} {
		for name, err := range callEach(t.Context(), s, key) {
			if !errors.Is(err, errBadKey) {
				t.Errorf("%s of %q: %v", name, key, err)
			}
		}
	}
}

func cancelledCallsFail(t *testing.T, s Store) {
	put(t, s, "s/key", []byte("kept"))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for name, err := range callEach(ctx, s, "s/key") {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%s: %v", name, err)
		}
	}
	requireObject(t, s, "s/key", []byte("kept"))
}

func callEach(ctx context.Context, s Store, key string) map[string]error {
	errs := map[string]error{"Delete": s.Delete(ctx, key)}
	_, errs["Put"] = s.Put(ctx, key, strings.NewReader("x"), 1)
	_, errs["Swap"] = s.Swap(ctx, key, []byte("x"), "")
	_, _, errs["Get"] = s.Get(ctx, key)
	_, errs["List"] = s.List(ctx, key+"/")
	return errs
}

func bucketOptions(server *s3test.Server, endpoint, prefix string) Options {
	return Options{
		Location: "s3://" + s3test.Bucket + "/" + prefix, Endpoint: endpoint,
		Credentials: func() (awskeys.Keys, error) { return keysWith(server.Secret), nil },
	}
}

func keysWith(secret string) awskeys.Keys {
	return awskeys.Keys{AccessKeyID: s3test.AccessKey, SecretAccessKey: secret, SignerType: credentials.SignatureV4}
}

func mustOpen(t *testing.T, opts Options) Store {
	t.Helper()
	s, err := Open(opts)
	must(t, err)
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func put(t *testing.T, s Store, key string, data []byte) string {
	t.Helper()
	version, err := s.Put(t.Context(), key, bytes.NewReader(data), int64(len(data)))
	must(t, err)
	return version
}

func read(ctx context.Context, s Store, key string) ([]byte, Object, error) {
	body, object, err := s.Get(ctx, key)
	if err != nil {
		return nil, object, err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	return data, object, err
}

func get(t *testing.T, s Store, key string) ([]byte, Object) {
	t.Helper()
	data, object, err := read(t.Context(), s, key)
	must(t, err)
	return data, object
}

func list(t *testing.T, s Store, prefix string) map[string]Object {
	t.Helper()
	objects, err := s.List(t.Context(), prefix)
	must(t, err)
	byKey := map[string]Object{}
	for _, object := range objects {
		byKey[object.Key] = object
	}
	return byKey
}

func requireObject(t *testing.T, s Store, key string, want []byte) {
	t.Helper()
	if got, _ := get(t, s, key); !bytes.Equal(got, want) {
		t.Fatalf("%q holds %d bytes, which are not the %d that were written", key, len(got), len(want))
	}
}

func requireKeys(t *testing.T, s Store, prefix string, want ...string) {
	t.Helper()
	if got := slices.Sorted(maps.Keys(list(t, s, prefix))); !slices.Equal(got, want) {
		t.Fatalf("under %q: got %q, want %q", prefix, got, want)
	}
}

// requireFailure also requires a hint.
func requireFailure(t *testing.T, err error, code api.Code, mentions string) {
	t.Helper()
	coded, ok := errors.AsType[*api.Error](err)
	if !ok || coded.Code != code || coded.Hint == "" || !strings.Contains(coded.Message+"\n"+coded.Hint, mentions) {
		t.Fatalf("got %#v, want %s that mentions %q", err, code, mentions)
	}
}

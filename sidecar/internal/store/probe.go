package store

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tuck/tuck/sidecar/api"
)

// A store is tried out in ProbeDir, beneath a session's name or, where there is none, beneath NoSession.
const (
	ProbeDir  = "doctor/"
	NoSession = "tuck-doctor"
)

// errUnconditional is the cause of every failure with the code [api.CodeStoreUnsupported].
var errUnconditional = errors.New("the server does not honour conditional writes")

const unconditionalHint = "use a server that honours If-Match and If-None-Match on PUT: without them two VMs can overwrite each other's work"

// Probe proves that a store's swaps hold, on a key that it makes and then deletes. Revives means that a swap from a
// version also succeeds once the object has been deleted, as on MinIO.
func Probe(ctx context.Context, s Store, key string) (revives bool, err error) {
	revives, err = trySwaps(ctx, s, key)
	removeProbe(ctx, s, key, err)
	return revives, err
}

// removeProbe deletes what a probe with some outcome has made.
func removeProbe(ctx context.Context, s Store, key string, outcome error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	if api.CodeOf(outcome) != api.CodeStoreStalled {
		_ = s.Delete(ctx, probeKeys(key)...) // if they stay, the next probe or gc takes them
	}
}

func trySwaps(ctx context.Context, s Store, key string) (revives bool, err error) {
	swap := func(old string) (string, error) { return s.Swap(ctx, key, []byte(rand.Text()), old) }
	// broken is for an outcome that was not the right one, and passes on a failure that says nothing of conditions.
	broken := func(err error, how string) (bool, error) {
		if err != nil && !errors.Is(err, ErrConflict) {
			return false, err
		}
		return false, api.Errorf(api.CodeStoreUnsupported, "%w: %s", errUnconditional, how).WithHint(unconditionalHint)
	}

	first, err := swap("")
	if err != nil {
		return broken(err, "a write that asked for a new key was refused")
	}
	_, current := swap(first)
	if current != nil && !errors.Is(current, ErrConflict) {
		return false, current
	}
	// A wake waits for the probe, so the writes that must all be refused go at once.
	var taken, stale, absent error
	var writes sync.WaitGroup
	writes.Go(func() { _, taken = swap("") })
	writes.Go(func() { _, stale = swap(first) })
	writes.Go(func() { _, absent = s.Swap(ctx, probeKeys(key)[1], []byte(rand.Text()), first) })
	switch writes.Wait(); {
	case !errors.Is(taken, ErrConflict):
		return broken(taken, "a write that asked for a new key replaced an object")
	case current != nil:
		return broken(current, "a write from the current version was refused")
	case !errors.Is(stale, ErrConflict):
		return broken(stale, "a write from an old version was accepted")
	case errors.Is(absent, ErrConflict):
		return false, nil
	}
	return absent == nil, absent
}

// probeKeys returns all the keys that a probe may make.
func probeKeys(key string) []string { return []string{key, key + "-absent"} }

// Guard returns a store that probes the server before its first write, beneath a session's prefix. A success is kept
// in the file memo, if that can be written, so that a VM probes a server once.
//
// Directories, Amazon and R2 are known to honour conditions, and are returned as they are.
func Guard(s Store, session, memo string) Store {
	b, remote := s.(*bucket)
	if !remote || b.wellKnown() {
		return s
	}
	return &guarded{
		Store: s, server: b.client.EndpointURL().String() + "/" + b.name, prefix: session + "/" + ProbeDir, memo: memo,
		turn: semaphore.NewWeighted(1),
	}
}

// Supported makes now the probe that [Guard] would make before the first write. It fails only if the server turns out
// not to honour conditions: any other failure may pass, and the write will meet it.
func Supported(ctx context.Context, s Store) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if g, ok := s.(*guarded); ok {
		if err := g.check(ctx); api.CodeOf(err) == api.CodeStoreUnsupported {
			return err
		}
	}
	return nil
}

// Revives says whether a swap that has succeeded may have been from an object that was already deleted.
func Revives(s Store) bool {
	g, ok := s.(*guarded)
	return ok && g.revives.Load()
}

type guarded struct {
	Store
	server, prefix, memo string

	turn            *semaphore.Weighted
	passed, revives atomic.Bool
}

// probed is the memo's contents.
type probed struct {
	Server string `json:"server"`
	// Unfinished is the key of a probe that may have been killed.
	Unfinished string `json:"unfinished,omitempty"`
	Revives    bool   `json:"revives,omitempty"`
}

func (g *guarded) Put(ctx context.Context, key string, body io.ReaderAt, size int64) (string, error) {
	if err := g.check(ctx); err != nil {
		return "", err
	}
	return g.Store.Put(ctx, key, body, size)
}

func (g *guarded) Swap(ctx context.Context, key string, data []byte, old string) (string, error) {
	if err := g.check(ctx); err != nil {
		return "", err
	}
	return g.Store.Swap(ctx, key, data, old)
}

func (g *guarded) check(ctx context.Context) error {
	if g.passed.Load() {
		return nil
	}
	if err := g.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	giveWay := sync.OnceFunc(func() { g.turn.Release(1) })
	defer giveWay()
	if g.passed.Load() {
		return nil
	}
	pass := func(result probed) {
		g.revives.Store(result.Revives)
		g.passed.Store(true)
		giveWay()
	}
	var known probed
	if data, err := os.ReadFile(g.memo); err != nil || json.Unmarshal(data, &known) != nil || known.Server != g.server || known.Unfinished != "" {
		return g.probe(ctx, known.Unfinished, pass)
	}
	pass(known)
	return nil
}

// probe calls pass as soon as the server has, so that other writes need not wait for the tidying.
func (g *guarded) probe(ctx context.Context, leftover string, pass func(probed)) (err error) {
	if strings.HasPrefix(leftover, g.prefix) {
		_ = g.Delete(ctx, probeKeys(leftover)...) // if it stays, gc takes it
	}
	result := probed{Server: g.server, Unfinished: g.prefix + rand.Text()}
	g.keepResult(result)
	if result.Revives, err = trySwaps(ctx, g.Store, result.Unfinished); err == nil {
		pass(result)
	}
	if removeProbe(ctx, g.Store, result.Unfinished, err); err != nil {
		return fmt.Errorf("try the store before its first use: %w", err)
	}
	result.Unfinished = ""
	g.keepResult(result)
	return nil
}

// keepResult may fail, or be cut short: the next process then probes again.
func (g *guarded) keepResult(result probed) {
	if data, err := json.Marshal(result); err == nil {
		_ = os.WriteFile(g.memo, data, 0o600)
	}
}

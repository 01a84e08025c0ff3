package pieces

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// gated is a store whose uploads wait for their turn, and then fail with its error.
type gated struct {
	store.Store
	arrived, turn chan struct{}
	err           error
}

func (g *gated) Put(ctx context.Context, key string, body io.ReaderAt, size int64) (string, error) {
	g.arrived <- struct{}{}
	select {
	case <-g.turn:
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if g.err != nil {
		return "", g.err
	}
	return g.Store.Put(ctx, key, body, size)
}

type world struct {
	*testing.T
	*Uploader
	store      *gated
	line       *snapshot.Line
	scratch    *gitops.Scratch
	remembered Uploaded
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func newWorld(t *testing.T) *world {
	w := &world{T: t}
	opened, err := store.Open(store.Options{Location: t.TempDir()})
	w.must(err)
	w.scratch, err = gitops.NewScratch(t.TempDir(), gitops.SHA1)
	w.must(err)
	w.store = &gated{Store: opened, arrived: make(chan struct{}, 99), turn: make(chan struct{})}
	w.line = snapshot.Main(w.store, nil, "test")
	w.Uploader = New(Options{TempDir: t.TempDir(), MaxFile: 1 << 30, Remember: func(u Uploaded) { w.remembered = u }}, Uploaded{})
	t.Cleanup(w.Stop)
	w.Open()
	return w
}

// batch returns a batch of one new file, whose bytes do not compress.
func (w *world) batch(seed byte, size int) Batch {
	data, path := make([]byte, size), filepath.Join(w.TempDir(), "file")
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // it never fails
	w.must(os.WriteFile(path, data, 0o644))
	var st unix.Stat_t
	w.must(unix.Stat(path, &st))
	file := File{File: content.File{Path: path, Status: tree.Status(gitops.SeenOf(&st))}}
	return Batch{Repositories: []Repository{{Key: snapshot.KeyOf("r"), Scratch: w.scratch, Has: func(gitops.ID) bool { return false }, Files: []File{file}}}}
}

func (w *world) upload(b Batch) int64 {
	w.Helper()
	sent, err := w.Start(w.line, b).Wait(w.Context())
	w.must(err)
	return sent
}

func TestALargeFileGoesUpInPiecesAndOnlyOnce(t *testing.T) {
	w := newWorld(t)
	close(w.store.turn)
	b := w.batch(1, 2*smallestPiece)
	if sent := w.upload(b); sent < 2*smallestPiece || len(w.remembered.Unnamed) < 2 || !w.Protects(w.remembered.Unnamed[0].Payload.ID) {
		t.Fatalf("%d bytes went up, in %d pieces", sent, len(w.remembered.Unnamed))
	}
	if read, _ := w.LastRead(b.Repositories[0].Files[0].Path); read.ID == "" || w.upload(b) != 0 {
		t.Error("the file was not remembered")
	}
}

func TestPiecesThatNoBatchUsesAreGivenUp(t *testing.T) {
	w := newWorld(t)
	close(w.store.turn)
	w.upload(w.batch(0, 100))
	first := w.Uploaded().Unnamed[0].Payload.ID
	for i := range byte(4) {
		if !w.Protects(first) {
			t.Fatalf("it was given up after %d batches", i)
		}
		w.upload(w.batch(i+1, 100))
	}
	if w.Protects(first) {
		t.Error("it is kept for ever")
	}
}

func TestABatchGivesWayOnlyToOtherContentAndKeepsItsPiece(t *testing.T) {
	w := newWorld(t)
	b := w.batch(1, 100)
	running := w.Start(w.line, b)
	<-w.store.arrived
	if w.Start(w.line, b) != running {
		t.Error("the same batch started again")
	}
	next := w.Start(w.line, w.batch(2, 100))
	close(w.store.turn)
	if _, err := next.Wait(t.Context()); err != nil || running.running() || len(w.Uploaded().Unnamed) != 2 {
		t.Errorf("%v, with %d pieces", err, len(w.Uploaded().Unnamed))
	}
}

func TestAFailureThatNobodyWaitedForIsReportedOnce(t *testing.T) {
	w := newWorld(t)
	w.store.err = errors.New("refused")
	close(w.store.turn)
	<-w.Start(w.line, w.batch(1, 100)).Ended()
	if first, second := w.TakeError(), w.TakeError(); !errors.Is(first, w.store.err) || second != nil || len(w.Uploaded().Unnamed) > 0 {
		t.Error(first, second)
	}
}

package fill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// region is a [Region] that is being filled.
type region struct {
	Region
	index  int
	from   archive.PieceStore
	pieces []*piece
	// doubted means that one of its pieces is lost, so that others get no second try.
	doubted atomic.Bool
}

// span is the bytes of the image from start to end.
type span struct{ start, end int64 }

// piece is one piece's place in the image.
type piece struct {
	archive.Piece
	region *region
	start  int64

	// mu is held while the piece is fetched. Settled means that all of it is in the image but for what is lost, which
	// then stays as it is.
	mu         sync.Mutex
	settled    atomic.Bool
	lost       []span
	mayBeThere bool
}

func (p *piece) whole() span { return span{p.start, p.start + p.Length} }

// need returns once the piece is settled. It fails only until the restore has ended.
func (f *filler) need(p *piece, reader *archive.Reader) error {
	if p.settled.Load() {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.settled.Load() {
		return nil
	}
	switch {
	case p.mayBeThere && f.isThere(p):
	case f.restored.Load():
		f.insist(p, reader)
	case f.report.lastTrouble() != "": // the kernel tries a read several times
		return errors.New("an earlier read has failed")
	default:
		ctx, cancel := context.WithTimeoutCause(context.Background(), f.Timeout, errors.New("it took too long (see warm.timeout)"))
		defer cancel()
		if err := f.download(ctx, p, reader); err != nil {
			f.report.fail(fmt.Errorf("read the %s: %w", p.region.Kind, cmp.Or(context.Cause(ctx), err)))
			return err
		}
	}
	p.settled.Store(true)
	f.report.advance(p.Size)
	return nil
}

func (f *filler) isThere(p *piece) bool {
	f.checking.Lock() // one at a time is as quick as the disk, and takes one buffer
	defer f.checking.Unlock()
	f.checked = slices.Grow(f.checked[:0], int(p.Length))[:p.Length]
	_, err := f.Image.ReadAt(f.checked, p.start)
	return err == nil && p.Holds(f.checked)
}

func (f *filler) download(ctx context.Context, p *piece, reader *archive.Reader) error {
	return reader.Read(ctx, p.region.from, p.region.Archive, p.Piece, func(content []byte) error {
		_, err := f.Image.WriteAt(content, p.start)
		return err
	})
}

// insist fetches a piece, or else makes up for its loss, however long either takes.
func (f *filler) insist(p *piece, reader *archive.Reader) {
	const longestPause = 2 * time.Second
	var goneSince time.Time
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, longestPause) {
		err := f.download(context.Background(), p, reader)
		if doubt, gone := f.gone(p, err); !gone {
			goneSince = time.Time{}
		} else if goneSince.IsZero() && !p.region.doubted.Load() {
			goneSince = time.Now()
		} else if p.region.doubted.Load() || time.Since(goneSince) > doubt {
			p.region.doubted.Store(true)
			f.report.note(p, fmt.Errorf("a piece of the %s is lost", p.region.Kind))
			err = f.mender.makeUpFor(context.Background(), p)
		}
		if f.report.note(p, err); err == nil {
			return
		}
		time.Sleep(pause)
	}
}

// gone reports whether a failure says that the store no longer has a piece, and for how long that should be doubted.
func (f *filler) gone(p *piece, err error) (doubt time.Duration, gone bool) {
	const briefly, long = 250 * time.Millisecond, 20 * time.Second
	ctx, from := context.Background(), p.region.from
	denied, absent := api.CodeOf(err) == api.CodeStoreDenied, errors.Is(err, store.ErrNotFound)
	if !denied && !absent {
		return briefly, errors.Is(err, archive.ErrDamaged)
	}
	// Nothing else has a cache, and what looks like its loss may be a disk on its way back, or keys that are being renewed.
	if doubt = briefly; p.region.Kind == Cache {
		doubt = min(long, f.Timeout)
	}
	index, _, indexErr := from.Store.Get(ctx, from.IndexKey())
	if indexErr != nil {
		return doubt, absent
	}
	if _ = index.Close(); absent {
		return briefly, true
	}
	// S3 refuses a missing object, as if it were forbidden, to whoever may not list the whole bucket.
	listed, err := from.Store.List(ctx, from.Prefix)
	if err != nil {
		return doubt, api.CodeOf(err) == api.CodeStoreDenied
	}
	return briefly, !slices.ContainsFunc(listed, func(o store.Object) bool { return o.Key == from.KeyOf(p.Piece) })
}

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
		if doubt, gone := f.gone(p.region, err); !gone {
			goneSince = time.Time{}
		} else if goneSince.IsZero() && !p.region.doubted.Load() {
			goneSince = time.Now()
		} else if p.region.doubted.Load() || time.Since(goneSince) > doubt {
			p.region.doubted.Store(true)
			err = f.mender.makeUpFor(context.Background(), p)
		}
		if f.report.note(p, err); err == nil {
			return
		}
		time.Sleep(pause)
	}
}

// gone reports whether a failure says that the store no longer has a piece, and for how long that should be doubted.
func (f *filler) gone(r *region, err error) (doubt time.Duration, gone bool) {
	const briefly, long = 250 * time.Millisecond, 20 * time.Second
	denied, absent := api.CodeOf(err) == api.CodeStoreDenied, errors.Is(err, store.ErrNotFound)
	if !denied && !absent {
		return briefly, errors.Is(err, archive.ErrDamaged)
	}
	index, _, err := r.from.Store.Get(context.Background(), r.from.IndexKey())
	if err == nil { // S3 refuses a missing object to whoever may not list the bucket
		return briefly, index.Close() == nil
	}
	if r.Kind == Cache { // the store's disk may be on its way back, and nothing else has the cache
		return min(long, f.Timeout), absent
	}
	return briefly, absent
}

package archive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"
	"sync"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/store"
)

const (
	// A piece of the data is from one to three grains long, and two on average. A piece of a large file is one.
	usualGrain, fineGrain = 2 << 20, 1 << 20
	// MaxPiece bounds the content of any piece.
	MaxPiece = 3 * usualGrain
)

// Memory has the pieces that were made of one directory, by their files' statuses, so that those need not be read again.
type Memory map[string]Piece

// Packer packs archives into one piece store, one after the other.
type Packer struct {
	pieceStore PieceStore
	// Sent counts the bytes that were uploaded.
	Sent int64

	uploading singleflight.Group
	mu        sync.Mutex
	// stored has the objects that can be relied on, by key, and known has the pieces among them, by their content.
	stored map[string]store.Object
	known  map[string]Piece
}

// NewPacker returns a packer that sends no piece which a listing of the piece store shows, unless that is another version than
// the one that was written. It compresses nothing again that the stored archives have.
func NewPacker(pieceStore PieceStore, listed []store.Object, written []Piece, stored []Archive) *Packer {
	p := &Packer{pieceStore: pieceStore, stored: map[string]store.Object{}, known: map[string]Piece{}}
	for _, object := range listed {
		p.stored[object.Key] = object
	}
	for _, piece := range written {
		if !p.holds(piece) {
			delete(p.stored, pieceStore.KeyOf(piece))
		}
	}
	for _, a := range stored {
		for _, piece := range a.Pieces() {
			if p.holds(piece) && a.Key == pieceStore.Keys.Name() {
				p.known[piece.Content] = piece
			}
		}
	}
	return p
}

func (p *Packer) holds(piece Piece) bool {
	object, found := p.stored[p.pieceStore.KeyOf(piece)]
	return found && object.Version == piece.Version
}

// Intact reports whether all of an archive is in the piece store as it was written, under the piece store's key.
func (p *Packer) Intact(a Archive) bool {
	return !a.outdated() && a.Key == p.pieceStore.Keys.Name() && !slices.ContainsFunc(a.Pieces(), func(piece Piece) bool { return !p.holds(piece) })
}

// item is an entry on its way into an archive.
type item struct {
	Entry
	// path is relative to the top, which is itself ".". Children counts the items directly beneath it.
	path     string
	children int
	// twin, if not nil, is the first name of a file that has several.
	twin *item
	// hot says that the file goes before all others in the data.
	hot bool
}

// extent is the part of a file that lies in one piece.
type extent struct {
	*item
	from, length int64
}

// source is all that goes into one archive.
type source struct {
	// items are in the table's order.
	items  []*item
	grain  int64
	sought []string
	// read fills in a piece's content, which is all zeros so far. Calls may overlap.
	read func(extents []extent, content []byte) error
}

// run is the extents of one piece.
type run struct {
	extents []extent
	length  int64
	// status and piece are set once it is stored.
	status string
	piece  Piece
}

// packing is the making of one archive.
type packing struct {
	*Packer
	source
	memory  Memory
	encoder *zstd.Encoder
	buffers *buffers
}

// pack returns the pieces that it has stored by their statuses, even if it fails.
func (p *Packer) pack(ctx context.Context, s source, memory Memory) (Archive, Memory, error) {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(cores()), zstd.WithWindowSize(2<<20), // the options are valid
		zstd.WithEncoderCRC(false), zstd.WithSingleSegment(true))
	k := &packing{Packer: p, source: s, memory: memory, encoder: encoder, buffers: newBuffers(cores())}
	const uploads = 4 // that wait for the store while the cores are busy
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cores() + uploads)
	runs := s.cut()
	for _, r := range runs {
		group.Go(func() error { return k.storeRun(ctx, r) })
	}
	a, made := Archive{Key: p.pieceStore.Keys.Name()}, Memory{}
	var table tableWriter
	for _, it := range s.items {
		table.add(&it.Entry, it.children)
		a.Bytes += weigh(&it.Entry)
	}
	const short = 256 // as that of a pack and its index is
	if len(table.data) <= short && len(s.sought) == 0 {
		a.Inline, table.data = table.data, nil
	}
	chunks := slices.Collect(slices.Chunk(table.data, usualGrain))
	a.Table = make([]Piece, len(chunks))
	for i, chunk := range chunks {
		group.Go(func() error {
			return k.store(ctx, &a.Table[i], func([]byte) ([]byte, error) { return chunk, nil })
		})
	}
	err := group.Wait()
	for _, r := range runs {
		if r.status != "" {
			made[r.status] = r.piece
		}
		r.piece.Hot = r.extents[0].hot
		a.Data = append(a.Data, r.piece)
	}
	return a, made, err
}

// cut gives each file its offset, and divides the data into runs.
func (s source) cut() (runs []*run) {
	r, offset := &run{}, int64(0)
	end := func() {
		if r.length > 0 {
			runs, r = append(runs, r), &run{}
		}
	}
	for _, hot := range []bool{true, false} {
		for _, it := range s.items {
			if it.hot != hot || it.twin != nil || it.Kind() != unix.S_IFREG {
				continue
			}
			it.Offset, offset = offset, offset+Padded(it.Size)
			for from := int64(0); from < it.Size; from += s.grain {
				x := extent{item: it, from: from, length: min(s.grain, it.Size-from)}
				r.extents, r.length = append(r.extents, x), r.length+Padded(x.length)
				if r.length > 2*s.grain || r.length >= s.grain && x.endsRun(s.grain) {
					end()
				}
			}
		}
		end()
	}
	return runs
}

// endsRun picks extents by their names, each with a chance in proportion to its length.
func (x extent) endsRun(grain int64) bool {
	sum := sha256.Sum256(strconv.AppendInt([]byte(x.path), x.from, 10))
	return int64(binary.LittleEndian.Uint32(sum[:]))%(grain/2) < Padded(x.length)
}

// storeRun makes sure that the piece store has a run's piece.
func (k *packing) storeRun(ctx context.Context, r *run) error {
	sum := sha256.New()
	for _, x := range r.extents {
		x.addTo(sum, x.from)
	}
	status := string(sum.Sum(nil))
	piece, found := k.memory[status]
	k.mu.Lock()
	found = found && k.holds(piece)
	k.mu.Unlock()
	if !found {
		err := k.store(ctx, &piece, func(buffer []byte) ([]byte, error) {
			content := buffer[:r.length]
			clear(content)
			return content, k.read(r.extents, content)
		})
		if err != nil {
			return err
		}
	}
	r.status, r.piece = status, piece
	return nil
}

// store describes the content that fill returns, and uploads it unless the piece store has it.
func (k *packing) store(ctx context.Context, piece *Piece, fill func(buffer []byte) ([]byte, error)) error {
	var compressed []byte
	err := k.buffers.with(ctx, func(buffer []byte) error {
		content, err := fill(buffer)
		if err != nil {
			return err
		}
		sum := digest(content)
		if *piece = k.known[sum]; piece.Name == "" {
			compressed = k.encoder.EncodeAll(content, make([]byte, 0, len(content)/4))
			*piece = Piece{Name: digest([]byte(k.pieceStore.Keys.Name()), compressed), Content: sum, Length: int64(len(content))}
		}
		piece.Hot, piece.Mentions = false, slices.ContainsFunc(k.sought, func(text string) bool { return bytes.Contains(content, []byte(text)) })
		return nil
	})
	if err != nil || compressed == nil {
		return err
	}
	return k.upload(ctx, piece, compressed)
}

// upload skips a piece that an interrupted packer has left in the piece store.
func (p *Packer) upload(ctx context.Context, piece *Piece, compressed []byte) error {
	key := p.pieceStore.KeyOf(*piece)
	// Two runs may have the same content, and a second write would give the object another version.
	object, err, _ := p.uploading.Do(key, func() (any, error) {
		sealed, err := p.pieceStore.Keys.Seal(compressed)
		p.mu.Lock()
		object := p.stored[key]
		p.mu.Unlock()
		if err != nil || object.Size == int64(len(sealed)) {
			return object, err
		}
		object = store.Object{Key: key, Size: int64(len(sealed))}
		if object.Version, err = p.pieceStore.Store.Put(ctx, key, bytes.NewReader(sealed), object.Size); err == nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.stored[key], p.Sent = object, p.Sent+object.Size
		}
		return object, err
	})
	stored, _ := object.(store.Object)
	piece.Size, piece.Version = stored.Size, stored.Version
	return err
}

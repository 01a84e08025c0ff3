package archive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// errChanged means that a directory changed while it was packed, so that the pieces may not belong together.
var errChanged = errors.New("it changed while it was read")

// Memory has the pieces that were made of one directory, by their entries' statuses, so that those need not be read again.
type Memory map[string]Piece

// Packer packs directories into one piece store, one after the other.
type Packer struct {
	pieceStore PieceStore
	// Sent counts the bytes that were uploaded.
	Sent int64

	mu sync.Mutex
	// stored has the objects that can be relied on, by key, and known has the pieces among them, by their records.
	stored map[string]store.Object
	known  map[string]Piece
}

// NewPacker returns a packer that sends no piece which a listing of the piece store shows, unless one of the archives that
// are there remembers another version of it.
func NewPacker(pieceStore PieceStore, listed []store.Object, archives []Archive) *Packer {
	p := &Packer{pieceStore: pieceStore, stored: map[string]store.Object{}, known: map[string]Piece{}}
	for _, object := range listed {
		p.stored[object.Key] = object
	}
	for _, a := range archives {
		for _, piece := range a.Pieces {
			if !p.holds(piece) {
				delete(p.stored, pieceStore.KeyOf(piece))
			} else if a.Key == pieceStore.Keys.Name() {
				p.known[piece.Records] = piece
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
	return a.Key == p.pieceStore.Keys.Name() && !slices.ContainsFunc(a.Pieces, func(piece Piece) bool { return !p.holds(piece) })
}

// run is the entries of one piece.
type run struct {
	entries []entry
	weight  int64
	// status and piece are set once it is stored.
	status string
	piece  Piece
}

// Pack stores a directory, which must still be as surveyed when that is done. It brings memory up to date,
// with what it has stored even if it fails.
func (p *Packer) Pack(ctx context.Context, source Dir, survey Survey, memory Memory) (Archive, error) {
	// The kernel's clock moves in ticks, and a second write within one would not show.
	const tick = 20 * time.Millisecond
	time.Sleep(min(tick, time.Until(survey.Changed.Add(tick))))
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(cores()), zstd.WithWindowSize(2<<20), zstd.WithEncoderCRC(false), zstd.WithSingleSegment(true))
	if err != nil {
		return Archive{}, err
	}
	const uploads = 4 // that wait for the store while the cores are busy
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(cores() + uploads)
	buffers := newBuffers(cores())
	var runs []*run
	err = source.cut(groupCtx, func(r *run) {
		runs = append(runs, r)
		group.Go(func() error { return p.store(groupCtx, source, r, memory, encoder, buffers) })
	})
	if groupErr := group.Wait(); groupErr != nil {
		err = groupErr
	}
	if after, afterErr := source.Survey(ctx); errors.Is(afterErr, os.ErrNotExist) || afterErr == nil && after.Status != survey.Status {
		err = errChanged
	} else if err == nil {
		err = afterErr
	}
	if err == nil {
		clear(memory)
	}
	a := Archive{Key: p.pieceStore.Keys.Name()}
	for _, r := range runs {
		if r.status != "" {
			memory[r.status] = r.piece
		}
		a.Pieces, a.Bytes = append(a.Pieces, r.piece), a.Bytes+r.weight
	}
	return a, err
}

// cut walks the directory, and divides it into runs.
func (s Dir) cut(ctx context.Context, emit func(*run)) error {
	r := &run{}
	end := func() {
		if len(r.entries) > 0 {
			emit(r)
			r = &run{}
		}
	}
	err := s.walk(ctx, func(whole *entry) error {
		for e := *whole; e.offset == 0 || e.offset < whole.size; e.offset += extentSize {
			if whole.size > extentSize {
				e.kind, e.size = extent, min(extentSize, whole.size-e.offset)
			}
			weight := weigh(e.path, e.size+int64(len(e.data)))
			if r.weight+weight > maxWeight {
				end()
			}
			r.entries, r.weight = append(r.entries, e), r.weight+weight
			if r.weight >= minWeight && e.endsRun(weight) {
				end()
			}
		}
		return nil
	})
	if err == nil {
		end()
	}
	return err
}

// endsRun picks entries by their names, each with a chance in proportion to its weight.
func (e *entry) endsRun(weight int64) bool {
	sum := sha256.Sum256(strconv.AppendInt([]byte(e.path), e.offset, 10))
	return int64(binary.LittleEndian.Uint32(sum[:])%meanWeight) < weight
}

// store makes sure that the piece store has a run's piece.
func (p *Packer) store(ctx context.Context, source Dir, r *run, memory Memory, encoder *zstd.Encoder, buffers buffers) error {
	sum := sha256.New()
	for i := range r.entries {
		r.entries[i].addTo(sum)
	}
	status := string(sum.Sum(nil))
	piece, found := memory[status]
	p.mu.Lock()
	found = found && p.holds(piece)
	p.mu.Unlock()
	if !found {
		var compressed []byte
		err := buffers.with(ctx, func(buffer []byte) error {
			records, err := source.read(r.entries, buffer)
			if err == nil {
				piece, compressed = p.compress(source, records, encoder)
			}
			return err
		})
		if err == nil && compressed != nil {
			err = p.upload(ctx, &piece, compressed)
		}
		if err != nil {
			return err
		}
	}
	r.entries, r.status, r.piece = nil, status, piece
	return nil
}

// compress returns no bytes for a piece that the piece store has.
func (p *Packer) compress(source Dir, records []byte, encoder *zstd.Encoder) (Piece, []byte) {
	sum := digest(records)
	piece, found := p.known[sum]
	piece.Mentions = slices.ContainsFunc(source.Sought, func(text string) bool { return bytes.Contains(records, []byte(text)) })
	if found {
		return piece, nil
	}
	compressed := encoder.EncodeAll(records, make([]byte, 0, len(records)/4))
	piece.Name, piece.Records = digest([]byte(p.pieceStore.Keys.Name()), compressed), sum
	return piece, compressed
}

// upload skips a piece that an interrupted packer has left in the piece store.
func (p *Packer) upload(ctx context.Context, piece *Piece, compressed []byte) error {
	sealed, err := p.pieceStore.Keys.Seal(compressed)
	if err != nil {
		return err
	}
	key, size := p.pieceStore.KeyOf(*piece), int64(len(sealed))
	p.mu.Lock()
	object := p.stored[key]
	p.mu.Unlock()
	if object.Size != size {
		if object.Version, err = p.pieceStore.Store.Put(ctx, key, bytes.NewReader(sealed), size); err != nil {
			return err
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.stored[key], p.Sent = store.Object{Key: key, Size: size, Version: object.Version}, p.Sent+size
	}
	piece.Size, piece.Version = size, object.Version
	return nil
}

// read appends the entries' records.
func (s Dir) read(entries []entry, to []byte) ([]byte, error) {
	for _, e := range entries {
		if e.kind != file && e.kind != extent {
			to = append(e.appendHeader(to, len(e.data)), e.data...)
			continue
		}
		start := len(to)
		to = append(e.appendHeader(to, int(e.size)), make([]byte, e.size)...)
		content := to[len(to)-int(e.size):]
		if err := s.readFile(e, content); err != nil {
			return nil, err
		}
		if e.kind == file && isGitConfig(e.path) { // pip, for one, clones into an environment
			content = exclude.ScrubGitConfig(content)
			to = append(e.appendHeader(to[:start], len(content)), content...)
		}
	}
	return to, nil
}

func isGitConfig(rel string) bool {
	name := path.Base(rel)
	return (name == "config" || name == "config.worktree") && strings.Contains(rel, ".git/")
}

func (s Dir) readFile(e entry, content []byte) error {
	fd, err := unix.Open(filepath.Join(s.Path, e.path), unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return s.failed("open", e.path, err)
	}
	defer unix.Close(fd)
	for done := 0; done < len(content); {
		n, err := unix.Pread(fd, content[done:], e.offset+int64(done))
		if err == nil && n == 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return s.failed("read", e.path, err)
		}
		done += n
	}
	return nil
}

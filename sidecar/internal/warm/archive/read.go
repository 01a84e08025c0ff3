package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"unsafe"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/tuck/tuck/sidecar/api"
)

// Downloads is how many pieces are on their way at once. It hides a distant store's delay.
const Downloads = 16

// ErrDamaged means that a piece in the store is not what its archive says.
var ErrDamaged = errors.New("is damaged")

// Reader reads pieces, of several archives at once, within one bound on memory. It is safe for concurrent use.
type Reader struct {
	decoder         *zstd.Decoder
	stored, content *buffers
}

// NewReader returns a reader.
func NewReader() *Reader {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(cores()), zstd.WithDecodeAllCapLimit(true)) // the options are valid
	const stalled = 4                                                                                         // writers that wait for the disk while the cores are busy
	return &Reader{decoder: decoder, stored: newBuffers(Downloads), content: newBuffers(cores() + stalled)}
}

// Read lends the content of one of an archive's pieces to use, once it has been checked.
func (r *Reader) Read(ctx context.Context, from PieceStore, a Archive, piece Piece, use func(content []byte) error) error {
	return r.stored.with(ctx, func(buffer []byte) error {
		compressed, err := from.download(ctx, a.Key, piece, buffer)
		if err != nil {
			return err
		}
		return r.content.with(ctx, func(buffer []byte) error {
			content, err := r.decoder.DecodeAll(compressed, buffer)
			if err != nil || int64(len(content)) != piece.Length {
				return damaged(piece)
			}
			return use(content)
		})
	})
}

func damaged(piece Piece) error { return fmt.Errorf("the piece %.12q %w", piece.Name, ErrDamaged) }

// download returns a piece's compressed content.
func (d PieceStore) download(ctx context.Context, keyName string, piece Piece, buffer []byte) ([]byte, error) {
	what := fmt.Sprintf("the piece %.12q", piece.Name)
	body, _, err := d.Store.Get(ctx, d.KeyOf(piece))
	if err != nil {
		return nil, err
	}
	defer body.Close()
	stored := &watched{Reader: body}
	var n int
	plain, err := d.Keys.Decrypt(stored, what)
	if err == nil {
		n, err = io.ReadFull(plain, buffer[:cap(buffer)])
	}
	switch {
	case stored.err != nil:
		return nil, fmt.Errorf("read %s: %w", what, stored.err)
	case api.CodeOf(err) == api.CodeWrongKey && keyName != d.Keys.Name():
		return nil, err
	case digest([]byte(keyName), buffer[:n]) != piece.Name:
		return nil, damaged(piece)
	}
	return buffer[:n], nil
}

// watched keeps a failure of the store, which decryption would not tell from damage.
type watched struct {
	io.Reader
	err error
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}

// check refuses pieces whose lengths could not be those of the bytes that the archive declares.
func (a Archive) check() error {
	const largest, largestTable = 1 << 50, 256 << 20
	var table, data int64
	for i, piece := range a.Pieces() {
		if piece.Length <= 0 || piece.Length > MaxPiece || i >= len(a.Table) && piece.Length%BlockSize != 0 {
			return errOverstated
		}
		if i < len(a.Table) {
			table += piece.Length
		} else {
			data += piece.Length
		}
	}
	switch {
	case a.outdated():
		return errors.New("an earlier tuck stored it, and it has yet to be stored again")
	case a.Bytes > largest || table > min(a.Bytes, largestTable) || data > 2*a.Bytes:
		return errOverstated
	}
	return nil
}

// Table returns the content of an archive's table, for [Archive.ParseTable].
func (r *Reader) Table(ctx context.Context, from PieceStore, a Archive) (string, error) {
	if err := a.check(); err != nil || len(a.Table) == 0 {
		return string(a.Inline), err
	}
	starts := Archive{Data: a.Table}.Offsets()
	table := make([]byte, starts[len(a.Table)])
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(Downloads)
	for i, piece := range a.Table {
		group.Go(func() error {
			return r.Read(ctx, from, a, piece, func(content []byte) error {
				copy(table[starts[i]:], content)
				return nil
			})
		})
	}
	err := group.Wait()
	return unsafe.String(&table[0], len(table)), err //nolint:gosec // nothing else has the bytes, which can be tens of megabytes
}

// Top returns an archive's top directory.
func (r *Reader) Top(ctx context.Context, from PieceStore, a Archive) (*Entry, error) {
	table, err := r.Table(ctx, from, a)
	if err != nil {
		return nil, err
	}
	return a.ParseTable(table)
}

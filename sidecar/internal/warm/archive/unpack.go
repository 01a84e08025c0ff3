package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
)

// downloads is how many pieces are on their way at once. It hides a distant store's delay.
const downloads = 12

// Unpacker unpacks archives, several at once, within one bound on memory. It is safe for concurrent use.
type Unpacker struct {
	decoder         *zstd.Decoder
	stored, records buffers
}

// NewUnpacker returns an unpacker.
func NewUnpacker() *Unpacker {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(cores()), zstd.WithDecodeAllCapLimit(true)) // the options are valid
	return &Unpacker{decoder: decoder, stored: newBuffers(downloads), records: newBuffers(cores() + 1)}
}

// Unpack makes the directory dir, which must not exist. It tells advance of the stored bytes that it has dealt with.
// After a failure, what it has made is for the caller to remove.
func (u *Unpacker) Unpack(ctx context.Context, pieceStore PieceStore, a Archive, dir string, advance func(int64)) error {
	t, err := newTree(dir, a.Bytes)
	if err != nil {
		return err
	}
	defer t.close()
	// Neighbouring pieces fill the same directories, and the kernel adds one name at a time to each.
	pieces := slices.SortedFunc(slices.Values(a.Pieces), func(a, b Piece) int { return strings.Compare(a.Name, b.Name) })
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(downloads)
	for _, piece := range pieces {
		group.Go(func() error {
			defer advance(piece.Size)
			return u.stored.with(ctx, func(buffer []byte) error {
				compressed, err := pieceStore.download(ctx, a.Key, piece, buffer)
				if err != nil {
					return err
				}
				return u.records.with(ctx, func(buffer []byte) error {
					records, err := u.decoder.DecodeAll(compressed, buffer)
					if err != nil {
						return fmt.Errorf("decompress the piece %.12q: %w", piece.Name, err)
					}
					return t.add(records)
				})
			})
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return t.finish()
}

// download returns a piece's compressed records.
func (d PieceStore) download(ctx context.Context, keyName string, piece Piece, buffer []byte) ([]byte, error) {
	what := fmt.Sprintf("the piece %.12q", piece.Name)
	body, _, err := d.Store.Get(ctx, d.KeyOf(piece))
	if err != nil {
		return nil, err
	}
	defer body.Close()
	plain, err := d.Keys.Decrypt(body, what)
	if err != nil {
		return nil, err
	}
	n, err := io.ReadFull(plain, buffer[:cap(buffer)])
	if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("read %s: %w", what, err)
	}
	if digest([]byte(keyName), buffer[:n]) != piece.Name {
		return nil, fmt.Errorf("%s is damaged", what)
	}
	return buffer[:n], nil
}

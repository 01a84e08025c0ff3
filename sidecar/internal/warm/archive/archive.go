// Package archive stores a directory or a commit as pieces with a table of contents, and reads it back.
//
// An archive's data is the content of all its files, one after the other, each padded to a whole block. That is how a disk
// image holds them too, so the same pieces can be unpacked or mounted. A piece is a few megabytes of the data, compressed
// and encrypted by itself. Where a piece ends depends on the files' names, so a change to the directory changes only the
// pieces around it. The table has the names, modes and times, and says where each file lies in the data.
//
// An archive is untrusted. Each piece is checked against its name, the table can describe nothing but a tree, and unpacking
// writes no more than the archive declares.
package archive

import (
	"crypto/sha256"
	"encoding/hex"
	"path"
	"runtime"
	"slices"

	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// BlockSize divides each file's offset in the data, and the length of each piece of the data.
const BlockSize = 4096

// Padded rounds a size up to whole blocks.
func Padded(size int64) int64 { return (size + BlockSize - 1) &^ (BlockSize - 1) }

// Archive describes one stored directory.
type Archive struct {
	// Key is the name of the key that encrypts the pieces, if one does.
	Key string `json:"key,omitempty"`
	// Table has the pieces of the table of contents, and Data those of the data, both in order.
	Table []Piece `json:"table"`
	Data  []Piece `json:"data"`
	// Inline is a table so short that it is not worth a request. The table then has no pieces.
	Inline []byte `json:"inline,omitempty"`
	// Bytes is about what the directory takes on a disk.
	Bytes int64 `json:"bytes"`
}

// Piece describes one stored object.
type Piece struct {
	// Name is the digest of the key's name and the compressed content. Content is the digest of the content alone, by
	// which a piece is known again without compressing it. Length is the content's.
	Name    string `json:"name"`
	Content string `json:"content"`
	Length  int64  `json:"length"`
	// Size and Version are the stored object's.
	Size    int64  `json:"size"`
	Version string `json:"version"`
	// Mentions means that a file or a link in the piece holds one of [Dir.Sought].
	Mentions bool `json:"mentions,omitempty"`
	// Hot means that a wake, or the first Git command after it, will read the piece.
	Hot bool `json:"hot,omitempty"`
}

// Holds reports whether some bytes are the piece's content.
func (p Piece) Holds(content []byte) bool { return digest(content) == p.Content }

// outdated reports whether the archive was stored before archives had tables. It cannot be read, and is made again.
func (a Archive) outdated() bool { return len(a.Table)+len(a.Inline) == 0 }

// Pieces returns those of the table and of the data.
func (a Archive) Pieces() []Piece { return slices.Concat(a.Table, a.Data) }

// DataBytes is what the archive's data takes in the store.
func (a Archive) DataBytes() (size int64) {
	for _, piece := range a.Data {
		size += piece.Size
	}
	return size
}

// Offsets returns where each piece of the data starts, and then where the last one ends.
func (a Archive) Offsets() []int64 {
	offsets := make([]int64, len(a.Data)+1)
	for i, piece := range a.Data {
		offsets[i+1] = offsets[i] + piece.Length
	}
	return offsets
}

// Span returns the range of the pieces that hold some bytes, given the result of [Archive.Offsets].
func Span(offsets []int64, offset, size int64) (first, end int) {
	first, _ = slices.BinarySearch(offsets, offset+1)
	end, _ = slices.BinarySearch(offsets, offset+size)
	if size == 0 {
		return 0, 0
	}
	return max(0, first-1), min(end, len(offsets)-1)
}

// PieceStore is a place in a store where archives keep their pieces.
type PieceStore struct {
	Store store.Store
	Keys  snapshot.Keys
	// Prefix ends in a slash.
	Prefix string
}

// KeyOf returns a piece's key in the store.
func (d PieceStore) KeyOf(p Piece) string { return d.Prefix + "pieces/" + path.Base(p.Name) }

// IndexKey returns the key of the object that lists the archives.
func (d PieceStore) IndexKey() string { return d.Prefix + "index" }

func digest(parts ...[]byte) string {
	sum := sha256.New()
	for _, part := range parts {
		sum.Write(part)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// cores bounds the goroutines that each hold a piece's content, and so bounds memory.
func cores() int { return min(runtime.GOMAXPROCS(0), 8) }

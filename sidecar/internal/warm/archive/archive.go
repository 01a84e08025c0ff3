// Package archive stores a directory as pieces, and makes it again from them.
//
// A piece is a run of the directory's entries, a few megabytes long, compressed and encrypted by itself. Where a run
// ends depends on the entries' names, so a change to the directory changes only the pieces around it. Pieces can be
// unpacked in any order. That is why they are not tar files, which cannot hold a part of a file.
//
// An archive is untrusted. Unpacking checks each piece against its name, writes only beneath a directory that it has
// made itself, and writes no more than the archive declares.
package archive

import (
	"crypto/sha256"
	"encoding/hex"
	"path"
	"runtime"

	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// Archive describes one stored directory.
type Archive struct {
	// Key is the name of the key that encrypts the pieces, if one does.
	Key    string  `json:"key,omitempty"`
	Pieces []Piece `json:"pieces"`
	// Bytes is about what the directory takes on a disk.
	Bytes int64 `json:"bytes"`
}

// Piece describes one stored object.
type Piece struct {
	// Name is the digest of the key's name and the compressed records. Records is the digest of the records alone,
	// by which a piece is known again without compressing it.
	Name    string `json:"name"`
	Records string `json:"records"`
	// Size and Version are the stored object's.
	Size    int64  `json:"size"`
	Version string `json:"version"`
	// Mentions means that a file or a link in the piece holds one of [Dir.Sought].
	Mentions bool `json:"mentions,omitempty"`
}

// StoredBytes is what the archive takes in the store.
func (a Archive) StoredBytes() (size int64) {
	for _, piece := range a.Pieces {
		size += piece.Size
	}
	return size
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

func digest(parts ...[]byte) string {
	sum := sha256.New()
	for _, part := range parts {
		sum.Write(part)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// cores bounds the goroutines that each hold a piece's records, and so bounds memory.
func cores() int { return min(runtime.GOMAXPROCS(0), 8) }

// Package store keeps named objects in a directory or an S3 bucket.
//
// A write is atomic and durable once it returns, and the store has checked the bytes that it received. Of several
// swaps from one version exactly one wins. A listing is whole or an error. Temporary failures are retried here, so
// an error that reaches the caller is final, and is an [api.Error] unless it is one of the two below.
package store

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

var (
	// ErrNotFound means that no object has the key.
	ErrNotFound = errors.New("no such object")
	// ErrConflict means that a swap found another version than the one it was given.
	ErrConflict = errors.New("object changed since it was read")
)

// PartSize is the largest object that is written in one piece. A larger write that is cut off can leave parts
// behind, which no listing shows and only Abort removes.
const PartSize = 16 << 20

// Object describes a stored object.
type Object struct {
	Key  string
	Size int64
	// Version changes whenever the bytes do. Every method reports the same version for the same write.
	Version  string
	Modified time.Time
}

// Store is a flat set of objects. Keys are slash-separated.
type Store interface {
	// Put writes an object and returns its version. It may read body more than once.
	Put(ctx context.Context, key string, body io.ReaderAt, size int64) (string, error)
	// Swap writes an object only if its version is old, or, when old is empty, only if it does not exist.
	// Data must differ from every other write's, which is how a retry recognises its own success.
	// No error proves that nothing was written: a reply can be lost, and another writer can then build on the write
	// before it is read back. Some servers also let a swap from any version create a missing object: see [Revives].
	Swap(ctx context.Context, key string, data []byte, old string) (string, error)
	// Get streams an object.
	Get(ctx context.Context, key string) (io.ReadCloser, Object, error)
	// List returns the objects at any depth under a prefix that ends in a slash, leftovers of killed writes included.
	List(ctx context.Context, prefix string) ([]Object, error)
	// Dirs returns the first segments of the keys that have several, sorted, each once. Some may have no object left.
	Dirs(ctx context.Context) ([]string, error)
	// Delete removes objects, in as few requests as it can. A missing one is no error. Within one S3 request, of
	// up to 1,000 keys, the order is the server's.
	Delete(ctx context.Context, keys ...string) error
	// Abort removes the parts of unfinished writes to key.
	Abort(ctx context.Context, key string) error
}

// Full reports whether a write failed because the store has no room.
func Full(err error) bool { return errors.Is(err, errFull) || api.CodeOf(err) == api.CodeDiskFull }

// errFull is the cause of a bucket's refusal for want of room.
var errFull = errors.New("the store is full")

// Failed reports whether the store itself failed, as opposed to refusing what was asked of it.
func Failed(err error) bool {
	code := api.CodeOf(err)
	return code == api.CodeStoreUnavailable || code == api.CodeStoreStalled || code == api.CodeStoreDenied
}

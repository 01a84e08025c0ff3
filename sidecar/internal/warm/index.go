package warm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// index names all that a piece store holds. It is written after the pieces that it names, by a conditional write, and the
// pieces that it has dropped are deleted after that, or retired first.
type index struct {
	// Nonce makes each write differ.
	Nonce string `json:"nonce"`
	// Caches are listed the newest first.
	Caches []cache `json:"caches"`
	// History has layers that each build on all those before.
	History []layer `json:"history,omitempty"`

	// Checkout has the files of the last layer's tip.
	Checkout *layer `json:"checkout,omitempty"`
	// Retired are the pieces that no archive has any more, and that a mounted wake may still be fetching.
	Retired []retired `json:"retired,omitempty"`

	// version is the stored one's, even if it could not be read.
	version string
}

// retired is a piece that is kept for a while.
type retired struct {
	Name    string    `json:"name"`
	Version string    `json:"version"`
	Since   time.Time `json:"since"`
}

// grace is how long a retired piece is kept.
const grace = 24 * time.Hour

// layer is an archive of a commit's packs, or of its files.
type layer struct {
	archive.Archive
	Tip gitops.ID `json:"tip"`
}

// archives returns those that are in use.
func (x index) archives() []archive.Archive {
	var all []archive.Archive
	for _, c := range x.Caches {
		all = append(all, c.Archive)
	}
	for _, l := range x.History {
		all = append(all, l.Archive)
	}
	if x.Checkout != nil {
		all = append(all, x.Checkout.Archive)
	}
	return all
}

// pieces returns all that the index names.
func (x index) pieces() (pieces []archive.Piece) {
	for _, a := range x.archives() {
		pieces = append(pieces, a.Pieces()...)
	}
	for _, r := range x.Retired {
		pieces = append(pieces, archive.Piece{Name: r.Name, Version: r.Version})
	}
	return pieces
}

// retire adds the pieces that the last index has and this one lacks, less those whose grace has run out.
func (x *index) retire(last index, now time.Time) {
	named, since := map[string]bool{}, map[string]time.Time{}
	for _, piece := range x.pieces() {
		named[piece.Name] = true
	}
	for _, r := range last.Retired {
		since[r.Name] = r.Since
	}
	for _, piece := range last.pieces() {
		r := retired{Name: piece.Name, Version: piece.Version, Since: cmp.Or(since[piece.Name], now.UTC())}
		if !named[r.Name] && now.Sub(r.Since) < grace {
			x.Retired, named[r.Name] = append(x.Retired, r), true
		}
	}
}

// keys returns the keys of the index and of all that it names.
func (x index) keys(pieceStore archive.PieceStore) map[string]bool {
	keys := map[string]bool{pieceStore.IndexKey(): true}
	for _, piece := range x.pieces() {
		keys[pieceStore.KeyOf(piece)] = true
	}
	return keys
}

// errUnreadable is an index that is damaged, or encrypted to another key. A writer replaces it.
var errUnreadable = errors.New("the index cannot be read")

// readIndex returns an empty index if there is none.
func readIndex(ctx context.Context, pieceStore archive.PieceStore) (index, error) {
	body, object, err := pieceStore.Store.Get(ctx, pieceStore.IndexKey())
	if errors.Is(err, store.ErrNotFound) {
		return index{}, nil
	}
	if err != nil {
		return index{}, err
	}
	defer body.Close()
	x := index{version: object.Version}
	err = pieceStore.Keys.ReadDocument(body, &x, fmt.Sprintf("%q", object.Key))
	if code := api.CodeOf(err); err != nil && ctx.Err() == nil && (code == api.CodeFailed || code == api.CodeWrongKey || snapshot.Damage(err)) {
		return index{version: object.Version}, fmt.Errorf("%w: %w", errUnreadable, err)
	}
	return x, err
}

// storedPieces is a piece store as a writer finds it.
type storedPieces struct {
	archive.PieceStore
	index  index
	listed []store.Object
}

// readHoldings lists last, so that the listing has all that the index names.
func readHoldings(ctx context.Context, pieceStore archive.PieceStore) (h storedPieces, err error) {
	h.PieceStore = pieceStore
	if h.index, err = readIndex(ctx, pieceStore); err != nil && !errors.Is(err, errUnreadable) {
		return h, err
	}
	h.listed, err = pieceStore.Store.List(ctx, pieceStore.Prefix)
	return h, err
}

func (h storedPieces) packer() *archive.Packer {
	return archive.NewPacker(h.PieceStore, h.listed, h.index.pieces(), h.index.archives())
}

// swap replaces the index, unless another writer has since it was read.
func (h storedPieces) swap(ctx context.Context, next index) error {
	next.Nonce = snapshot.NewID()
	data, err := h.Keys.SealDocument(next, snapshot.TablesFormat)
	if err == nil {
		_, err = h.Store.Swap(ctx, h.IndexKey(), data, h.index.version)
	}
	return err
}

// litter returns the listed objects that next does not name, less those that spare selects.
func (h storedPieces) litter(next index, spare func(store.Object) bool) (keys []string, size int64) {
	needed := next.keys(h.PieceStore)
	for _, object := range h.listed {
		if !needed[object.Key] && !spare(object) {
			keys, size = append(keys, object.Key), size+object.Size
		}
	}
	return keys, size
}

// Collect deletes the pieces of the session's own caches that nothing names and that were written before a time, and
// adds them to the report. It first rewrites the index as it is, so that a writer whose pieces it takes fails.
func (m Machine) Collect(ctx context.Context, before time.Time, report *api.Collected) error {
	x, err := readIndex(ctx, m.own())
	if errors.Is(err, errUnreadable) {
		return nil // nothing is known to be litter, and the owner will start afresh
	}
	if err != nil {
		return err
	}
	h := storedPieces{PieceStore: m.own(), index: x}
	if h.listed, err = h.Store.List(ctx, h.Prefix); err != nil {
		return err
	}
	keys, size := h.litter(x, func(o store.Object) bool { return o.Modified.After(before) })
	if len(keys) > 0 && !report.DryRun {
		if err = h.swap(ctx, x); errors.Is(err, store.ErrConflict) {
			return nil // the owner has just cleaned up itself
		}
		if err == nil {
			err = h.Store.Delete(ctx, keys...)
		}
	}
	if err == nil {
		report.Objects, report.Bytes = append(report.Objects, keys...), report.Bytes+size
	}
	return err
}

var (
	// remoteAddress takes the host and the path from a URL, or from the short form that ssh has.
	remoteAddress = regexp.MustCompile(`^(?:[A-Za-z][A-Za-z0-9+.-]*://(?:[^/]*@)?([^/]*?)(?::[0-9]+)?/|(?:[^/@]*@)?([^/:]+):)([^?]*)`)
	unsafeInName  = regexp.MustCompile(`[^A-Za-z0-9_]+`)
)

// remoteName is the same for a repository whichever protocol and user reach it. Stores hold objects under these names.
func remoteName(url string) string {
	host, place := "", url
	if parts := remoteAddress.FindStringSubmatch(url); parts != nil {
		host, place = strings.ToLower(parts[1]+parts[2]), parts[3]
	}
	place = path.Clean("/" + strings.TrimSuffix(path.Clean(place), ".git"))
	label := unsafeInName.ReplaceAllString(path.Base(place), "-")
	return label[:min(len(label), 40)] + "-" + snapshot.KeyOf(host+place) + snapshot.KeyOf(place+host)
}

func (x index) find(same func(cache) bool) (cache, bool) {
	if i := slices.IndexFunc(x.Caches, same); i >= 0 {
		return x.Caches[i], true
	}
	return cache{}, false
}

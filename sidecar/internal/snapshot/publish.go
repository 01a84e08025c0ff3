package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// cleanupTime bounds the tidying after a failed save. What is left, the next save removes.
const cleanupTime = 3 * time.Second

// Swap replaces the head, if it is still as the last Refresh or Swap left it. Otherwise the error is
// [store.ErrConflict]. No error proves that the head was not written.
func (l *Line) Swap(ctx context.Context, head Head) error {
	creates := l.version == ""
	if err := l.swap(ctx, head); err != nil || !creates && !store.Revives(l.store) {
		return err
	}
	return l.outliveRemoval(ctx)
}

func (l *Line) swap(ctx context.Context, head Head) error {
	head.Nonce = NewID()
	data, err := wrap(head, head.format())
	if err != nil {
		return err
	}
	version, err := l.store.Swap(ctx, l.prefix+headKey, data, l.version)
	if err != nil {
		return fmt.Errorf("move the session's head: %w", err)
	}
	l.Head, l.version, l.Rebuilt = head, version, false
	return nil
}

// Publication is a snapshot to store.
type Publication struct {
	Manifest *Manifest
	// Body is the snapshot's own payload, if it has one.
	Body io.ReaderAt
	// Head lists the snapshot.
	Head Head
	// Check, if not nil, stands in for a Refresh. The line is then listed beside the upload, and unless the head is as
	// it was and Check approves of the listing, the error is [store.ErrConflict].
	Check func() bool
}

// Publish stores a snapshot: its payload and its manifest side by side, then the head. It returns the bytes uploaded.
// If it fails it removes what it stored, unless the head may name that.
func (l *Line) Publish(ctx context.Context, p Publication) (uploaded int64, err error) {
	m := p.Manifest
	if err := m.check(); err != nil {
		return 0, err
	}
	manifest, err := l.keys.SealDocument(m, firstFormat)
	if err != nil {
		return 0, err
	}
	uploaded, err = l.upload(ctx, p, manifest)
	// The head may move only from a version that is older than the upload: any later writer may be deleting that.
	if err == nil && p.Check != nil && (l.objects[headKey].Version != l.version || !p.Check()) {
		err = fmt.Errorf("the session has changed in the store: %w", store.ErrConflict)
	}
	if err != nil {
		l.withdraw(ctx, m.ID)
		return 0, err
	}
	fault.Point("publish.manifest")
	if err := l.Swap(ctx, p.Head); err != nil && !l.landed(ctx, m.ID, err) {
		return 0, err
	}
	fault.Point("publish.head")
	return uploaded, nil
}

// ownPayload returns the payload that was stored along with the manifest, or nil.
func (m *Manifest) ownPayload() *Payload {
	if last := len(m.Payloads) - 1; last >= 0 && m.Payloads[last].ID == m.ID {
		return &m.Payloads[last]
	}
	return nil
}

func (l *Line) upload(ctx context.Context, p Publication, manifest []byte) (size int64, err error) {
	// Each request runs to its end, since one that was cancelled could still land after the withdrawal.
	var requests errgroup.Group
	listed, ofPayload, ofManifest := l.objects, map[string]store.Object{}, map[string]store.Object{}
	fault.Point("publish.begin")
	if p.Check != nil {
		requests.Go(func() error {
			now, err := l.list(ctx)
			if err == nil {
				listed = now
			}
			return err
		})
	}
	if own := p.Manifest.ownPayload(); own != nil {
		size = own.Size
		requests.Go(func() error {
			err := l.putPayload(ctx, *own, p.Body, ofPayload)
			fault.Point("publish.payload")
			return err
		})
	}
	requests.Go(func() error {
		return l.put(ctx, manifestKey(p.Manifest.ID), bytes.NewReader(manifest), int64(len(manifest)), ofManifest)
	})
	err = requests.Wait()
	// The listing may have caught these writes half done.
	maps.DeleteFunc(listed, func(name string, _ store.Object) bool { return strings.Contains(name, p.Manifest.ID) })
	maps.Copy(listed, ofPayload)
	maps.Copy(listed, ofManifest)
	l.objects = listed
	return size + int64(len(manifest)), err
}

// PutPiece stores a payload that no snapshot names yet, and returns its version. Unlike the line's other methods, it
// may be called from any goroutine.
func (l *Line) PutPiece(ctx context.Context, p Payload, body io.ReaderAt) (version string, err error) {
	stored := map[string]store.Object{}
	fault.Point("piece.begin")
	err = l.putPayload(ctx, p, body, stored)
	fault.Point("piece.stored")
	return stored[payloadKey(p.ID)].Version, err
}

func (l *Line) putPayload(ctx context.Context, p Payload, body io.ReaderAt, stored map[string]store.Object) error {
	// No listing shows the parts of a write that was cut off, so a marker stands for them.
	if p.Size > store.PartSize {
		if err := l.put(ctx, intentDir+p.ID, strings.NewReader(p.ID), int64(len(p.ID)), stored); err != nil {
			return err
		}
	}
	return l.put(ctx, payloadKey(p.ID), body, p.Size, stored)
}

// put writes an object, and adds it to stored.
func (l *Line) put(ctx context.Context, name string, body io.ReaderAt, size int64, stored map[string]store.Object) error {
	version, err := l.store.Put(ctx, l.prefix+name, body, size)
	if err == nil {
		stored[name] = store.Object{Key: l.prefix + name, Size: size, Version: version, Modified: time.Now()}
	}
	return err
}

// landed reports whether a swap that failed took effect after all. If it surely never will, the snapshot is withdrawn.
func (l *Line) landed(ctx context.Context, id string, swapErr error) bool {
	brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTime)
	defer cancel()
	if l.Refresh(brief) != nil {
		return false
	}
	if entry, listed := l.Head.Find(id); listed && !l.Rebuilt && l.holds(entry) {
		l.objects = l.needed() // this listing came after the swap, so nothing may be pruned on its word
		return true
	}
	// A request that merely timed out may still be on its way.
	if code := api.CodeOf(swapErr); errors.Is(swapErr, store.ErrConflict) || code == api.CodeStoreDenied || code == api.CodeStoreUnsupported {
		l.withdraw(ctx, id)
	}
	return false
}

func (l *Line) withdraw(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTime)
	defer cancel()
	_ = l.remove(ctx, []string{manifestKey(id), payloadKey(id), intentDir + id})
}

// needed returns the listed objects that the head needs.
func (l *Line) needed() map[string]store.Object {
	needed := map[string]store.Object{headKey: l.objects[headKey]}
	if timeline, listed := l.objects[timelineKey]; listed {
		needed[timelineKey] = timeline
	}
	for _, e := range l.Head.Snapshots {
		needed[manifestKey(e.ID)] = l.objects[manifestKey(e.ID)]
		for _, id := range e.Payloads {
			needed[payloadKey(id)] = l.objects[payloadKey(id)]
		}
	}
	return needed
}

// Protected reports whether a payload is to stay, though the head does not name it. A nil one spares none.
type Protected func(payload string) bool

// litter returns the listed objects that the head does not need, manifests first.
func (l *Line) litter(spared Protected) []string {
	needed := l.needed()
	var names []string
	for _, prefix := range []string{manifestDir, payloadDir, intentDir, headKey + "."} {
		for name := range l.objects {
			rest, matches := strings.CutPrefix(name, prefix)
			id, _, _ := strings.Cut(rest, ".")
			if _, keep := needed[name]; matches && !keep && (spared == nil || !spared(id)) {
				names = append(names, name)
			}
		}
	}
	return names
}

// Untidy reports whether the line holds objects that its head does not need.
func (l *Line) Untidy(spared Protected) bool { return len(l.litter(spared)) > 0 }

// Prune deletes what the head does not need. It may be called only after a swap of the head, with no Refresh since.
func (l *Line) Prune(ctx context.Context, spared Protected) error {
	fault.Point("prune.begin")
	err := l.remove(ctx, l.litter(spared))
	fault.Point("prune.end")
	return err
}

func (l *Line) remove(ctx context.Context, names []string) error {
	var keys []string
	var abortErr error
	for _, name := range names {
		_, listed := l.objects[name]
		if id, isIntent := strings.CutPrefix(name, intentDir); isIntent && listed && l.PayloadVersion(id) == "" {
			if err := l.store.Abort(ctx, l.prefix+payloadKey(id)); err != nil {
				abortErr = fmt.Errorf("abort an unfinished upload: %w", err)
				continue // the marker stays, so that it is tried again
			}
		}
		keys = append(keys, l.prefix+name)
	}
	return errors.Join(abortErr, l.store.Delete(ctx, keys...))
}

package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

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
	data, err := wrap(head)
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

// Publish stores a snapshot: its new payload, if body is not nil, then its manifest, then the head that lists it.
// It returns the bytes uploaded. If it fails it removes what it stored, unless the head may name that.
func (l *Line) Publish(ctx context.Context, m *Manifest, body io.ReaderAt, head Head) (uploaded int64, err error) {
	if err := m.check(); err != nil {
		return 0, err
	}
	manifest, err := wrap(m)
	if err == nil {
		manifest, err = l.keys.seal(manifest)
	}
	if err != nil {
		return 0, err
	}
	if uploaded, err = l.upload(ctx, m, body, manifest); err != nil {
		l.withdraw(ctx, m.ID)
		return 0, err
	}
	fault.Point("publish.manifest")
	if err := l.Swap(ctx, head); err != nil && !l.landed(ctx, m.ID, err) {
		return 0, err
	}
	fault.Point("publish.head")
	return uploaded, nil
}

func (l *Line) upload(ctx context.Context, m *Manifest, body io.ReaderAt, manifest []byte) (int64, error) {
	var size int64
	if body != nil {
		size = m.Payloads[len(m.Payloads)-1].Size
		// No listing shows the parts of a write that was cut off, so a marker stands for them.
		if size > store.PartSize {
			if err := l.put(ctx, intentDir+m.ID, strings.NewReader(m.ID), int64(len(m.ID))); err != nil {
				return 0, err
			}
		}
		fault.Point("publish.begin")
		if err := l.put(ctx, payloadKey(m.ID), body, size); err != nil {
			return 0, err
		}
		fault.Point("publish.payload")
	}
	return size + int64(len(manifest)), l.put(ctx, manifestKey(m.ID), bytes.NewReader(manifest), int64(len(manifest)))
}

func (l *Line) put(ctx context.Context, name string, body io.ReaderAt, size int64) error {
	version, err := l.store.Put(ctx, l.prefix+name, body, size)
	if err == nil {
		l.objects[name] = store.Object{Key: l.prefix + name, Size: size, Version: version, Modified: time.Now()}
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
	for _, e := range l.Head.Snapshots {
		needed[manifestKey(e.ID)] = l.objects[manifestKey(e.ID)]
		for _, id := range e.Payloads {
			needed[payloadKey(id)] = l.objects[payloadKey(id)]
		}
	}
	return needed
}

// litter returns the listed objects that the head does not need, manifests first.
func (l *Line) litter() []string {
	needed := l.needed()
	var names []string
	for _, prefix := range []string{manifestDir, payloadDir, intentDir, headKey + "."} {
		for name := range l.objects {
			if _, keep := needed[name]; !keep && strings.HasPrefix(name, prefix) {
				names = append(names, name)
			}
		}
	}
	return names
}

// Untidy reports whether the line holds objects that its head does not need.
func (l *Line) Untidy() bool { return len(l.litter()) > 0 }

// Prune deletes what the head does not need. It may be called only after a swap of the head, with no Refresh since.
func (l *Line) Prune(ctx context.Context) error {
	fault.Point("prune.begin")
	err := l.remove(ctx, l.litter())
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

package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// remover is the writer of a head that a removal has emptied.
const remover = "removed"

// Remove deletes the session as it was read, or fails with [api.CodeSessionInUse] and deletes nothing.
//
// It first swaps every head for an empty one. A save or a wake that came earlier makes that fail, and one that comes
// later builds on nothing that is about to go. The heads are deleted last, so an interrupted removal leaves a session
// with no snapshot, never one with a part of its objects.
func (h *Objects) Remove(ctx context.Context) error {
	emptied, err := h.emptyHeads(ctx)
	if store.Full(err) && len(emptied) == 0 {
		emptied, err = h.emptyHeadsWhenFull(ctx)
	}
	if errors.Is(err, store.ErrConflict) {
		if err := h.putHeadsBack(ctx, emptied); err != nil {
			return fmt.Errorf("put back the session %q, which is in use: %w", h.Name, err)
		}
		return api.Errorf(api.CodeSessionInUse, "the session %q was saved or restored just now, so it was kept", h.Name).
			WithHint("stop its sidecar, and run this again")
	}
	if err != nil {
		return err
	}
	fault.Point("remove.emptied")
	if err := h.deleteObjects(ctx); err != nil {
		return err
	}
	fault.Point("remove.objects")
	for _, key := range slices.Backward(h.headKeys()) {
		if err := h.deleteHead(ctx, key, emptied[key]); err != nil {
			return err
		}
	}
	return nil
}

// deleteHead leaves a head that a save has taken. One that is taken just after this look is rebuilt from its manifest.
func (h *Objects) deleteHead(ctx context.Context, key, version string) error {
	now, err := h.readHead(ctx, key)
	if err != nil || now.version != version {
		return err
	}
	return h.store.Delete(ctx, key)
}

// headKeys starts with the main line's.
func (h *Objects) headKeys() []string { return slices.Sorted(maps.Keys(h.heads)) }

// emptyHeads returns the version of each head that it emptied, with an error too.
func (h *Objects) emptyHeads(ctx context.Context) (map[string]string, error) {
	emptied := map[string]string{}
	for _, key := range h.headKeys() {
		empty, err := wrap(Head{Writer: remover, Nonce: NewID(), Snapshots: []Entry{}}, firstFormat)
		if err != nil {
			return emptied, err
		}
		version, err := h.store.Swap(ctx, key, empty, h.heads[key].version)
		if err != nil {
			return emptied, err
		}
		emptied[key] = version
	}
	// A save that has begun to upload, or has started a side line, came first too.
	now, err := h.list(ctx)
	for key := range now {
		_, known := h.objects[key]
		if !known && emptied[key] == "" && !strings.HasPrefix(key, h.prefix+store.ProbeDir) {
			return emptied, store.ErrConflict
		}
	}
	return emptied, err
}

// emptyHeadsWhenFull makes room by deleting the objects first. Nothing can be saved to a full store, so no save comes between.
func (h *Objects) emptyHeadsWhenFull(ctx context.Context) (map[string]string, error) {
	for key, head := range h.heads {
		if now, err := h.readHead(ctx, key); err != nil || now.version != head.version {
			return nil, cmp.Or(err, store.ErrConflict)
		}
	}
	if err := h.deleteObjects(ctx); err != nil {
		return nil, err
	}
	emptied, err := h.emptyHeads(ctx)
	if !store.Full(err) {
		return emptied, err
	}
	for key, head := range h.heads { // something else has taken the room
		emptied[key] = cmp.Or(emptied[key], head.version)
	}
	return emptied, nil
}

func (h *Objects) putHeadsBack(ctx context.Context, emptied map[string]string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	var errs []error
	for key, version := range emptied {
		if h.heads[key].version == "" {
			errs = append(errs, h.deleteHead(ctx, key, version))
			continue
		}
		_, err := h.store.Swap(ctx, key, h.heads[key].data, version)
		if !errors.Is(err, store.ErrConflict) { // which means that a save has started the line afresh
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (h *Objects) deleteObjects(ctx context.Context) error {
	var keys []string
	for key := range h.objects {
		if _, isHead := h.heads[key]; isHead {
			continue
		}
		dir, id := path.Split(key)
		if line, isIntent := strings.CutSuffix(dir, "/"+intentDir); isIntent {
			// Keys that may not list uploads leave the parts to the bucket's lifecycle rule.
			if err := h.store.Abort(ctx, line+"/"+payloadKey(id)); err != nil && api.CodeOf(err) != api.CodeStoreDenied {
				return err
			}
		}
		keys = append(keys, key)
	}
	return h.store.Delete(ctx, keys...)
}

// outliveRemoval follows a swap that a whole removal may have overtaken: one that made the head, or any on a server
// that lets a swap revive a deleted object. It drops the snapshots whose objects went, and then fails as a swap that
// lost would have.
func (l *Line) outliveRemoval(ctx context.Context) error {
	listed, err := l.store.List(ctx, l.prefix)
	if err != nil {
		return err
	}
	gone := maps.Clone(l.objects)
	for _, object := range listed {
		delete(gone, strings.TrimPrefix(object.Key, l.prefix))
	}
	head := l.Head
	head.Snapshots = slices.DeleteFunc(slices.Clone(head.Snapshots), func(e Entry) bool {
		return slices.ContainsFunc(e.objects(), func(name string) bool { return gone[name].Version != "" })
	})
	if len(head.Snapshots) == len(l.Head.Snapshots) {
		return nil
	}
	head.Release = nil
	if err := l.swap(ctx, head); err != nil {
		return err
	}
	return fmt.Errorf("the session was removed during the save: %w", store.ErrConflict)
}

// objects returns the names of all that a snapshot needs.
func (e Entry) objects() []string {
	names := []string{manifestKey(e.ID)}
	for _, id := range e.Payloads {
		names = append(names, payloadKey(id))
	}
	return names
}

// holds reports whether the last listing had all that a snapshot needs.
func (l *Line) holds(e Entry) bool {
	return !slices.ContainsFunc(e.objects(), func(name string) bool { return l.objects[name].Version == "" })
}

package warm

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// KeepRequest is the session as its caches are about to be kept.
type KeepRequest struct {
	// Caches are those that a save would leave out.
	Caches []api.Skip
	// Snapshot, if not empty, held all the work at the time AsOf.
	Snapshot string
	AsOf     time.Time
	// Doubted has paths of the workspace, with the time from which the caches at or beneath them need an install.
	Doubted map[string]time.Time
	// AwaitFill is nil unless the workspace is an image that still lacks pieces. The image's files are no newer than Stamp.
	AwaitFill func(context.Context) error
	Stamp     int64
	// Owner returns this VM's name as a writer, and fails unless the store says that it owns the session.
	Owner func(context.Context) (writer string, err error)
}

// Kept is the result of keeping the caches.
type Kept struct {
	Caches, UploadedBytes int64
	// Warnings name the caches that were not kept.
	Warnings []string
}

// Uploader keeps a session's own caches. It remembers what it has read, and is for one goroutine.
type Uploader struct {
	packed map[string]*packed
}

// packed is what an uploader remembers of one cache. The archive is that of the directory with the status.
type packed struct {
	memory  archive.Memory
	status  string
	archive archive.Archive
}

// Keep makes the store's caches those that are on the disk. One that cannot be brought up to date is dropped, so that
// no wake takes it for the disk's. If ctx has a deadline, the uploads stop in time for that to be recorded.
func (k *Uploader) Keep(ctx context.Context, m Machine, now KeepRequest) (kept Kept, err error) {
	packing := ctx
	if deadline, limited := ctx.Deadline(); limited {
		var cancel context.CancelFunc
		packing, cancel = withTimeout(ctx, time.Until(deadline)*3/4)
		defer cancel()
	}
	// The listing comes before the question, so it shows nothing that a later owner has written.
	h, err := readHoldings(ctx, m.own())
	if err != nil {
		return kept, err
	}
	writer, err := now.Owner(ctx)
	if err != nil {
		return kept, err
	}
	refuse := func(rel string, err error) {
		kept.Warnings = append(kept.Warnings, fmt.Sprintf("the cache %q was not kept: %v", rel, err))
	}
	var next index
	packer, present := h.packer(), map[string]bool{}
	for _, f := range m.survey(packing, now.Caches, m.withheld(), refuse) {
		present[f.rel] = true
		var a archive.Archive
		var err error
		switch {
		case now.AwaitFill == nil:
			a, err = k.pack(packing, packer, f)
		case f.survey.Touched > now.Stamp:
			if err = now.AwaitFill(packing); err == nil {
				a, err = k.pack(packing, packer, f)
			}
		default: // it is as it was mounted, so a store has it, and reading it would only fetch all of it
			stored, own := h.index.find(func(c cache) bool {
				return string(c.Path) == f.rel && c.Bytes == f.survey.Bytes && c.Locks == locksOf(f.rel, m.readFile) && packer.Intact(c.Archive)
			})
			if a = stored.Archive; !own {
				continue
			}
		}
		if err != nil {
			refuse(f.rel, cause(packing, err))
			continue
		}
		c := m.describe(f, a)
		c.Writer = writer
		for dir, since := range now.Doubted {
			c.Stale = c.Stale || (dir == "." || paths.Within(f.rel, dir)) && f.installed().Before(since)
		}
		if c.Changed.Before(now.AsOf) {
			c.Snapshot = now.Snapshot
		}
		next.Caches = append(next.Caches, c)
	}
	kept.Caches, kept.UploadedBytes = int64(len(next.Caches)), packer.Sent
	if ctx.Err() != nil {
		return kept, context.Cause(ctx)
	}
	maps.DeleteFunc(k.packed, func(rel string, _ *packed) bool { return !present[rel] })
	if now.AwaitFill != nil {
		next.retire(h.index, time.Now())
	}
	fault.Point("warm.uploaded")
	return kept, k.record(ctx, h, next, now)
}

func (k *Uploader) pack(ctx context.Context, packer *archive.Packer, f found) (archive.Archive, error) {
	if k.packed == nil {
		k.packed = map[string]*packed{}
	}
	p := k.packed[f.rel]
	if p == nil {
		p = &packed{memory: archive.Memory{}}
		k.packed[f.rel] = p
	}
	if p.status != f.survey.Status || !packer.Intact(p.archive) {
		a, err := packer.Pack(ctx, f.source, f.survey, p.memory)
		if err != nil {
			return a, err
		}
		p.status, p.archive = f.survey.Status, a
	}
	return p.archive, nil
}

// record writes the index and cleans up. It spares the pieces of an unfinished cache, for the next try to go on from.
func (k *Uploader) record(ctx context.Context, h storedPieces, next index, now KeepRequest) error {
	unfinished := map[string]bool{}
	for _, p := range k.packed {
		for _, piece := range p.memory {
			unfinished[h.KeyOf(piece)] = true
		}
	}
	litter, _ := h.litter(next, func(o store.Object) bool { return unfinished[o.Key] })
	if len(litter) == 0 && reflect.DeepEqual(next.Caches, h.index.Caches) && len(next.Retired) == len(h.index.Retired) {
		return nil
	}
	if _, err := now.Owner(ctx); err != nil {
		return err
	}
	if err := h.swap(ctx, next); err != nil {
		return fmt.Errorf("write the caches' index: %w", err)
	}
	fault.Point("warm.recorded")
	return h.Store.Delete(ctx, litter...)
}

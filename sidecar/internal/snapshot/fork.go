package snapshot

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// Fork makes this line start with a snapshot of another, and with the turns that had ended by then. It copies their objects
// through a directory, so that it needs nothing of the other line afterwards. With caches set, it copies those too if it can.
func (l *Line) Fork(ctx context.Context, from *Line, parent, id string, caches bool, temp string) error {
	older := from.Head.Snapshots[slices.IndexFunc(from.Head.Snapshots, func(e Entry) bool { return e.ID == id }):]
	ended := &Head{Snapshots: older}
	head, keys := Head{Writer: NewID(), Parent: parent, ForkedAt: id}, map[string]bool{}
	for _, e := range older {
		e.Heir, e.Labels = "", slices.DeleteFunc(slices.Clone(e.Labels), func(label Label) bool {
			return !label.Kind.OfTurn() || ended.Labelled(Label{TurnEnd, label.Number}) == ""
		})
		if e.ID == id || len(e.Labels)+len(e.Missing) > 0 {
			head.Snapshots = append(head.Snapshots, e)
			for _, payload := range e.Payloads {
				keys[payloadKey(payload)] = true
			}
		}
	}
	var manifests, pieces []string
	for _, e := range head.Snapshots {
		manifests = append(manifests, manifestKey(e.ID))
	}
	for key := range from.objects {
		if caches && strings.HasPrefix(key, WarmDir+"pieces/") {
			pieces = append(pieces, key)
		}
	}
	timeline, err := from.ReadTimeline(ctx)
	for _, batch := range [][]string{slices.Collect(maps.Keys(keys)), manifests} {
		if err == nil {
			err = l.copyFrom(ctx, from, batch, temp)
		}
	}
	if err != nil {
		return err
	}
	if len(pieces) > 0 && l.copyFrom(ctx, from, pieces, temp) == nil {
		_ = l.copyFrom(ctx, from, []string{WarmDir + "index"}, temp) // a wake never needs the caches
	}
	turns := timeline.In(head)
	for i, turn := range turns {
		// A rewind that came after the snapshot has not happened here.
		turns[i].TakenBack = turn.TakenBack && !slices.ContainsFunc(timeline.Rewinds, func(r Rewind) bool {
			_, before := ended.Find(r.Undo)
			return (!before || r.Undo == id) && !slices.Contains(r.TakenBack, turn.Number)
		})
	}
	if len(turns) > 0 {
		if err := l.WriteTimeline(ctx, Timeline{Turns: turns}); err != nil {
			return err
		}
	}
	if err := l.Swap(ctx, head); err != nil {
		return err
	}
	_ = l.Prune(ctx, func(string) bool { return false }) // of an earlier fork under this name; or else the first save does
	return nil
}

func (l *Line) copyFrom(ctx context.Context, from *Line, keys []string, temp string) error {
	const atOnce = 8
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, key := range keys {
		group.Go(func() error {
			body, _, err := from.store.Get(ctx, from.prefix+key)
			if err != nil {
				return err
			}
			defer body.Close()
			file, err := os.CreateTemp(temp, "fork-")
			if err != nil {
				return err
			}
			defer file.Close()
			size, err := io.Copy(file, body)
			if err = errors.Join(err, os.Remove(file.Name())); err == nil {
				_, err = l.store.Put(ctx, l.prefix+key, file, size)
			}
			return err
		})
	}
	return group.Wait()
}

package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// The names beneath a line's prefix.
const (
	headKey     = "head"
	manifestDir = "snapshots/"
	payloadDir  = "payloads/"
	intentDir   = "uploads/"
	sideDir     = "side/"
)

// Line is one writer's succession of snapshots: a session's main line, or a side line beneath it. It remembers the
// store as of the last Refresh, and is for one goroutine.
type Line struct {
	// Head is empty if the line has no snapshot.
	Head Head
	// Rebuilt means that the stored head is missing or damaged, and Head was made from the manifests.
	Rebuilt bool

	store  store.Store
	keys   Keys
	prefix string
	side   bool
	// version is the stored head's, and empty if there is none.
	version string
	objects map[string]store.Object
}

// Main returns a session's main line. It makes no request.
func Main(s store.Store, keys Keys, session string) *Line {
	return &Line{store: s, keys: keys, prefix: session + "/"}
}

// SideOf returns the side line of a writer that does not own the session. It makes no request.
func (l *Line) SideOf(writer string) *Line {
	return &Line{store: l.store, keys: l.keys, prefix: l.prefix + sideDir + writer + "/", side: true}
}

// Side reports whether this is a side line.
func (l *Line) Side() bool { return l.side }

// Refresh lists the line's objects, and reads the head if that has changed.
func (l *Line) Refresh(ctx context.Context) error { return l.refresh(ctx, l.get) }

// RefreshEagerly is Refresh for a line that most likely has a head. If that has not been read yet, it saves a round trip by asking
// for the head beside the listing.
func (l *Line) RefreshEagerly(ctx context.Context) error {
	if l.version != "" {
		return l.Refresh(ctx)
	}
	var data []byte
	var version string
	var early sync.WaitGroup
	earlyCtx, cancel := context.WithCancel(ctx)
	defer early.Wait()
	defer cancel()
	early.Go(func() { data, version, _ = l.get(earlyCtx, headKey) }) // a failure shows in the second try
	return l.refresh(ctx, func(ctx context.Context, key string) ([]byte, string, error) {
		if early.Wait(); version == "" || version != l.objects[key].Version {
			return l.get(ctx, key)
		}
		version = ""
		return data, l.objects[key].Version, nil
	})
}

// getter returns an object of the line, and its version.
type getter func(ctx context.Context, key string) (data []byte, version string, err error)

func (l *Line) refresh(ctx context.Context, get getter) error {
	objects, err := l.list(ctx)
	if err != nil {
		return err
	}
	l.objects = objects
	return l.readHead(ctx, get)
}

func (l *Line) list(ctx context.Context) (map[string]store.Object, error) {
	listed, err := l.store.List(ctx, l.prefix)
	objects := make(map[string]store.Object, len(listed))
	for _, object := range listed {
		objects[strings.TrimPrefix(object.Key, l.prefix)] = object
	}
	return objects, err
}

// Bytes returns the size of all that the line, and the side lines beneath it, are known to hold.
func (l *Line) Bytes() (total int64) {
	needed := l.needed()
	for name, object := range l.objects {
		if _, stays := needed[name]; stays || strings.HasPrefix(name, sideDir) || strings.HasPrefix(name, WarmDir) {
			total += object.Size
		}
	}
	return total
}

// Sides returns the side lines that the last Refresh listed.
func (l *Line) Sides(ctx context.Context) ([]*Line, error) {
	sides := map[string]*Line{}
	for name, object := range l.objects {
		rest, isSide := strings.CutPrefix(name, sideDir)
		if writer, name, _ := strings.Cut(rest, "/"); isSide {
			if sides[writer] == nil {
				sides[writer] = l.SideOf(writer)
				sides[writer].objects = map[string]store.Object{}
			}
			sides[writer].objects[name] = object
		}
	}
	var lines []*Line
	for _, writer := range slices.Sorted(maps.Keys(sides)) {
		if err := sides[writer].readHead(ctx, sides[writer].get); err != nil {
			return nil, err
		}
		lines = append(lines, sides[writer])
	}
	return lines, nil
}

func (l *Line) readHead(ctx context.Context, get getter) error {
	listed, exists := l.objects[headKey]
	if exists && listed.Version == l.version && !l.Rebuilt {
		return nil
	}
	l.Head, l.version, l.Rebuilt = Head{}, "", false
	if !exists {
		return l.rebuildHead(ctx)
	}
	var damage error
	for range 2 { // it may have been damaged only on its way here
		data, version, err := get(ctx, headKey)
		if err != nil {
			return fmt.Errorf("read the head: %w", err)
		}
		var head Head
		switch damage = unwrap(data, &head, "the session's head", api.CodeHeadDamaged); {
		case api.CodeOf(damage) == api.CodeNewerFormat:
			return damage
		case damage == nil && head.wellFormed():
			l.Head, l.version = head, version
			return nil
		}
	}
	if err := l.rebuildHead(ctx); err != nil {
		return err
	}
	if !l.Rebuilt {
		return api.Errorf(api.CodeHeadDamaged, "the head %q is damaged, and there is no manifest to rebuild it from", l.prefix+headKey).
			WithHint("try again; if it stays so, delete that object to start the session afresh")
	}
	l.version = listed.Version
	return nil
}

// rebuildHead keeps a lost head from turning every snapshot into litter. So it must not pass over any that was
// stored.
func (l *Line) rebuildHead(ctx context.Context) error {
	var manifests []*Manifest
	for name := range l.objects {
		id := strings.TrimSuffix(strings.TrimPrefix(name, manifestDir), ".json")
		if name != manifestKey(id) || !wellFormedID(id) {
			continue
		}
		switch m, _, err := l.Manifest(ctx, id); {
		case err == nil && m.ownPayload() != nil && l.PayloadVersion(id) == "": // its save was cut off
		case err == nil:
			manifests = append(manifests, m)
		case !Damage(err):
			return err
		case api.CodeOf(err) != api.CodeManifestMissing:
			return api.Errorf(api.CodeHeadDamaged, "the session's head is missing or damaged, and cannot be rebuilt: %w", err).
				WithHint(fmt.Sprintf("try again; if it stays so, delete %q to give that snapshot up", l.prefix+name))
		}
	}
	slices.SortFunc(manifests, func(a, b *Manifest) int { return a.Time.Compare(b.Time) })
	for _, m := range manifests {
		l.Head.Writer, l.Head.Snapshots, l.Rebuilt = m.Writer, slices.Insert(l.Head.Snapshots, 0, m.Entry()), true
	}
	return nil
}

// Damage reports whether err is a fault of one snapshot, which another may not have.
func Damage(err error) bool {
	return slices.Contains([]api.Code{
		api.CodeManifestMissing, api.CodeManifestDamaged, api.CodePayloadMissing, api.CodePayloadDamaged,
		api.CodeRecordIncomplete, api.CodeObjectsMissing, api.CodeUnsafeSnapshot,
	}, api.CodeOf(err))
}

func (l *Line) get(ctx context.Context, name string) (data []byte, version string, err error) {
	body, object, err := l.store.Get(ctx, l.prefix+name)
	if err != nil {
		return nil, "", err
	}
	defer body.Close()
	data, err = io.ReadAll(io.LimitReader(body, maxDocument))
	return data, object.Version, err
}

func manifestKey(id string) string { return manifestDir + id + ".json" }

func payloadKey(id string) string { return payloadDir + id + ".bundle" }

// ManifestVersion returns a manifest's version as last listed, or "" if it was not.
func (l *Line) ManifestVersion(id string) string { return l.objects[manifestKey(id)].Version }

// PayloadVersion returns a payload's version as last listed, or "" if it was not.
func (l *Line) PayloadVersion(id string) string { return l.objects[payloadKey(id)].Version }

// Manifest reads and checks a manifest.
func (l *Line) Manifest(ctx context.Context, id string) (m *Manifest, version string, err error) {
	what := "the manifest of snapshot " + id
	data, version, err := l.get(ctx, manifestKey(id))
	if errors.Is(err, store.ErrNotFound) {
		return nil, "", api.Errorf(api.CodeManifestMissing, "%s is missing from the store", what)
	}
	if err != nil {
		return nil, "", err
	}
	plain, err := l.keys.decrypt(bytes.NewReader(data), what)
	if api.CodeOf(err) == api.CodeWrongKey {
		return nil, "", err
	}
	if err == nil {
		data, err = io.ReadAll(plain)
	}
	if err != nil {
		return nil, "", api.Errorf(api.CodeManifestDamaged, "%s is damaged: %w", what, err)
	}
	m = &Manifest{}
	if err := unwrap(data, m, what, api.CodeManifestDamaged); err != nil {
		return nil, "", err
	}
	if m.ID != id {
		return nil, "", api.Errorf(api.CodeManifestDamaged, "%s is that of snapshot %.40q", what, m.ID)
	}
	if err := m.check(); err != nil {
		return nil, "", err
	}
	return m, version, nil
}

// Describe returns a manifest's summary, with what the line knows of it.
func (l *Line) Describe(m *Manifest) api.Snapshot {
	summary := m.Summary()
	entry, _ := l.Head.Find(m.ID)
	summary.Side, summary.Released, summary.Label = l.side, l.Head.Released(m.ID), entry.Label()
	return summary
}

// DescribeEntry returns what the head alone knows of a snapshot.
func (l *Line) DescribeEntry(e Entry) api.Snapshot {
	return api.Snapshot{
		ID: e.ID, Time: e.Time, Complete: e.Complete, RecoveryPoint: e.RecoveryPoint, Side: l.side, Released: l.Head.Released(e.ID), Label: e.Label(),
	}
}

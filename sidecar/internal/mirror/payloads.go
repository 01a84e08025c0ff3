package mirror

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// checkListed fails early if the store lacks a payload.
func (s Snapshot) checkListed() error {
	for _, payload := range s.Payloads {
		if s.Line.PayloadVersion(payload.ID) == "" {
			return snapshot.MissingPayload(payload.ID)
		}
	}
	return nil
}

func (m *Mirror) wants(payload snapshot.Payload) bool {
	return slices.ContainsFunc(payload.Bundles, func(b snapshot.Bundle) bool { return m.Find(b.Repository) != nil })
}

// readAhead begins to download the small payloads, several at once, so that a chain of them costs few round trips to the store.
// The function that it returns ends that.
func (m *Mirror) readAhead(ctx context.Context) (stop func()) {
	const atOnce, largest = 8, 1 << 20
	ctx, cancel := context.WithCancel(ctx)
	var downloads []*snapshot.Download
	room := int64(16 << 20)
	m.ahead = map[string]*snapshot.Download{}
	for _, payload := range m.Payloads {
		if m.wants(payload) && m.order.Versions[payload.ID] == "" && payload.Size <= min(room, largest) {
			m.ahead[payload.ID], room = m.Line.Download(ctx, payload), room-payload.Size
			downloads = append(downloads, m.ahead[payload.ID])
		}
	}
	var workers sync.WaitGroup
	for first := range min(atOnce, len(downloads)) {
		workers.Go(func() {
			for i := first; i < len(downloads); i += atOnce {
				downloads[i].Wait()
			}
		})
	}
	return func() {
		cancel()
		workers.Wait()
		m.ahead = nil
	}
}

// unpack reads the payloads, but for those that are already in the mirror and unchanged in the store.
func (m *Mirror) unpack(ctx context.Context) error {
	advance := progress.Step(ctx, api.Progress{Step: "download", Total: snapshot.StoredBytes(m.Payloads), Bytes: true})
	for _, payload := range m.Payloads {
		if !m.wants(payload) || m.recall(payload) || m.order.Versions[payload.ID] == m.Line.PayloadVersion(payload.ID) && m.index(payload) == nil {
			advance(payload.Size)
			continue
		}
		delete(m.order.Versions, payload.ID)
		version, err := m.Line.ReadPayload(ctx, payload, m.ahead[payload.ID], m.order.Temp, advance, func(bundle snapshot.Bundle, data io.Reader) error {
			r := m.Find(bundle.Repository)
			if r == nil {
				return nil
			}
			if r.Unrooted != nil {
				return r.Scratch.SalvageBundle(ctx, data)
			}
			if err := r.Scratch.KeepPacks(func(name string) bool { return name != payload.ID }); err != nil {
				return err
			}
			err := r.Scratch.Unbundle(ctx, data, payload.ID)
			if Fatal(ctx, err) == nil && (gitops.Refused(err) || errors.Is(err, gitops.ErrNotBundle)) {
				return api.Errorf(api.CodeObjectsMissing, "payload %s cannot be applied: %w", payload.ID, err)
			}
			return err
		})
		if err == nil {
			err = m.index(payload)
		}
		if err != nil {
			return err
		}
		m.order.Versions[payload.ID], m.readBytes = version, m.readBytes+payload.Size
		if err := m.discard(payload); err != nil {
			return err
		}
	}
	for _, r := range m.Repos {
		if err := r.open(ctx); err != nil {
			return err
		}
	}
	return nil
}

// checkedPiece is a piece that was read back, at a version.
type checkedPiece struct {
	version string
	objects gitops.IDSet
}

// discard removes a piece that was read only to be checked. A piece has one bundle.
func (m *Mirror) discard(payload snapshot.Payload) error {
	if m.order.checked == nil || !payload.Piece || len(payload.Bundles) != 1 {
		return nil
	}
	r := m.Find(payload.Bundles[0].Repository)
	m.order.checked[payload.ID] = checkedPiece{m.order.Versions[payload.ID], r.payloads[payload.ID]}
	delete(m.order.Versions, payload.ID)
	return r.Scratch.KeepPacks(func(name string) bool { return name != payload.ID })
}

// recall takes the objects of a discarded piece as checked, if the store still has that piece unchanged.
func (m *Mirror) recall(payload snapshot.Payload) bool {
	piece, found := m.order.checked[payload.ID]
	if found = found && piece.version == m.Line.PayloadVersion(payload.ID); found {
		m.Find(payload.Bundles[0].Repository).payloads[payload.ID] = piece.objects
	}
	return found
}

func (m *Mirror) index(payload snapshot.Payload) (err error) {
	for _, bundle := range payload.Bundles {
		if r := m.Find(bundle.Repository); r != nil && r.Unrooted == nil && err == nil {
			r.payloads[payload.ID], err = r.Scratch.PackIDs(payload.ID)
		}
	}
	return err
}

// open reads the state, once the bundles are in.
func (r *Repository) open(ctx context.Context) error {
	fetched, err := r.Scratch.Shallow()
	if err != nil {
		return err
	}
	present, _, err := r.Scratch.Partition(ctx, r.Shallow)
	if err := errors.Join(err, r.Scratch.SetShallow(gitops.Distinct(fetched, present))); err != nil {
		return err
	}
	return Damaged(ctx, r.readState(ctx))
}

func (r *Repository) inPayloads(id gitops.ID) bool {
	for _, objects := range r.payloads {
		if objects.Has(id) {
			return true
		}
	}
	return false
}

// checkObjects shows that the payloads and the prerequisites hold all that the snapshot names, whatever else the
// mirror has borrowed.
func (r *Repository) checkObjects(ctx context.Context) error {
	objects, missing, err := r.Scratch.Objects(ctx, r.reach(append(slices.Clone(r.Needs), r.State)))
	if err != nil {
		return Damaged(ctx, err)
	}
	missing = slices.DeleteFunc(missing, r.inPayloads) // they were in a discarded piece
	if r.partial() {                                   // what it lacks is on its remote
		missing = nil
	}
	objects = slices.DeleteFunc(objects, func(o gitops.Named) bool { return r.inPayloads(o.ID) })
	if len(objects) > 0 && !r.partial() {
		// Git lists some objects that only older history has. Finding those takes a walk through all of it.
		older, _, err := r.Scratch.Objects(ctx, gitops.Reach{Tips: r.Prerequisites})
		if err != nil {
			return Damaged(ctx, err)
		}
		inHistory := map[gitops.ID]bool{}
		for _, object := range older {
			inHistory[object.ID] = true
		}
		for _, object := range objects {
			if !inHistory[object.ID] {
				missing = append(missing, object.ID)
			}
		}
	}
	if len(missing) > 0 {
		return api.Errorf(api.CodeObjectsMissing, "the snapshot lacks %d objects, such as %s", len(missing), missing[0])
	}
	return nil
}

// sentRecord is the form of a journal.Sent. This package does not import that one, which needs cgo.
type sentRecord = struct{ Payload, Repository, Version, Objects, Tips string }

// SentIn returns what the journal should know of a mirror's payloads.
func SentIn[Sent ~sentRecord](m *Mirror) (sent []Sent) {
	for _, r := range m.Repos {
		for payload, objects := range r.payloads {
			tips := slices.DeleteFunc(slices.Clone(r.Needs), func(id gitops.ID) bool { return !objects.Has(id) })
			sent = append(sent, Sent{
				Payload: payload, Repository: r.Key, Version: m.order.Versions[payload], Objects: string(objects), Tips: string(gitops.NewIDSet(tips)),
			})
		}
	}
	return sent
}

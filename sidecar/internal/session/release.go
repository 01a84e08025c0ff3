package session

import (
	"context"

	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Release says that the VM may sleep on a snapshot.
type Release struct {
	Snapshot string
	Fallback bool
	// Unsaved means that changes are known to be missing from the snapshot.
	Unsaved bool
}

// releaseOrder is a release, or its withdrawal, that has yet to reach the claim. The claim belongs to whoever has the
// store lock, who may be in the middle of an upload.
type releaseOrder struct {
	Release *snapshot.Release `json:"release,omitempty"`
	Work    string            `json:"work,omitempty"`
}

func (s *Session) orderKey() string { return s.claimKey() + "/release" }

// SetRelease records a release, or with nil withdraws it: here at once, even if ctx has ended, and then in the store.
// If ctx ends or the store fails first, the next save writes it.
func (s *Session) SetRelease(ctx context.Context, release *Release) error {
	if err := s.orderRelease(release); err != nil {
		return explain(err)
	}
	_, err := atStore(ctx, s, func() (none struct{}, err error) { return none, s.writeClaim(ctx) })
	if err != nil {
		s.tracker.ExpectSave()
	}
	return err
}

func (s *Session) orderRelease(release *Release) error {
	if err := s.mendDirectory(); err != nil {
		return err
	}
	order := &releaseOrder{}
	if release != nil {
		order.Release = &snapshot.Release{Snapshot: release.Snapshot, Origin: release.Snapshot, Fallback: release.Fallback, Unsaved: release.Unsaved}
		s.mu.Lock()
		order.Work = s.works[release.Snapshot]
		s.mu.Unlock()
	}
	s.ordering.Lock()
	defer s.ordering.Unlock()
	if err := s.state.Put(s.orderKey(), order); err != nil {
		return err
	}
	s.order = order
	return nil
}

// obeyOrder puts the order in the claim. Until that is on disk, the order stands.
func (s *Session) obeyOrder() {
	s.ordering.Lock()
	defer s.ordering.Unlock()
	if s.order == nil {
		return
	}
	s.claim.Release, s.claim.Work = s.order.Release, s.order.Work
	if s.setClaim(s.claim) == nil && s.state.Put(s.orderKey(), nil) == nil {
		s.order = nil
	}
}

// writeClaim makes the main line's head say what the claim does.
func (s *Session) writeClaim(ctx context.Context) error {
	return persist(ctx, func() error {
		if err := s.refreshOwn(ctx); err != nil || s.claim.current(s.main) || len(s.main.Head.Snapshots) == 0 {
			return err
		}
		return s.main.Swap(ctx, s.claim.head(s.main))
	})
}

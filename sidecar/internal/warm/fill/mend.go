package fill

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// mender makes up for the pieces that a store has lost.
//
// Mending the checkout reads the history through the mount, and so may wait for the history to be mended. That is why each has a
// lock of its own, and why the history is mended from the remote alone.
type mender struct {
	*filler

	history sync.Mutex
	// fetched has the history as the remote has it now. Repacked has, by region, the directory of a layer's packs as they
	// come out of that.
	fetched  *gitops.Scratch
	repacked map[int]string

	checkout sync.Mutex
	// files are those of the checkout that have content.
	files []*archive.Entry

	caches  sync.Mutex
	dropped map[int]bool
}

func (m *mender) dir() string { return filepath.Join(m.State, "mending") }

func (m *mender) gitDir() string { return filepath.Join(m.Workspace, ".git") }

// makeUpFor puts a piece's content in the image, or marks as lost what it cannot. After a failure it is called again.
func (m *mender) makeUpFor(ctx context.Context, p *piece) (err error) {
	switch p.region.Kind {
	case History:
		err = m.mendHistory(ctx, p)
	case Checkout:
		err = m.mendCheckout(ctx, p)
	default:
		err = m.dropCache(p)
	}
	if err != nil {
		return fmt.Errorf("a piece of the %s is lost, and is not made up for yet: %s", p.region.Kind, exclude.ScrubURLs([]byte(err.Error())))
	}
	return nil
}

// fetch gets what the remote still has of the commits that the image was made from. The caller holds the history's lock.
func (m *mender) fetch(ctx context.Context, format gitops.Format) (*gitops.Scratch, error) {
	if m.fetched != nil && paths.Exists(m.fetched.Dir) {
		return m.fetched, nil
	}
	scratch, err := gitops.NewScratch(filepath.Join(m.dir(), "fetched"), format)
	if err != nil {
		return nil, err
	}
	remote := gitops.Remote{URL: string(m.plan.Remote)}
	if repo, err := gitops.Open(ctx, m.gitDir(), m.Workspace); err == nil {
		scratch.Authenticate(repo)
		for _, own := range repo.Remotes() { // it may have secrets that the snapshot lacks
			if mirror.Anonymous(own.URL) == mirror.Anonymous(remote.URL) {
				remote.URL = own.URL
			}
		}
	}
	answer, err := scratch.Ask(ctx, remote)
	if err != nil {
		return nil, err
	}
	wanted := slices.Clone(m.plan.Needs)
	for _, r := range m.plan.Regions {
		wanted = append(wanted, r.Tip)
	}
	if wanted = gitops.Distinct(wanted); scratch.Fetch(ctx, remote, wanted, 0) != nil {
		// The branch was rewritten, or the server gives only what it advertises.
		if err := scratch.Fetch(ctx, remote, answer.IDs(), 0); err != nil {
			return nil, err
		}
		for _, id := range wanted {
			_ = scratch.Fetch(ctx, remote, []gitops.ID{id}, 0) // what the remote has dropped, no wake would bring back
		}
	}
	m.fetched = scratch
	return scratch, nil
}

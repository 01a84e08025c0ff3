package session

import (
	"context"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// claim is this VM's title to the session. It is written before each change to the head.
type claim struct {
	Writer string `json:"writer"`
	// Known lets a copied disk, which has the same Writer, notice that the original has saved since. It lists the
	// snapshots that this VM last made or restored.
	Known []string `json:"known"`
	// Restored is the snapshot that the disk started from.
	Restored string `json:"restored,omitempty"`
	// From is the writer to take over from, if the store refused that during the restore.
	From string `json:"from,omitempty"`
	// Release is what the head should say, and Work is the fingerprint of the released snapshot.
	Release *snapshot.Release `json:"release,omitempty"`
	Work    string            `json:"work,omitempty"`
}

// Claimed reports whether this VM has ever restored the session, or begun to save it. It asks the store nothing.
func (p *publisher) Claimed(ctx context.Context) (bool, error) {
	return atStore(ctx, p, func() (bool, error) { return p.claim.Writer != "", nil })
}

func (p *publisher) setClaim(c claim) error {
	if err := p.dir.state.Put(p.options.key(claimKey), c); err != nil {
		return err
	}
	p.claim = c
	return nil
}

func (c claim) owns(head *snapshot.Head) bool {
	return len(head.Snapshots) == 0 ||
		c.Writer != "" && (head.Writer == c.Writer || c.From != "" && head.Writer == c.From) && slices.Contains(c.Known, head.Newest())
}

// knowing returns the claim with more snapshots known. Older ones stay for a while, as a swap that timed out can land.
func (c claim) knowing(ids ...string) claim {
	const most = 8
	known := slices.DeleteFunc(slices.Clone(c.Known), func(id string) bool { return slices.Contains(ids, id) })
	known = slices.DeleteFunc(append(known, ids...), func(id string) bool { return id == "" })
	c.Known = known[max(0, len(known)-most):]
	return c
}

// head returns a line's head as this writer would write it.
func (c claim) head(line *snapshot.Line) snapshot.Head {
	head := line.Head
	head.Writer, head.Release = c.Writer, nil
	if c.Release != nil {
		if _, listed := head.Find(c.Release.Snapshot); listed {
			head.Release = c.Release
		}
	}
	return head
}

// current reports whether a line's stored head says what the claim does.
func (c claim) current(line *snapshot.Line) bool {
	stored, want := line.Head.Release, c.head(line).Release
	return !line.Rebuilt && line.Head.Writer == c.Writer && (stored == want || stored != nil && want != nil && *stored == *want)
}

// inheriting returns the claim once a new snapshot with a fingerprint is stored. A release passes to a snapshot that
// is as good and has the same tracked files and Git state; after a fallback, any later state is better.
func (c claim) inheriting(head *snapshot.Head, newest snapshot.Entry, work string) claim {
	if c.Release == nil {
		return c
	}
	released, _ := head.Find(c.Release.Snapshot)
	switch {
	case !c.Release.Fallback && work != c.Work:
		c.Release, c.Work = nil, ""
	case newest.AsGoodAs(released):
		release := *c.Release
		release.Snapshot, c.Release = newest.ID, &release
	}
	return c
}

const adoptHint = "run `tuck restore` to continue from the session's snapshot, or `tuck save --adopt` to replace it with this VM's work"

// refreshOwn refreshes the main line, and fails unless this VM owns it.
func (p *publisher) refreshOwn(ctx context.Context) error {
	if err := p.main.Refresh(ctx); err != nil {
		return err
	}
	owns := p.claim.owns(&p.main.Head)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fenced = !owns
	if p.fenced {
		return api.Errorf(api.CodeFenced, "this VM does not own session %q: another has saved or restored it", p.options.Name).WithHint(adoptHint)
	}
	return nil
}

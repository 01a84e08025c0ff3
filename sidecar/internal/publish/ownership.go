package publish

import (
	"context"
	"reflect"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// ownership records that this machine may write the session's head. It is stored before each change to the head.
type ownership struct {
	Writer string `json:"writer"`
	// Known lists the snapshots that this machine last made or restored. By that list a copied disk, which has the same
	// Writer, notices that the original has saved since.
	Known []string `json:"known"`
	// Restored is the snapshot that the disk started from, and WokeOn the one that the release event of that restore named.
	Restored string `json:"restored,omitempty"`
	WokeOn   string `json:"woke_on,omitempty"`
	// From is the writer to take over from, if the store refused that during the restore.
	From string `json:"from,omitempty"`
	// Release is what the head should say, and Work is the fingerprint of the released snapshot.
	Release *snapshot.Release `json:"release,omitempty"`
	Work    string            `json:"work,omitempty"`
}

// Writer returns this machine's name in the session. It is empty until the machine has restored the session, or begun to save it.
func (p *Publisher) Writer() string { return p.ownership.Writer }

// Owns reports whether this machine owned the session when the main line was last read.
func (p *Publisher) Owns() bool { return p.ownership.owns(&p.main.Head) }

// Knows reports whether this machine made a snapshot lately, was released on it, or woke from it.
func (p *Publisher) Knows(id string) bool {
	c := p.ownership
	return slices.Contains(c.Known, id) || c.Restored == id || c.WokeOn == id || c.Release != nil && c.Release.Origin == id
}

func (p *Publisher) setOwnership(c ownership) error {
	if !reflect.DeepEqual(p.awaitExpected(), &c) {
		if err := p.options.State.Put(p.options.key(ownershipKey), c); err != nil {
			return err
		}
	}
	p.ownership = c
	return nil
}

// Expect begins to write the ownership record that a snapshot with this ID will need. A save's first flush waits for all that
// others have written to the disk, and so that wait passes while the capture is made. If no such snapshot follows, the next
// write of the record leaves its ID out again.
func (p *Publisher) Expect(id string) {
	if !p.baseIsCurrent() || p.base.line.Side() {
		return
	}
	p.awaitExpected()
	next, written := p.ownership.knowing(p.base.line.Head.Newest(), id), make(chan *ownership, 1)
	p.expected = written
	go func() {
		defer close(written)
		if p.options.State.Put(p.options.key(ownershipKey), next) == nil { // else the save tries again, and reports that
			written <- &next
		}
	}()
}

// awaitExpected waits for the write that [Publisher.Expect] began, and returns the record that it wrote, or nil.
func (p *Publisher) awaitExpected() (written *ownership) {
	if p.expected != nil {
		written, p.expected = <-p.expected, nil
	}
	return written
}

func (c ownership) owns(head *snapshot.Head) bool {
	return len(head.Snapshots) == 0 ||
		c.Writer != "" && (head.Writer == c.Writer || c.From != "" && head.Writer == c.From) && slices.Contains(c.Known, head.Newest())
}

// knowing returns the ownership record with more snapshots known. Older ones stay for a while, as a swap that timed out can land.
func (c ownership) knowing(ids ...string) ownership {
	const most = 8
	known := slices.DeleteFunc(slices.Clone(c.Known), func(id string) bool { return slices.Contains(ids, id) })
	known = slices.DeleteFunc(append(known, ids...), func(id string) bool { return id == "" })
	c.Known = known[max(0, len(known)-most):]
	return c
}

// head returns a line's head as this writer would write it.
func (c ownership) head(line *snapshot.Line) snapshot.Head {
	head := line.Head
	head.Writer, head.Release = c.Writer, nil
	if c.Release != nil {
		if _, listed := head.Find(c.Release.Snapshot); listed {
			head.Release = c.Release
		}
	}
	return head
}

// current reports whether a line's stored head says what the ownership record does.
func (c ownership) current(line *snapshot.Line) bool {
	stored, want := line.Head.Release, c.head(line).Release
	return !line.Rebuilt && line.Head.Writer == c.Writer && (stored == want || stored != nil && want != nil && *stored == *want)
}

// inheriting returns the ownership record once a new snapshot with a fingerprint is stored. A release passes to a snapshot that
// is as good and has the same tracked files and Git state; after a fallback, any later state is better.
func (c ownership) inheriting(head *snapshot.Head, newest snapshot.Entry, work string) ownership {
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

// AdoptHint tells the user of a machine that does not own the session what to do.
const AdoptHint = "run `tuck restore` to continue from the session's snapshot, or `tuck save --adopt` to replace it with this VM's work"

// RefreshOwned refreshes the main line, and fails unless this VM owns it.
func (p *Publisher) RefreshOwned(ctx context.Context) error {
	if err := p.main.Refresh(ctx); err != nil {
		return err
	}
	if p.setFenced(!p.Owns()); !p.Owns() {
		return api.Errorf(api.CodeFenced, "this VM does not own session %q: another has saved or restored it", p.options.Session).WithHint(AdoptHint)
	}
	return nil
}

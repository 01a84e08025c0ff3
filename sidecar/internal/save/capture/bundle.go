package capture

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// bundle collects the objects of one repository that the store lacks. An object is first staged, which keeps its
// bytes, and then sent, which lists it. Staging is safe for concurrent use.
type bundle struct {
	*repoCapture
	stored *storedObjects
	recent *recent
	// incoming are the repository's own objects that go in.
	incoming map[gitops.ID]bool
	// staged stays in the scratch repository, for Git to make deltas from. Verbatim holds what goes in as it is.
	staged, verbatim *gitops.Pack

	objects []gitops.Named
	listed  map[gitops.ID]bool
	// relied are the unnamed pieces that hold something of the snapshot.
	relied map[string]bool
	// commits are the state commit, then the worktrees'.
	commits []gitops.ID
	// err is the first failure of put.
	err error
}

// newBundle returns a bundle with the history that the store lacks. It must be closed.
func newBundle(ctx context.Context, s *repoCapture, stored *storedObjects, recent *recent) (*bundle, error) {
	b := &bundle{
		repoCapture: s, stored: stored, recent: recent, staged: s.scratch.NewPack(), verbatim: s.scratch.NewPack(),
		incoming: map[gitops.ID]bool{}, listed: map[gitops.ID]bool{}, relied: map[string]bool{},
	}
	if s.git == nil {
		return b, nil
	}
	objects, err := s.history.Unsent(ctx, s.scratch, stored.inChain, stored.sentTips)
	for _, object := range objects {
		if !b.rely(object.ID) {
			b.incoming[object.ID], b.listed[object.ID], b.objects = true, true, append(b.objects, object.Named)
		}
	}
	return b, err
}

func (b *bundle) close() {
	b.staged.Close()
	b.verbatim.Close()
}

// has reports whether a restore would have the object, and all that it leads to, without anything that is staged.
func (b *bundle) has(id gitops.ID) bool { return b.incoming[id] || b.stored.has(id) }

// available reports whether the object can be part of the snapshot.
func (b *bundle) available(id gitops.ID) bool {
	return b.has(id) || b.staged.Has(id) || b.verbatim.Has(id)
}

// rely reports whether an unnamed piece holds the object, and if so makes it part of the snapshot.
func (b *bundle) rely(id gitops.ID) bool {
	piece := b.stored.holder(b.stored.unnamed, id)
	if piece != "" {
		b.relied[piece] = true
	}
	return piece != ""
}

// stage keeps an object, unless the store has it. Path is the same for the versions of one file or directory. It returns
// an estimate of the object's size by itself, and of what it adds to the bundle; both are 0 if it adds nothing.
func (b *bundle) stage(path string, id gitops.ID, t gitops.Type, data []byte, earlier recentVersion) (weight, cost int64, err error) {
	if b.stored.has(id) || b.staged.Has(id) {
		return 0, 0, nil
	}
	return b.keep(path, id, t, data, earlier)
}

// keep stages an object in the smallest form that needs no Git process, if that is small enough.
func (b *bundle) keep(path string, id gitops.ID, t gitops.Type, data []byte, earlier recentVersion) (weight, cost int64, err error) {
	// Git could save no more than negligible by looking for a base, or for a better one. It would find none for a small
	// object that is unlike its own last version.
	const negligible, small = 400, 4 << 10
	var delta []byte
	if len(earlier.data) > 0 && (b.stored.inChain(earlier.id) || b.baseAtHand(earlier.id)) {
		delta = gitops.Delta(earlier.data, data)
	}
	switch {
	case delta != nil && len(delta) < max(len(data)/2, negligible/2):
		weight, cost = 1+earlier.weight*int64(len(data))/int64(len(earlier.data)), int64(len(delta))
		err = errors.Join(b.verbatim.AddDelta(id, earlier.id, delta), b.staged.AddBase(id, t, data))
	case len(data) < negligible, delta != nil && len(data) < small:
		weight, err = b.verbatim.Add(id, t, data)
		cost, err = weight, errors.Join(err, b.staged.AddBase(id, t, data))
	default:
		weight, err = b.staged.Add(id, t, data)
		cost = weight
	}
	b.recent.put(b.recentKey(t, path), recentVersion{id, data, weight})
	return weight, cost, ownFault(err)
}

// baseAtHand reports whether a restore has an object of HEAD's by the time that it applies the bundle. A partial clone
// has none of the remote's files yet.
func (b *bundle) baseAtHand(id gitops.ID) bool {
	return b.git.Holds(id) && !b.incoming[id] && b.stored.holder(b.stored.unnamed, id) == "" && !b.git.Partial()
}

func (b *bundle) recentKey(t gitops.Type, path string) string { return string(t) + b.key + path }

// earlier returns the last version that was staged at a path, if it is still remembered.
func (b *bundle) earlier(t gitops.Type, path string) recentVersion {
	return b.recent.get(b.recentKey(t, path))
}

// stageIncoming stages the repository's own objects, if they are the few that a commit has just written.
func (b *bundle) stageIncoming() error {
	const few = 256
	if len(b.incoming) > few {
		return nil
	}
	var staging errgroup.Group
	staging.SetLimit(2)
	var room atomic.Int64
	room.Store(recentRoom / 2)
	paths := map[string]bool{}
	for _, object := range b.objects {
		// Git finds better deltas among several versions of one file. Commits and their tops have no path.
		if !b.incoming[object.ID] || b.staged.Has(object.ID) || paths[object.Path] {
			continue
		}
		paths[object.Path] = object.Path != ""
		staging.Go(func() (err error) {
			if t, data, found := b.scratch.Loose(object.ID, int(min(room.Load(), largestRecent))); found {
				room.Add(-int64(len(data)))
				_, _, err = b.keep(object.Path, object.ID, t, data, b.earlier(t, object.Path))
			}
			return err
		})
	}
	return staging.Wait()
}

// stageChunk is stage for a piece of a large file, which is never a delta.
func (b *bundle) stageChunk(id gitops.ID, data []byte) (weight int64, err error) {
	if b.available(id) {
		return 0, nil
	}
	weight, err = b.verbatim.Add(id, gitops.Blob, data)
	return weight, ownFault(err)
}

// send lists an object that is available. Path is where earlier commits had it.
func (b *bundle) send(id gitops.ID, path string) {
	if !b.listed[id] && !b.stored.inChain(id) && !b.git.Holds(id) && !b.rely(id) {
		b.listed[id], b.objects = true, append(b.objects, gitops.Named{ID: id, Path: path})
	}
}

// put stages and sends an object. A failure is kept in b.err.
func (b *bundle) put(t gitops.Type, data []byte, path string) gitops.ID {
	id := b.scratch.Format.Sum(t, data)
	if _, _, err := b.stage(path, id, t, data, b.earlier(t, path)); b.err == nil {
		b.err = err
	}
	b.send(id, path)
	return id
}

// sendContent sends a file's blob, or its chunks and their tree.
func (b *bundle) sendContent(c content.Content, path string) {
	if chunks := c.More().Chunks; len(chunks) > 0 && !b.has(c.ID) {
		for _, chunk := range chunks {
			b.send(chunk, "")
		}
		b.put(gitops.Tree, content.ChunkTree(chunks), path)
		return
	}
	b.send(c.ID, path)
}

// describe returns the bundle's entry in a payload that follows a chain.
func (b *bundle) describe(chain []snapshot.Payload) snapshot.Bundle {
	known := gitops.NewIDSet(snapshot.Prerequisites(chain, b.key))
	return snapshot.Bundle{Repository: b.key, Commits: b.commits, Prerequisites: slices.DeleteFunc(b.prerequisites(), known.Has)}
}

func (b *bundle) prerequisites() []gitops.ID {
	if b.git == nil {
		return nil
	}
	return slices.Clone(b.history.Prerequisites)
}

// write writes the bundle that follows a chain. The staged objects stay, under the payload's name, for later deltas.
func (b *bundle) write(ctx context.Context, w io.Writer, chain []snapshot.Payload, payload string) error {
	if err := b.stageIncoming(); err != nil {
		return err
	}
	if err := b.staged.Install(payload); err != nil {
		return ownFault(err)
	}
	b.verbatim.Retain(func(id gitops.ID) bool { return b.listed[id] })
	out := gitops.Bundle{
		Refs:          []gitops.Ref{{Name: "refs/tuck/state", ID: b.commits[0]}},
		Prerequisites: b.prerequisites(),
		Objects:       slices.DeleteFunc(slices.Clone(b.objects), func(o gitops.Named) bool { return b.verbatim.Has(o.ID) }),
		Verbatim:      b.verbatim,
	}
	if len(b.commits) > 1 {
		out.Refs = append(out.Refs, gitops.Ref{Name: "refs/tuck/worktree", ID: b.commits[1]})
	}
	if earlier := snapshot.Bundles(snapshot.WithoutPieces(chain), b.key); len(earlier) > 0 {
		out.Bases = slices.Clone(earlier[len(earlier)-1].Commits)
		out.Prerequisites = append(out.Prerequisites, out.Bases[0])
	}
	for _, c := range b.checkouts() {
		if c.Base.Commit != "" && !b.incoming[c.Base.Commit] {
			out.Bases = append(out.Bases, c.Base.Commit)
		}
	}
	// Git reads the trees of each base, and tries no more than ten.
	const mostBases = 10
	out.Bases = append(out.Bases, b.prerequisites()...)
	out.Bases = out.Bases[:min(len(out.Bases), mostBases)]
	if b.git != nil && b.git.Partial() {
		out.Bases = nil
	}
	return b.scratch.WriteBundle(ctx, w, out)
}

// sent returns what the journal should remember of the bundle.
func (b *bundle) sent(payload string) journal.Sent {
	ids := make([]gitops.ID, len(b.objects))
	for i, object := range b.objects {
		ids[i] = object.ID
	}
	sent := journal.Sent{Payload: payload, Repository: b.key, Objects: string(gitops.NewIDSet(ids))}
	if b.git != nil {
		sent.Tips = string(gitops.NewIDSet(b.history.Tips()))
	}
	return sent
}

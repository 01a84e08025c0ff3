// Package gitstate holds one repository's refs, index and history as values.
//
// Nothing here is changed once it is returned. Each value is made from the last one, and costs what changed since:
// Git is asked only if a file in a Git directory has changed, an index shares its unchanged directories with the last,
// and a history grows by its new commits. What comes out is what starting from nothing would give.
package gitstate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
)

// Repository is the Git directories that share one store of objects.
type Repository struct {
	// Checkouts start with the main Git directory's.
	Checkouts []*Checkout
	Shallow   []gitops.ID
}

// Git returns the repository as its main Git directory sees it.
func (r *Repository) Git() *gitops.Repo { return r.Checkouts[0].Repo }

// Checkout returns the state of one Git directory, or nil. The repository may be nil.
func (r *Repository) Checkout(gitDir string) *Checkout {
	if r != nil {
		if i := slices.IndexFunc(r.Checkouts, func(c *Checkout) bool { return c.Repo.GitDir == gitDir }); i >= 0 {
			return r.Checkouts[i]
		}
	}
	return nil
}

// Partial reports whether it is a partial clone, which may lack objects.
func (r *Repository) Partial() bool {
	return slices.ContainsFunc(r.Git().Remotes(), func(remote gitops.Remote) bool { return remote.Filter != "" })
}

// Holds reports whether an object is in a commit that the repository is saved on top of. The repository may be nil.
func (r *Repository) Holds(id gitops.ID) bool {
	return r != nil && slices.ContainsFunc(r.Checkouts, func(c *Checkout) bool { return c.Base.Objects.Has(id) })
}

// Checkout is the state of one Git directory.
type Checkout struct {
	*Facts
	// Index has no entries. Tracked has them.
	Index   *gitops.Index
	Tracked *Dir
	Base    Base

	indexVersion Version
}

// Facts are what Git says of a Git directory, and the files that it said so from.
type Facts struct {
	Repo *gitops.Repo
	// Head is empty before the first commit, and Branch when HEAD is detached.
	Head              gitops.ID
	Branch, Operation string
	Refs              []gitops.Ref
	// Files are the directory's small files, by relative path.
	Files map[string]*Pinned

	headTree    gitops.ID
	listing     Listing
	names       names
	fingerprint []byte
}

// Version differs whenever a file's content may.
type Version struct {
	tree.Status
	Touches uint32
}

// Listing is a Git directory as it was last seen on disk.
type Listing struct {
	GitDir string
	// WorkTree is empty if it has none, or none that is saved.
	WorkTree string
	// Files are its regular files by relative path, less the index and what is not saved.
	Files map[string]Version
	Index Version
	// Pipe is the path of a named pipe in it, if there is one. Git would wait for ever to read it.
	Pipe string
}

// ErrBroken means that Git must not even be asked about a repository.
var ErrBroken = errors.New("it is not a repository that Git can read")

// sameFacts reports whether both would give the same [Facts].
func (l Listing) sameFacts(other Listing) bool {
	return l.GitDir == other.GitDir && l.WorkTree == other.WorkTree && maps.Equal(l.Files, other.Files)
}

// SameState reports whether the files that Git changes as one step are the same in both. Other programs keep files in
// a Git directory too, and may never stop writing them.
func (l Listing) SameState(other Listing) bool {
	for _, files := range []map[string]Version{l.Files, other.Files} {
		for rel := range files {
			if l.Files[rel] != other.Files[rel] && (gitops.Reads(rel) || gitops.PerWorktree(rel) || strings.HasPrefix(rel, "logs/")) {
				return false
			}
		}
	}
	return true
}

// Ask returns the facts of each Git directory, the main one first. They hold only if the listings are still true
// afterwards. Asked is false if they are all the last ones.
func Ask(ctx context.Context, last *Repository, listings []Listing) (facts []*Facts, asked bool, err error) {
	if last != nil && slices.EqualFunc(last.Checkouts, listings, func(c *Checkout, l Listing) bool { return c.listing.sameFacts(l) }) {
		for _, c := range last.Checkouts {
			facts = append(facts, c.Facts)
		}
		return facts, false, nil
	}
	// The directories share refs and config, so a change to one is a change to all.
	facts = make([]*Facts, len(listings))
	var group errgroup.Group
	for i, listing := range listings {
		group.Go(func() (err error) {
			var old *Facts
			if c := last.Checkout(listing.GitDir); c != nil {
				old = c.Facts
			}
			facts[i], err = ask(ctx, old, listing)
			return err
		})
	}
	return facts, true, group.Wait()
}

func ask(ctx context.Context, old *Facts, listing Listing) (f *Facts, err error) {
	if listing.Pipe != "" {
		return nil, fmt.Errorf("%w: %q is a named pipe", ErrBroken, listing.Pipe)
	}
	f = &Facts{listing: listing}
	if f.Repo, err = gitops.Open(ctx, listing.GitDir, listing.WorkTree); err != nil {
		return nil, err
	}
	var group errgroup.Group
	group.Go(func() (err error) {
		f.Refs, err = f.Repo.Refs(ctx)
		return err
	})
	group.Go(func() (err error) {
		f.Head, f.headTree, f.Branch, err = f.Repo.HeadAndTree(ctx)
		return err
	})
	f.Files, err = pin(old, listing, f.Repo)
	if err := errors.Join(group.Wait(), err); err != nil {
		return nil, err
	}
	f.Operation, f.fingerprint = gitops.Operation(listing.GitDir, f.Refs), f.sum()
	f.names, err = f.gatherNames(ctx)
	return f, err
}

// Update returns the repository that has these facts, and the indexes that the listings show. It is last itself if
// nothing has changed. The scratch must borrow the repository's objects.
func Update(ctx context.Context, scratch *gitops.Scratch, last *Repository, facts []*Facts, listings []Listing) (_ *Repository, err error) {
	r := &Repository{}
	for i, f := range facts {
		c, err := checkout(ctx, scratch, last.Checkout(f.Repo.GitDir), f, listings[i].Index)
		if err != nil {
			return nil, err
		}
		r.Checkouts = append(r.Checkouts, c)
	}
	if last != nil && slices.Equal(last.Checkouts, r.Checkouts) {
		return last, nil
	}
	r.Shallow, err = r.Git().Shallow()
	return r, err
}

// Reindex returns the repository with the indexes that the listings show, and all else as it was. It is only of use to
// [Update], and spares that the reading, which can so go on beside [Ask]. An index that it cannot read, it leaves to Update.
func (r *Repository) Reindex(ctx context.Context, scratch *gitops.Scratch, listings []Listing) *Repository {
	if r == nil {
		return nil
	}
	next := &Repository{Checkouts: slices.Clone(r.Checkouts), Shallow: r.Shallow}
	for i, c := range r.Checkouts {
		at := slices.IndexFunc(listings, func(l Listing) bool { return l.GitDir == c.Repo.GitDir })
		if at < 0 || listings[at].Index == c.indexVersion || listings[at].Pipe != "" {
			continue
		}
		if reindexed, err := c.withIndex(ctx, scratch, listings[at].Index); err == nil {
			next.Checkouts[i] = &reindexed
		}
	}
	if slices.Equal(r.Checkouts, next.Checkouts) {
		return r
	}
	return next
}

func (c Checkout) withIndex(ctx context.Context, scratch *gitops.Scratch, version Version) (_ Checkout, err error) {
	entries := newBuilder(c.Repo.Format, c.Tracked)
	if c.Index, err = scratch.WalkIndex(ctx, c.Repo, entries.add); err != nil {
		return Checkout{}, err
	}
	c.Tracked, c.indexVersion = entries.top(), version
	return c, nil
}

func checkout(ctx context.Context, scratch *gitops.Scratch, last *Checkout, facts *Facts, index Version) (_ *Checkout, err error) {
	if last != nil && last.Facts == facts && last.indexVersion == index && last.Base.index == last.Tracked {
		return last, nil
	}
	var c Checkout
	if last != nil && last.Repo.Format == facts.Repo.Format {
		c = *last
	}
	c.Facts = facts
	if c.Index == nil || c.indexVersion != index {
		if c, err = c.withIndex(ctx, scratch, index); err != nil {
			return nil, err
		}
	}
	commit := facts.Head
	if facts.Repo.Bare() {
		commit = ""
	}
	if c.Base.index != c.Tracked || commit != c.Base.Commit {
		c.Base, err = newBase(ctx, scratch, c.Base, commit, facts.headTree, c.Tracked)
	}
	return &c, err
}

// OnTopOf returns the checkout as compared with another commit than HEAD, which may be none.
func (c Checkout) OnTopOf(ctx context.Context, scratch *gitops.Scratch, commit gitops.ID) (_ *Checkout, err error) {
	c.Base, err = newBase(ctx, scratch, c.Base, commit, "", c.Tracked)
	return &c, err
}

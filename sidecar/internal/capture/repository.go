package capture

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// repository is the parts that share objects: a Git repository's, or one directory that is in none.
type repository struct {
	// anchor is the common directory, or that one directory.
	anchor *part
	parts  []*part
	key    string
	// git is nil if there is no Git.
	git     *gitops.Repo
	scratch *gitops.Scratch
	// checkouts has one entry for each Git directory.
	checkouts []*checkout
	shallow   []gitops.ID
	// stale means that Git has to be asked again.
	stale bool
	// packFailures counts how often in a row packing has failed with packFailure.
	packFailure  string
	packFailures int

	remote  remote
	history history
	// storageTrees has the chunks of the content under lfs.storage that was last read.
	storageTrees map[gitops.Pointer]gitops.ID
}

// repositoryError is a failure to read one repository.
type repositoryError struct {
	repository *repository
	cause      error
}

func (e *repositoryError) Error() string {
	return fmt.Sprintf("read repository %q: %v", e.repository.anchor.path, e.cause)
}

func (e *repositoryError) Unwrap() error { return e.cause }

func (r *repository) failed(err error) error {
	if err == nil {
		return nil
	}
	return &repositoryError{r, err}
}

// errRaced means that something changed under a capture, which should look again.
var errRaced = errors.New("it kept changing while it was read")

// refresh brings a repository's Git state up to date with its scanned Git directories.
func (m *Model) refresh(ctx context.Context, r *repository) error {
	var checkouts []*checkout
	for _, p := range r.parts {
		if p.kind != snapshot.Worktree {
			if p.git == nil {
				p.git = &checkout{dir: p}
			}
			r.stale, p.git.worktrees = r.stale || p.touched, nil
			for n := range p.pinned {
				r.stale = r.stale || n.id == ""
			}
			checkouts = append(checkouts, p.git)
		}
	}
	for _, p := range r.parts {
		if p.gitDir != "" {
			if c := m.parts[p.gitDir].git; p.git != c {
				p.git, r.stale = c, true
				p.unplace()
			}
			p.git.worktrees = append(p.git.worktrees, p)
		}
	}
	r.stale, r.checkouts = r.stale || !slices.Equal(checkouts, r.checkouts), checkouts
	if r.stale {
		if err := m.askGit(ctx, r); err != nil {
			return err
		}
	}
	if err := m.openScratch(r); err != nil {
		return err
	}
	for _, c := range checkouts {
		if err := m.loadIndex(ctx, r, c, c.head); err != nil {
			return err
		}
		for _, p := range c.worktrees {
			if err := m.findSources(ctx, p); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Model) openScratch(r *repository) (err error) {
	format := gitops.SHA1
	if r.git != nil {
		format = r.git.Format
	}
	if r.scratch != nil && r.scratch.Format != format {
		for _, p := range r.parts {
			p.top.dir.each(everywhere, func(n *node) { n.set(suspect, true); n.forget() })
		}
	}
	r.key = snapshot.KeyOf(m.key(r.anchor) + string(format))
	if r.scratch, err = gitops.NewScratch(m.scratchDir(r.key), format); err != nil || r.git == nil {
		return err
	}
	r.scratch.Authenticate(r.git)
	return r.scratch.Borrow(r.git)
}

// askGit reads the Git directories' files and asks Git about them, until nothing has changed in between.
func (m *Model) askGit(ctx context.Context, r *repository) error {
	const tries = 8
	for range tries {
		var group errgroup.Group
		for _, c := range r.checkouts {
			c.dir.touched = false
			group.Go(func() error { return m.read(ctx, c) })
		}
		err := group.Wait()
		s := m.newScan(ctx)
		for _, c := range r.checkouts {
			if !c.dir.top.is(detached) {
				s.scanNode(c.dir.top, true)
			}
		}
		if _, err := s.finish(); err != nil {
			return err
		}
		if slices.ContainsFunc(r.checkouts, func(c *checkout) bool { return c.dir.top.is(detached) }) {
			break
		}
		if slices.ContainsFunc(r.checkouts, func(c *checkout) bool { return c.dir.touched }) {
			continue
		}
		if err == nil {
			r.git, r.stale, r.history.current = r.anchor.git.repo, false, false
			r.shallow, err = r.git.Shallow()
		}
		r.stale = err != nil
		return err
	}
	return errRaced
}

// read asks Git about one Git directory.
func (m *Model) read(ctx context.Context, c *checkout) (err error) {
	workTree := ""
	if len(c.worktrees) > 0 {
		workTree = c.worktrees[0].path
	}
	if c.repo, err = gitops.Open(ctx, c.dir.path, workTree); err != nil {
		return err
	}
	var group errgroup.Group
	group.Go(func() (err error) {
		c.head, c.branch, err = c.repo.Head(ctx)
		return err
	})
	group.Go(func() (err error) {
		c.refs, err = c.repo.Refs(ctx)
		return err
	})
	pinErr := m.pin(c)
	if err := errors.Join(group.Wait(), pinErr); err != nil {
		return err
	}
	c.operation = gitops.Operation(c.dir.path, c.refs)
	for _, p := range c.worktrees {
		p.ignoresChanged = true
		for n, pointer := range p.pointers {
			if n.is(inLFS) && !pointer.In(c.repo.CommonDir) {
				n.forget()
			}
		}
	}
	return c.gatherNames(ctx)
}

// pin reads a Git directory's own files, which are small, and keeps them.
func (m *Model) pin(c *checkout) error {
	const largest = 32 << 20
	var err error
	c.dir.top.dir.each(everywhere, func(n *node) {
		_, pinned := c.dir.pinned[n]
		if n.kind() != unix.S_IFREG || pinned && n.id != "" && len(n.id) == c.repo.Format.Size() {
			return
		}
		delete(c.dir.pinned, n)
		if rel := n.rel(); n.seen.Size > largest || strings.HasPrefix(rel, "lfs/") {
			return
		}
		f, openErr := openFile(n.path())
		if openErr != nil {
			return // the check that follows sees if it is gone, and a capture reports it if it is unreadable
		}
		defer f.Close()
		n.set(unsure, racy(n.seen))
		data, readErr := io.ReadAll(io.LimitReader(f, largest))
		data = scrub(n, data)
		c.dir.pinned[n], n.id, n.weight, err = data, c.repo.Format.Sum(gitops.Blob, data), int64(len(data)/3), errors.Join(err, readErr)
		n.changed()
	})
	return err
}

package session

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// RestoreOptions says which snapshot to restore. By default it is the newest.
type RestoreOptions struct {
	Snapshot string
	// Release is the snapshot that a release event names. The newest one that inherited its release is restored.
	Release string
	// From is another session to read, which is left as it is.
	From  string
	Force bool
	// Brief, if not nil, gets the result while the restore still counts as unfinished, so that a crash cannot skip it.
	Brief func(Restored)
}

// RemoteMove says how the default branch of the workspace's remote has moved since a snapshot was saved.
type RemoteMove = mirror.RemoteMove

// Restored is the result of a restore.
type Restored struct {
	api.Shown
	// Slept means that the VM was released on this snapshot, with nothing missing, and that nothing came after.
	Slept bool
	// Fallback means that the head records a fallback.
	Fallback bool
	// Newer are the snapshots that were made after this one, on any line.
	Newer      []api.Snapshot
	Remote     RemoteMove
	Transcript string
	Warnings   []string
}

// NeedsRestore reports whether the session has a snapshot, and this VM has neither restored nor saved it.
func (s *Session) NeedsRestore(ctx context.Context) (bool, error) {
	return withTurn(ctx, s, func() (bool, error) {
		_, err := os.Lstat(filepath.Join(s.options.Workspace, snapshot.Unfinished))
		if unfinished := err == nil; s.claim.Writer != "" && !unfinished {
			return false, nil
		}
		err = s.main.Refresh(ctx)
		return s.main.Head.Newest() != "", err
	})
}

// errMoved means that a newer snapshot appeared during a restore of the newest.
var errMoved = errors.New("the session was saved again during the restore")

// Restore puts a snapshot on disk, and takes the session over. It must come before Watch.
func (s *Session) Restore(ctx context.Context, o RestoreOptions) error {
	_, err := withTurn(ctx, s, func() (none struct{}, err error) {
		for try := 1; try <= tries; try++ {
			if err = s.restore(ctx, o); !errors.Is(err, errMoved) {
				break
			}
		}
		return none, err
	})
	return err
}

func (s *Session) restore(ctx context.Context, o RestoreOptions) error {
	c, err := s.catalogFor(ctx, o)
	if err != nil {
		return err
	}
	line, id, err := c.resolve(c.selected(o))
	if err != nil {
		return err
	}
	m, _, err := line.Manifest(ctx, id)
	if err != nil {
		return s.withAlternative(ctx, c, id, err)
	}
	source := mirror.Source{Line: line, Manifest: m}
	restored := c.describeRestore(source)
	next := claim{Writer: snapshot.NewID(), Restored: id}
	options := restore.Options{
		Places: s.options.places(), Private: s.options.Private, Rules: s.options.Rules, Force: o.Force, Replaced: s.path(replacedDir),
		Done: func(result restore.Result) error {
			restored.Remote, restored.Warnings = result.Remote, append(restored.Warnings, result.Warnings...)
			err := s.setClaim(next)
			if err == nil && o.Brief != nil {
				o.Brief(restored)
			}
			return err
		},
	}
	if o.From == "" {
		options.Begin = func(ctx context.Context, _ []mirror.Missing) error {
			return s.takeOver(ctx, &next, o.Snapshot == "", &restored)
		}
	}
	result, err := restore.Restore(ctx, source, options)
	if err != nil {
		return s.withAlternative(ctx, c, id, err)
	}
	s.sent, s.side, s.last = nil, nil, last{}
	_ = s.journal.Record(result.Learned) // without it, the next save uploads all
	// The release stood until now, so that a second try would find it too.
	if o.From == "" && next.From == "" && s.main.Head.Release != nil {
		_ = s.writeClaim(ctx) // or else the first save does
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.newest = &restored.Snapshot
	return nil
}

func (s *Session) catalogFor(ctx context.Context, o RestoreOptions) (*catalog, error) {
	c, err := readCatalog(ctx, s.options, s.main)
	if err != nil || o.From == "" {
		return c, err
	}
	if s.main.Head.Newest() != "" {
		return nil, api.Errorf(api.CodeSessionExists, "session %q already has snapshots, so it cannot start as a fork", s.options.Name).
			WithHint("choose a new name for the fork")
	}
	parent := s.options
	parent.Name = o.From
	return readCatalog(ctx, parent, parent.line())
}

func (c *catalog) selected(o RestoreOptions) string {
	if o.Snapshot != "" || o.Release == "" {
		return o.Snapshot
	}
	for _, e := range c.lines[0].Head.Snapshots {
		if e.Heir == o.Release {
			return e.ID
		}
	}
	return o.Release
}

func (c *catalog) describeRestore(source mirror.Source) Restored {
	restored := Restored{Shown: source.Shown(), Transcript: source.Transcript}
	for _, line := range c.lines {
		var newer []api.Snapshot
		for _, e := range line.Head.Snapshots {
			if e.ID == source.ID || line != source.Line && !e.Time.After(source.Time) {
				break
			}
			newer = append(newer, brief(line, e))
		}
		restored.Newer = interleave(restored.Newer, newer)
	}
	if release := c.lines[0].Head.Release; release != nil {
		restored.Fallback = release.Fallback
		restored.Slept = release.Snapshot == source.ID && !release.Fallback && !release.Unsaved && len(restored.Newer) == 0
	}
	if source.Line.Rebuilt {
		restored.Warnings = append(restored.Warnings, "the session's head was missing or damaged, and was rebuilt from the manifests")
	}
	return restored
}

// takeOver fences the session's last writer. If the store refuses the write, the first save tries again.
func (s *Session) takeOver(ctx context.Context, next *claim, wantsNewest bool, restored *Restored) (err error) {
	newest := s.main.Head.Newest()
	for range tries {
		head := s.main.Head
		next.From, next.Known, head.Writer = head.Writer, []string{head.Newest()}, next.Writer
		if err = s.main.Swap(ctx, head); err == nil {
			next.From = ""
			return nil
		}
		if !errors.Is(err, store.ErrConflict) {
			break
		}
		if err := s.main.Refresh(ctx); err != nil {
			return err
		}
		if wantsNewest && s.main.Head.Newest() != newest {
			return errMoved
		}
	}
	restored.Warnings = append(restored.Warnings, "the session could not be taken over yet, which the first save will do: "+err.Error())
	return ctx.Err()
}

// withAlternative adds to the error of a damaged snapshot the newest one that verifies.
func (s *Session) withAlternative(ctx context.Context, c *catalog, damaged string, failure error) error {
	if !snapshot.Damage(failure) {
		return failure
	}
	main := c.lines[0]
	// A snapshot that the old VM has just pruned is not damaged.
	if newest := main.Head.Newest(); main.Refresh(ctx) == nil && damaged == newest && main.Head.Newest() != newest {
		return errMoved
	}
	for _, e := range slices.Clone(main.Head.Snapshots) {
		if source, err := c.source(ctx, e.ID); err == nil && e.ID != damaged {
			if _, err := s.shelf.Verify(ctx, source); err == nil {
				return api.Errorf(api.CodeOf(failure), "%w; the newest snapshot that verifies is %s", failure, e.ID).
					WithHint(fmt.Sprintf("run `tuck restore --snapshot %s`", e.ID))
			}
		}
	}
	return api.Errorf(api.CodeOf(failure), "%w; no other snapshot verifies", failure).WithHint("run `tuck list` to look for side snapshots")
}

package session

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/restore/rewind"
)

// Turn returns a turn's snapshots, once those that are waiting are stored. Number 0 is the last turn.
func (s *Session) Turn(ctx context.Context, number int) (mirror.Turn, error) {
	return askStore(ctx, s, func() (turn mirror.Turn, err error) {
		if err := s.publish(ctx, nil); err != nil {
			return turn, err
		}
		c, err := s.ownCatalog(ctx)
		if err != nil {
			return turn, err
		}
		if number == 0 && s.Publisher.LastStartLost() {
			return turn, api.Errorf(api.CodeUnknownTurn, "the start of the last turn could not be saved").
				WithHint("`tuck list` shows the snapshots that were; name one with --snapshot or --turn")
		}
		return c.Turn(number, s.Publisher.WaitingLabels())
	})
}

// Resolve returns the ID of the snapshot that starts with a prefix.
func (s *Session) Resolve(ctx context.Context, prefix string) (string, error) {
	return askStore(ctx, s, func() (id string, err error) {
		c, err := s.ownCatalog(ctx)
		if err == nil {
			_, id, err = c.Resolve(prefix)
		}
		return id, err
	})
}

// ownCatalog puts first the line that this VM saves to, whose turns are the ones that happened here.
func (s *Session) ownCatalog(ctx context.Context) (*mirror.Catalog, error) {
	main := s.Publisher.Main()
	c, err := s.options.sessions().CatalogOf(ctx, s.options.Name, main)
	if err != nil || s.Publisher.Writer() == "" || s.Publisher.Owns() {
		return c, err
	}
	side := main.SideOf(s.Publisher.Writer())
	if err := side.Refresh(ctx); err != nil || side.Head.Newest() == "" {
		return c, err
	}
	for i, line := range c.Lines {
		if line.Side() && line.Head.Newest() == side.Head.Newest() {
			c.Lines[0], c.Lines[i] = line, c.Lines[0]
		}
	}
	return c, nil
}

// RewindOptions says what to put back.
type RewindOptions struct {
	// Present is the snapshot that holds the disk, and Saved is when its save began.
	Present, Target string
	Saved           time.Time
	// Paths are absolute.
	Paths []string
	// Begin is called before the first change. If there is nothing to change, that is only with Anyway set.
	Begin  func(target api.Snapshot) error
	Anyway bool
	// Force goes back even to a snapshot of another project.
	Force bool
}

// Rewind puts the workspace back to a snapshot, in place. Nothing is captured or stored meanwhile.
func (s *Session) Rewind(ctx context.Context, o RewindOptions) (rewind.Result, error) {
	resume, err := s.pause(ctx)
	if err != nil {
		return rewind.Result{}, err
	}
	defer resume()
	result, err := s.rewind(ctx, o)
	return result, explain(err)
}

func (s *Session) rewind(ctx context.Context, o RewindOptions) (result rewind.Result, err error) {
	c, err := s.ownCatalog(ctx)
	if err != nil {
		return result, err
	}
	present, err := c.Snapshot(ctx, o.Present)
	if err != nil {
		return result, err
	}
	target, err := c.Snapshot(ctx, o.Target)
	if err != nil {
		return result, err
	}
	if !o.Force {
		if err := s.waker.RefuseOtherProject(ctx, target.Manifest); err != nil {
			return result, err
		}
	}
	s.mirrors.Keep(present, target)
	result, err = rewind.Rewind(ctx, &s.mirrors, present, target, rewind.Options{
		Places: s.mirrors.Places, Paths: o.Paths, Saved: o.Saved, Vault: s.dir.path(vaultDir),
		Spared: s.spared(target.Transcript), OpenRoot: s.Disk.openAsAgent,
		Begin: func() error { return o.Begin(target.Summary()) }, Anyway: o.Anyway,
	})
	if err != nil && api.CodeOf(err) != api.CodeUsage {
		_ = os.RemoveAll(s.mirrors.Dir) // it borrows objects, and Git may have pruned them
	}
	return result, err
}

// spared selects what a rewind never changes: tuck's own files, home, and the conversation wherever it is kept.
func (s *Session) spared(earlierTranscript string) func(path string) bool {
	o := s.options
	fixed := slices.Clone(o.Private)
	if o.Home != o.Workspace {
		fixed = append(fixed, o.Home)
	}
	for _, transcript := range []string{s.Publisher.Transcript(), earlierTranscript} {
		transcript = strings.TrimPrefix(transcript, "file://")
		if transcript != "" {
			if !filepath.IsAbs(transcript) {
				transcript = filepath.Join(o.Workspace, transcript)
			}
			real, _ := filepath.EvalSymlinks(transcript)
			fixed = append(fixed, transcript, real)
		}
	}
	located := o.rules()
	rules := map[string]*exclude.Rules{}
	for _, root := range append([]string{o.Workspace}, o.ExtraRoots...) {
		rules[root] = located.In(root)
	}
	return func(path string) bool {
		for root, in := range rules {
			if rel, inside := strings.CutPrefix(path, root+"/"); inside && in.AgentState(exclude.Place{Path: rel, InHome: root == o.Home}) {
				return true
			}
		}
		return path != o.Workspace && slices.Contains(fixed, path)
	}
}

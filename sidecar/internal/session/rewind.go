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
	"github.com/tuck/tuck/sidecar/internal/restore/rewind"
)

// vaultDir is in the state directory.
const vaultDir = "rewound"

// Turn returns a turn's snapshots, once those that are waiting are stored. Number 0 is the last turn.
func (p *publisher) Turn(ctx context.Context, number int) (Turn, error) {
	return atStore(ctx, p, func() (Turn, error) {
		if err := p.publishThrough(ctx, nil); err != nil {
			return Turn{}, err
		}
		c, err := p.ownCatalog(ctx)
		if err != nil {
			return Turn{}, err
		}
		if number == 0 && p.labels.lastStartLost() {
			return Turn{}, api.Errorf(api.CodeUnknownTurn, "the start of the last turn could not be saved").
				WithHint("`tuck list` shows the snapshots that were; name one with --snapshot or --turn")
		}
		return c.turn(number, p.labels.book.Waiting)
	})
}

// Resolve returns the ID of the snapshot that starts with a prefix.
func (p *publisher) Resolve(ctx context.Context, prefix string) (string, error) {
	return atStore(ctx, p, func() (id string, err error) {
		c, err := p.ownCatalog(ctx)
		if err == nil {
			_, id, err = c.resolve(prefix)
		}
		return id, err
	})
}

// ownCatalog puts first the line that this VM saves to, whose turns are the ones that happened here.
func (p *publisher) ownCatalog(ctx context.Context) (*catalog, error) {
	c, err := readCatalog(ctx, p.options, p.main)
	if err != nil || p.claim.Writer == "" || p.claim.owns(&p.main.Head) {
		return c, err
	}
	side := p.main.SideOf(p.claim.Writer)
	if err := side.Refresh(ctx); err != nil || side.Head.Newest() == "" {
		return c, err
	}
	for i, line := range c.lines {
		if line.Side() && line.Head.Newest() == side.Head.Newest() {
			c.lines[0], c.lines[i] = line, c.lines[0]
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
	release, err := s.holdStill(ctx)
	if err != nil {
		return rewind.Result{}, err
	}
	defer release()
	result, err := s.rewind(ctx, o)
	return result, explain(err)
}

func (s *Session) rewind(ctx context.Context, o RewindOptions) (result rewind.Result, err error) {
	c, err := s.ownCatalog(ctx)
	if err != nil {
		return result, err
	}
	present, err := c.source(ctx, o.Present)
	if err != nil {
		return result, err
	}
	target, err := c.source(ctx, o.Target)
	if err != nil {
		return result, err
	}
	if err := s.refuseOtherProject(ctx, target.Manifest, o.Force); err != nil {
		return result, err
	}
	s.shelf.Keep(present, target)
	result, err = rewind.Rewind(ctx, &s.shelf, present, target, rewind.Options{
		Places: s.shelf.Places, Paths: o.Paths, Saved: o.Saved, Vault: s.path(vaultDir),
		Spared: s.spared(target.Transcript), OpenRoot: s.openAsAgent,
		Begin: func() error { return o.Begin(target.Summary()) }, Anyway: o.Anyway,
	})
	if err != nil && api.CodeOf(err) != api.CodeUsage {
		_ = os.RemoveAll(s.shelf.Dir) // it borrows objects, and Git may have pruned them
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
	for _, transcript := range []string{s.transcriptNow(), earlierTranscript} {
		transcript = strings.TrimPrefix(transcript, "file://")
		if transcript != "" {
			if !filepath.IsAbs(transcript) {
				transcript = filepath.Join(o.Workspace, transcript)
			}
			real, _ := filepath.EvalSymlinks(transcript)
			fixed = append(fixed, transcript, real)
		}
	}
	located := o.locateRules(nil, nil)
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

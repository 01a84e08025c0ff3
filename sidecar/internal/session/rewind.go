package session

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/restore/rewind"
)

// RewindOptions says what to take back. Its request's paths are absolute.
type RewindOptions struct {
	api.RewindRequest
	// Present is the snapshot that holds the disk, and Saved is when its save began.
	Present string
	Saved   time.Time
	// Busy are the agents that are in a turn.
	Busy []string
	// Interrupted, if not empty, is the undo of a rewind that was cut off.
	Interrupted string
	LastTry     bool
	// Begin is called before the first change.
	Begin func(Rewound) error
}

// Rewound is what a rewind did, or is about to do.
type Rewound struct {
	rewind.Result
	Target api.Snapshot
	Turns  []api.Turn
	// Restart are the open turns whose work so far the rewind has taken back, or that had done none.
	Restart []int
}

// Resolve returns the ID of the snapshot that starts with a prefix.
func (s *Session) Resolve(ctx context.Context, prefix string) (string, error) {
	return askStore(ctx, s, func() (id string, err error) {
		c, err := s.options.sessions().CatalogOf(ctx, s.options.Name, s.Publisher.Main())
		if err == nil {
			_, id, err = c.Resolve(prefix)
		}
		return id, err
	})
}

// Rewind takes turns back, or puts the workspace back to a snapshot. Nothing is captured or stored meanwhile.
func (s *Session) Rewind(ctx context.Context, o RewindOptions) (Rewound, error) {
	resume, err := s.pause(ctx)
	if err != nil {
		return Rewound{}, err
	}
	defer resume()
	result, err := s.rewind(ctx, o)
	if api.CodeOf(err) == api.CodeObjectsMissing || gitops.Refused(err) {
		_ = os.RemoveAll(s.mirrors.Dir) // it borrows objects, and Git may have pruned them
	}
	return result, explain(err)
}

func (s *Session) rewind(ctx context.Context, o RewindOptions) (result Rewound, err error) {
	c, err := s.newChoice(ctx, o)
	if err != nil {
		return result, err
	}
	target, turns, err := c.choose(ctx)
	if errors.Is(err, errNothingLeft) {
		return Rewound{Result: rewind.Result{Warnings: []string{err.Error()}}, Target: c.present.Summary()}, nil
	}
	if err == nil && !o.Force {
		err = s.waker.RefuseOtherProject(ctx, target.Manifest)
	}
	if err != nil {
		return result, err
	}
	result.Target, result.Restart = target.Summary(), c.restart
	for _, turn := range turns {
		i, _ := findTurn(c.turns, turn.Number)
		result.Turns = append(result.Turns, c.turns[i].Turn)
	}
	options := c.options
	options.Turns, options.Spared = turns, s.spared(target.Transcript)
	options.Interrupted, _ = c.catalog.Snapshot(ctx, cmp.Or(o.Interrupted, "-")) // without it, the undo is a new one
	options.Begin = func(planned rewind.Result) error {
		result.Result = planned
		if err := o.Begin(result); err != nil {
			return err
		}
		s.outcomes.notify(s.Publisher.LabelRewind(c.present.Line.Head, o.Present, target.ID)...)
		return nil
	}
	if result.Result, err = rewind.Rewind(ctx, &s.mirrors, c.present, target, options); err == nil && !o.DryRun && len(o.Paths) == 0 {
		s.outcomes.notify(s.Publisher.SetTimeline(c.afterwards(target, result))...)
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

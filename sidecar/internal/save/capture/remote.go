package capture

import (
	"context"
	"fmt"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/save/upstream"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// consult learns from the remotes what need not be uploaded. It returns each repository's share, and the chain to
// build on, which is empty if the base's relies on what a remote no longer holds.
func (c *Capturer) consult(ctx context.Context, req Request) (shares []*repoCapture, chain []snapshot.Payload, err error) {
	shares, chain = sharesOf(c.repositories), req.Chain
	var waiting Waiting
	for i, s := range shares {
		if s.git == nil {
			continue
		}
		question := c.question(s, req.Base)
		var wait <-chan struct{}
		if s.answer, wait, err = s.asker.Answer(ctx, question, req.Patience); err != nil {
			return nil, nil, s.failed(err)
		}
		if wait == nil {
			sound, err := s.divide(ctx, req.Base, c.options.Limits.Total)
			if err != nil {
				return nil, nil, s.failed(err)
			}
			if !sound {
				chain = nil
			}
			c.repositories[i].history, c.repositories[i].confirmed = s.history, s.confirmed
			wait = s.leaveLFS(question, req.Patience)
		}
		if wait != nil {
			waiting = append(waiting, wait)
		}
	}
	if len(waiting) > 0 {
		return nil, nil, waiting
	}
	return shares, chain, nil
}

func (c *Capturer) question(s *repoCapture, base Base) upstream.Question {
	disk := c.disk
	q := upstream.Question{Repository: s.git, Scratch: s.scratch, SelfContained: c.options.SelfContained, Doomed: func(path string) bool {
		_, inRoots := disk.RootOf(path)
		return inRoots || c.options.RemoteStore
	}}
	for _, r := range base.Repositories {
		if r.Key == s.key {
			q.Relied = append([]gitops.ID{}, snapshot.Prerequisites(base.Chain, s.key)...)
			for _, remote := range r.Remotes {
				q.Relied = append(q.Relied, remote.Tip)
			}
		}
	}
	return q
}

// divide brings the history up to date with the remote's answer, and reports whether the base's chain is still sound.
func (s *repoCapture) divide(ctx context.Context, base Base, room int64) (sound bool, err error) {
	last := s.history
	if s.history, err = s.git.Divide(ctx, s.scratch, s.answer.Held, last); err != nil {
		return false, err
	}
	if last == nil || !slices.Equal(last.Held().IDs, s.answer.Held.IDs) {
		s.confirmed = ""
	}
	switch {
	case s.answer.Failure != nil:
		s.warn("the remote of %q could not be asked, so its history is saved too: %s", s.anchor.Path, scrubbed(s.answer.Failure.Error()))
	case s.answer.Guessed():
		s.warn("the remote of %q has not answered yet, so it is taken to hold what it last did", s.anchor.Path)
	}
	if sound, err = s.holds(ctx, snapshot.Prerequisites(base.Chain, s.key)); err != nil {
		return false, err
	}
	// With the remote out of reach and too much history, the snapshot is partial whatever it builds on.
	sound = sound || s.answer.Failure != nil && s.history.NeededBytes > room
	// What was sent of a shallow history is whole only down to where that was cut off.
	deepened := slices.ContainsFunc(base.Repositories, func(r snapshot.Repository) bool { return r.Key == s.key && !slices.Equal(r.Shallow, s.git.Shallow) })
	return sound && !deepened, nil
}

// holds reports whether the remote is known to hold all of these commits, which are sorted.
func (s *repoCapture) holds(ctx context.Context, commits []gitops.ID) (bool, error) {
	unknown := slices.DeleteFunc(slices.Clone(commits), func(id gitops.ID) bool {
		_, current := slices.BinarySearch(s.history.Prerequisites, id)
		return current || s.confirmed.Has(id)
	})
	if len(unknown) > 0 {
		_, missing, err := s.scratch.Partition(ctx, unknown)
		if err != nil || len(missing) > 0 || len(s.answer.Held.IDs) == 0 {
			return false, err
		}
		if division, err := s.scratch.Divide(ctx, unknown, s.answer.Held.IDs); err != nil || len(division.Own) > 0 {
			return false, err
		}
	}
	s.confirmed = gitops.NewIDSet(slices.Concat(commits, s.history.Prerequisites))
	return true, nil
}

func (s *repoCapture) warn(format string, args ...any) {
	s.warnings = append(s.warnings, fmt.Sprintf(format, args...))
}

// describeRemotes returns the remotes for a manifest.
func (s *repoCapture) describeRemotes() (described []snapshot.Remote) {
	for _, remote := range s.git.Git().Remotes() {
		if gitops.CheckURL(remote.URL) != nil {
			continue
		}
		d := snapshot.Remote{Name: api.Path(remote.Name), URL: api.Path(scrubbed(remote.URL)), Filter: remote.Filter}
		if direct := remote.Direct(); gitops.CheckURL(direct) == nil {
			d.Resolved = api.Path(scrubbed(direct))
		}
		if remote == s.answer.Remote && gitops.CheckURL(s.answer.LFSURL) == nil {
			d.LFSURL = api.Path(scrubbed(s.answer.LFSURL))
		}
		if remote == s.answer.Remote && s.answer.Advertised != nil {
			d.Branch, d.Tip = api.Path(s.answer.Advertised.Branch), s.answer.Advertised.Tip
		}
		described = append(described, d)
	}
	return described
}

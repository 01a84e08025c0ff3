package capture

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/upstream"
	"github.com/tuck/tuck/sidecar/internal/scan/layout"
	"github.com/tuck/tuck/sidecar/internal/scan/track"
	"github.com/tuck/tuck/sidecar/internal/shelltest"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

func TestMain(m *testing.M) { shelltest.Main(m) }

var roomy = budget.Limits{File: 1 << 30, Total: 1 << 30, Optional: 1 << 30}

// A saver captures a workspace, and takes each capture for stored.
type saver struct {
	t           *testing.T
	work, state string
	journal     *journal.Journal
	tracker     *track.Tracker
	capturer    *Capturer
	base        Base
	stored      Stored
	// meanwhile is a script to run between each look at the disk and the reading of it.
	meanwhile string
}

func cloned(t *testing.T) (work string) {
	dir := t.TempDir()
	shelltest.Run(t, dir, shelltest.Clone)
	return filepath.Join(dir, "work")
}

// newSaver returns a saver that has seen nothing. It must be closed.
func newSaver(t *testing.T, work string, limits budget.Limits) *saver {
	s := &saver{t: t, work: work, state: t.TempDir()}
	rules, err := exclude.New(exclude.Config{})
	shelltest.Must(t, err)
	s.journal, _, err = journal.Open("")
	shelltest.Must(t, err)
	s.tracker = track.New(track.Options{Workspace: work, CookieDir: filepath.Join(s.state, "cookies"), Journal: s.journal})
	s.capturer = New(Options{
		Settings: layout.Settings{
			Roots: []snapshot.Root{{Kind: snapshot.Workspace, Path: api.Path(work)}}, Watcher: s.tracker,
			Locate: func([]string) (*exclude.Rules, []snapshot.Root) { return rules, nil },
		},
		Limits: limits, Budget: limits, Dir: filepath.Join(s.state, "repos"), TempDir: s.state, Journal: s.journal, Answered: func() {},
	})
	return s
}

func watching(t *testing.T, limits budget.Limits) *saver {
	s := newSaver(t, cloned(t), limits)
	t.Cleanup(s.close)
	shelltest.Must(t, s.tracker.Start(nil))
	return s
}

func (s *saver) close() {
	s.capturer.Close()
	s.tracker.Stop()
	shelltest.Must(s.t, s.journal.Close())
}

// after runs a script, and saves. Each new bundle is kept in the state directory, under its payload and its repository.
func (s *saver) after(script string, allowance int64) *Capture {
	s.t.Helper()
	shelltest.Run(s.t, s.work, script)
	s.capturer.RetryBroken()
	c := s.capture(Request{Base: s.base, ID: snapshot.NewID(), Allowance: allowance, Patience: upstream.Patience{Answer: true, Since: time.Now()}})
	defer c.Close()
	s.base = Base{Chain: c.Chain, Sent: c.Sent, Repositories: c.Content.Repositories}
	if c.Spool != nil {
		s.base.Chain = append(s.base.Chain, c.Payload)
		all := io.NewSectionReader(c.Spool, 0, c.Payload.Size)
		for _, bundle := range c.Payload.Bundles {
			data, err := io.ReadAll(io.LimitReader(all, bundle.Size))
			shelltest.Must(s.t, errors.Join(err, os.WriteFile(filepath.Join(s.state, c.Payload.ID+bundle.Repository), data, 0o600)))
		}
	}
	var update journal.Update
	update, s.stored = c.Learn(s.stored)
	shelltest.Must(s.t, s.journal.Record(update))
	return c
}

func (s *saver) capture(req Request) *Capture {
	s.t.Helper()
	for try := 1; ; try++ {
		shelltest.Must(s.t, s.tracker.CatchUp(s.t.Context(), s.capturer))
		if s.meanwhile != "" {
			shelltest.Run(s.t, s.work, s.meanwhile)
		}
		c, err := s.capturer.Capture(s.t.Context(), req)
		waiting, isWaiting := errors.AsType[Waiting](err)
		for _, answered := range waiting {
			<-answered
		}
		if try == 30 || !isWaiting && !errors.Is(err, ErrAgain) {
			shelltest.Must(s.t, err)
			return c
		}
	}
}

// requireWhole unpacks the last capture's chain beside the remote's objects, and checks that nothing is missing.
func (s *saver) requireWhole(c *Capture) {
	s.t.Helper()
	for _, r := range c.Content.Repositories {
		args := []string{filepath.Dir(s.work), r.State.String()}
		for _, payload := range s.base.Chain {
			if slices.ContainsFunc(payload.Bundles, func(b snapshot.Bundle) bool { return b.Repository == r.Key }) {
				args = append(args, filepath.Join(s.state, payload.ID+r.Key))
			}
		}
		shelltest.Run(s.t, s.t.TempDir(), `git init -q --bare --template=; echo "$1/origin.git/objects" >objects/info/alternates
			for bundle in "${@:3}"; do git bundle unbundle "$bundle" >/dev/null 2>log || { cat log >&2; exit 1; }; done
			git rev-list --objects --quiet "$2" $(git cat-file blob "$2:needs" 2>/dev/null)`, args...)
	}
}

func skipped(c *Capture) string {
	var skips []string
	for _, skip := range c.Content.Skipped.Entries {
		skips = append(skips, string(skip.Path)+" "+string(skip.Reason)+map[bool]string{true: " stale"}[skip.Stale])
	}
	return strings.Join(skips, ", ")
}

func TestAnUpdatedCaptureEqualsAFreshOne(t *testing.T) {
	shelltest.Seeds(t, 6, func(t *testing.T, random *rand.Rand) {
		s := watching(t, roomy)
		var scripts []string
		defer func() {
			if t.Failed() {
				t.Log(strings.Join(scripts, "save\n"))
			}
		}()
		for round := range 40 {
			scripts = append(scripts, shelltest.AnyWork(random))
			updated := s.after(scripts[round], Unlimited)
			other := newSaver(t, s.work, roomy)
			fresh := other.after(``, Unlimited)
			other.close()
			if diff := cmp.Diff(fresh.Content, updated.Content); diff != "" || fresh.Work != updated.Work {
				t.Fatalf("the work is %s, and should be %s (- fresh, + updated):\n%s", updated.Work, fresh.Work, diff)
			}
			if round%10 == 9 {
				s.requireWhole(updated)
			}
		}
	})
}

func TestNothingNewMeansNoPayload(t *testing.T) {
	s := watching(t, roomy)
	first := s.after(`put new; put x/a edit`, Unlimited)
	if again := s.after(`git status >/dev/null`, Unlimited); again.Spool != nil || again.Work != first.Work {
		t.Errorf("would store %+v", again.Payload)
	}
}

func TestTheAllowanceHoldsBackAllButCommitsAndEdits(t *testing.T) {
	s := watching(t, roomy)
	s.after(`put .gitignore ignored; git add .gitignore; put ignored`, Unlimited)
	c := s.after(`head -c 500K /dev/urandom >x/a; git commit -qam Commit; head -c 500K /dev/urandom >x/b
		put note; head -c 900K /dev/urandom >untracked; head -c 900K /dev/urandom >ignored`, 100<<10)
	if got := skipped(c); got != "untracked pending, ignored pending stale" || !c.Pending || c.Content.RecoveryPoint {
		t.Errorf("left out %q", got)
	}
	if files := c.Batch.Repositories[0].Files; len(files) != 1 || files[0].Path != s.work+"/untracked" {
		t.Errorf("would carry %+v first", files)
	}
	s.requireWhole(c)
}

func TestALargeCommitWaitsForItsBlobsAndTheEditsDoNot(t *testing.T) {
	s := watching(t, roomy)
	pushed := s.after(``, Unlimited).Content.Repositories[0].Parts[1].Commit
	c := s.after(`head -c 9M /dev/urandom >large; git add large; git commit -qm Large; put x/a edit`, 1<<20)
	if r := c.Content.Repositories[0]; !r.Truncated || r.Parts[1].Commit != pushed || c.Payload.Size > 1<<20 || len(c.Batch.Repositories[0].Blobs) != 1 {
		t.Errorf("saved %+v in %d bytes", r, c.Payload.Size)
	}
	s.requireWhole(c)
}

func TestAWholeDirectoryIsLeftOutAsOneAndAnyOtherGivesWhatFits(t *testing.T) {
	s := watching(t, budget.Limits{File: 1 << 30, Total: 1 << 30, Optional: 100 << 10})
	c := s.after(`put .gitignore $'pg\nscratch'; put pg/PG_VERSION; put pg/global/small; put scratch/notes
		mkdir pg/base; head -c 200K /dev/zero | tee pg/base/table >scratch/download`, Unlimited)
	if got := skipped(c); got != "pg over_budget, scratch/download over_budget" || !c.Content.Complete {
		t.Errorf("left out %q", got)
	}
}

func TestAWholeDirectoryThatKeepsChangingKeepsItsLastVersion(t *testing.T) {
	s := watching(t, roomy)
	s.after(`put .gitignore pg; put pg/PG_VERSION; put pg/table; put pg/index`, Unlimited)
	s.meanwhile = `echo row | tee -a pg/table >>pg/index`
	c := s.after(s.meanwhile+`; put x/a edit`, Unlimited)
	if got := skipped(c); got != "pg changing stale" || c.Pending {
		t.Errorf("left out %q", got)
	}
	s.requireWhole(c)
	s.meanwhile = ""
	if got := skipped(s.after(``, Unlimited)); got != "" {
		t.Errorf("once it was quiet, left out %q", got)
	}
}

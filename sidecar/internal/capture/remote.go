package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// How long checkpoints rely on what a remote said, and on its having said nothing.
const (
	answerLife  = 10 * time.Minute
	failureLife = time.Minute
)

// remote is what is known of the remote that a repository's history can be fetched from.
type remote struct {
	// Remote is zero if the snapshot must not rely on one.
	gitops.Remote
	lfsURL string
	// lfsDoomed means that lfsURL is a directory that dies with the VM.
	lfsDoomed bool
	asked     time.Time
	// tracking are the remote-tracking refs and tags at that time. A push or a fetch moves them.
	tracking []gitops.Ref
	// answer is nil, and failure says why, if the remote could not be asked.
	answer  *gitops.Advertised
	failure error
	// held are the objects here that it holds for good.
	held []gitops.ID
	// confirmed are the prerequisites that held is known to contain.
	confirmed map[gitops.ID]bool
	// lfs says, for the LFS content that it was asked about, whether it has it.
	lfs map[string]bool
}

// reliableRemote returns the remote that outlives the VM, if there is one.
func (m *Model) reliableRemote(r *repository) gitops.Remote {
	remotes := r.git.Remotes()
	if len(remotes) == 0 || gitops.CheckURL(remotes[0].URL) != nil || m.SelfContained && remotes[0].Filter == "" {
		return gitops.Remote{}
	}
	if gitops.DependsOn(cmp.Or(remotes[0].Resolved, remotes[0].URL), m.inRoots) {
		return gitops.Remote{}
	}
	return remotes[0]
}

func (m *Model) inRoots(path string) bool { return m.rootOf(path) != nil }

// consult asks the remote what it holds, unless its last answer will do.
func (m *Model) consult(ctx context.Context, r *repository, afresh bool) error {
	old := r.remote
	now := remote{Remote: m.reliableRemote(r), asked: time.Now(), confirmed: map[gitops.ID]bool{}, lfs: map[string]bool{}}
	now.tracking = slices.DeleteFunc(slices.Clone(r.anchor.git.refs), func(ref gitops.Ref) bool {
		return !ref.Tracking() && !strings.HasPrefix(ref.Name, "refs/tags/")
	})
	life := answerLife
	if old.failure != nil {
		life = failureLife
	}
	if !afresh && now.Remote == old.Remote && time.Since(old.asked) < life && slices.Equal(now.tracking, old.tracking) {
		return nil
	}
	if now.URL != "" {
		progress.Step(ctx, api.Progress{Step: "ask the remote"})
		now.lfsURL = r.git.LFSURL(ctx, now.Remote)
		now.lfsDoomed = gitops.DependsOn(now.lfsURL, m.inRoots)
		if now.answer, now.failure = r.scratch.Ask(ctx, now.Remote); now.failure == nil {
			now.held, now.failure = r.scratch.Held(ctx, now.Remote, r.worthFetching(now))
		}
	}
	switch {
	case ctx.Err() != nil || errors.Is(now.failure, syscall.ENOSPC):
		return errors.Join(context.Cause(ctx), now.failure)
	case now.failure != nil && !afresh && old.answer != nil && now.Remote == old.Remote:
		// A passing outage should not make a checkpoint upload the whole history.
		r.remote.asked, r.remote.tracking = now.asked, now.tracking
		return nil
	case now.failure != nil:
		now.answer, now.held = nil, nil
	}
	if slices.Equal(now.held, old.held) && old.confirmed != nil {
		now.confirmed = old.confirmed
	} else {
		r.history.current = false
	}
	r.remote = now
	return nil
}

// worthFetching leaves the default branch out of an answer for a shallow clone of another branch, which would have to
// fetch all of its history, to no gain.
func (r *repository) worthFetching(now remote) *gitops.Advertised {
	prefix := "refs/remotes/" + now.Name + "/"
	branches := slices.DeleteFunc(slices.Clone(now.tracking), func(ref gitops.Ref) bool { return !strings.HasPrefix(ref.Name, prefix) })
	tracksDefault := slices.ContainsFunc(branches, func(ref gitops.Ref) bool {
		return ref.Name == prefix+strings.TrimPrefix(now.answer.Branch, "refs/heads/") || ref.ID == now.answer.Tip
	})
	if len(r.shallow) == 0 || len(branches) == 0 || tracksDefault {
		return now.answer
	}
	return &gitops.Advertised{Tags: now.answer.Tags}
}

// holds reports whether the remote is known to hold all of these commits.
func (r *repository) holds(ctx context.Context, commits []gitops.ID) (bool, error) {
	commits = slices.DeleteFunc(commits, func(id gitops.ID) bool { return r.remote.confirmed[id] })
	if len(commits) == 0 || len(r.remote.held) == 0 {
		return len(commits) == 0, nil
	}
	_, missing, err := r.scratch.Partition(ctx, commits)
	if err != nil || len(missing) > 0 {
		return false, err
	}
	division, err := r.scratch.Divide(ctx, commits, r.remote.held)
	if err != nil || len(division.Own) > 0 {
		return false, err
	}
	for _, id := range commits {
		r.remote.confirmed[id] = true
	}
	return true, nil
}

// leaveLFS leaves out the LFS content that the remote has. What it cannot be asked about is saved.
func (u *upload) leaveLFS(ctx context.Context) (warning string) {
	r := u.repository
	lfs := r.anchor.top.child("lfs")
	if lfs == nil || lfs.dir == nil {
		return ""
	}
	pointers := map[*node]gitops.Pointer{}
	lfs.dir.each(everywhere, func(n *node) {
		if pointer, ok := gitops.PointerAt(n.rel(), n.seen.Size); ok && n.dir == nil {
			pointers[n] = pointer
		}
	})
	warning = r.askLFS(ctx, slices.Collect(maps.Values(pointers)))
	lfs.dir.each(everywhere, func(n *node) {
		if pointer := pointers[n]; r.remote.lfs[pointer.OID] {
			n.leaveOut(elsewhere)
			u.leftToLFS = append(u.leftToLFS, pointer.Encode()...)
		} else if n.skip == elsewhere {
			n.leaveOut(included)
		}
	})
	return warning
}

// askLFS finds out which content the remote has, where that is not known.
func (r *repository) askLFS(ctx context.Context, pointers []gitops.Pointer) (warning string) {
	unknown := slices.DeleteFunc(slices.Clone(pointers), func(p gitops.Pointer) bool {
		_, asked := r.remote.lfs[p.OID]
		return asked || r.remote.answer == nil || r.remote.lfsDoomed
	})
	held, err := r.scratch.AskLFS(ctx, r.remote.Remote, r.remote.lfsURL, unknown)
	if err != nil {
		warning = fmt.Sprintf("all LFS content of %q is saved, since its server could not be asked: %s", r.anchor.path, scrubbed(err.Error()))
	}
	for _, p := range unknown {
		r.remote.lfs[p.OID] = held[p.OID]
	}
	return warning
}

func scrubbed(text string) api.Path { return api.Path(exclude.ScrubURLs([]byte(text))) }

// describeRemotes returns the remotes for a manifest.
func (r *repository) describeRemotes() []snapshot.Remote {
	var described []snapshot.Remote
	for _, remote := range r.git.Remotes() {
		if gitops.CheckURL(remote.URL) != nil {
			continue
		}
		d := snapshot.Remote{Name: api.Path(remote.Name), URL: scrubbed(remote.URL), Filter: remote.Filter}
		if direct := remote.Direct(); gitops.CheckURL(direct) == nil {
			d.Resolved = scrubbed(direct)
		}
		if remote == r.remote.Remote && gitops.CheckURL(r.remote.lfsURL) == nil {
			d.LFSURL = scrubbed(r.remote.lfsURL)
		}
		if remote == r.remote.Remote && r.remote.answer != nil {
			d.Branch, d.Tip = api.Path(r.remote.answer.Branch), r.remote.answer.Tip
		}
		described = append(described, d)
	}
	return described
}

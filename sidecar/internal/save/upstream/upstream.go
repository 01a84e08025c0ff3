// Package upstream knows what a repository's remote holds, without making a save wait for it.
//
// An [Asker] queries the remote in the background, and always returns at once with the remote's last answer. When a newer answer
// is on its way and worth waiting for, the Asker also returns a channel. The caller waits on that channel while it holds no lock.
package upstream

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
)

const (
	// answerLife and failureLife are how long it is before the remote is asked again, unless a fetch or a push comes first.
	answerLife  = 10 * time.Minute
	failureLife = time.Minute
	// grace is how long a question is waited for by those in a hurry. After a fetch, the answer can spare them an upload.
	grace = time.Second
)

// Patience says which answer will do. The zero value is in a hurry: any will, or even a guess.
type Patience struct {
	// Answer means that a guess will not do.
	Answer bool
	// Since, if set, means that only an answer to a question asked after that time will.
	Since time.Time
}

// Question is a repository whose remote is to be asked.
type Question struct {
	Repository *gitstate.Repository
	Scratch    *gitops.Scratch
	// Doomed reports whether a path dies with the VM.
	Doomed        func(path string) bool
	SelfContained bool
	// Relied are the commits that the last snapshot left to the remote. It is nil if there is no such snapshot.
	Relied []gitops.ID
}

// Answer is what is known of the remote that a repository's history can be fetched from.
type Answer struct {
	// Remote is zero if a snapshot must not rely on one.
	Remote gitops.Remote
	LFSURL string
	// Advertised is nil if the remote has not answered. Then Failure says why, unless Held is a guess.
	Advertised *gitops.Advertised
	Failure    error
	Held       gitstate.OnRemote

	asked time.Time
	// tracking are the remote-tracking refs and tags at that time. A push or a fetch moves them.
	tracking []gitops.Ref
}

// Guessed reports whether the remote has been asked, and has neither answered nor failed.
func (a *Answer) Guessed() bool { return a.Remote.URL != "" && a.Advertised == nil && a.Failure == nil }

// LastSeen returns the commits that the remote's default branch had when this clone last fetched it.
func (a *Answer) LastSeen() (commits []gitops.ID) {
	for _, ref := range a.tracking {
		if name, ok := strings.CutPrefix(ref.Name, "refs/remotes/"+a.Remote.Name+"/"); ok && (name == "main" || name == "master") {
			commits = append(commits, ref.ID)
		}
	}
	return gitops.Distinct(commits)
}

// Asker asks one repository's remote. It is safe for concurrent use.
type Asker struct {
	// Changed is called when an answer arrives that nobody is waiting for, and that could make another snapshot.
	Changed func()

	mu     sync.Mutex
	answer Answer
	// recheck means that the remote has turned out not to hold what it last said.
	recheck bool
	lfs     map[string]lfsAnswer
	lfsErr  error
	git     *inquiry
	content *inquiry
}

// inquiry is a question in the background.
type inquiry struct {
	started time.Time
	remote  gitops.Remote
	cancel  context.CancelFunc
	// ended is closed when it has ended, and graced when that is so or the grace has passed.
	ended, graced <-chan struct{}
}

func inquire(remote gitops.Remote, ask func(context.Context)) *inquiry {
	ctx, cancel := context.WithCancel(context.Background())
	graced, endGrace := context.WithTimeout(ctx, grace)
	ended := make(chan struct{})
	go func() {
		defer endGrace()
		defer close(ended)
		ask(ctx)
	}()
	return &inquiry{started: time.Now(), remote: remote, cancel: cancel, ended: ended, graced: graced.Done()}
}

func open(c <-chan struct{}) bool {
	select {
	case <-c:
		return false
	default:
		return true
	}
}

func (i *inquiry) running() bool { return i != nil && open(i.ended) }

// wait returns what a caller should wait for, or nil.
func (i *inquiry) wait(patient, useful bool) <-chan struct{} {
	switch {
	case patient:
		return i.ended
	case useful && open(i.graced):
		return i.graced
	}
	return nil
}

// Busy reports whether Git may be writing in the scratch repository.
func (a *Asker) Busy() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.git.running() || a.content.running()
}

// Recheck has the remote asked again at the next call.
func (a *Asker) Recheck() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.recheck, a.lfs = true, nil
}

// Stop ends the questions that are on their way.
func (a *Asker) Stop() {
	a.mu.Lock()
	inquiries := []*inquiry{a.git, a.content}
	a.mu.Unlock()
	for _, i := range inquiries {
		if i != nil {
			i.cancel()
			<-i.ended
		}
	}
}

// reliable returns the remote that outlives the VM, if there is one.
func (q Question) reliable() gitops.Remote {
	remotes := q.Repository.Git().Remotes()
	if len(remotes) == 0 || gitops.CheckURL(remotes[0].URL) != nil || q.SelfContained && remotes[0].Filter == "" ||
		gitops.DependsOn(cmp.Or(remotes[0].Resolved, remotes[0].URL), q.Doomed) {
		return gitops.Remote{}
	}
	return remotes[0]
}

// Answer returns the last answer, and asks again if that is out of date. If wait is not nil, the answer is not to be
// used: the caller should wait for that channel, and call again.
func (a *Asker) Answer(ctx context.Context, q Question, p Patience) (_ Answer, wait <-chan struct{}, err error) {
	now := Answer{Remote: q.reliable(), asked: time.Now()}
	if now.Remote.URL == "" {
		return now, nil, nil
	}
	for _, ref := range q.Repository.Checkouts[0].Refs {
		if ref.Tracking() || strings.HasPrefix(ref.Name, "refs/tags/") {
			now.tracking = append(now.tracking, ref)
		}
	}
	last, wait := a.refresh(q, now, p)
	if wait != nil || last.Remote == now.Remote {
		return last, wait, nil
	}
	// The guess is what the last snapshot went by, or else what this clone last heard.
	if q.Relied == nil {
		q.Relied = now.LastSeen()
	}
	now.Held.IDs, _, err = q.Scratch.Partition(ctx, gitops.Distinct(q.Relied))
	return now, nil, err
}

func (a *Asker) refresh(q Question, now Answer, p Patience) (last Answer, wait <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	last, life := a.answer, answerLife
	if last.Failure != nil {
		life = failureLife
	}
	never, tooOld, moved := last.Remote != now.Remote, last.asked.Before(p.Since), a.recheck || !slices.Equal(last.tracking, now.tracking)
	// One that must be fresh is taken as it comes, or a busy repository would never get one.
	if !never && !tooOld && (!p.Since.IsZero() || !moved && time.Since(last.asked) < life) {
		return last, nil
	}
	if earlier := a.git; !earlier.running() || earlier.remote != now.Remote || earlier.started.Before(p.Since) {
		a.git = inquire(now.Remote, func(ctx context.Context) {
			if earlier != nil {
				earlier.cancel()
				<-earlier.ended
			}
			a.accept(ctx, ask(ctx, q, now), !p.Since.IsZero())
		})
	}
	return last, a.git.wait(tooOld || never && p.Answer, never || moved)
}

func ask(ctx context.Context, q Question, now Answer) Answer {
	now.LFSURL = q.Repository.Git().LFSURL(ctx, now.Remote)
	advertised, err := q.Scratch.Ask(ctx, now.Remote)
	var held []gitops.ID
	if err == nil {
		held, err = q.Scratch.Held(ctx, now.Remote, worthFetching(q.Repository, now, advertised))
	}
	now.Failure = err
	if err == nil {
		now.Advertised, now.Held = advertised, gitstate.OnRemote{IDs: gitops.Distinct(held), Tags: advertised.Tags}
	}
	return now
}

func (a *Asker) accept(ctx context.Context, now Answer, strict bool) {
	if ctx.Err() != nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	last := a.answer
	if last.Remote != now.Remote || last.LFSURL != now.LFSURL {
		a.lfs = nil
	} else if now.Failure != nil && last.Advertised != nil && !strict && !a.recheck {
		// A passing outage should not make a checkpoint upload the whole history.
		now.Advertised, now.Held, now.Failure = last.Advertised, last.Held, nil
	}
	a.answer, a.recheck = now, false
	if time.Since(now.asked) > grace/2 && (last.Remote != now.Remote || !slices.Equal(last.Held.IDs, now.Held.IDs)) {
		a.Changed()
	}
}

// worthFetching leaves the default branch out of an answer for a shallow clone of another branch, which would have to
// fetch all of its history, to no gain.
func worthFetching(r *gitstate.Repository, now Answer, advertised *gitops.Advertised) *gitops.Advertised {
	prefix := "refs/remotes/" + now.Remote.Name + "/"
	branches := slices.DeleteFunc(slices.Clone(now.tracking), func(ref gitops.Ref) bool { return !strings.HasPrefix(ref.Name, prefix) })
	tracksDefault := slices.ContainsFunc(branches, func(ref gitops.Ref) bool {
		return ref.Name == prefix+strings.TrimPrefix(advertised.Branch, "refs/heads/") || ref.ID == advertised.Tip
	})
	if len(r.Shallow) == 0 || len(branches) == 0 || tracksDefault {
		return advertised
	}
	return &gitops.Advertised{Tags: advertised.Tags}
}

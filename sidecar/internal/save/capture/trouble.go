package capture

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/internal/save/upstream"
	"github.com/tuck/tuck/sidecar/internal/scan/layout"
)

// ErrAgain means that the same call may well succeed, once the disk has been looked at again.
var ErrAgain = errors.New("it kept changing while it was read")

// Waiting is the error of a capture that is not to be made before some remotes have answered.
type Waiting []<-chan struct{}

func (Waiting) Error() string { return "a remote has not answered yet" }

// repositoryError is a failure to read the repository at a path.
type repositoryError struct {
	path  string
	cause error
}

func (e *repositoryError) Error() string {
	return fmt.Sprintf("read repository %q: %v", e.path, e.cause)
}

func (e *repositoryError) Unwrap() error { return e.cause }

func failed(path string, err error) error {
	if err == nil {
		return nil
	}
	return &repositoryError{path, err}
}

func (r *repository) failed(err error) error { return failed(r.anchor.Path, err) }

// errOwn marks a failure in the state directory, for which no repository is to blame.
var errOwn = errors.New("keep a copy in the state directory")

func ownFault(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", errOwn, err)
}

// failures is how a repository has been failing.
type failures struct {
	last string
	// same counts the failures in a row that said last, and all counts them all.
	same, all int
}

// judge turns the failures that may pass into [ErrAgain]. All that was worked out about a failing repository is
// forgotten. One that goes on failing is given up on, and saved as plain files.
func (c *Capturer) judge(ctx context.Context, err error) error {
	const sameFailures, allFailures = 3, 8
	failure, inRepository := errors.AsType[*repositoryError](err)
	_, fromGit := errors.AsType[*gitops.Error](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, layout.ErrShifting):
		return ErrAgain
	case !inRepository, ctx.Err() != nil, errors.Is(err, ErrAgain), errors.Is(err, errOwn), fromGit && !gitops.Refused(err),
		errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), journal.Full(err):
		return err
	}
	t := c.troubles[failure.path]
	if t.last != err.Error() {
		t.last, t.same = err.Error(), 0
	}
	t.same, t.all = t.same+1, t.all+1
	c.troubles[failure.path] = t
	if r := c.repository(failure.path); r != nil {
		r.asker.Stop()
		r.git, r.history, r.confirmed, r.asker = nil, nil, "", &upstream.Asker{Changed: c.options.Answered}
		_ = os.RemoveAll(r.scratch.Dir) // if it stays, the next try fails and says why
	}
	if t.same >= sameFailures || t.all >= allFailures {
		delete(c.troubles, failure.path)
		disk, giveUpErr := c.disk.GiveUp(ctx, failure.path, scrubbed(failure.cause.Error()))
		if giveUpErr != nil {
			return errors.Join(err, giveUpErr)
		}
		c.disk = disk
	}
	return again{err}
}

// again is an error that is also [ErrAgain].
type again struct{ error }

func (a again) Unwrap() []error { return []error{a.error, ErrAgain} }

// RetryBroken gives another chance to the repositories that were given up on, and whose mending no mark would tell of.
func (c *Capturer) RetryBroken() { c.disk = c.disk.Pardon() }

func scrubbed(text string) string { return string(exclude.ScrubURLs([]byte(text))) }

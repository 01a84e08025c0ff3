package session

import (
	"errors"
	"syscall"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/save/capture"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// explain gives a code to the failures that any step can meet.
func explain(err error) error {
	_, fromGit := errors.AsType[*gitops.Error](err)
	switch advice := gitops.Advice(err); {
	case advice != "": // whatever the step took it for, such as a remote that does not answer
		return api.Errorf(api.CodeGit, "%w", err).WithHint(advice)
	case api.CodeOf(err) != api.CodeFailed:
		return err
	case errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || journal.Full(err):
		return api.Errorf(api.CodeDiskFull, "the disk is full: %w", err).WithHint("free some space, and try again")
	case fromGit || errors.Is(err, gitops.ErrMissing):
		return api.Errorf(api.CodeGit, "%w", err).WithHint("run `tuck doctor`, and `git fsck` in the workspace")
	case errors.Is(err, capture.ErrAgain):
		return api.Errorf(api.CodeGit, "%w", err).WithHint("try again when the Git commands in the workspace have ended")
	case errors.Is(err, store.ErrConflict):
		return api.Errorf(api.CodeStoreUnavailable, "%w", err).WithHint("something else keeps writing to this session; try again")
	}
	return err
}

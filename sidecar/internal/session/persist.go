package session

import (
	"context"
	"errors"
	"io/fs"
	"syscall"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/save/capture"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// tries bounds how often a step starts again after losing a race.
const tries = 64

// persist is a session's one retry loop. It makes an attempt again for as long as that loses a race, up to a limit.
// It holds no lock between attempts, which is when it waits for a remote.
func persist(ctx context.Context, attempt func() error) error {
	for try := 1; ; try++ {
		err := attempt()
		if try == tries || ctx.Err() != nil || !passing(err) {
			return err
		}
		waiting, _ := errors.AsType[capture.Waiting](err)
		for _, answered := range waiting {
			select {
			case <-answered:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

// passing reports whether an attempt that failed in this way should simply be made again: the disk changed under it, a
// remote has yet to answer, the head was rewritten, or the state directory was deleted.
func passing(err error) bool {
	_, waiting := errors.AsType[capture.Waiting](err)
	return waiting || errors.Is(err, capture.ErrAgain) || api.CodeOf(err) == api.CodeFailed && !errors.Is(err, syscall.ENOSPC) &&
		(errors.Is(err, store.ErrConflict) || errors.Is(err, store.ErrNotFound) || errors.Is(err, fs.ErrNotExist))
}

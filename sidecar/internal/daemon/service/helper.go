package service

import (
	"os"

	"github.com/tuck/tuck/overlay"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/host/mount"
	"github.com/tuck/tuck/sidecar/internal/host/privilege"
)

// RunHelper does a helper's job, if that is what this process was started for.
func RunHelper() (ran bool, err error) {
	switch os.Args[0] {
	case privilege.KeeperName:
		return true, privilege.RunKeeper()
	case bootName:
		return true, runBootStep()
	case mount.FillerName:
		return true, access.RunFiller()
	}
	if mount.IsHelper() {
		return true, mount.RunHelper()
	}
	return overlay.Serve()
}

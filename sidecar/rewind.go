package sidecar

import (
	"context"
	"io"
	"os"
	"path/filepath"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/client"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// Rewind puts the workspace back: through the sidecar if one serves it, and otherwise by itself. A relative path is
// taken from the current directory, if that is in the workspace.
func (l *Local) Rewind(ctx context.Context, request api.RewindRequest) (api.Rewound, error) {
	meant := l.saveRequest(false)
	request.Workspace, request.Home, request.Store, request.Session = meant.Workspace, meant.Home, meant.Store, meant.Session
	request.Paths = l.fromHere(request.Paths)
	stop := l.relayProgress(ctx)
	rewound, err := l.Client().Rewind(ctx, request)
	stop()
	if !l.onItsOwn(err) {
		return rewound, err
	}

	e, err := l.openInsteadOf(ctx, err)
	if err != nil {
		return api.Rewound{}, err
	}
	defer e.Close()
	defer e.Sleeper.Flush(ctx) // it may have withdrawn a release; the next sidecar sends what this cannot
	if rewound, err = e.Rewind(ctx, request); err != nil || rewound.Prompt == "" {
		return rewound, err
	}
	// No checkpoint will follow, and the newest snapshot is what was taken back.
	if _, err := e.Save(ctx, api.SaveRequest{}); err != nil {
		rewound.Warnings = append(rewound.Warnings, "the rewound state is not saved yet: "+err.Error())
	}
	return rewound, nil
}

// fromHere makes paths absolute, and free of links but for their last names, as far as this process can tell how.
func (l *Local) fromHere(given []api.Path) (absolute []api.Path) {
	here, _ := os.Getwd()
	here, _ = filepath.EvalSymlinks(here)
	for _, path := range given {
		name := string(path)
		if name != "" && !filepath.IsAbs(name) && l.config().Workspace != "" && paths.Within(here, l.config().Workspace) {
			name = filepath.Join(here, name)
		}
		if filepath.IsAbs(name) && !paths.Within(name, l.config().Workspace) {
			name = withoutLinks(filepath.Clean(name))
		}
		absolute = append(absolute, api.Path(name))
	}
	return absolute
}

func withoutLinks(path string) string {
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		dir = withoutLinks(filepath.Dir(path))
	}
	return filepath.Join(dir, filepath.Base(path))
}

// DiffTurn lists what a turn changed, outside home and within paths if there are any. One
// that has not ended is compared with the workspace. Patch may be nil.
func (l *Local) DiffTurn(ctx context.Context, number int, paths []api.Path, patch io.Writer) (api.Diff, error) {
	paths = l.fromHere(paths)
	return sidecarFirst(ctx, l,
		func(o session.Options) (api.Diff, error) { return session.DiffTurn(ctx, o, number, paths, patch) },
		func(sidecar *client.Client) (api.Diff, error) {
			diff, err := sidecar.DiffTurn(ctx, number, paths...)
			if err == nil && patch != nil {
				err = sidecar.PatchTurn(ctx, number, patch, paths...)
			}
			return diff, err
		})
}

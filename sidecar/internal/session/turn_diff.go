package session

import (
	"context"
	"io"
	"path/filepath"
	"strings"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

// Reading returns the options for List, Show and the diffs, with the labels that the store does not have yet. It
// first stores the turns that are waiting. If that fails, the options are still good for the earlier ones.
func (s *Session) Reading(ctx context.Context) (o Options, err error) {
	if s.Publisher.TurnsWaiting() {
		err = s.withStore(ctx, func() error { return s.publish(ctx, nil) })
	}
	o = s.options
	o.own, o.fenced = s.Publisher.RecordedLabels(), s.Publisher.Status().Fenced
	return o, err
}

// DiffTurn lists what a turn changed, outside home and within paths if there are any. A turn that has not ended is
// compared with the disk. Like Diff, it takes no lock.
func DiffTurn(ctx context.Context, o Options, number int, within []api.Path, patch io.Writer) (api.Diff, error) {
	only := mirror.Selection{WithoutHome: true}
	for _, path := range within {
		name := filepath.Clean(string(path))
		if o.Workspace != "" && paths.Within(name, o.Workspace) { // it is named as in reports
			name = filepath.Clean("./" + strings.TrimPrefix(name, o.Workspace))
		}
		only.Names = append(only.Names, name)
	}
	return withMirrors(ctx, o, func(c *mirror.Catalog, mirrors *mirror.Cache) (api.Diff, error) {
		turns, err := o.turns(ctx, c)
		if err != nil {
			return api.Diff{}, err
		}
		i, err := findTurn(turns, number)
		if err != nil {
			return api.Diff{}, err
		}
		turn := turns[i]
		if turn.End == "" && o.Workspace == "" {
			return api.Diff{}, api.Errorf(api.CodeNoWorkspace, "turn %d has not ended, so it can only be compared with the workspace", turn.Number).
				WithHint("name the workspace, or compare the snapshot " + turn.Start + " with a later one")
		}
		return o.diff(ctx, c, mirrors, turn.Start, turn.End, only, patch)
	})
}

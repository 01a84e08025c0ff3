package session

import (
	"context"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
)

// Reading returns the options for List, Show and the diffs, with the labels that the store does not have yet. It
// first stores the turns that are waiting. If that fails, the options are still good for the earlier ones.
func (s *Session) Reading(ctx context.Context) (o Options, err error) {
	if slices.ContainsFunc(s.queue.waiting(), func(d *draft) bool { return d.lasting }) {
		_, err = atStore(ctx, s, func() (none struct{}, err error) { return none, s.publishThrough(ctx, nil) })
	}
	o = s.options
	var book labelBook
	if _, err := s.state.Get(s.labels.key, &book); err == nil { // else the store's word must do
		o.waiting = book.Waiting
	}
	return o, err
}

func (c *catalog) addWaitingLabels() {
	if len(c.options.waiting) == 0 {
		return
	}
	for _, line := range c.lines {
		line.Head = line.Head.Relabelled(c.options.waiting, c.options.Turns)
	}
}

// DiffTurn lists what a turn changed, outside home and within paths if there are any. A turn that has not ended is
// compared with the disk. Like Diff, it takes no lock.
func DiffTurn(ctx context.Context, o Options, number int, paths []api.Path, patch io.Writer) (api.Diff, error) {
	only := mirror.Selection{WithoutHome: true}
	for _, path := range paths {
		name := filepath.Clean(string(path))
		if o.Workspace != "" && tree.Within(name, o.Workspace) { // it is named as in reports
			name = filepath.Clean("./" + strings.TrimPrefix(name, o.Workspace))
		}
		only.Names = append(only.Names, name)
	}
	return onShelf(ctx, o, func(c *catalog, shelf *mirror.Shelf) (api.Diff, error) {
		turn, err := c.turn(number, nil)
		if err != nil {
			return api.Diff{}, err
		}
		if turn.End == "" && o.Workspace == "" {
			return api.Diff{}, api.Errorf(api.CodeNoWorkspace, "turn %d has not ended, so it can only be compared with the workspace", turn.Number).
				WithHint("name the workspace, or compare the snapshot " + turn.Start + " with a later one")
		}
		return c.diff(ctx, shelf, turn.Start, turn.End, only, patch)
	})
}

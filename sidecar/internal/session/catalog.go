package session

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/snapshot/fleet"
)

// catalog is a session's lines, the main one first.
type catalog struct {
	options Options
	lines   []*snapshot.Line
}

func readCatalog(ctx context.Context, o Options, main *snapshot.Line) (*catalog, error) {
	if err := main.Refresh(ctx); err != nil {
		return nil, err
	}
	sides, err := main.Sides(ctx)
	c := &catalog{options: o, lines: slices.Insert(sides, 0, main)}
	c.addWaitingLabels()
	return c, err
}

func (c *catalog) unknownSession() error {
	return fleet.Unknown(context.Background(), c.options.Store, c.options.StoreName, c.options.Name) // which has its own time limit
}

// source reads the snapshot whose ID starts with prefix, or the main line's newest if that is empty.
func (c *catalog) source(ctx context.Context, prefix string) (mirror.Source, error) {
	line, id, err := c.resolve(prefix)
	if err != nil {
		return mirror.Source{}, err
	}
	m, _, err := line.Manifest(ctx, id)
	return mirror.Source{Line: line, Manifest: m}, err
}

func (c *catalog) resolve(prefix string) (line *snapshot.Line, id string, err error) {
	if !slices.ContainsFunc(c.lines, func(l *snapshot.Line) bool { return l.Head.Newest() != "" }) {
		return nil, "", c.unknownSession()
	}
	if main := c.lines[0]; prefix == "" && main.Head.Newest() != "" {
		return main, main.Head.Newest(), nil
	}
	matches := 0
	for _, l := range c.lines {
		for _, e := range l.Head.Snapshots {
			if strings.HasPrefix(e.ID, prefix) {
				line, id, matches = l, e.ID, matches+1
			}
		}
	}
	if matches == 1 {
		return line, id, nil
	}
	what := "no snapshot"
	if matches > 1 {
		what = fmt.Sprintf("%d snapshots that start with", matches)
	}
	return nil, "", api.Errorf(api.CodeUnknownSnapshot, "session %q has %s %.80q", c.options.Name, what, prefix).WithHint("run `tuck list`")
}

// describe returns a line's snapshots. Of one whose manifest is damaged it gives what the head knows.
func describe(ctx context.Context, line *snapshot.Line) ([]api.Snapshot, error) {
	described := []api.Snapshot{}
	for _, e := range line.Head.Snapshots {
		switch m, _, err := line.Manifest(ctx, e.ID); {
		case err == nil:
			described = append(described, line.Describe(m))
		case snapshot.Damage(err):
			described = append(described, brief(line, e))
		default:
			return nil, err
		}
	}
	return described, nil
}

func brief(line *snapshot.Line, e snapshot.Entry) api.Snapshot {
	return api.Snapshot{
		ID: e.ID, Time: e.Time, Complete: e.Complete, RecoveryPoint: e.RecoveryPoint, Side: line.Side(), Released: line.Head.Released(e.ID), Label: e.Label(),
	}
}

// interleave merges lists that are each newest first. Clocks differ between VMs, so each keeps its own order.
func interleave(a, b []api.Snapshot) []api.Snapshot {
	merged := make([]api.Snapshot, 0, len(a)+len(b))
	for len(a) > 0 && len(b) > 0 {
		if b[0].Time.After(a[0].Time) {
			merged, b = append(merged, b[0]), b[1:]
		} else {
			merged, a = append(merged, a[0]), a[1:]
		}
	}
	return append(append(merged, a...), b...)
}

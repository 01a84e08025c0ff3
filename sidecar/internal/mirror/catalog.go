package mirror

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/snapshot/fleet"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// Sessions is a store, with the keys that read it.
type Sessions struct {
	Store store.Store
	// Location is for messages.
	Location string
	Keys     snapshot.Keys
}

// Catalog is a session's lines, the main one first. It finds a snapshot by its ID.
type Catalog struct {
	Session string
	Lines   []*snapshot.Line

	sessions Sessions
}

// Catalog reads a session's lines.
func (s Sessions) Catalog(ctx context.Context, session string) (*Catalog, error) {
	return s.CatalogOf(ctx, session, snapshot.Main(s.Store, s.Keys, session))
}

// CatalogOf is Catalog for a main line that the caller has already, and refreshes that line.
func (s Sessions) CatalogOf(ctx context.Context, session string, main *snapshot.Line) (*Catalog, error) {
	if err := main.RefreshEagerly(ctx); err != nil {
		return nil, err
	}
	sides, err := main.Sides(ctx)
	return s.Listed(session, slices.Insert(sides, 0, main)...), err
}

// Listed returns the catalog of lines that have been read already.
func (s Sessions) Listed(session string, lines ...*snapshot.Line) *Catalog {
	return &Catalog{Session: session, Lines: lines, sessions: s}
}

// Snapshot reads the snapshot whose ID starts with prefix, or the first line's newest if prefix is empty.
func (c *Catalog) Snapshot(ctx context.Context, prefix string) (Snapshot, error) {
	line, id, err := c.Resolve(prefix)
	if err != nil {
		return Snapshot{}, err
	}
	m, _, err := line.Manifest(ctx, id)
	return Snapshot{Line: line, Manifest: m}, err
}

// Resolve finds the snapshot that Source would read.
func (c *Catalog) Resolve(prefix string) (line *snapshot.Line, id string, err error) {
	if !slices.ContainsFunc(c.Lines, func(l *snapshot.Line) bool { return l.Head.Newest() != "" }) {
		return nil, "", fleet.Unknown(context.Background(), c.sessions.Store, c.sessions.Location, c.Session) // which has its own time limit
	}
	if main := c.Lines[0]; prefix == "" && main.Head.Newest() != "" {
		return main, main.Head.Newest(), nil
	}
	matches := 0
	for _, l := range c.Lines {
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
	return nil, "", api.Errorf(api.CodeUnknownSnapshot, "session %q has %s %.80q", c.Session, what, prefix).WithHint("run `tuck list`")
}

// List describes all the snapshots, newest first. Of one whose manifest is damaged it gives what the head knows.
func (c *Catalog) List(ctx context.Context) ([]api.Snapshot, error) {
	all := []api.Snapshot{}
	for _, line := range c.Lines {
		var described []api.Snapshot
		for _, e := range line.Head.Snapshots {
			switch m, _, err := line.Manifest(ctx, e.ID); {
			case err == nil:
				described = append(described, line.Describe(m))
			case snapshot.Damage(err):
				described = append(described, line.DescribeEntry(e))
			default:
				return nil, err
			}
		}
		all = interleave(all, described)
	}
	return all, nil
}

// Newer describes the snapshots, on any line, that were made after one.
func (c *Catalog) Newer(source Snapshot) (all []api.Snapshot) {
	for _, line := range c.Lines {
		var newer []api.Snapshot
		for _, e := range line.Head.Snapshots {
			if e.ID == source.ID || line != source.Line && !e.Time.After(source.Time) {
				break
			}
			newer = append(newer, line.DescribeEntry(e))
		}
		all = interleave(all, newer)
	}
	return all
}

// interleave merges lists that are each newest first. Clocks differ between VMs, so each list keeps its own order.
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

// WithRescue adds, to the error of a snapshot whose history is gone, the command that gets its files without the history.
func WithRescue(err error, m *snapshot.Manifest) error {
	if api.CodeOf(err) != api.CodeHistoryUnavailable {
		return err
	}
	command := "tuck export --snapshot " + m.ID + " --output rescued"
	for _, root := range m.Roots {
		command += " " + exclude.ShellWord(path.Clean(string(root.Name(""))))
	}
	return api.Errorf(api.CodeHistoryUnavailable, "%w", err).
		WithHint(api.ErrorOf(err).Hint + "; or get the saved files without the remote: `" + command + "`")
}

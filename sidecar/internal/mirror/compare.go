package mirror

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
)

// Comparison holds two snapshots side by side. A diff, a rewind and the list of a snapshot's files all walk one.
type Comparison struct{ From, To *Tree }

// Pair is one path in both snapshots. A node is nil where the path is absent.
type Pair struct {
	Path     string
	From, To *Node
	// FromOmitted and ToOmitted say why a snapshot left the path out, if it did.
	FromOmitted, ToOmitted api.Reason
}

// At returns the pair of the parts at a path.
func (c Comparison) At(path string) Pair {
	return Pair{Path: path, From: c.From.Top(path), To: c.To.Top(path)}
}

// Children returns, sorted, all that is in a directory on either side. It returns nothing, and reads nothing, if the two
// sides are the same all the way down.
func (c Comparison) Children(ctx context.Context, dir Pair) (children []Pair, err error) {
	if from, to := dir.From, dir.To; from.IsDir() && to.IsDir() && (from.ID == to.ID && from.Notes == to.Notes && from.ID != edited || from == to) && from.Part != nil && to.Part != nil &&
		from.Part.Umask == to.Part.Umask && len(c.From.towardParts(dir.Path))+len(c.To.towardParts(dir.Path)) == 0 {
		return nil, nil
	}
	from, fromErr := c.From.List(ctx, dir.Path, dir.From)
	to, toErr := c.To.List(ctx, dir.Path, dir.To)
	var names []string
	for _, l := range []Listing{from, to} {
		names = slices.AppendSeq(slices.AppendSeq(names, maps.Keys(l.Nodes)), maps.Keys(l.Omitted))
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		children = append(children, Pair{dir.Path + "/" + name, from.Nodes[name], to.Nodes[name], from.Omitted[name], to.Omitted[name]})
	}
	return children, cmp.Or(fromErr, toErr)
}

// Walk visits a pair, and all beneath it that may differ.
func (c Comparison) Walk(ctx context.Context, at Pair, visit func(Pair)) error {
	visit(at)
	if !at.From.IsDir() && !at.To.IsDir() {
		return nil
	}
	children, err := c.Children(ctx, at)
	for i := 0; err == nil && i < len(children); i++ {
		err = c.Walk(ctx, children[i], visit)
	}
	return err
}

// Kind says how a file or a link that differs has changed: "added", "modified" or "deleted". It is "" if neither side has one.
func (p Pair) Kind() string {
	switch was, is := p.From != nil && !p.From.IsDir(), p.To != nil && !p.To.IsDir(); {
	case was && is:
		return "modified"
	case was:
		return "deleted"
	case is:
		return "added"
	}
	return ""
}

package gitops

import (
	"context"
	"errors"
	"slices"
	"strings"
)

// Git's walk first marks every tree and blob of each prerequisite, which costs as much as the repository is large. Where the
// caller knows which objects can lie beyond the prerequisites, a walk through just those costs as much as they are many.

// errTooFar means that the short walk cannot give the answer.
var errTooFar = errors.New("the walk has to be left to Git")

// shortWalk goes through the objects that a caller has named, and notes where those lead to others.
type shortWalk struct {
	Reach
	reader *Reader
	seen   map[ID]bool
	// objects have been read. Blobs have only been named. Edge has the trees and blobs that the prerequisites must have.
	objects, blobs []Named
	edge           map[ID]Type
	// reads is how many more objects may be read, before Git would be quicker.
	reads int
}

// objectsNearby is [Scratch.Objects] for a reach with Beyond. It may list objects that the prerequisites have too.
func (s *Scratch) objectsNearby(ctx context.Context, r Reach) (objects []Named, missing []ID, err error) {
	const mostReads = 5000
	w := &shortWalk{Reach: r, seen: map[ID]bool{}, edge: map[ID]Type{}, reads: mostReads}
	for _, id := range r.Prerequisites {
		w.seen[id] = true
	}
	tips := slices.DeleteFunc(slices.Clone(r.Tips), func(id ID) bool { return w.seen[id] })
	if len(tips) == 0 {
		return nil, nil, nil
	}
	infos, err := s.Inspect(ctx, records(idLines("", tips, ""), "\n"))
	if err != nil {
		return nil, nil, err
	}
	if w.reader, err = s.Reader(ctx); err != nil {
		return nil, nil, err
	}
	defer w.reader.Close()
	for i, info := range infos {
		if err := w.visit(Named{ID: tips[i]}, info.Type); err != nil {
			return nil, nil, err
		}
	}
	if err := w.findEdge(); err != nil {
		return nil, nil, err
	}
	names := make([]string, len(w.blobs))
	for i, blob := range w.blobs {
		names[i] = blob.ID.String()
	}
	infos, err = s.Inspect(ctx, names)
	for i, info := range infos {
		switch info.Type {
		case Blob:
			w.objects = append(w.objects, w.blobs[i])
		case "":
			missing = append(missing, w.blobs[i].ID)
		default:
			err = errTooFar
		}
	}
	return w.objects, missing, err
}

func (w *shortWalk) visit(object Named, t Type) error {
	if w.seen[object.ID] {
		return nil
	}
	w.seen[object.ID] = true
	switch beyond := w.Beyond(object.ID); {
	case !beyond && (t == Tree || t == Blob):
		w.edge[object.ID] = t
		return nil
	case t == Blob:
		w.blobs = append(w.blobs, object)
		return nil
	case !beyond || t != Tree && t != Commit || w.reads == 0:
		return errTooFar
	}
	w.objects, w.reads = append(w.objects, object), w.reads-1
	if t == Commit {
		return w.visitCommit(object.ID)
	}
	entries, err := w.reader.Tree(object.ID)
	for _, e := range entries {
		named := Named{ID: e.ID, Path: strings.TrimPrefix(object.Path+"/"+e.Name, "/")}
		switch {
		case err != nil || e.Mode == ModeGitlink:
		case e.Mode == ModeTree:
			err = w.visit(named, Tree)
		default:
			err = w.visit(named, Blob)
		}
	}
	return err
}

func (w *shortWalk) visitCommit(id ID) error {
	data, err := w.reader.Read(id, Commit, 16<<20)
	for line := range strings.Lines(string(data)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		t, leads := map[string]Type{"tree": Tree, "parent": Commit}[key]
		if !leads || err != nil {
			break
		}
		if id, err = ParseID(value); err == nil {
			err = w.visit(Named{ID: id}, t)
		}
	}
	return err
}

// findEdge looks for the edge in the prerequisites' trees. It enters only the trees that are not on the edge themselves, which
// are those that have changed.
func (w *shortWalk) findEdge() error {
	var queue []ID
	found := map[ID]bool{}
	meet := func(id ID, isTree bool) {
		if !found[id] && w.edge[id] == "" && isTree {
			queue = append(queue, id)
		}
		found[id] = true
		delete(w.edge, id)
	}
	for _, commit := range w.Prerequisites {
		tree, err := w.reader.TreeOf(commit)
		if err != nil {
			return err
		}
		meet(tree, true)
	}
	for ; len(w.edge) > 0; queue, w.reads = queue[1:], w.reads-1 {
		if len(queue) == 0 || w.reads == 0 {
			return w.acceptFetched()
		}
		entries, err := w.reader.Tree(queue[0])
		if err != nil {
			return err
		}
		for _, e := range entries {
			if e.Mode != ModeGitlink {
				meet(e.ID, e.Mode == ModeTree)
			}
		}
	}
	return nil
}

// acceptFetched deals with what findEdge has not found, such as the copy of a file in a directory that has not changed.
func (w *shortWalk) acceptFetched() error {
	for id, t := range w.edge {
		if !w.Fetched || t != Blob || !w.reader.Packed(id) {
			return errTooFar
		}
	}
	return nil
}

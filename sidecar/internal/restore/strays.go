package restore

import (
	"bytes"
	"context"
	"errors"
	"path"
	"strings"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/internal/mirror"
)

// findStrays returns the extras that belong to another copy of something that only works whole, and would corrupt the
// snapshot's: a SQLite database's logs, and all in a directory that [exclude.Whole] knows. It also returns those databases.
func findStrays(ctx context.Context, p *placement, extras []string) (strays, databases []string, err error) {
	whole := map[string]bool{}
	for _, rel := range extras {
		database, err := databaseOf(ctx, p, rel)
		switch {
		case err != nil:
			return nil, nil, err
		case database != "":
			strays, databases = append(strays, rel), append(databases, database)
		case !p.top.LeftOut(rel) && inWhole(p, path.Dir(rel), whole):
			strays = append(strays, rel)
		}
	}
	return strays, sorted(databases), nil
}

// inWhole reports whether a directory is, or lies in, one that only works whole and is more than a commit's files.
func inWhole(p *placement, rel string, known map[string]bool) bool {
	whole, found := known[rel]
	if found || rel == "." {
		return whole
	}
	dir := p.top.Find(rel)
	var names []string
	for _, e := range dir.Children {
		names = append(names, e.Name)
	}
	if _, matches := exclude.Whole(p.path(rel), names); matches {
		dir.Walk("", func(_ string, e *mirror.Entry) { whole = whole || e.Mtime != nil })
	}
	known[rel] = whole || inWhole(p, path.Dir(rel), known)
	return known[rel]
}

// databaseOf returns the snapshot's SQLite database that would take a path for its log, or "".
func databaseOf(ctx context.Context, p *placement, rel string) (string, error) {
	for _, suffix := range []string{"-wal", "-shm", "-journal"} {
		database, found := strings.CutSuffix(rel, suffix)
		if e := p.top.Find(database); found && e != nil && e.Kind == 0 && !p.leave(database) {
			if is, err := startsWith(ctx, p.Part, e, "SQLite format 3\x00"); is || err != nil {
				return database, err
			}
		}
	}
	return "", nil
}

var errEnough = errors.New("enough was read")

// head keeps the start of what is written to it.
type head struct {
	data []byte
	size int
}

func (h *head) Write(p []byte) (int, error) {
	h.data = append(h.data, p...)
	if len(h.data) >= h.size {
		return 0, errEnough
	}
	return len(p), nil
}

func startsWith(ctx context.Context, part *mirror.Part, e *mirror.Entry, prefix string) (bool, error) {
	objects, err := part.Repo.Scratch.Reader(ctx)
	if err != nil {
		return false, err
	}
	defer objects.Close()
	start := &head{size: len(prefix)}
	if err := part.Contents().Copy(objects, e, start); err != nil && len(start.data) < len(prefix) {
		return false, mirror.Damaged(ctx, err)
	}
	return bytes.HasPrefix(start.data, []byte(prefix)), nil
}

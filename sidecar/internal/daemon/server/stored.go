package server

import (
	"context"
	"io"
	"net/http"
	"strconv"

	"github.com/tuck/tuck/sidecar/api"
)

// Stored reads the session's snapshots for a client that has no keys to the store. An empty id means the newest, and an
// empty to means the workspace.
type Stored interface {
	List(ctx context.Context) ([]api.Snapshot, error)
	Turns(ctx context.Context) ([]api.Turn, error)
	Show(ctx context.Context, id string) (api.Shown, error)
	Diff(ctx context.Context, from, to string, patch io.Writer) (api.Diff, error)
	DiffTurn(ctx context.Context, turn int, paths []api.Path, patch io.Writer) (api.Diff, error)
}

func (s *Server) list(r *http.Request) ([]api.Snapshot, error) { return s.Stored.List(r.Context()) }

func (s *Server) turns(r *http.Request) ([]api.Turn, error) { return s.Stored.Turns(r.Context()) }

func (s *Server) show(r *http.Request) (api.Shown, error) {
	return s.Stored.Show(r.Context(), r.URL.Query().Get("snapshot"))
}

func (s *Server) compare(r *http.Request, patch io.Writer) (api.Diff, error) {
	query := r.URL.Query()
	if !query.Has("turn") && !query.Has("path") {
		return s.Stored.Diff(r.Context(), query.Get("from"), query.Get("to"), patch)
	}
	turn, err := strconv.Atoi(query.Get("turn"))
	if err != nil || turn < 1 || query.Has("from") || query.Has("to") {
		return api.Diff{}, api.Errorf(api.CodeUsage, "give either from and to, or a turn from 1 on with any paths").WithHint(requestHint)
	}
	var paths []api.Path
	for _, path := range query["path"] {
		paths = append(paths, api.Path(path))
	}
	return s.Stored.DiffTurn(r.Context(), turn, paths, patch)
}

func (s *Server) diff(r *http.Request) (api.Diff, error) {
	diff, err := s.compare(r, nil)
	diff.Changes = append([]api.Change{}, diff.Changes...)
	return diff, err
}

func (s *Server) patch(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/octet-stream")
	body := &streamed{to: w}
	_, err := s.compare(r, body)
	switch {
	case err == nil:
		startWrite(w)
	case body.begun:
		panic(http.ErrAbortHandler) // an orderly end would pass a part of the patch for the whole
	default:
		fail(w, err)
	}
}

// streamed is a reply that gives the client its full patience for each write.
type streamed struct {
	to    http.ResponseWriter
	begun bool
}

func (s *streamed) Write(p []byte) (int, error) {
	s.begun = true
	startWrite(s.to)
	return s.to.Write(p)
}

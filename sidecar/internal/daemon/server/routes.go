package server

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

type route struct {
	method, path string
	handle       http.HandlerFunc
}

func (s *Server) table() []route {
	return []route{
		{http.MethodGet, "/v1/status", answer(func(*http.Request) (api.Status, error) { return s.Status(), nil })},
		{http.MethodPost, "/v1/save", post(s.Engine.Save)},
		{http.MethodPost, "/v1/rewind", post(s.Engine.Rewind)},
		{http.MethodPost, "/v1/fill", post(s.Engine.Fill)},
		{http.MethodPost, "/v1/sleep", post(s.Sleeper.Sleep)},
		{http.MethodPost, "/v1/activity", post(s.activity)},
		{http.MethodPost, "/v1/holds", post(s.hold)},
		{http.MethodDelete, "/v1/holds", answer(s.drop)},
		{http.MethodGet, "/v1/prompt", answer(func(*http.Request) (api.Briefing, error) { return s.Prompts.Latest() })},
		{http.MethodPost, "/v1/prompt", answer(func(*http.Request) (api.Briefing, error) { return s.Prompts.Take(time.Now()) })},
		{http.MethodGet, "/v1/snapshots", answer(s.list)},
		{http.MethodGet, "/v1/turns", answer(s.turns)},
		{http.MethodGet, "/v1/snapshot", answer(s.show)},
		{http.MethodGet, "/v1/diff", answer(s.diff)},
		{http.MethodGet, "/v1/patch", s.patch},
		{http.MethodGet, "/v1/events", s.events},
		{http.MethodGet, "/v1/metrics", s.metrics},
		{http.MethodGet, "/metrics", s.metrics}, // where scrapers look by default
		{http.MethodGet, "/v1/openapi.yaml", describe},
	}
}

// routes does the matching itself, since a ServeMux words its refusals in plain text.
func (s *Server) routes() http.Handler {
	table := s.table()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var allowed []string
		for _, route := range table {
			if route.path != r.URL.Path {
				continue
			}
			if route.method == r.Method {
				route.handle(w, r)
				return
			}
			allowed = append(allowed, route.method)
		}
		if len(allowed) == 0 {
			fail(w, api.Errorf(api.CodeUnknownRoute, "there is no route %q", r.URL.Path).WithHint(requestHint))
			return
		}
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		reply(w, http.StatusMethodNotAllowed,
			api.Errorf(api.CodeUnknownRoute, "%s takes %s, not %s", r.URL.Path, strings.Join(allowed, " or "), r.Method).WithHint(requestHint))
	})
}

func answer[Reply any](do func(*http.Request) (Reply, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		result, err := do(r)
		switch {
		case err == nil:
			reply(w, http.StatusOK, result)
		case r.Context().Err() != nil:
			// Either the client has left, and reads nothing, or this is why.
			fail(w, api.Errorf(api.CodeInterrupted, "the sidecar is stopping: %w", err))
		default:
			fail(w, err)
		}
	}
}

func post[Request, Reply any](do func(context.Context, Request) (Reply, error)) http.HandlerFunc {
	return answer(func(r *http.Request) (result Reply, err error) {
		request, err := decode[Request](r)
		if err != nil {
			return result, err
		}
		return do(r.Context(), request)
	})
}

func (s *Server) activity(ctx context.Context, report api.ActivityReport) (api.Reported, error) {
	unprotected, err := s.Engine.Report(ctx, report)
	return api.Reported{SleepStatus: s.Status().SleepStatus, Unprotected: unprotected}, err
}

func (s *Server) hold(_ context.Context, request api.HoldRequest) (api.Hold, error) {
	return s.Sleeper.Hold(request)
}

func (s *Server) drop(r *http.Request) (api.SleepStatus, error) {
	name := r.URL.Query().Get("name")
	if name == "" {
		return api.SleepStatus{}, api.Errorf(api.CodeUsage, "name the hold, as in /v1/holds?name=tests").WithHint(requestHint)
	}
	err := s.Sleeper.Drop(name)
	return s.Status().SleepStatus, err
}

func (s *Server) events(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/x-ndjson")
	connection := http.NewResponseController(w)
	startWrite(w)
	if connection.Flush() != nil {
		return
	}
	err := s.Sleeper.Events(r.Context(), func(event api.Event) error {
		startWrite(w)
		if err := json.NewEncoder(w).Encode(event); err != nil {
			return err
		}
		return connection.Flush()
	})
	if err != nil && r.Context().Err() == nil {
		panic(http.ErrAbortHandler) // an orderly end would tell a client that has missed events that the sidecar stopped
	}
	startWrite(w)
}

func (s *Server) metrics(w http.ResponseWriter, r *http.Request) {
	startWrite(w)
	s.Metrics.ServeHTTP(w, r)
}

func describe(w http.ResponseWriter, _ *http.Request) {
	startWrite(w)
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = io.WriteString(w, api.OpenAPI())
}

package e2e

import (
	"bytes"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"
)

// An httpRemote is the origin, served by git http-backend on loopback.
type httpRemote struct {
	url     string
	handler http.Handler
	// down makes it answer 503.
	down atomic.Bool
	// silent makes it leave requests unanswered. Waiting counts those whose client is still there, and abandoned the others.
	silent             atomic.Bool
	waiting, abandoned atomic.Int64
	// password, when set, is required of every request.
	password atomic.Pointer[string]
}

// serveOrigin serves the origin until the test ends, and points the workspace's "origin" at it.
func (m *machine) serveOrigin() *httpRemote {
	m.t.Helper()
	git, err := exec.LookPath("git")
	must(m.t, err)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Stderr: io.Discard, Env: []string{
		"GIT_PROJECT_ROOT=" + filepath.Dir(m.origin), "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent",
		"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + m.path("gitconfig"),
	}}
	remote := &httpRemote{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, given, _ := r.BasicAuth()
		if want := remote.password.Load(); want != nil && given != *want {
			w.Header().Set("WWW-Authenticate", `Basic realm="origin"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		// Git sends large requests in chunks, which CGI cannot take.
		body, err := io.ReadAll(r.Body)
		if remote.silent.Load() {
			remote.waiting.Add(1)
			for remote.silent.Load() && r.Context().Err() == nil {
				time.Sleep(10 * time.Millisecond)
			}
			if remote.waiting.Add(-1); r.Context().Err() != nil {
				remote.abandoned.Add(1)
			}
		}
		if err != nil || remote.down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		backend.ServeHTTP(w, r)
	}))
	remote.handler = server.Config.Handler
	m.t.Cleanup(func() {
		remote.silent.Store(false)
		server.Close()
	})
	remote.url = server.URL + "/" + filepath.Base(m.origin)
	m.sh(`git remote set-url origin "$1"`, remote.url)
	return remote
}

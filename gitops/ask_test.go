package gitops

import (
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
)

type countingWriter struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.sent.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

// serve returns the URL of a repository on loopback, and a count of the bytes that it has sent.
func serve(t *testing.T, r *Repo) (string, *atomic.Int64) {
	git, err := exec.LookPath("git")
	must(t, err)
	backend := &cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Stderr: io.Discard,
		Env: []string{"GIT_PROJECT_ROOT=" + r.CommonDir, "GIT_HTTP_EXPORT_ALL=1"},
	}
	var sent atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		backend.ServeHTTP(countingWriter{w, &sent}, request)
	}))
	t.Cleanup(server.Close)
	return server.URL + "/", &sent
}

func TestAskGetsHeadBranchesAndTagsAlone(t *testing.T) {
	for _, format := range []Format{SHA1, SHA256} {
		r, _ := newRepo(t, format, `
			git tag -am release v1; git switch -qc 'größe7'; git commit -q --allow-empty -m second; git update-server-info
			seq 5000 | sed "s|.*|$(git rev-parse HEAD) refs/pull/&/head|" >.git/packed-refs`)
		id := func(revision string) ID {
			id, err := ParseID(strings.TrimSpace(sh(t, r.CommonDir, "git rev-parse "+revision)))
			must(t, err)
			return id
		}
		want := &Advertised{
			Branch: "refs/heads/größe7", Tip: id("HEAD"), Tags: map[string]ID{"refs/tags/v1": id("v1")},
			Branches: map[string]ID{"refs/heads/main": id("main"), "refs/heads/größe7": id("HEAD")},
		}
		url, sent := serve(t, r)
		dumb := httptest.NewServer(http.FileServer(http.Dir(r.CommonDir)))
		defer dumb.Close()
		s, err := NewScratch(t.TempDir(), format)
		must(t, err)
		for _, version := range []string{"2", "0"} {
			s.access = []Setting{{"protocol.version", version}}
			for _, url := range []string{url, r.CommonDir, dumb.URL} {
				got, err := s.Ask(t.Context(), Remote{URL: url})
				if diff := cmp.Diff(want, got); err != nil || diff != "" {
					t.Errorf("%s, protocol %s, %s: %v\n%s", format, version, url, err, diff)
				}
			}
			if version == "2" && sent.Load() > 4096 {
				t.Errorf("the server sent %d bytes for four refs", sent.Load())
			}
		}
		left, _ := filepath.Glob(s.Dir + "/packets-*")
		if fetched := sh(t, s.Dir, "find objects refs -type f"); len(left) > 0 || fetched != "" {
			t.Errorf("asking left %v %s", left, fetched)
		}
	}
}

func TestAskARemoteWithNoDefaultBranch(t *testing.T) {
	r, s := newRepo(t, SHA1, "git symbolic-ref HEAD refs/heads/never-pushed; git init -q --bare .git/empty")
	if a, err := s.Ask(t.Context(), Remote{URL: r.CommonDir}); err != nil || a.Branch != "refs/heads/main" || a.Tip == "" {
		t.Errorf("with an unborn HEAD: %+v, %v", a, err)
	}
	if a, err := s.Ask(t.Context(), Remote{URL: r.CommonDir + "/empty"}); err != nil || a.Branch != "" || len(a.Branches) > 0 {
		t.Errorf("with no refs: %+v, %v", a, err)
	}
	if _, err := s.Ask(t.Context(), Remote{URL: r.CommonDir + "/absent"}); !Refused(err) {
		t.Errorf("with no repository: %v", err)
	}
}

func TestATraceThatIsCutShortIsNoAnswer(t *testing.T) {
	line := "packet:        fetch< " + strings.Repeat("a", 40) + ` refs/heads/\303\2447` + "\n"
	if refs := tracedRefs("packet:        fetch< 0000\n" + line + "packet:          git< 0000\n"); refs != nil {
		t.Errorf("got %v", refs)
	}
	if refs := tracedRefs(line + "packet:        fetch< 0000\n"); len(refs) != 1 || refs[0].name != "refs/heads/ä7" {
		t.Errorf("got %v", refs)
	}
}

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/client"
)

// A contract makes requests with plain HTTP, and holds every reply against the document that the sidecar serves.
type contract struct {
	t        *testing.T
	http     *http.Client
	document *openapi3.T
	// succeeded holds the operations that have answered 200.
	succeeded map[*openapi3.Operation]bool
}

func newContract(t *testing.T, socket string) *contract {
	c := &contract{t: t, succeeded: map[*openapi3.Operation]bool{}, http: &http.Client{Timeout: patience, Transport: &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) },
	}}}
	t.Cleanup(c.http.CloseIdleConnections)
	var err error
	c.document, err = openapi3.NewLoader().LoadFromData([]byte(api.OpenAPI()))
	must(t, err)
	return c
}

// call takes a route such as "GET /v1/status", requires the status, and returns the body.
func (c *contract) call(route, body string, status int) string {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequest(method, "http://tuck"+path, strings.NewReader(body))
	must(c.t, err)
	reply, err := c.http.Do(request)
	must(c.t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	must(c.t, err)
	if reply.StatusCode != status {
		c.t.Fatalf("%s: %s, want %d: %s", route, reply.Status, status, text)
	}
	// Where there is no such operation, the reply must be the failure that every one describes.
	operation := c.document.Paths.Value("/v1/status").Get
	if item := c.document.Paths.Value(request.URL.Path); item != nil && item.GetOperation(method) != nil {
		operation = item.GetOperation(method)
	}
	if err := openapi3filter.ValidateResponse(c.t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: &openapi3filter.RequestValidationInput{Request: request, Route: &routers.Route{Spec: c.document, Operation: operation}},
		Status:                 status, Header: reply.Header, Body: io.NopCloser(bytes.NewReader(text)),
	}); err != nil {
		c.t.Fatalf("%s: %v\n%s", route, err, text)
	}
	c.succeeded[operation] = c.succeeded[operation] || status == http.StatusOK
	return string(text)
}

// awaitEvent checks the stream's events up to the first of the given type.
func (c *contract) awaitEvent(want api.EventType) {
	c.t.Helper()
	reply, err := c.http.Get("http://tuck/v1/events")
	must(c.t, err)
	defer reply.Body.Close()
	operation := c.document.Paths.Value("/v1/events").Get
	schema := operation.Responses.Status(reply.StatusCode).Value.Content.Get(reply.Header.Get("Content-Type")).Schema.Value
	for lines := bufio.NewScanner(reply.Body); lines.Scan(); {
		var event map[string]any // as the validator wants it
		must(c.t, json.Unmarshal(lines.Bytes(), &event))
		must(c.t, schema.VisitJSON(event))
		if event["type"] == string(want) {
			c.succeeded[operation] = true
			return
		}
	}
	c.t.Fatalf("the stream ended with no %s", want)
}

func TestRepliesHoldAgainstOpenAPI(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("capture.interval = \"0s\"\ncapture.max_file = \"1MiB\"\nsleep.fallback = \"never\"\n")
	m.sh(`put notes; save`)
	m.destroy()
	m.restore()
	m.start(withNotify)
	c := newContract(t, m.socket)

	if served := c.call("GET /v1/openapi.yaml", "", 200); served != api.OpenAPI() {
		t.Errorf("another document is served")
	}
	requireMentions(t, c.call("GET /v1/prompt", "", 200), `"agent":"fresh"`)
	requireMentions(t, c.call("POST /v1/prompt", "", 200), `"agent":"fresh"`)
	requireMentions(t, c.call("POST /v1/prompt", "", 404), `"code":"no_prompt"`)
	requireMentions(t, c.call("POST /v1/activity", `{"state":"busy","transcript":"/chat"}`, 200), `"activity":"busy"`)
	m.sh(`put bad; put worse`)
	requireMentions(t, c.call("POST /v1/rewind", "", 409), `"code":"agent_busy"`)
	requireMentions(t, c.call("GET /v1/turns", "", 200), `"turn":1`)
	requireMentions(t, c.call("GET /v1/diff?turn=1&path=bad", "", 200), `"changes":[{"path":"bad","kind":"added"}]`)
	requireMentions(t, c.call("POST /v1/rewind", `{"force":true}`, 200), `"changes_total":2`)
	c.call("POST /v1/holds", `{"name":"a/b c&d","seconds":60}`, 200)
	requireMentions(t, c.call("POST /v1/sleep", "", 200), `"decision":"busy"`)
	requireMentions(t, c.call("GET /v1/status", "", 200), `"name":"a/b c`)
	requireMentions(t, c.call("DELETE /v1/holds?name=a%2Fb+c%26d", "", 200), `"holds":[]`)
	c.call("POST /v1/activity", `{"state":"idle"}`, 200)
	m.sh(`put more`)
	requireMentions(t, c.call("GET /v1/snapshots", "", 200), `"complete":true`)
	requireMentions(t, c.call("GET /v1/snapshot", "", 200), `"repositories":[{`)
	requireMentions(t, c.call("GET /v1/snapshot?snapshot=none", "", 404), `"code":"unknown_snapshot"`)
	requireMentions(t, c.call("GET /v1/diff", "", 200), `"path":"more"`)
	requireMentions(t, c.call("GET /v1/patch", "", 200), "+more")
	requireMentions(t, c.call("POST /v1/fill", "", 200), `"missing":[]`)
	requireMentions(t, c.call("POST /v1/save", "", 200), `"complete":true`)
	requireMentions(t, c.call("POST /v1/save", "{}", 200), `"unchanged":true`)

	m.sh(`noise "$(printf 'big\351')" 2000000`)
	requireMentions(t, c.call("POST /v1/save", `{"adopt":false}`, 200), `"complete":false`, `"path":"\"big\\xe9\""`)
	requireMentions(t, c.call("POST /v1/sleep", "", 200), `"decision":"blocked"`)
	requireMentions(t, c.call("GET /v1/status", "", 200), `"state":"blocked"`)
	c.awaitEvent(api.EventBlocked)
	m.sh(`rm big*`)
	requireMentions(t, c.call("POST /v1/sleep", `{"retry":true}`, 200), `"decision":"sleep"`)
	requireMentions(t, c.call("GET /v1/status", "", 200), `"state":"released"`)
	c.awaitEvent(api.EventRelease)
	c.call("GET /v1/metrics", "", 200)
	c.call("GET /metrics", "", 200)

	for path, item := range c.document.Paths.Map() {
		for method, operation := range item.Operations() {
			if !c.succeeded[operation] {
				t.Errorf("no reply of %s %s was checked", method, path)
			}
		}
	}
}

func TestBadRequestsAreRefusedWithTheirCause(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`capture.interval = "0s"`)
	m.start(withNotify)
	c := newContract(t, m.socket)
	for _, bad := range []struct {
		route, body string
		status      int
		code        api.Code
		cause       string
	}{
		{"GET /status", "", 404, api.CodeUnknownRoute, "/status"},
		{"GET /v1/save", "", 405, api.CodeUnknownRoute, "takes POST"},
		{"GET /v1/prompt", "", 404, api.CodeNoPrompt, "restored"},
		{"POST /v1/save", "adopt=true", 400, api.CodeUsage, "invalid character"},
		{"POST /v1/save", `{"adopt":`, 400, api.CodeUsage, "unexpected EOF"},
		{"POST /v1/save", "{}{}", 400, api.CodeUsage, "follows"},
		{"POST /v1/save", "[]", 400, api.CodeUsage, "must be a JSON object"},
		{"POST /v1/save", `{"adopt":"yes"}`, 400, api.CodeUsage, `"adopt" cannot be a JSON string`},
		{"POST /v1/save", `{"session":"other"}`, 409, api.CodeOtherWorkspace, `another session: "test"`},
		{"POST /v1/save", `{"workspace":"` + m.workspace + `2"}`, 409, api.CodeOtherWorkspace, "another workspace"},
		{"POST /v1/save", strings.Repeat(" ", api.MaxRequestBytes+1), 413, api.CodeRequestTooLarge, "65536"},
		{"POST /v1/sleep", `{"accept-partial":true}`, 400, api.CodeUsage, "accept-partial"},
		{"POST /v1/activity", `{"state":"asleep"}`, 400, api.CodeUsage, "busy"},
		{"POST /v1/activity", "", 400, api.CodeUsage, "busy"},
		{"POST /v1/holds", `{"name":"x","seconds":1e300}`, 400, api.CodeUsage, "hold"},
		{"POST /v1/holds", `{"seconds":5}`, 400, api.CodeUsage, "name"},
		{"DELETE /v1/holds", "", 400, api.CodeUsage, "name"},
	} {
		var failure api.Error
		must(t, json.Unmarshal([]byte(c.call(bad.route, bad.body, bad.status)), &failure))
		if failure.Code != bad.code || !strings.Contains(failure.Message, bad.cause) || failure.Hint == "" {
			t.Errorf("%s with %.40q: %s: %s (%s)", bad.route, bad.body, failure.Code, failure.Message, failure.Hint)
		}
	}
	if files := m.storeFiles(); len(files) > 0 {
		t.Errorf("a refused request saved %v", files)
	}
}

func runtimeManual(t *testing.T, language string) (manual, example string) {
	text, err := os.ReadFile("../docs/runtime.md")
	must(t, err)
	_, example, _ = strings.Cut(string(text), "```"+language+"\n")
	example, _, _ = strings.Cut(example, "```")
	return string(text), example
}

func TestMetricsFollowTheWorkAndAreInTheManual(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`capture.interval = "0s"`)
	m.start(withNotify)
	c := newContract(t, m.socket)
	scrape := func() string { return c.call("GET /v1/metrics", "", 200) }

	m.sh(`noise unsaved 5000`)
	eventually(t, "the unsaved file to show", func() bool { return !strings.Contains(scrape(), "\ntuck_unsaved_age_seconds 0\n") })
	saved := m.save()
	metrics := scrape()
	requireMentions(t, metrics, "\ntuck_unsaved_age_seconds 0\n", "\ntuck_dirty_paths 0\n", "\ntuck_capture_duration_seconds_count 1\n",
		"\ntuck_capture_bytes_total "+strconv.FormatInt(saved.UploadedBytes, 10)+"\n", "\ntuck_saves_total{result=\"complete\"} 1\n",
		"\ntuck_state{state=\"active\"} 1\n", "\ntuck_sweeps_total 1\n", "\ntuck_outbox_depth 0\n")
	manual, _ := runtimeManual(t, "sh")
	for _, family := range regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(manual, "`"+family[1]) {
			t.Errorf("docs/runtime.md lacks %s", family[1])
		}
	}
}

func TestTheManualsCurlCommandsWork(t *testing.T) {
	t.Parallel()
	needPrograms(t, "curl")
	m := newMachine(t)
	m.start(withNotify)
	_, example := runtimeManual(t, "sh")
	requireMentions(t, m.sh(example), "nothing was restored", `"activity":"busy"`, `"name":"deploy"`, `"complete":true`)
	if status := m.status(); status.Activity != api.ActivityIdle || len(status.Holds) > 0 || status.Transcript == "" {
		t.Errorf("afterwards: %+v", status)
	}
}

func TestASocketsPathMayBeLong(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.socket = m.path(strings.Repeat("directory", 20), strings.Repeat("socket", 30))
	m.setenv("TUCK_SOCKET", m.socket)
	sidecar := m.start(withNotify)
	if status, err := client.New(m.socket).Status(t.Context()); err != nil || status.PID != sidecar.pid() {
		t.Fatalf("%+v, %v", status, err)
	}
	if mode := m.sh(`stat -c %a "$TUCK_SOCKET"`); mode != "600" {
		t.Errorf("the socket's mode is %s", mode)
	}
	if exit := sidecar.stop(); exit != 0 || pathExists(m.socket) {
		t.Errorf("exit %d, or the socket is left", exit)
	}
}

func TestTheSocketComesBackWithTheStateDirectory(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.setenv("TUCK_SOCKET", m.state+"/tuck.sock")
	sidecar := m.start(withNotify)
	m.save()
	m.remove(m.state)
	if !sidecar.ready() {
		t.Fatalf("the sidecar ended")
	}
	m.sh(`put notes`)
	if saved := m.save(); saved.Side || saved.Unchanged {
		t.Errorf("afterwards: %+v", saved)
	}
}

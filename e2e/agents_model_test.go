package e2e

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
)

// The mock model has an agent run modelsCommand once in each conversation, and otherwise says modelsAnswer.
const (
	modelsCommand = `echo edited >>README; echo result-$((6*7))`
	commandsMark  = "result-42"
	modelsAnswer  = "All-done-here"
)

// A mockModel speaks just enough of four model APIs, on loopback.
type mockModel struct {
	url string

	mu sync.Mutex
	// asked has the requests that offered a shell, which are those of the main conversation.
	asked []string
	// planned, if not empty, is a command to call next. After its result, the model deals with the request as then does.
	planned string
	then    http.HandlerFunc
}

// A dialect is one API: the agent's name for its shell there, and the events that call it or that answer in words.
type dialect struct {
	route, shell string
	call, answer []string
}

func dialects(command string) []dialect {
	arguments := func(field string) string {
		return strconv.Quote(fmt.Sprintf(`{%q:%q,"description":"edit"}`, field, command))
	}
	messages := func(block, delta, stop string) []string {
		return []string{
			`{"type":"message_start","message":{"id":"msg_SERIAL","type":"message","role":"assistant","model":"mock","content":[],"usage":{"input_tokens":1,"output_tokens":1}}}`,
			`{"type":"content_block_start","index":0,"content_block":` + block + `}`,
			`{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
			`{"type":"content_block_stop","index":0}`,
			`{"type":"message_delta","delta":{"stop_reason":"` + stop + `"},"usage":{"output_tokens":1}}`,
			`{"type":"message_stop"}`,
		}
	}
	responses := func(item string) []string {
		return []string{
			`{"type":"response.created","response":{"id":"resp_SERIAL"}}`,
			`{"type":"response.output_item.done","item":` + item + `}`,
			`{"type":"response.completed","response":{"id":"resp_SERIAL"}}`,
		}
	}
	generated := func(part string) []string {
		return []string{`{"candidates":[{"content":{"role":"model","parts":[` + part + `]},"finishReason":"STOP"}],"usageMetadata":{"totalTokenCount":2}}`}
	}
	chat := func(delta, finish string) []string {
		return []string{`{"id":"chat_SERIAL","choices":[{"index":0,"delta":` + delta + `,"finish_reason":"` + finish + `"}]}`, "[DONE]"}
	}
	return []dialect{
		{
			route: "/messages", shell: "Bash",
			call:   messages(`{"type":"tool_use","id":"toolu_SERIAL","name":"Bash","input":{}}`, `{"type":"input_json_delta","partial_json":`+arguments("command")+`}`, "tool_use"),
			answer: messages(`{"type":"text","text":""}`, `{"type":"text_delta","text":"`+modelsAnswer+`"}`, "end_turn"),
		},
		{
			route: "/responses", shell: "exec_command",
			call:   responses(`{"type":"function_call","call_id":"call_SERIAL","name":"exec_command","arguments":` + arguments("cmd") + `}`),
			answer: responses(`{"type":"message","role":"assistant","id":"msg_SERIAL","content":[{"type":"output_text","text":"` + modelsAnswer + `"}]}`),
		},
		{
			route: ":streamGenerateContent", shell: "run_shell_command",
			call:   generated(`{"functionCall":{"name":"run_shell_command","args":{"command":` + strconv.Quote(command) + `}}}`),
			answer: generated(`{"text":"` + modelsAnswer + `"}`),
		},
		{
			route: "/chat/completions", shell: "bash",
			call:   chat(`{"role":"assistant","tool_calls":[{"index":0,"id":"call_SERIAL","type":"function","function":{"name":"bash","arguments":`+arguments("command")+`}}]}`, "tool_calls"),
			answer: chat(`{"role":"assistant","content":"`+modelsAnswer+`"}`, "stop"),
		},
	}
}

func startMockModel(t tester) *mockModel {
	model := &mockModel{}
	server := httptest.NewServer(model)
	t.Cleanup(server.Close)
	model.url = server.URL
	return model
}

func (mm *mockModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	data, _ := io.ReadAll(r.Body)
	body := string(data)
	mm.mu.Lock()
	unlock := sync.OnceFunc(mm.mu.Unlock)
	defer unlock()
	for _, d := range dialects(cmp.Or(mm.planned, modelsCommand)) {
		if !strings.HasSuffix(r.URL.Path, d.route) {
			continue
		}
		events := d.answer
		if strings.Contains(body, `"name":"`+d.shell+`"`) {
			if mm.asked = append(mm.asked, body); mm.planned != "" || !strings.Contains(body, commandsMark) {
				events, mm.planned = d.call, ""
			} else if then := mm.then; then != nil {
				unlock()
				then(w, r)
				return
			}
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range events {
			if rest, typed := strings.CutPrefix(event, `{"type":"`); typed {
				kind, _, _ := strings.Cut(rest, `"`)
				fmt.Fprintf(w, "event: %s\n", kind)
			}
			fmt.Fprintf(w, "data: %s\n\n", strings.ReplaceAll(event, "SERIAL", strconv.Itoa(len(mm.asked))))
		}
		return
	}
	http.NotFound(w, r)
}

// plan has the model call a command next. Then, unless it is nil, takes the place of the answer.
func (mm *mockModel) plan(command string, then http.HandlerFunc) {
	mm.mu.Lock()
	defer mm.mu.Unlock()
	mm.planned, mm.then = command+"; echo result-$((6*7))", then
}

// lastAsked returns the latest request of the main conversation, which holds all of it.
func (mm *mockModel) lastAsked() string {
	mm.mu.Lock()
	defer mm.mu.Unlock()
	if len(mm.asked) == 0 {
		return ""
	}
	return mm.asked[len(mm.asked)-1]
}

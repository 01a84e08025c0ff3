package agent

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/tuck/tuck/sidecar/api"
)

// patience bounds each of a hook's steps. A report still takes effect if its reply is not awaited.
const patience = 4 * time.Second

// Sidecar is what a hook needs of tuck.
type Sidecar interface {
	Status(ctx context.Context) (api.Status, error)
	Report(ctx context.Context, r api.ActivityReport) error
	TakePrompt(ctx context.Context) (api.Briefing, error)
}

// input is the part of a hook's standard input that tuck reads.
type input struct {
	Event      string `json:"hook_event_name"`
	Session    string `json:"session_id"`
	Transcript string `json:"transcript_path"`
	Dir        string `json:"cwd"`
	Prompt     string `json:"prompt"`
	// Subagent is set for a call that the main conversation does not see.
	Subagent        string            `json:"agent_id"`
	BackgroundTasks []json.RawMessage `json:"background_tasks"`
	Scheduled       []json.RawMessage `json:"session_crons"`
}

type output struct {
	Specific specificOutput `json:"hookSpecificOutput"`
}

type specificOutput struct {
	Event   string `json:"hookEventName"`
	Context string `json:"additionalContext"`
}

// Answer handles one call of a hook. An error is for a log only: the agent must go on.
func (a Agent) Answer(ctx context.Context, tuck Sidecar, stdin io.Reader, stdout io.Writer) error {
	in, err := read(stdin)
	if err != nil {
		return fmt.Errorf("read the hook's input: %w", err)
	}
	i := slices.IndexFunc(a.events, func(e event) bool { return e.name == in.Event })
	if i < 0 {
		return fmt.Errorf("%s has no event %.40q that tuck knows", a.Name, in.Event)
	}
	now := a.events[i].moment
	// A prompt is taken only from a sidecar that has just answered, or from none. One that is slow could mark it as
	// given after this hook has stopped waiting.
	if err := a.tell(ctx, tuck, in, now); err != nil && api.CodeOf(err) != api.CodeNoSidecar {
		return err
	}
	if in.Subagent != "" || now != sessionStarts && now != turnStarts && now != workingAloud {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	briefing, err := tuck.TakePrompt(ctx)
	if code := api.CodeOf(err); code == api.CodeNoPrompt || code == api.CodeNoSidecar {
		return nil
	} else if err != nil {
		return err
	}
	return json.NewEncoder(stdout).Encode(output{specificOutput{Event: in.Event, Context: briefing.Prompt}})
}

// read does not wait for the end of the input, nor for ever.
func read(stdin io.Reader) (input, error) {
	var in input
	done := make(chan error, 1)
	go func() { done <- json.NewDecoder(stdin).Decode(&in) }()
	select {
	case err := <-done:
		return in, err
	case <-time.After(patience):
		return input{}, fmt.Errorf("no JSON object came within %s", patience)
	}
}

func (a Agent) tell(ctx context.Context, tuck Sidecar, in input, now meaning) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if now == sessionStarts { // it also comes in the middle of a turn, after the context is compacted
		_, err := tuck.Status(ctx)
		return err
	}
	report := api.ActivityReport{State: api.ActivityBusy, Agent: a.id(in.Session), NewTurn: now == turnStarts && in.Subagent == ""}
	report.Prompt, report.Directory = api.FirstLine(in.Prompt), api.Path(in.Dir)
	if now == stopped || now == turnEnds && len(in.BackgroundTasks)+len(in.Scheduled) == 0 {
		report.State = api.ActivityIdle
	}
	const longestTranscript = 1 << 10
	if in.Subagent == "" && len(in.Transcript) <= longestTranscript {
		report.Transcript = in.Transcript
	}
	return tuck.Report(ctx, report)
}

// id names one conversation of the agent, in a way that the sidecar accepts.
func (a Agent) id(session string) string {
	const longest = 100
	if len(session) > longest || strings.ContainsFunc(session, unicode.IsControl) {
		session = fmt.Sprintf("%.8x", sha256.Sum256([]byte(session)))
	}
	return a.Name + ":" + session
}

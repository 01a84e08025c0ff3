package agent

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/overlay/procfs"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

const (
	// brief bounds a hook that cannot start a turn. A report still takes effect if its reply is not awaited.
	brief = 4 * time.Second
	// quiet ends the turn of an agent that can stop without a word, unless it is running a tool. Its next tool takes the turn up again.
	quiet = 20 * time.Second
	// A conversation that makes no turn holds the VM awake: for helperHold after each sign of life, or for scheduledHold if it
	// waits for a scheduled prompt.
	helperHold, scheduledHold = 10 * time.Minute, 2 * time.Hour
	// probeEvent is the event with which Wiring tries a hook.
	probeEvent = "TuckProbe"
)

// Sidecar is what a hook needs of tuck.
type Sidecar interface {
	Status(ctx context.Context) (api.Status, error)
	Activity(ctx context.Context, r api.ActivityReport) (api.Reported, error)
	Hold(ctx context.Context, name string, length time.Duration) (api.Hold, error)
	Drop(ctx context.Context, name string) error
	TakePrompt(ctx context.Context) (api.Briefing, error)
	// Start starts a sidecar, or with dryRun only fails if it may not.
	Start(ctx context.Context, dryRun bool) error
}

// A Finder returns the way to the sidecar that serves a directory, which may be empty.
type Finder func(ctx context.Context, dir string) (Sidecar, error)

// input is the part of a hook's standard input that tuck reads.
type input struct {
	Event      string `json:"hook_event_name"`
	Session    string `json:"session_id"`
	Transcript string `json:"transcript_path"`
	Dir        string `json:"cwd"`
	Prompt     string `json:"prompt"`
	// Subagent is set for a call that the main conversation does not see.
	Subagent        string            `json:"agent_id"`
	BackgroundTasks []task            `json:"background_tasks"`
	Scheduled       []json.RawMessage `json:"session_crons"`
}

type task struct {
	Type string `json:"type"`
}

type output struct {
	// Message is shown to the user.
	Message  string         `json:"systemMessage,omitempty"`
	Specific specificOutput `json:"hookSpecificOutput,omitzero"`
}

type specificOutput struct {
	Event   string `json:"hookEventName"`
	Context string `json:"additionalContext"`
}

// call is one call of a hook.
type call struct {
	Agent
	input
	moment meaning
	tuck   Sidecar
	// unprotected, if not empty, says why the turn cannot be taken back.
	unprotected string
}

// Answer handles one call of a hook. An error is for a log only: the agent must go on.
func (a Agent) Answer(ctx context.Context, find Finder, stdin io.Reader, stdout io.Writer) error {
	in, err := read(stdin)
	if err != nil {
		return fmt.Errorf("read the hook's input: %w", err)
	}
	if in.Event == probeEvent {
		return json.NewEncoder(stdout).Encode(output{Message: probe(ctx, find, in.Dir)})
	}
	i := slices.IndexFunc(a.events, func(e event) bool { return e.name == in.Event })
	if i < 0 {
		return fmt.Errorf("%s has no event %.40q that tuck knows", a.Name, in.Event)
	}
	c := call{Agent: a, input: in, moment: a.events[i].moment}
	// Claude Code hands the model the news of a background task as if the user had typed it.
	if c.moment == turnStarts && (in.Subagent != "" || strings.HasPrefix(strings.TrimSpace(in.Prompt), "<task-notification>")) {
		c.moment, c.Prompt = toolEnds, ""
	}
	var out output
	if out.Specific.Context, err = c.answer(ctx, find); out.Specific.Context != "" {
		out.Specific.Event = in.Event
	}
	if errors.Is(err, context.DeadlineExceeded) {
		c.unprotected = "the sidecar did not answer in time"
	} else if err != nil {
		c.unprotected = err.Error()
	}
	if c.moment == turnStarts && c.unprotected != "" && firstTime(c.id(), in.Dir, c.unprotected) {
		out.Message = "tuck cannot take this turn back: " + strings.Join(strings.FieldsFunc(c.unprotected, unicode.IsControl), " ")
	}
	if out == (output{}) {
		return err
	}
	return errors.Join(err, json.NewEncoder(stdout).Encode(out))
}

// answer tells the sidecar, and returns what the model is to be told.
func (c *call) answer(ctx context.Context, find Finder) (prompt string, err error) {
	wait, ends := c.patience, c.moment == turnEnds || c.moment == stopped
	if c.moment == sessionStarts || c.moment == stopped {
		wait = brief
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if c.tuck, err = find(waiting, c.Dir); err != nil {
		return "", err
	}
	asking := waiting
	if c.moment != turnStarts { // a sidecar that hangs must not hold up every tool
		asking, cancel = context.WithTimeout(waiting, brief)
		defer cancel()
	}
	status, err := c.tuck.Status(asking)
	if api.CodeOf(err) == api.CodeNoSidecar && !ends {
		if err := c.tuck.Start(asking, false); err != nil {
			c.unprotected = err.Error()
			return c.takePrompt(ctx)
		}
		if c.moment == sessionStarts { // the user need not wait for its first scan
			return "", nil
		}
		status, err = c.tuck.Status(waiting)
	}
	switch {
	case api.CodeOf(err) == api.CodeNoSidecar:
		return "", nil
	case err != nil && asking.Err() != nil && c.moment != sessionStarts:
		// The sidecar finds the report when it gets to it, and knows by the deadline that the agent has gone on.
		report := c.report(time.Now())
		late, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		_, _ = c.tuck.Activity(late, report)
		return "", context.DeadlineExceeded
	case err != nil:
		return "", err
	}
	held := slices.ContainsFunc(status.Holds, func(h api.Hold) bool { return h.Name == c.id() })
	outside := !slices.Contains(status.Agents, c.id()) && !WorksOn(c.Dir, string(status.Workspace))
	switch {
	case c.moment == sessionStarts: // it also comes in the middle of a turn, after the context is compacted
	case outside && !ends:
		c.unprotected = fmt.Sprintf("the sidecar serves %q, and the agent works elsewhere", status.Workspace)
		_, err = c.tuck.Hold(waiting, c.id(), helperHold)
	case c.moment == turnEnds && len(c.Scheduled) > 0:
		_, err = c.tuck.Hold(waiting, c.id(), scheduledHold)
	case held:
		err = c.tuck.Drop(waiting, c.id())
	}
	if outside || err != nil {
		return "", err
	}
	if c.moment != sessionStarts {
		deadline, _ := waiting.Deadline()
		reply, err := c.tuck.Activity(waiting, c.report(deadline))
		if c.unprotected = reply.Unprotected; err != nil {
			return "", errors.Join(err, waiting.Err())
		}
	}
	return c.takePrompt(ctx)
}

// takePrompt must follow an answer from the sidecar, or find none. One that is slow could mark the prompt as given after this
// hook has stopped waiting.
func (c *call) takePrompt(ctx context.Context) (string, error) {
	if c.Subagent != "" || c.moment == toolStarts || c.moment == turnEnds || c.moment == stopped {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, brief)
	defer cancel()
	briefing, err := c.tuck.TakePrompt(ctx)
	if code := api.CodeOf(err); code == api.CodeNoPrompt || code == api.CodeNoSidecar {
		return "", nil
	}
	return briefing.Prompt, err
}

func (c *call) report(deadline time.Time) api.ActivityReport {
	r := api.ActivityReport{
		State: api.ActivityBusy, Agent: c.id(), NewTurn: c.moment == turnStarts, Continues: c.moment != turnStarts,
		Prompt: api.FirstLine(c.Prompt), Directory: api.Path(c.Dir), Deadline: deadline,
	}
	const longestTranscript = 1 << 10
	if c.Subagent == "" && len(c.Transcript) <= longestTranscript {
		r.Transcript = c.Transcript
	}
	// A shell in the background is judged as any other process is.
	if c.moment == stopped || c.moment == turnEnds && !slices.ContainsFunc(c.BackgroundTasks, func(t task) bool { return t.Type != "shell" }) {
		r.State = api.ActivityIdle
		return r
	}
	process := c.process()
	r.EndsWith = &api.EndSigns{PID: process.PID, Started: process.Started, Texts: c.endMarks}
	if len(c.endMarks) > 0 && (c.moment == turnStarts || c.moment == toolEnds) {
		r.EndsWith.QuietSeconds = quiet.Seconds()
	}
	return r
}

// process returns the nearest ancestor that is the agent.
func (a Agent) process() procfs.Process {
	for p, alive := procfs.Stat(os.Getppid()); alive; p, alive = procfs.Stat(p.Parent) {
		if a.is(p) {
			return p
		}
	}
	return procfs.Process{}
}

// is reports whether a process bears the agent's name, as a program or as the script that Node runs.
func (a Agent) is(p procfs.Process) bool {
	args := slices.DeleteFunc(procfs.Arguments(p.PID), func(arg string) bool { return strings.HasPrefix(arg, "-") })
	names := []string{p.Name}
	for i, arg := range args {
		if i == 0 || i == 1 && filepath.Base(args[0]) == "node" {
			names = append(names, filepath.Base(arg))
		}
	}
	return slices.ContainsFunc(names, func(name string) bool { return strings.TrimSuffix(name, filepath.Ext(name)) == a.Name })
}

// IsOne reports whether a process is any of the agents.
func IsOne(p procfs.Process) bool {
	return slices.ContainsFunc(agents, func(a Agent) bool { return a.is(p) })
}

// WorksOn reports whether an agent in a directory works on a workspace: in it, in a worktree of it, or in a directory above
// it. So it does if either is not to be found, as when the two see different mounts.
func WorksOn(dir, workspace string) bool {
	real, err := filepath.EvalSymlinks(dir)
	if dir == "" || err != nil || !paths.Exists(workspace) || paths.Within(real, workspace) || paths.Within(workspace, real) {
		return true
	}
	for ; real != filepath.Dir(real); real = filepath.Dir(real) {
		if gitDir, found := gitops.GitDirOf(real); found {
			return paths.Within(gitDir, workspace)
		}
	}
	return false
}

// firstTime reports whether it has not been called with the same words before, as far as the temporary directory remembers.
func firstTime(words ...string) bool {
	name := fmt.Sprintf("tuck-told-%.8x", sha256.Sum256(fmt.Append(nil, os.Geteuid(), words)))
	return !errors.Is(os.Symlink("told", filepath.Join(os.TempDir(), name)), os.ErrExist)
}

// read does not wait for the end of the input, nor for ever.
func read(stdin io.Reader) (input, error) {
	var in input
	done := make(chan error, 1)
	go func() { done <- json.NewDecoder(stdin).Decode(&in) }()
	select {
	case err := <-done:
		return in, err
	case <-time.After(brief):
		return input{}, fmt.Errorf("no JSON object came within %s", brief)
	}
}

// id names the conversation, in a way that the sidecar accepts.
func (c *call) id() string {
	const longest = 100
	session := c.Session
	if len(session) > longest || strings.ContainsFunc(session, unicode.IsControl) {
		session = fmt.Sprintf("%.8x", sha256.Sum256([]byte(session)))
	}
	return c.Name + ":" + session
}

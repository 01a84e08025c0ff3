package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"sync"

	"github.com/tuck/tuck/sidecar/api"
)

// probeOK is a hook's answer to a probe if a turn in that directory would be protected.
const probeOK = "ok"

// probe is the hook's side. It starts no sidecar, and reports nothing.
func probe(ctx context.Context, find Finder, dir string) string {
	ctx, cancel := context.WithTimeout(ctx, brief)
	defer cancel()
	tuck, err := find(ctx, dir)
	if err != nil {
		return err.Error()
	}
	status, err := tuck.Status(ctx)
	if api.CodeOf(err) == api.CodeNoSidecar {
		err = tuck.Start(ctx, true)
	} else if err == nil && !WorksOn(dir, string(status.Workspace)) {
		return fmt.Sprintf("it reaches the sidecar of %q", status.Workspace)
	}
	if err != nil {
		return err.Error()
	}
	return probeOK
}

var pluginCommand = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^const \[program, \.\.\.args\] = (.*)$`) })

// try runs the hook in an agent's settings as the agent would, and returns what is wrong, or "".
func (a Agent) try(ctx context.Context, settings []byte, dir string) (problem, remedy string) {
	var argv []string
	if match := pluginCommand().FindSubmatch(settings); a.plugin && match != nil {
		_ = json.Unmarshal(match[1], &argv) // an edited plugin does not run
	} else if s, err := parseSettings(settings); err == nil && !a.plugin {
		argv = []string{"/bin/sh", "-c", text(a.ownCommands(s, a.events[0].name)[0])}
	}
	var answer output
	var said bytes.Buffer
	if len(argv) > 0 {
		ctx, cancel := context.WithTimeout(ctx, 2*brief)
		defer cancel()
		in, _ := json.Marshal(input{Event: probeEvent, Dir: dir})
		hook := exec.CommandContext(ctx, argv[0], argv[1:]...)
		hook.Stdin, hook.Stderr, hook.WaitDelay = bytes.NewReader(in), &said, brief
		out, err := hook.Output()
		if json.Unmarshal(out, &answer) != nil && err != nil {
			said.WriteString(err.Error())
		}
	}
	switch answer.Message {
	case probeOK:
		return "", ""
	case "":
		return fmt.Sprintf("%s's hook does not run: %.200q", a.Name, strings.TrimSpace(said.String())), "run `tuck agent install " + a.Name + "` again"
	}
	return fmt.Sprintf("%s's turns here are not protected: %s", a.Name, answer.Message), "see docs/agents.md for how a hook finds its sidecar"
}

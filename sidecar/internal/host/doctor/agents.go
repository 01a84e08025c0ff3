package doctor

import (
	"context"
	"os"
	"strings"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/host/config"
)

const codingAgents topic = "agents"

// checkAgents only warns, since a runtime may report for its agent.
func checkAgents(ctx context.Context, cfg *config.Config) api.Check {
	var names, problems, remedies []string
	for _, wiring := range agent.Survey(ctx, agent.Machine{Home: cfg.AgentHome(), Workspace: cfg.Workspace, Getenv: os.Getenv}) {
		names = append(names, wiring.Agent)
		if wiring.Problem != "" {
			problems, remedies = append(problems, wiring.Problem), append(remedies, wiring.Remedy)
		}
	}
	switch {
	case len(names) == 0:
		return codingAgents.skipped("none of " + strings.Join(agent.Names(), ", ") + " is installed")
	case len(problems) > 0:
		return codingAgents.warning(strings.Join(problems, "; "), strings.Join(remedies, "; "))
	}
	return codingAgents.ok("wired to tuck: %s", strings.Join(names, ", "))
}

package api

import (
	"fmt"
	"strings"
	"time"
)

// The codes of turns and rewinds.
const (
	CodeUnknownTurn Code = "unknown_turn"
	// CodeAgentBusy refuses a rewind under an agent that is working.
	CodeAgentBusy Code = "agent_busy"
	// CodeConflict refuses a rewind because someone else has since changed what the turn did.
	CodeConflict Code = "conflict"
	// CodeTurnUnclear refuses a rewind because the turn's work cannot be told from someone else's.
	CodeTurnUnclear Code = "turn_unclear"
	// CodeRewindUnfinished keeps the VM awake after a rewind that was cut off.
	CodeRewindUnfinished Code = "rewind_unfinished"
)

// RewindRequest asks for turns to be taken back. By default that is the newest one that changed something and has not been
// taken back.
type RewindRequest struct {
	// Turn takes back that turn and those after it, or with Only that turn alone. Snapshot instead puts everything back to the
	// snapshot whose id starts so.
	Turn     int    `json:"turn,omitempty"`
	Only     bool   `json:"only,omitempty"`
	Snapshot string `json:"snapshot,omitempty"`
	// Paths, if any, are the only files and directories that go back. Each is absolute, or relative to the workspace.
	Paths []Path `json:"paths,omitempty"`
	// DryRun reports what would be done, and changes nothing in the workspace.
	DryRun bool `json:"dry_run,omitempty"`
	// Force rewinds although an agent is busy, or although a turn's work cannot be told from someone else's.
	Force bool `json:"force,omitempty"`
	// These are as in a SaveRequest.
	Workspace Path   `json:"workspace,omitempty"`
	Home      Path   `json:"home,omitempty"`
	Store     Path   `json:"store,omitempty"`
	Session   string `json:"session,omitempty"`
}

// Rewound is the result of a rewind.
type Rewound struct {
	// Turns are those that were taken back, oldest first. Turn is the number of the oldest, and Snapshot its start, or else
	// the snapshot that was asked for.
	Turns    []Turn `json:"turns,omitempty"`
	Turn     int    `json:"turn,omitempty"`
	Snapshot string `json:"snapshot"`
	// Undo is the snapshot of the state before the rewind. A rewind to it takes this one back.
	Undo   string `json:"undo"`
	DryRun bool   `json:"dry_run,omitempty"`
	// Changes names the first of the ChangesTotal files that the rewind added, modified or deleted. Merged names those of them
	// in which later edits were kept.
	Changes      []Change `json:"changes"`
	ChangesTotal int      `json:"changes_total"`
	Merged       []Path   `json:"merged,omitempty"`
	// Git means that refs, an index or other Git state changed. Refs says what became of each branch, tag, stash and HEAD.
	Git  bool        `json:"git"`
	Refs []RefChange `json:"refs,omitempty"`
	// Kept names the first of the KeptTotal paths that could not be taken back, and KeptBecause gives the reason for each.
	Kept        []Path    `json:"kept"`
	KeptTotal   int       `json:"kept_total"`
	KeptBecause []Missing `json:"kept_because,omitempty"`
	// Prompt is what the agent will be told. It is empty if nothing changed.
	Prompt   string   `json:"prompt"`
	Warnings []string `json:"warnings,omitempty"`
}

// RefChange is what a rewind did with a branch, a tag, the stash or HEAD.
type RefChange struct {
	// Repository is its worktree's path, or "." for the workspace's own.
	Repository Path `json:"repository"`
	// Ref is the full name, such as refs/heads/main, refs/stash or HEAD.
	Ref Path `json:"ref"`
	// Kind is "removed", "restored", "moved", or "stayed" for a ref that someone has moved or checked out since. For HEAD it
	// is "switched", and To is the branch or the commit that is now checked out; or "restored" if the whole Git directory is.
	Kind string `json:"kind"`
	To   Path   `json:"to,omitempty"`
	// Commits are the newest of the CommitsTotal that left with it.
	Commits      []Commit `json:"commits,omitempty"`
	CommitsTotal int      `json:"commits_total,omitempty"`
}

// Commit names a Git commit.
type Commit struct {
	ID      string `json:"commit"`
	Subject string `json:"subject"`
}

// Turn is one agent's work, from a busy report to the idle one.
type Turn struct {
	Number int    `json:"turn"`
	Agent  string `json:"agent,omitempty"`
	// Prompt is the first line of what the user asked.
	Prompt string `json:"prompt,omitempty"`
	// Start and End are snapshots. End and Ended are empty while the turn lasts, or if its end was never reported.
	Start   string    `json:"start"`
	End     string    `json:"end,omitempty"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
	// Work is nil until the turn has ended, or if its snapshots cannot be read.
	Work      *Work `json:"work,omitempty"`
	TakenBack bool  `json:"taken_back"`
	// Continues is the turn that this one goes on with, after others had changed files. A rewind takes both back.
	Continues int `json:"continues,omitempty"`
	// Late means that the agent was at work before the start was captured, so that the turn cannot be taken back whole.
	Late bool `json:"late,omitempty"`
}

// Work sums up what differs between two snapshots.
type Work struct {
	Files        int `json:"files"`
	LinesAdded   int `json:"lines_added"`
	LinesRemoved int `json:"lines_removed"`
	// Commits are the newest of the CommitsTotal that only the later snapshot has.
	Commits      []Commit `json:"commits,omitempty"`
	CommitsTotal int      `json:"commits_total"`
	// Switches are the worktrees whose branch differs.
	Switches []Switch `json:"switches,omitempty"`
}

// Switch is a change of a worktree's branch. A detached HEAD has the empty name.
type Switch struct {
	Repository Path `json:"repository"`
	From       Path `json:"from"`
	To         Path `json:"to"`
}

// FirstLine returns as much of a user's prompt as a turn keeps: its first line with any text, cut to 200 characters.
func FirstLine(prompt string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(prompt), "\n")
	return fmt.Sprintf("%.200s", strings.ToValidUTF8(strings.TrimSpace(line), "?"))
}

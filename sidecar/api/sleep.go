package api

import "time"

// The codes for what keeps a VM from sleeping, besides the failures of a save.
const (
	CodePartial           Code = "partial"
	CodeDeadline          Code = "deadline"
	CodeInterrupted       Code = "interrupted"
	CodeNoticeUndelivered Code = "notice_undelivered"
	// CodeStoreLocal means that the store would be lost with the VM.
	CodeStoreLocal   Code = "store_local"
	CodeHookFailed   Code = "hook_failed"
	CodeHookRejected Code = "hook_rejected"
	// CodeNoPrompt means that nothing was restored or rewound on this VM, or that its prompt has been taken.
	CodeNoPrompt Code = "no_prompt"
)

// Activity is what the agent's runtime is doing.
type Activity string

// The activities.
const (
	ActivityBusy Activity = "busy"
	ActivityIdle Activity = "idle"
)

// ActivityReport is the runtime's word on the agent.
type ActivityReport struct {
	State Activity `json:"state"`
	// Agent tells apart the agents that share the workspace: any one line of at most 128 bytes. It may be empty.
	Agent string `json:"agent,omitempty"`
	// NewTurn makes a busy report start a turn even if the agent's last one has not ended, as after an interruption.
	NewTurn bool `json:"new_turn,omitempty"`
	// Transcript, if not empty, registers where the chat transcript is: a path or a URL, of at most 1 KiB.
	Transcript string `json:"transcript,omitempty"`
	// Directory, if not empty, is where the agent works. The transcript of one that works on another project is ignored.
	Directory Path `json:"directory,omitempty"`
	// Prompt, with a busy report that starts a turn, is what the user asked. Its first line is kept.
	Prompt string `json:"prompt,omitempty"`
	// Continues, with a busy report, says that the user has asked nothing new: if the agent's last turn has ended, it goes on.
	Continues bool `json:"continues,omitempty"`
	// Deadline, if set, is when the agent will go on without a reply. Otherwise the reply comes within 20 seconds.
	Deadline time.Time `json:"deadline,omitzero"`
	// EndsWith, with a busy report, has the signs by which the turn ends if no report ends it.
	EndsWith *EndSigns `json:"ends_with,omitempty"`
}

// EndSigns are signs that a turn has ended. Each holds until the agent's next report.
type EndSigns struct {
	// PID is the agent's process, whose end ends the turn. It counts only if Started is its start time in /proc/PID/stat.
	PID     int   `json:"pid,omitempty"`
	Started int64 `json:"started,omitempty"`
	// Texts end the turn if one is added to the transcript, and QuietSeconds if the transcript stays as it is for so long.
	Texts        []string `json:"texts,omitempty"`
	QuietSeconds float64  `json:"quiet_seconds,omitempty"`
}

// Reported is the reply to an ActivityReport.
type Reported struct {
	SleepStatus
	// Unprotected, if not empty, says why the turn that the report started cannot be taken back.
	Unprotected string `json:"unprotected,omitempty"`
}

// HoldRequest takes or renews a hold.
type HoldRequest struct {
	// Name has at most 128 bytes.
	Name string `json:"name"`
	// Seconds is how long the hold lasts unless it is renewed: more than 0, and at most a day.
	Seconds float64 `json:"seconds"`
}

// Hold keeps the VM awake until it is dropped or expires.
type Hold struct {
	Name    string    `json:"name"`
	Expires time.Time `json:"expires"`
}

// SleepRequest asks for a decision now.
type SleepRequest struct {
	// Retry starts a new budget of tries.
	Retry bool `json:"retry,omitempty"`
	// AcceptPartial permits a release on a snapshot that leaves files out.
	AcceptPartial bool `json:"accept_partial,omitempty"`
}

// Decision is how the sleep policy ended.
type Decision string

// The decisions. Only the first two let the VM stop.
const (
	DecisionSleep    Decision = "sleep"
	DecisionFallback Decision = "fallback"
	DecisionBlocked  Decision = "blocked"
	DecisionBusy     Decision = "busy"
)

// Decided is the reply to a SleepRequest.
type Decided struct {
	Decision Decision `json:"decision"`
	// Snapshot is empty unless the VM is released.
	Snapshot string `json:"snapshot"`
	// Notice is the text for the chat, if there is any.
	Notice   string `json:"notice"`
	Attempts int    `json:"attempts"`
	// Cause is why the decision is a fallback or a block.
	Cause *Error `json:"cause,omitempty"`
	// Awake says what made the decision busy.
	Awake []string `json:"awake,omitempty"`
	// Release is the event to hand to the restore.
	Release *Event `json:"release,omitempty"`
	// Warnings say what the hook has not accepted, and which caches were not kept.
	Warnings []string `json:"warnings,omitempty"`
}

// SleepState is how far the VM is on its way to sleep.
type SleepState string

// The states.
const (
	StateActive      SleepState = "active"
	StateSaving      SleepState = "saving"
	StateFallingBack SleepState = "falling_back"
	StateAnnouncing  SleepState = "announcing"
	StateReleasing   SleepState = "releasing"
	StateReleased    SleepState = "released"
	StateBlocked     SleepState = "blocked"
)

// SleepStatus is the sleep policy's part of the sidecar's status.
type SleepStatus struct {
	State SleepState `json:"state"`
	// Attempts counts the tries spent of MaxAttempts.
	Attempts    int `json:"attempts"`
	MaxAttempts int `json:"max_attempts"`
	// Awake says, a phrase each, what keeps the VM awake.
	Awake []string `json:"awake"`
	// Activity is empty until a runtime reports.
	Activity Activity `json:"activity,omitempty"`
	// Agents are those that are busy.
	Agents []string `json:"agents,omitempty"`
	Holds  []Hold   `json:"holds"`
	// NextTry is when a final save starts if nothing else happens.
	NextTry time.Time `json:"next_try,omitzero"`
	// Cause is the failure behind a retry, a fallback or a block.
	Cause *Error `json:"cause,omitempty"`
	// Release is the release that stands.
	Release *Event `json:"release,omitempty"`
	// CheckpointError is why the last save failed, until one succeeds.
	CheckpointError *Error       `json:"checkpoint_error,omitempty"`
	Transcript      string       `json:"transcript,omitempty"`
	Outbox          OutboxStatus `json:"outbox"`
}

// Agent says which agent should carry on after a restore.
type Agent string

// The agents.
const (
	// AgentResume means that the workspace is as the conversation left it.
	AgentResume Agent = "resume"
	// AgentFresh means that the conversation may be ahead of the workspace.
	AgentFresh Agent = "fresh"
)

// Briefing is what a restore has to say to the agent.
type Briefing struct {
	Snapshot string `json:"snapshot"`
	Agent    Agent  `json:"agent"`
	Prompt   string `json:"prompt"`
	// ResumeCommand, after a wake, resumes the conversation that last worked in the workspace. It is nil if tuck knows of none.
	ResumeCommand *Command `json:"resume_command,omitempty"`
}

// Command is a program and its arguments.
type Command []string

// Job is a server or another long command that was running in the workspace. tuck never runs one.
type Job struct {
	// Command is a shell line. Values that look like secrets are left out.
	Command string `json:"command"`
	// Directory is relative to the workspace if it lies there.
	Directory Path `json:"directory"`
	// Ports are the TCP ports that it listened at.
	Ports []int `json:"ports,omitempty"`
}

// Woken is the result of a restore.
type Woken struct {
	Shown
	Agent  Agent  `json:"agent"`
	Prompt string `json:"prompt"`
	// Running is what was running in the workspace when it was saved.
	Running []Job `json:"running,omitempty"`
	// Caches are those that came back.
	Caches []WarmCache `json:"caches,omitempty"`
	// Mounted means that the workspace is a mount, whose files go on arriving.
	Mounted bool `json:"mounted,omitempty"`
	// Missing is what could not be brought back, at this wake or an earlier one.
	Missing  []Missing `json:"missing,omitempty"`
	Warnings []string  `json:"warnings,omitempty"`
}

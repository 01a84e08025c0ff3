openapi: 3.0.3
info:
  title: tuck sidecar
  version: "1"
  description: |
    HTTP on a Unix socket: /run/tuck/tuck.sock for the service. The host name is ignored. Only root and the workspace's
    owner are served, as the kernel identifies them; there is no other authentication.

    A request's body is a JSON object of at most 64 KiB, whatever its Content-Type, and must arrive within 10 seconds.
    An empty body is an empty object, and an unknown field is refused. Replies gain fields, codes and values over
    time, and a client must ignore those that it does not know.
paths:
  /v1/status:
    get:
      operationId: status
      summary: Describe the sidecar. It never waits for a save.
      responses:
        "200":
          description: The sidecar is watching.
          content: { application/json: { schema: { $ref: "#/components/schemas/Status" } } }
        default: { $ref: "#/components/responses/Failure" }
  /v1/save:
    post:
      operationId: save
      summary: Save a snapshot, and reply once it is stored. Closing the connection cancels it.
      requestBody:
        content: { application/json: { schema: { $ref: "#/components/schemas/SaveRequest" } } }
      responses:
        "200":
          description: The snapshot is stored. It may be partial, or a side snapshot.
          content: { application/json: { schema: { $ref: "#/components/schemas/Saved" } } }
        default: { $ref: "#/components/responses/Failure" }
  /v1/rewind:
    post:
      operationId: rewind
      summary: Save the present, and take turns back. Once files have begun to change, it goes on if the client leaves.
      requestBody:
        content: { application/json: { schema: { $ref: "#/components/schemas/RewindRequest" } } }
      responses:
        "200":
          description: The workspace is rewound.
          content: { application/json: { schema: { $ref: "#/components/schemas/Rewound" } } }
        default: { $ref: "#/components/responses/Failure" }
  /v1/fill:
    post:
      operationId: fill
      summary: Bring back, in place, what restores have had to leave out. Once files have begun to change, it goes on if the client leaves.
      requestBody:
        content: { application/json: { schema: { $ref: "#/components/schemas/FillRequest" } } }
      responses:
        "200":
          description: What came back, and what is still missing.
          content: { application/json: { schema: { $ref: "#/components/schemas/Filled" } } }
        default: { $ref: "#/components/responses/Failure" }
  /v1/sleep:
    post:
      operationId: sleep
      summary: Run the sleep policy to its end, which can take the whole of sleep.window.
      requestBody:
        content: { application/json: { schema: { $ref: "#/components/schemas/SleepRequest" } } }
      responses:
        "200":
          description: The decision. Only sleep and fallback let the VM stop.
          content: { application/json: { schema: { $ref: "#/components/schemas/Decided" } } }
        default: { $ref: "#/components/responses/Failure" }
  /v1/activity:
    post:
      operationId: activity
      summary: |
        Report that an agent is busy or idle. Busy lapses after sleep.busy_for. If that starts or ends a turn, the reply
        comes once the state is captured, and before it is stored.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/ActivityReport" } } }
      responses:
        "200":
          description: The sleep policy's state after the report.
          content: { application/json: { schema: { $ref: "#/components/schemas/Reported" } } }
        default: { $ref: "#/components/responses/Failure" }
  /v1/holds:
    post:
      operationId: hold
      summary: Take or renew a hold, which keeps the VM awake.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/HoldRequest" } } }
      responses:
        "200":
          description: The hold stands.
          content: { application/json: { schema: { $ref: "#/components/schemas/Hold" } } }
        default: { $ref: "#/components/responses/Failure" }
    delete:
      operationId: drop
      summary: End a hold. One that does not exist is no error.
      parameters:
        - { name: name, in: query, required: true, schema: { type: string } }
      responses:
        "200": { $ref: "#/components/responses/SleepStatus" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/prompt:
    get:
      operationId: prompt
      summary: Get the last prompt. If nothing was restored or rewound on this VM, the reply is 404 with the code no_prompt.
      responses:
        "200":
          description: What the last restore had to tell the agent.
          content: { application/json: { schema: { $ref: "#/components/schemas/Briefing" } } }
        default: { $ref: "#/components/responses/Failure" }
    post:
      operationId: takePrompt
      summary: Take the prompts that have not been given yet. If there are none, the reply is 404 with the code no_prompt.
      responses:
        "200":
          description: What the wake and the rewinds since have to tell the agent, with their ages as of now.
          content: { application/json: { schema: { $ref: "#/components/schemas/Briefing" } } }
        default: { $ref: "#/components/responses/Failure" }
  /v1/snapshots:
    get:
      operationId: list
      summary: List the session's snapshots, newest first. The sidecar reads the store, so the client needs no keys.
      responses:
        "200":
          description: The snapshots, with those on side lines.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Snapshot" } } } }
        default: { $ref: "#/components/responses/Failure" }
  /v1/turns:
    get:
      operationId: turns
      summary: List the session's turns, newest first.
      responses:
        "200":
          description: The turns that are retained.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Turn" } } } }
        default: { $ref: "#/components/responses/Failure" }
  /v1/snapshot:
    get:
      operationId: show
      summary: Describe a snapshot, and all that it left out.
      parameters:
        - { name: snapshot, in: query, schema: { type: string }, description: "An id, or the start of one. By default the newest." }
      responses:
        "200":
          description: The snapshot in full.
          content: { application/json: { schema: { $ref: "#/components/schemas/Shown" } } }
        default: { $ref: "#/components/responses/Failure" }
  /v1/diff:
    get:
      operationId: diff
      summary: Compare two snapshots, or a snapshot with the workspace.
      parameters: &compared
        - { name: from, in: query, schema: { type: string }, description: By default the newest snapshot. }
        - { name: to, in: query, schema: { type: string }, description: By default the workspace. }
        - { name: turn, in: query, schema: { type: integer, minimum: 1 }, description: "In place of those: a turn's work, without home." }
        - { name: path, in: query, schema: { type: array, items: { type: string } }, description: Narrows a turn's work. }
      responses:
        "200":
          description: The paths that differ.
          content: { application/json: { schema: { $ref: "#/components/schemas/Diff" } } }
        default: { $ref: "#/components/responses/Failure" }
  /v1/patch:
    get:
      operationId: patch
      summary: Get the same difference as a Git patch. If that fails midway, the connection is cut.
      parameters: *compared
      responses:
        "200":
          description: The patch.
          content: { application/octet-stream: {} }
        default: { $ref: "#/components/responses/Failure" }
  /v1/events:
    get:
      operationId: events
      summary: Stream the events that still stand, and then each new one. A client that stops reading is cut off.
      responses:
        "200":
          description: One event a line, until either side closes.
          content: { application/x-ndjson: { schema: { $ref: "#/components/schemas/Event" } } }
        default: { $ref: "#/components/responses/Failure" }
  /v1/metrics:
    get:
      operationId: metrics
      summary: Get Prometheus metrics.
      responses:
        "200": { $ref: "#/components/responses/Metrics" }
        default: { $ref: "#/components/responses/Failure" }
  /metrics:
    get:
      operationId: scrape
      summary: The same as /v1/metrics.
      responses:
        "200": { $ref: "#/components/responses/Metrics" }
        default: { $ref: "#/components/responses/Failure" }
  /v1/openapi.yaml:
    get:
      operationId: describe
      summary: Get this document.
      responses:
        "200":
          description: This document.
          content: { application/yaml: {} }
        default: { $ref: "#/components/responses/Failure" }

components:
  responses:
    Failure:
      description: |
        400 usage; 403 forbidden; 404 and 405 unknown_route; 404 no_prompt, unknown_snapshot and unknown_turn;
        409 other_workspace, fenced, agent_busy, conflict, turn_unclear and restore_unfinished;
        413 request_too_large; 503 no_workspace, interrupted, store_unavailable and store_stalled;
        500 any other code.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    SleepStatus:
      description: The sleep policy's state after the request.
      content: { application/json: { schema: { $ref: "#/components/schemas/SleepStatus" } } }
    Metrics:
      description: The Prometheus text format.
      content: { text/plain: { schema: { type: string } } }

  schemas:
    Path:
      type: string
      description: |
        Any bytes. It is the name itself, unless the name is not UTF-8 or starts with a double quote; then it is a
        double-quoted string with backslash escapes, such as "latin\xe9".
    Time: { type: string, format: date-time }
    Lines: { type: array, items: { type: string } }
    Error:
      type: object
      required: [code, message, hint]
      properties:
        code: { type: string, description: Stable. docs/errors.md lists the codes. }
        message: { type: string, description: Names the cause. }
        hint: { type: string, description: Says what to do. }

    Snapshot:
      type: object
      required: [snapshot, time, complete, recovery_point, side, released, commit, branch, files, home, stored_bytes]
      properties:
        snapshot: { type: string }
        time: { $ref: "#/components/schemas/Time" }
        complete: { type: boolean, description: Nothing of the repository or of the agent's state was left out. }
        recovery_point: { type: boolean, description: Nothing of the repository was left out. }
        side: { type: boolean, description: Made by a VM that does not own the session. It never permits a release. }
        released: { type: boolean }
        commit: { type: string, description: Empty with no Git or no commit yet. }
        branch: { $ref: "#/components/schemas/Path" }
        operation: { type: string, description: "What Git was in the middle of, such as rebase." }
        files: { type: integer, description: "Saved paths that differ from their repository's HEAD, or have none." }
        home: { type: boolean }
        stored_bytes: { type: integer, description: What a restore downloads from the store. }
        label: { type: string, description: 'What it is kept for, as in "turn 3 end, turn 4 start, rewind 1 undo".' }
    Tier: { type: string, enum: [repository, agent_state, optional, never] }
    Reason:
      type: string
      enum: [too_large, over_budget, unreadable, history_too_large, outside_roots, cache, credential, excluded, special_file, pending, changing]
    Skip:
      type: object
      required: [path, reason, tier, bytes]
      properties:
        path: { $ref: "#/components/schemas/Path" }
        reason: { $ref: "#/components/schemas/Reason" }
        tier: { $ref: "#/components/schemas/Tier" }
        bytes: { type: integer }
        rebuild: { type: string, description: "The command that makes a cache again, run in the directory above it." }
        stale: { type: boolean, description: The snapshot holds an earlier version of the file. }
    SkipTotal:
      type: object
      required: [reason, tier, count, bytes]
      properties:
        reason: { $ref: "#/components/schemas/Reason" }
        tier: { $ref: "#/components/schemas/Tier" }
        count: { type: integer }
        bytes: { type: integer }
    Skipped:
      type: object
      description: What was left out. The totals are exact; the entries are the most important that fit in 32 KiB.
      required: [count, bytes, totals, entries]
      properties:
        count: { type: integer }
        bytes: { type: integer }
        totals: { type: array, items: { $ref: "#/components/schemas/SkipTotal" } }
        entries: { type: array, items: { $ref: "#/components/schemas/Skip" } }
    Shown:
      allOf:
        - $ref: "#/components/schemas/Snapshot"
        - type: object
          required: [repositories, skipped]
          properties:
            repositories: { type: array, nullable: true, items: { $ref: "#/components/schemas/Repository" } }
            skipped: { $ref: "#/components/schemas/Skipped" }
    Repository:
      type: object
      required: [path, commit, branch, worktree, remote, prerequisites]
      properties:
        path: { $ref: "#/components/schemas/Path" }
        commit: { type: string }
        branch: { $ref: "#/components/schemas/Path" }
        worktree: { type: string, description: The commit that holds the files. }
        remote: { $ref: "#/components/schemas/Path" }
        prerequisites: { type: array, nullable: true, items: { type: string } }
    Diff:
      type: object
      required: [from, to, changes]
      properties:
        from: { type: string }
        to: { type: string, description: Empty for the workspace. }
        changes: { $ref: "#/components/schemas/Changes" }
        work: { $ref: "#/components/schemas/Work" }
    Turn:
      type: object
      required: [turn, start, started, taken_back]
      properties:
        turn: { type: integer }
        agent: { type: string }
        prompt: { type: string, description: The first line of what the user asked. }
        start: { type: string, description: The snapshot of its start. }
        end: { type: string, description: "Absent while the turn lasts, or if its end was never reported." }
        started: { $ref: "#/components/schemas/Time" }
        ended: { $ref: "#/components/schemas/Time" }
        work: { $ref: "#/components/schemas/Work" }
        taken_back: { type: boolean }
        continues: { type: integer, description: "The turn that this one goes on with, after others had changed files." }
        late: { type: boolean, description: The agent was at work before the start was captured. }
    Work:
      type: object
      description: What a turn changed.
      required: [files, lines_added, lines_removed, commits_total]
      properties:
        files: { type: integer }
        lines_added: { type: integer }
        lines_removed: { type: integer }
        commits: { $ref: "#/components/schemas/Commits" }
        commits_total: { type: integer }
        switches:
          type: array
          description: The worktrees whose branch changed. A detached HEAD has the empty name.
          items:
            type: object
            required: [repository, from, to]
            properties:
              repository: { $ref: "#/components/schemas/Path" }
              from: { $ref: "#/components/schemas/Path" }
              to: { $ref: "#/components/schemas/Path" }
    Commits:
      type: array
      description: The newest 20.
      items:
        type: object
        required: [commit, subject]
        properties:
          commit: { type: string }
          subject: { type: string }
    Changes:
      type: array
      items:
        type: object
        required: [path, kind]
        properties:
          path: { $ref: "#/components/schemas/Path" }
          kind: { type: string, enum: [added, modified, deleted] }
    RewindRequest:
      type: object
      description: By default it takes back the newest turn that changed something and has not been taken back. The last four fields are as in a SaveRequest.
      additionalProperties: false
      properties:
        turn: { type: integer, description: Take back this turn and those after it. }
        only: { type: boolean, description: Take back that turn alone. }
        dry_run: { type: boolean, description: "Report what would be done, and change nothing." }
        snapshot: { type: string, description: "Or put everything back to this snapshot: an id, or the start of one." }
        paths:
          type: array
          items: { $ref: "#/components/schemas/Path" }
          description: Put back only these files and directories. Each is absolute, or relative to the workspace.
        force: { type: boolean, description: "Rewind although an agent is busy, or a turn's work cannot be told from someone else's." }
        workspace: { $ref: "#/components/schemas/Path" }
        home: { $ref: "#/components/schemas/Path" }
        store: { $ref: "#/components/schemas/Path" }
        session: { type: string }
    Rewound:
      type: object
      required: [snapshot, undo, changes, changes_total, git, kept, kept_total, prompt]
      properties:
        snapshot: { type: string }
        turn: { type: integer }
        undo: { type: string, description: The snapshot of the state before. A rewind to it takes this one back. }
        changes: { $ref: "#/components/schemas/Changes" }
        changes_total: { type: integer }
        turns: { type: array, items: { $ref: "#/components/schemas/Turn" }, description: "Those that were taken back, oldest first." }
        dry_run: { type: boolean }
        merged: { type: array, items: { $ref: "#/components/schemas/Path" }, description: The changed files in which later edits were kept. }
        git: { type: boolean, description: Git state changed. }
        refs:
          type: array
          items:
            type: object
            required: [repository, ref, kind]
            properties:
              repository: { $ref: "#/components/schemas/Path" }
              ref: { $ref: "#/components/schemas/Path" }
              kind: { type: string, enum: [removed, restored, moved, stayed, switched] }
              to: { $ref: "#/components/schemas/Path" }
              commits: { $ref: "#/components/schemas/Commits" }
              commits_total: { type: integer }
        kept_because: { type: array, items: { $ref: "#/components/schemas/Missing" } }
        kept: { type: array, items: { $ref: "#/components/schemas/Path" }, description: What could not be taken back. }
        kept_total: { type: integer }
        prompt: { type: string, description: What the agent will be told. Empty if nothing differed. }
        warnings: { $ref: "#/components/schemas/Lines" }
    FillRequest:
      type: object
      description: The last four fields are as in a SaveRequest.
      additionalProperties: false
      properties:
        force: { type: boolean, description: Overwrite work that stands in a missing part's place. }
        forget: { type: boolean, description: "Give up all that is missing, so that the snapshots that hold it can be pruned." }
        workspace: { $ref: "#/components/schemas/Path" }
        home: { $ref: "#/components/schemas/Path" }
        store: { $ref: "#/components/schemas/Path" }
        session: { type: string }
    Filled:
      type: object
      required: [filled, missing]
      properties:
        filled: { type: array, items: { $ref: "#/components/schemas/Path" } }
        missing: { type: array, items: { $ref: "#/components/schemas/Missing" } }
        forgotten: { type: array, items: { $ref: "#/components/schemas/Path" } }
        warnings: { $ref: "#/components/schemas/Lines" }
    Missing:
      type: object
      description: A submodule, a nested repository, a worktree or a file in LFS that a restore could not bring back.
      required: [path, why]
      properties:
        path: { $ref: "#/components/schemas/Path" }
        why: { type: string }
        snapshot: { type: string, description: "Holds its work, and is kept until it is filled in. A file has none." }
    SaveRequest:
      type: object
      description: |
        Each of workspace, home, store and session that is given must be the sidecar's, or the save is refused with
        other_workspace. The workspace may also be a directory inside the sidecar's.
      additionalProperties: false
      properties:
        adopt: { type: boolean, description: Take over a session that this VM does not own. }
        workspace: { $ref: "#/components/schemas/Path" }
        home: { $ref: "#/components/schemas/Path" }
        store: { $ref: "#/components/schemas/Path" }
        session: { type: string }
    Saved:
      allOf:
        - $ref: "#/components/schemas/Snapshot"
        - type: object
          required: [scan, unchanged, uploaded_bytes, skipped]
          properties:
            scan: { type: string, enum: [journal, full] }
            unchanged: { type: boolean, description: "The newest snapshot held everything, so no new one was made." }
            uploaded_bytes: { type: integer }
            skipped: { $ref: "#/components/schemas/Skipped" }
            missed: { type: integer, description: Changed paths that an audit found and the journal lacked. }
            warnings: { $ref: "#/components/schemas/Lines" }

    Activity: { type: string, enum: [busy, idle] }
    ActivityReport:
      type: object
      additionalProperties: false
      required: [state]
      properties:
        state: { $ref: "#/components/schemas/Activity" }
        agent: { type: string, maxLength: 128, description: Tells apart the agents that share the workspace. }
        new_turn: { type: boolean, description: "With busy, start a turn even if the agent's last one has not ended." }
        transcript: { type: string, maxLength: 1024, description: "Where the chat transcript is: a path or a URL." }
        directory: { $ref: "#/components/schemas/Path" }
        prompt: { type: string, description: "With busy, what the user asked. Its first line is kept." }
        continues: { type: boolean, description: "With busy, go on with the agent's last turn if that has ended." }
        deadline: { $ref: "#/components/schemas/Time" }
        ends_with:
          type: object
          additionalProperties: false
          description: With busy, the signs by which the turn ends if no report ends it.
          properties:
            pid: { type: integer, description: "The agent's process." }
            started: { type: integer, description: "Its start time in /proc/PID/stat, without which pid is ignored." }
            texts: { type: array, items: { type: string }, description: The turn ends if one is added to the transcript. }
            quiet_seconds: { type: number, description: The turn ends if the transcript stays as it is for so long. }
    Reported:
      allOf:
        - $ref: "#/components/schemas/SleepStatus"
        - type: object
          properties:
            unprotected: { type: string, description: Why the turn that the report started cannot be taken back. }
    HoldRequest:
      type: object
      additionalProperties: false
      required: [name, seconds]
      properties:
        name: { type: string, minLength: 1, maxLength: 128 }
        seconds: { type: number, minimum: 0, exclusiveMinimum: true, maximum: 86400 }
    Hold:
      type: object
      required: [name, expires]
      properties:
        name: { type: string }
        expires: { $ref: "#/components/schemas/Time" }
    SleepRequest:
      type: object
      additionalProperties: false
      properties:
        retry: { type: boolean, description: Start a new budget of tries. }
        accept_partial: { type: boolean, description: Permit a release on a snapshot that leaves files out. }
    Decision: { type: string, enum: [sleep, fallback, blocked, busy] }
    Decided:
      type: object
      required: [decision, snapshot, notice, attempts]
      properties:
        decision: { $ref: "#/components/schemas/Decision" }
        snapshot: { type: string, description: Empty unless the VM is released. }
        notice: { type: string, description: "Markdown for the chat, or empty." }
        attempts: { type: integer }
        cause: { $ref: "#/components/schemas/Error" }
        awake: { $ref: "#/components/schemas/Lines" }
        release: { $ref: "#/components/schemas/Event" }
        warnings: { $ref: "#/components/schemas/Lines" }

    Agent: { type: string, enum: [resume, fresh] }
    Briefing:
      type: object
      required: [snapshot, agent, prompt]
      properties:
        snapshot: { type: string }
        agent: { $ref: "#/components/schemas/Agent" }
        prompt: { type: string }
        resume_command: { type: array, items: { type: string }, description: Resumes the conversation that last worked here. }
    Job:
      type: object
      required: [command, directory]
      properties:
        command: { type: string }
        directory: { $ref: "#/components/schemas/Path" }
        ports: { type: array, items: { type: integer } }
    EventType: { type: string, enum: [notice, release, release_withdrawn, blocked, restored, restore_failed] }
    Event:
      type: object
      description: What the hook receives. docs/hook.md says which fields each type has.
      required: [id, type, time, session]
      properties:
        running: { type: array, items: { $ref: "#/components/schemas/Job" } }
        id: { type: string, description: The same each time the event is sent. }
        type: { $ref: "#/components/schemas/EventType" }
        time: { $ref: "#/components/schemas/Time" }
        session: { type: string }
        snapshot: { type: string }
        notice: { type: string }
        decision: { $ref: "#/components/schemas/Decision" }
        recorded: { type: boolean, description: The store holds the release too. }
        lost: { type: array, items: { $ref: "#/components/schemas/Path" } }
        lost_total: { type: integer, description: -1 if the lost paths could not be listed. }
        transcript: { type: string }
        withdraws: { type: string, description: The id of the release that is taken back. }
        reason: { type: string }
        error: { $ref: "#/components/schemas/Error" }
        agent: { $ref: "#/components/schemas/Agent" }
        prompt: { type: string }
        missing: { type: array, items: { $ref: "#/components/schemas/Missing" } }
        missing_total: { type: integer }

    OutboxStatus:
      type: object
      required: [pending]
      properties:
        pending: { type: integer }
        last_error: { type: string }
        rejected:
          type: array
          items:
            type: object
            required: [id, type, reason]
            properties:
              id: { type: string }
              type: { $ref: "#/components/schemas/EventType" }
              reason: { type: string }
    SleepStatus:
      type: object
      required: [state, attempts, max_attempts, awake, holds, outbox]
      properties:
        state: { type: string, enum: [active, saving, falling_back, announcing, releasing, released, blocked] }
        attempts: { type: integer }
        max_attempts: { type: integer }
        awake: { $ref: "#/components/schemas/Lines" }
        activity: { $ref: "#/components/schemas/Activity" }
        agents: { $ref: "#/components/schemas/Lines" }
        holds: { type: array, items: { $ref: "#/components/schemas/Hold" } }
        next_try: { $ref: "#/components/schemas/Time" }
        cause: { $ref: "#/components/schemas/Error" }
        release: { $ref: "#/components/schemas/Event" }
        checkpoint_error: { $ref: "#/components/schemas/Error" }
        transcript: { type: string }
        outbox: { $ref: "#/components/schemas/OutboxStatus" }
    Progress:
      type: object
      required: [step, done, total, bytes]
      properties:
        step: { type: string }
        done: { type: integer }
        total: { type: integer, description: 0 if it is not known. }
        bytes: { type: boolean, description: "Done and total count bytes, not files." }
    MountStatus:
      type: object
      description: A workspace that was woken with warm.mount.
      required: [state, bytes, total_bytes]
      properties:
        state: { type: string, enum: [filling, waiting, stopped, incomplete, filled] }
        bytes: { type: integer, description: "How much has been fetched, as it is in the store." }
        total_bytes: { type: integer }
        trouble: { type: string, description: What the fill waits for. }
    Status:
      allOf:
        - $ref: "#/components/schemas/SleepStatus"
        - type: object
          required: [pid, workspace, store, session, fenced, unsaved, dirty_paths, unsaved_seconds, tracker, watches,
            polled_dirs, sweeps, writers, writers_total, state_bytes, copy_bytes, store_bytes]
          properties:
            pid: { type: integer }
            workspace: { $ref: "#/components/schemas/Path" }
            home: { $ref: "#/components/schemas/Path" }
            store: { $ref: "#/components/schemas/Path" }
            session: { type: string }
            fenced: { type: boolean, description: "This VM does not own the session, so its saves are side snapshots." }
            last_snapshot: { $ref: "#/components/schemas/Snapshot" }
            unsaved: { type: boolean, description: "Something may be unsaved, even with no dirty path." }
            dirty_paths: { type: integer }
            oldest_unsaved: { $ref: "#/components/schemas/Time" }
            unsaved_seconds: { type: number }
            progress: { $ref: "#/components/schemas/Progress" }
            tracker: { type: string, enum: [fsnotify, overlay] }
            tracker_note: { type: string, description: "Why the overlay is not in use, or cannot see every change." }
            watches: { type: integer }
            polled_dirs: { type: integer, description: Directories that could not be watched. }
            sweeps: { type: integer }
            last_sweep: { type: string, description: The reason for the latest sweep. }
            writers: { type: array, maxItems: 100, items: { $ref: "#/components/schemas/Path" } }
            writers_total: { type: integer, description: Files open or mapped for writing. }
            unfinished_rewind: { $ref: "#/components/schemas/Error" }
            uploading: { $ref: "#/components/schemas/Skipped" }
            mount: { $ref: "#/components/schemas/MountStatus" }
            state_bytes: { type: integer, description: What the state directory takes on this machine. }
            copy_bytes: { type: integer, description: The part of that which restores and rewinds have set aside. }
            store_bytes: { type: integer, description: What the session took in the store at the last save. }

// Written by `tuck agent install opencode`, which replaces it. `tuck agent uninstall opencode` removes it.
import { spawnSync } from "node:child_process"
import { homedir } from "node:os"
import { join } from "node:path"

const [program, ...args] = ["tuck"]
const transcript = join(process.env.XDG_DATA_HOME || join(homedir(), ".local", "share"), "opencode", "opencode.db")

export const Tuck = async ({ client, directory }) => {
  // A subagent has a session of its own, and works within its parent's turn.
  const parents = new Map()
  const topOf = (session) => (parents.has(session) ? topOf(parents.get(session)) : session)

  // It waits for tuck, since `opencode run` exits as soon as the session is idle. It returns tuck's prompt, if any.
  const tell = (event, session, prompt) => {
    try {
      const input = JSON.stringify({ hook_event_name: event, session_id: topOf(session), transcript_path: transcript, cwd: directory, prompt })
      const { stdout } = spawnSync(program, args, { input, cwd: directory, encoding: "utf8", timeout: 65000 })
      const { systemMessage, hookSpecificOutput } = JSON.parse(stdout || "{}")
      if (systemMessage) {
        client.tui.showToast({ body: { message: systemMessage, variant: "warning" } }).catch(() => {})
      }
      return hookSpecificOutput?.additionalContext ?? ""
    } catch {
      return ""
    }
  }

  // A message that asks for no reply never makes its session busy, and so never idle.
  const busy = new Set()
  const endUnlessBusy = (session) => setTimeout(() => busy.has(session) || tell("session.idle", session), 3000).unref?.()

  return {
    "chat.message": async ({ sessionID }, { message, parts }) => {
      const text = tell(parents.has(sessionID) ? "tool.execute.before" : "chat.message", sessionID, parts.find((part) => part.type === "text")?.text)
      if (!parents.has(sessionID)) {
        endUnlessBusy(sessionID)
      }
      if (text) {
        const id = `prt_${message.id.replace(/^msg_/, "")}`
        parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true })
      }
    },
    "tool.execute.before": async ({ sessionID }) => {
      tell("tool.execute.before", sessionID)
    },
    event: async ({ event: { type, properties } }) => {
      if ((type === "session.created" || type === "session.updated") && properties?.info?.parentID) {
        parents.set(properties.info.id, properties.info.parentID)
      } else if (type === "session.status" && properties.status?.type !== "idle") {
        busy.add(properties.sessionID)
      } else if (type === "session.idle" && !parents.has(properties.sessionID)) {
        busy.delete(properties.sessionID)
        tell(type, properties.sessionID)
      }
    },
  }
}

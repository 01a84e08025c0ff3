package agent

import (
	"cmp"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	_ "github.com/mattn/go-sqlite3" // opencode keeps its conversations in SQLite

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

var conversationID = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][\w-]{0,99}$`) })

// ResumeCommand returns the command that resumes the conversation with an id that a hook reported, or nil.
func ResumeCommand(id string) *api.Command {
	name, session, _ := strings.Cut(id, ":")
	word, known := map[string]string{"claude": "--resume", "codex": "resume", "gemini": "--resume", "opencode": "--session"}[name]
	if !known || !conversationID().MatchString(session) {
		return nil
	}
	return &api.Command{name, word, session}
}

// Archive is the directory in which an agent keeps the conversations of all projects.
type Archive struct{ Agent, Dir string }

// Archives returns each agent's archive on a machine.
func Archives(m Machine) (archives []Archive) {
	for _, a := range agents {
		dir := a.userDir(m)
		if a.Name == "opencode" {
			dir = filepath.Join(cmp.Or(m.Getenv("XDG_DATA_HOME"), filepath.Join(m.Home, ".local/share")), a.rest)
		}
		if filepath.IsAbs(dir) {
			archives = append(archives, Archive{a.Name, dir})
		}
	}
	return archives
}

const opencodeDatabase = "opencode.db"

// conversationPlaces are the names in each agent's archive beneath which nothing but conversations lies.
var conversationPlaces = map[string][]string{
	"claude": {"projects", "file-history", "todos", "tasks"}, "codex": {"sessions"}, "gemini": {"tmp", "history"},
	"opencode": {opencodeDatabase, opencodeDatabase + "-wal", opencodeDatabase + "-shm"},
}

// Holds reports whether a relative path may be saved and restored as part of a workspace's conversations. opencode's one
// database may only while it has no conversation of another project.
func (a Archive) Holds(rel, workspace string) bool {
	top, _, _ := strings.Cut(rel, "/")
	if !slices.Contains(conversationPlaces[a.Agent], top) || paths.Within(rel, "tmp/bin") { // Gemini CLI keeps programs there
		return false
	}
	if a.Agent == "opencode" {
		_, others := a.opencodeSessions(workspace)
		return !others
	}
	return true
}

// With returns the relative paths that the agent needs to resume the conversation in a transcript, if that lies here.
func (a Archive) With(transcript string) []string {
	rel, inside := paths.Beneath(transcript, a.Dir)
	names := strings.Split(rel, "/")
	switch {
	case !inside || len(names) < 2:
		return nil
	case a.Agent == "claude":
		id := strings.TrimSuffix(path.Base(rel), ".jsonl")
		return []string{rel, path.Dir(rel) + "/" + id, "file-history/" + id, "tasks/" + id, "todos/" + id + "-agent-" + id + ".json"}
	case a.Agent == "gemini" && len(names) > 2:
		return []string{rel, "tmp/" + names[1] + "/.project_root", "history/" + names[1] + "/.project_root"}
	}
	return []string{rel}
}

// Find returns the relative paths of the conversations that the agent has filed under a workspace. Unless thorough is set,
// it looks only where that is quick.
func (a Archive) Find(workspace string, thorough bool) (found []string) {
	glob := func(pattern string) []string {
		matches, _ := fs.Glob(os.DirFS(a.Dir), pattern) // the patterns are sound
		return matches
	}
	switch a.Agent {
	case "claude":
		// Two paths can have the same directory, so a transcript counts only if it names no other.
		project := "projects/" + notAlphanumeric.ReplaceAllString(workspace, "-")
		for _, rel := range glob(project + "/*.jsonl") {
			if dir := a.workedIn(rel); dir == "" || paths.Within(dir, workspace) {
				found = append(append(found, a.With(a.Dir+"/"+rel)...), project+"/memory")
			}
		}
	case "codex":
		if thorough {
			found = slices.DeleteFunc(glob("sessions/*/*/*/*.jsonl"), func(rel string) bool { return !paths.Within(a.workedIn(rel), workspace) })
		}
	case "gemini":
		for _, dir := range glob("tmp/*") {
			root, _ := os.ReadFile(a.Dir + "/" + dir + "/.project_root")
			if paths.Within(strings.TrimSpace(string(root)), workspace) || path.Base(dir) == fmt.Sprintf("%x", sha256.Sum256([]byte(workspace))) {
				found = append(found, dir, "history/"+path.Base(dir))
			}
		}
	case "opencode":
		if own, _ := a.opencodeSessions(workspace); own {
			found = slices.Clone(conversationPlaces[a.Agent])
		}
	}
	return found
}

var (
	notAlphanumeric = regexp.MustCompile(`[^A-Za-z0-9]`)
	cwdMember       = regexp.MustCompile(`"cwd":\s*("(?:[^"\\]|\\.)*")`)
)

// workedIn returns the directory that the start of a transcript names, or "".
func (a Archive) workedIn(rel string) (dir string) {
	file, err := os.OpenFile(a.Dir+"/"+rel, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 16<<10))
	if match := cwdMember.FindSubmatch(start); match != nil {
		_ = json.Unmarshal(match[1], &dir)
	}
	return dir
}

// opencodeSessions reports whether opencode's database has conversations of a workspace, and whether it may have others.
func (a Archive) opencodeSessions(workspace string) (own, others bool) {
	file := a.Dir + "/" + opencodeDatabase
	if _, err := os.Stat(file); err != nil {
		return false, false
	}
	db, err := sql.Open("sqlite3", (&url.URL{Scheme: "file", Path: file, RawQuery: "mode=ro&_busy_timeout=1000"}).String())
	if err != nil {
		return false, true
	}
	defer db.Close()
	var inside, all int
	err = db.QueryRow(`SELECT count(*) FILTER (WHERE instr(directory || '/', ?) = 1), count(*) FROM session`, workspace+"/").Scan(&inside, &all)
	return inside > 0, err != nil || all > inside
}

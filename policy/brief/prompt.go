package brief

import (
	_ "embed" // the default template
	"errors"
	"fmt"
	"strings"
	"text/template"
	"time"

	"github.com/dustin/go-humanize"
)

// maxPrompt is more than any prompt takes.
const maxPrompt = 8 << 10

//go:embed prompt.tmpl
var defaultTemplate string

var errTooLong = errors.New("the prompt would not be under 8 KiB")

// Wake is what is known after a restore.
type Wake struct {
	Point Point
	Now   time.Time
	// Slept means that the VM slept on this snapshot, and Fallback that it fell back to it.
	Slept, Fallback bool
	// Newer holds the snapshots that were made after this one.
	Newer []Point
	// Rewound holds the states from before the rewinds that the agent has not had a turn since.
	Rewound    []Point
	Lost       Files
	Caches     []Cache
	CacheTotal int
	Back       []Returned
	// Commands fetch what the projects in some directories keep in home's caches.
	Commands []Cache
	// Running is what ran in the workspace.
	Running []Job
	// InCaches is the work that lies inside caches, and is back.
	InCaches   []string
	Remote     Remote
	Transcript string
	// TranscriptLost means that the transcript is a file that the snapshot lacks.
	TranscriptLost bool
	// Moved has the roots that are at other paths now, and User the two users if they differ.
	Moved []Change
	User  Change
	// Missing is what the snapshot has and the restore could not bring back. Filled is what an earlier restore could not,
	// and this one did.
	Missing []Gap
	Filled  []string
	// Secrets are the settings that were saved without their secrets, and that this machine has none for.
	Secrets []Setting
	// Incomplete are the ignored directories that were saved only in part.
	Incomplete []string
	// DroppedRefs are the refs whose commits were neither saved nor on a remote.
	DroppedRefs []Ref
	// Truncated are the repositories that lack their index and newest commits. RecoveryPoint is an earlier snapshot that
	// has those whole, or "".
	Truncated     []string
	RecoveryPoint string
}

// Cache is a directory that was not saved, and the command that makes it again, if one is needed.
// With HeadStart, a copy is there that may not fit the workspace.
type Cache struct {
	Path, Rebuild string
	HeadStart     bool
}

// Job is a command that was running in a directory.
type Job struct {
	Command, Dir string
	Ports        []int
}

func (j Job) line() string {
	line := quote(j.Command, maxMessage) + " in " + quote(j.Dir, maxName)
	if ports := j.Ports[:min(len(j.Ports), 8)]; len(ports) > 0 {
		line += ", listening at port " + strings.ReplaceAll(strings.Trim(fmt.Sprint(ports), "[]"), " ", " and ")
	}
	return line
}

// Returned is a cache that the wake brought back. It is as the agent left it, unless it is from the shared store, or the
// session's own from another time than the snapshot's.
type Returned struct {
	Path              string
	Shared, OtherTime bool
}

// Remote is how the remote's default branch has moved since the save.
type Remote struct {
	Known            bool
	Branch, Was, Now string
	// Ahead is -1 if the new commits were not counted.
	Ahead     int
	Rewritten bool
}

// Resume reports whether the workspace is as the conversation left it.
func (w Wake) Resume() bool { return w.why() == "" }

// exact reports whether there is no known difference from what the old machine had.
func (w Wake) exact() bool {
	return w.Resume() && w.Lost.Total == 0 && len(w.Rewound) == 0 &&
		w.Point.LeftOut.Total+w.CacheTotal+len(w.Caches)+len(w.Commands)+len(w.Missing)+len(w.Filled)+len(w.Secrets)+len(w.Incomplete)+len(w.DroppedRefs) == 0
}

// why returns the reason for a fresh agent, if there is one.
func (w Wake) why() string {
	switch {
	case w.Fallback:
		return "the final save failed, and the old machine slept on the best snapshot that it had"
	case len(w.Newer) > 0:
		return "work was saved after this snapshot"
	case !w.Point.Complete:
		return "the snapshot is partial"
	case !w.Slept:
		return "the old machine did not go to sleep on this snapshot, so whatever it did afterwards is missing"
	case len(w.Moved) > 0:
		return "paths have changed, and an agent looks for its conversation by its path"
	case w.User != Change{}:
		return "it now belongs to another user"
	case w.TranscriptLost:
		return "the transcript was not saved"
	}
	return ""
}

// fields is what a template sees. Every name in it is quoted already, so that no template can forget to.
type fields struct {
	Fresh, Exact, Complete, Home                                     bool
	TranscriptLost                                                   bool
	Why, Transcript                                                  string
	Snapshot, SavedAt, Age                                           string
	Commit, Branch, Position, Operation, Remote                      string
	Lost, LostGit, LeftOut, Caches, Newer                            string
	Changed, Missing, Filled, Secrets                                string
	Incomplete, DroppedRefs, Back, Rewound, Truncated, RecoveryPoint string
	InCaches, Commands, Running                                      string
}

// Prompt fills in a text/template, or the default one if text is empty. Lists are shortened until the result fits.
func (w Wake) Prompt(text string) (string, error) {
	if text == "" {
		text = defaultTemplate
	}
	t, err := template.New("wake").Parse(text)
	if err != nil {
		return "", fmt.Errorf("parse the prompt's template: %w", err)
	}
	for room := 2048; ; room /= 2 {
		var prompt bounded
		err := t.Execute(&prompt, w.fields(room))
		if err == nil {
			return strings.TrimSpace(strings.ToValidUTF8(prompt.String(), "?")), nil
		}
		if !errors.Is(err, errTooLong) || room == 0 {
			return "", fmt.Errorf("fill in the prompt's template: %w", err)
		}
	}
}

func (w Wake) fields(room int) fields {
	p := w.Point
	dated := func(p Point) string { return word(p.ID) + ", saved at " + when(p.Time) }
	f := fields{
		Fresh: !w.Resume(), Complete: p.Complete, Home: p.Home, Why: w.why(),
		Snapshot: word(p.ID), SavedAt: when(p.Time), Age: "just now",
		Commit: word(p.Commit), Position: p.position(), Operation: word(p.Operation), Remote: w.Remote.sentence(),
		Lost: w.Lost.list(room), LostGit: w.Lost.gitState(), LeftOut: p.LeftOut.list(room / 2),
		Caches:   list(w.Caches, w.CacheTotal, room, Cache.line),
		InCaches: list(w.InCaches, 0, room/2, func(path string) string { return quote(path, maxName) }),
		Commands: list(w.Commands, 0, room/2, Cache.line), Running: list(w.Running, 0, room/2, Job.line),
		Back:  list(w.Back, 0, room/2, Returned.line),
		Newer: list(w.Newer, 0, room/4, dated), Rewound: list(w.Rewound, 0, room/4, dated),
	}
	w.addDifferences(&f, room/2)
	// Two machines' clocks may differ, and a snapshot must not seem to come from the future.
	if w.Now.Sub(p.Time) >= time.Second {
		f.Age = humanize.RelTime(p.Time, w.Now, "ago", "")
	}
	if p.Branch != "" {
		f.Branch = quote(p.Branch, maxName)
	}
	if w.Transcript != "" {
		f.Transcript = quote(w.Transcript, 1200)
	}
	if w.Lost.Total < 0 {
		f.Lost = "- the old machine could not list them"
	}
	return f
}

func (r Returned) line() string {
	switch name := quote(r.Path, maxName); {
	case r.Shared:
		return name + ": a shared copy for the same lock files"
	case r.OtherTime:
		return name + ": a copy for the same lock files, from another time than the snapshot"
	default:
		return name + ": as it was left"
	}
}

func (c Cache) line() string {
	if c.Rebuild == "" {
		return quote(c.Path, maxName) + ": needs no command"
	}
	if c.HeadStart {
		return quote(c.Path, maxName) + ": " + quote(c.Rebuild, maxMessage) + " (the copy that is there may be out of date)"
	}
	return quote(c.Path, maxName) + ": " + quote(c.Rebuild, maxMessage)
}

func (r Remote) sentence() string {
	if !r.Known {
		return ""
	}
	branch := "The remote's default branch " + quote(r.Branch, maxName)
	move := ", from " + shortCommit(r.Was) + " to " + shortCommit(r.Now) + "."
	switch {
	case r.Was == r.Now:
		return branch + " has not moved since."
	case r.Rewritten:
		return branch + " has been rewritten since" + move
	case r.Ahead > 0:
		return branch + " has moved ahead by " + count(r.Ahead, "commit") + " since" + move
	}
	return branch + " has moved since" + move
}

// bounded fails rather than reach maxPrompt.
type bounded struct{ strings.Builder }

func (b *bounded) Write(p []byte) (int, error) {
	if b.Len()+len(p) >= maxPrompt {
		return 0, errTooLong
	}
	return b.Builder.Write(p)
}

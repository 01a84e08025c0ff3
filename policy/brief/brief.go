// Package brief words the notices for the chat and the prompt for a waking agent. It does no I/O.
//
// Whatever the workspace holds, a notice stays under 4 KiB and a prompt under 8 KiB. A name that comes from the
// workspace, the store or Git appears only on one line, quoted, with no character that could end the quotation.
package brief

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Point is a snapshot, as far as a reader cares.
type Point struct {
	ID                        string
	Time                      time.Time
	Commit, Branch, Operation string
	Complete, Home            bool
	Files                     int
	// LeftOut is what the snapshot lacks, caches aside, most important first.
	LeftOut Files
}

// Files is the start of a list of Total files. Total is -1 if they could not be listed.
type Files struct {
	First []File
	Total int
}

// File is a path, with the reason why it was left out if there is one.
type File struct {
	Path, Reason string
	Bytes        int64
	// Stale means that the snapshot holds an earlier version.
	Stale bool
}

const (
	maxName    = 200
	maxMessage = 500
)

// quote makes a name inert: a Go string literal in a Markdown code span, cut in the middle if it is long.
func quote(name string, limit int) string {
	text := escape(name)
	if len(text) > limit {
		keep := min(len(name), limit) / 2
		for len(escape(name[:keep]))+len(escape(name[len(name)-keep:])) > limit {
			keep = keep * 3 / 4
		}
		text = escape(name[:keep]) + "…" + escape(name[len(name)-keep:])
	}
	return "`\"" + text + "\"`"
}

// message is quote for an error's text, which has quotes of its own. The code span alone delimits it.
func message(text string, limit int) string {
	quoted := quote(text, limit)
	return "`" + strings.ReplaceAll(quoted[2:len(quoted)-2], `\"`, `"`) + "`"
}

// Backticks would end the code span, and angle brackets could pass for the tags that structure a prompt.
var delimiters = strings.NewReplacer("`", `\x60`, "<", `\x3c`, ">", `\x3e`)

func escape(text string) string {
	quoted := strconv.Quote(text)
	return delimiters.Replace(quoted[1 : len(quoted)-1])
}

// word is quote for what should be an id or a keyword, and needs no quotes if it is one.
func word(text string) string {
	if len(text) > 80 || strings.ContainsFunc(text, func(r rune) bool {
		return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.", r)
	}) {
		return quote(text, 80)
	}
	return text
}

func shortCommit(id string) string { return word(id[:min(len(id), 12)]) }

func when(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return humanize.Comma(int64(n)) + " " + noun + "s"
}

// position says where the workspace's HEAD is.
func (p Point) position() string {
	switch {
	case p.Commit == "" && p.Branch == "":
		return "no Git commit"
	case p.Commit == "":
		return "branch " + quote(p.Branch, maxName) + ", which has no commit yet"
	case p.Branch == "":
		return "commit " + shortCommit(p.Commit) + ", on no branch"
	}
	return "commit " + shortCommit(p.Commit) + " on branch " + quote(p.Branch, maxName)
}

func (f File) line() string {
	var notes []string
	if f.Reason == "pending" {
		notes = append(notes, "had not been uploaded yet")
	} else if f.Reason != "" {
		notes = append(notes, strings.ReplaceAll(word(f.Reason), "_", " "))
	}
	if f.Bytes > 0 {
		notes = append(notes, humanize.IBytes(uint64(f.Bytes)))
	}
	if f.Stale {
		notes = append(notes, "an earlier version is kept")
	}
	if notes == nil {
		return quote(f.Path, maxName)
	}
	return quote(f.Path, maxName) + " (" + strings.Join(notes, ", ") + ")"
}

func (f Files) list(room int) string {
	return list(f.First, f.Total, room, File.line)
}

// list returns as many of total items as fit in about room bytes, a line each, and counts the rest.
func list[T any](items []T, total, room int, line func(T) string) string {
	var lines []string
	for _, item := range items {
		text := "- " + line(item)
		room -= len(text) + 1
		if room < 0 {
			break
		}
		lines = append(lines, text)
	}
	if rest := max(total, len(items)) - len(lines); rest > 0 {
		lines = append(lines, fmt.Sprintf("- and %s more", humanize.Comma(int64(rest))))
	}
	return strings.Join(lines, "\n")
}

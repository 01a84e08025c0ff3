package brief

import (
	"slices"
	"strings"
)

// Fallback is a release that may lose work.
type Fallback struct {
	Point Point
	// Cause is why the final save failed.
	Cause string
	// Lost holds the paths whose state on the disk is not in the snapshot.
	Lost Files
}

// Notice returns the text that must reach the chat before the release.
func (f Fallback) Notice() string {
	p := f.Point
	parts := []string{
		"This machine is going to sleep without a complete save of its latest work. The cause: " + message(f.Cause, maxMessage) + ".",
		"It will wake from the snapshot saved at " + when(p.Time) + ", at " + p.position() + ". That snapshot keeps " + p.kept() + ".",
	}
	if p.LeftOut.Total > 0 {
		parts = append(parts, "It leaves out "+count(p.LeftOut.Total, "path")+":\n"+p.LeftOut.list(800))
	}
	switch later := f.later(); {
	case later.Total > 0:
		missing := "Later changes are missing from it."
		if state := later.gitState(); state != "" {
			missing = "Later changes are missing from it, including " + state + " in Git."
		}
		parts = append(parts, missing+" The work in "+count(later.Total, "path")+" will be lost:\n"+later.list(1300))
	case later.Total < 0:
		parts = append(parts, "Any later changes are missing from it. Which paths they are could not be found out.")
	default:
		parts = append(parts, "Any later changes would be missing from it, but none were found.")
	}
	if p.Home {
		parts = append(parts, "Files outside the repository may be missing too: the home directory will be as it was in that snapshot.")
	} else {
		parts = append(parts, "Files outside the repository may be missing too: the home directory is not saved.")
	}
	return strings.Join(parts, "\n\n")
}

// later returns what is lost and was not left out.
func (f Fallback) later() Files {
	first := slices.DeleteFunc(slices.Clone(f.Lost.First), func(lost File) bool {
		return slices.ContainsFunc(f.Point.LeftOut.First, func(left File) bool { return left.Path == lost.Path })
	})
	return Files{First: first, Total: f.Lost.Total - (len(f.Lost.First) - len(first))}
}

func (p Point) kept() string {
	kept := count(p.Files, "changed or new file")
	if p.Commit != "" {
		kept = "the commits, branches, stashes and staged changes of that moment, and " + kept
	}
	if p.Operation != "" {
		kept += ", with a " + word(p.Operation) + " in progress"
	}
	return kept
}

// LeftOut returns the notice for a complete snapshot that had no room for some optional files.
func LeftOut(files Files) string {
	return "This machine is going to sleep. Its work is saved, except for " + count(files.Total, "path") +
		" that Git ignores or that lie outside the repository. These will be missing when it wakes:\n" + files.list(2500)
}

// Block is a VM that has to stay awake.
type Block struct {
	// Cause is why the final save failed, and Hint what would mend that. Cause is empty if it did not fail.
	Cause, Hint string
	// Obstacle is why no release followed.
	Obstacle string
	// HookHint is set if the obstacle is an undelivered notice, and says what would mend that.
	HookHint string
	// Fenced means that the VM does not own the session, so that no snapshot of its own can be released.
	Fenced bool
	// LocalStore means that the store would be lost with the VM, so that no snapshot in it can be released.
	LocalStore bool
}

// Notice returns the text for the chat.
func (b Block) Notice() string {
	if b.LocalStore {
		return "This machine is staying awake, because its work is saved only on the machine itself. Nothing has been lost.\n\n" +
			"The cause: " + message(b.Cause, 2*maxMessage) + "." + hint(b.Hint)
	}
	lines := []string{
		"This machine is staying awake, because its work could not be saved completely. Nothing has been lost.",
		"",
		"The cause: " + message(b.Cause, 2*maxMessage) + ".",
		"Why it does not sleep on an earlier or partial snapshot: " + message(b.Obstacle, maxMessage) + ".",
	}
	if b.Cause == "" {
		lines = []string{
			"This machine is staying awake. Its work is saved, except for some optional files, which a notice must name before it sleeps.",
			"",
			"The cause: " + message(b.Obstacle, maxMessage) + ".",
		}
	}
	lines = append(lines, "", "You can:", "- Keep working. The machine will try again the next time it goes idle.")
	if b.Cause != "" {
		lines = append(lines, "- Commit and push, so that the work is safe on the Git remote.",
			"- Fix the cause, then run `tuck sleep --retry`."+hint(b.Hint))
	}
	switch {
	case b.HookHint != "":
		lines = append(lines, "- Get the notice delivered, then run `tuck sleep --retry`."+hint(b.HookHint))
	case !b.Fenced:
		lines = append(lines, "- Run `tuck sleep --accept-partial` to sleep on what can be saved and verified, and lose the rest.")
	}
	return strings.Join(lines, "\n")
}

// hint stays in a code span, since it may hold a name. Spans do not nest, so its commands get quotation marks.
func hint(text string) string {
	if text == "" {
		return ""
	}
	return " A hint: " + message(strings.ReplaceAll(text, "`", `"`), maxMessage) + "."
}

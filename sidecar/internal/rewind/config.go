package rewind

import (
	"slices"
	"strings"

	"github.com/tuck/tuck/policy/exclude"
)

// setAside starts a line of a Git config that a rewind took back, and that stays for its secret's sake.
const setAside = "# taken back by tuck rewind: "

// withSecrets returns a saved Git config with the secrets of the present one, which no snapshot holds. A secret whose
// setting the saved config lacks, as in the URL of a remote that was added since, is kept in a comment.
func withSecrets(saved, present string) string {
	lines, header := slices.Collect(strings.Lines(saved)), ""
	var added []string
	for line := range strings.Lines(present) {
		line = strings.TrimSuffix(strings.TrimPrefix(line, setAside), "\n") + "\n"
		context := header
		if strings.HasPrefix(strings.TrimSpace(line), "[") {
			header, context = line, ""
		}
		bare := strings.TrimPrefix(string(exclude.ScrubGitConfig([]byte(context+line))), string(exclude.ScrubGitConfig([]byte(context))))
		switch i := slices.Index(lines, bare); {
		case bare == line:
		case bare == "":
			added = append(added, header, line)
		case i >= 0:
			lines[i] = line
		default:
			added = append(added, setAside+line)
		}
	}
	if len(added) > 0 && saved != "" && !strings.HasSuffix(saved, "\n") {
		lines = append(lines, "\n")
	}
	return strings.Join(append(lines, added...), "")
}

package exclude

import (
	"bytes"
	"path"
	"slices"
	"strings"
)

// followIncludes notes each file that a Git config file includes, on any condition, as a Git config file too.
func (s *search) followIncludes(file, home string, depth int) {
	const deepest = 10          // as in Git
	data, _ := s.ReadFile(file) // Git reads no settings from it either
	for _, included := range includesIn(data) {
		if rest, inHome := strings.CutPrefix(included, "~/"); inHome {
			included = home + "/" + rest
		} else if !path.IsAbs(included) {
			included = path.Dir(file) + "/" + included
		}
		if found := (alias{s.resolve(included), ".gitconfig"}); depth < deepest && !slices.Contains(s.aliases, found) {
			s.aliases = append(s.aliases, found)
			s.followIncludes(included, home, depth+1)
		}
	}
}

// includesIn returns the values of include.path and includeIf.*.path.
func includesIn(data []byte) (paths []string) {
	if !bytes.Contains(bytes.ToLower(data), []byte("include")) {
		return nil
	}
	for section := ""; len(data) > 0; {
		var line []byte
		line, data = cutConfigLine(data)
		if header := sectionLine().FindSubmatch(line); header != nil {
			section, line = strings.ToLower(string(header[1])), line[len(header[0]):]
		}
		// An include that is commented out counts: its file still holds the secrets.
		setting := settingLine().FindSubmatch(line)
		if setting != nil && (section == "include" || section == "includeif") && strings.EqualFold(string(setting[1]), "path") {
			paths = append(paths, configValue(continuations.Replace(string(line[len(setting[0]):]))))
		}
	}
	return paths
}

// configValue undoes the quotes and escapes of a value, and drops the comment after it.
func configValue(text string) string {
	var value []byte
	for i, quoted := 0, false; i < len(text) && (quoted || text[i] != '#' && text[i] != ';'); i++ {
		switch {
		case text[i] == '"':
			quoted = !quoted
		case text[i] == '\\' && i+1 < len(text):
			i++
			fallthrough
		default:
			value = append(value, text[i])
		}
	}
	return strings.TrimSpace(string(value))
}

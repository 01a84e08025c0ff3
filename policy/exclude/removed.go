package exclude

import (
	"bytes"
	"slices"
	"strings"
)

// RemovedSettings returns the keys of the settings that [ScrubGitConfig] removes from a Git config file, or takes a
// secret out of. A key holds no secret itself.
func RemovedSettings(data []byte) []string {
	var keys []string
	var section, prefix string
	secretHeader := false
	for len(data) > 0 {
		var line []byte
		line, data = cutConfigLine(data)
		if header := sectionLine().FindSubmatch(line); header != nil {
			scrubbed := string(ScrubURLs(header[0]))
			section, secretHeader = strings.ToLower(string(header[1])), scrubbed != string(header[0])
			prefix = section + "."
			if first, last := strings.Index(scrubbed, `"`), strings.LastIndex(scrubbed, `"`); first < last {
				prefix += scrubbed[first+1:last] + "."
			}
			line = line[len(header[0]):]
		}
		setting := settingLine().FindSubmatch(line)
		if setting == nil || bytes.ContainsAny(setting[0], "#;") {
			continue
		}
		key := prefix + strings.ToLower(string(setting[1]))
		if (secretHeader || secretSetting(section, line) || !bytes.Equal(scrubSetting(line), line)) && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

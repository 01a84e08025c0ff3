package gitops

import (
	"context"
	"fmt"
	"strings"
)

// Setting is one Git config entry.
type Setting struct{ Key, Value string }

func parseSetting(record string) Setting {
	key, value, hasValue := strings.Cut(record, "\n")
	if !hasValue {
		value = "true"
	}
	return Setting{key, value}
}

// Encode returns the entry as a config file's section.
func (s Setting) Encode() []byte {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	dot := strings.LastIndexByte(s.Key, '.')
	section, sub, hasSub := strings.Cut(s.Key[:max(dot, 0)], ".")
	if hasSub {
		section += ` "` + escape.Replace(sub) + `"`
	}
	return fmt.Appendf(nil, "[%s]\n\t%s = \"%s\"\n", section, s.Key[dot+1:], escape.Replace(s.Value))
}

// Settings returns the entries of the config file at path.
func Settings(ctx context.Context, path string) ([]Setting, error) {
	return listSettings(ctx, "--file", path)
}

func listSettings(ctx context.Context, flags ...string) ([]Setting, error) {
	out, err := command{args: append([]string{"config", "-z", "--list"}, flags...)}.output(ctx)
	var settings []Setting
	for _, record := range records(out, "\x00") {
		settings = append(settings, parseSetting(record))
	}
	return settings, err
}

// Configured returns the value of a key in the config file at path, or "".
func Configured(ctx context.Context, path, key string) (string, error) {
	out, err := command{args: []string{"config", "--file", path, "-z", "--get", "--", key}}.output(ctx)
	if exitCode(err) == 1 {
		return "", nil
	}
	return strings.TrimSuffix(out, "\x00"), err
}

// Configure changes one entry of the config file at path. An empty value removes the key.
func Configure(ctx context.Context, path string, s Setting) error {
	args := []string{"config", "--file", path, "--replace-all", "--", s.Key, s.Value}
	if s.Value == "" {
		args = []string{"config", "--file", path, "--unset-all", "--", s.Key}
	}
	const notSet = 5
	if err := (command{args: args}).run(ctx); err != nil && exitCode(err) != notSet {
		return err
	}
	return nil
}

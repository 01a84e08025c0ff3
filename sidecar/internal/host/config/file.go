package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/tuck/tuck/sidecar/api"
)

const maxFileSize = 1 << 20

// instanceSocket is where tuck@NAME.service listens.
var instanceSocket = regexp.MustCompile(`^/run/tuck/([^/]+)/tuck\.sock$`)

// defaultFile keeps the client of one workspace's service from taking the settings of tuck.service for its own.
func defaultFile(socket string) string {
	if match := instanceSocket.FindStringSubmatch(filepath.Clean(socket)); match != nil {
		return filepath.Join(filepath.Dir(systemFile), match[1], filepath.Base(systemFile))
	}
	return systemFile
}

// readFiles reads the file that is named, or else the system's and then the user's.
func (l *loader) readFiles(named, socket string, service bool) error {
	if named != "" {
		return l.readFile(named, true, true)
	}
	if err := l.readFile(defaultFile(socket), false, false); err != nil {
		return err
	}
	// A service, or root with another user's HOME, must take no orders from a file that the agent can write.
	if own := userFile(); own != "" && !service && (os.Geteuid() != 0 || RootsAlone(own)) {
		return l.readFile(own, true, false)
	}
	return nil
}

// userFile returns "" for a user with no home.
func userFile() string { return new(Config).xdg("XDG_CONFIG_HOME", ".config", "tuck.toml") }

func (l *loader) readFile(path string, chosen, required bool) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return api.Errorf(api.CodeConfig, "find the config file: %w", err)
	}
	// Another user's HOME, as after su, is out of reach.
	if _, err := os.Lstat(path); !required && (errors.Is(err, fs.ErrNotExist) || chosen && err != nil) {
		return nil
	}
	data, err := readSmall(path)
	if err != nil {
		return api.Errorf(api.CodeConfig, "read the config file: %w", err).WithHint("name a readable file with --config or TUCK_CONFIG")
	}
	l.File = path
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	for key, e := range indexEntries(data) {
		e.file, e.chosen = path, chosen
		l.entries[key] = e
	}
	if err := toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(l.Config); err != nil {
		return l.explain(err)
	}
	return nil
}

func readSmall(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%q is larger than 1 MiB", path)
	}
	return data, nil
}

// explain rewords the decoder's error, which speaks of Go's types, in terms of the file.
func (l *loader) explain(err error) error {
	at, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		// The decoder gives no position for a bare number that a unit's parser refused.
		bad, _ := errors.AsType[unitError](err)
		for key, wanted := range schema() {
			if bad.text != "" && l.entries[key].value == bad.text && wanted == bad.wanted {
				return l.errorf(key, "%w", bad)
			}
		}
		return api.Errorf(api.CodeConfig, "%s: %w", l.File, err).WithHint(settingsHint)
	}
	line, _ := at.Position()
	key, problem := strings.Join(at.Key(), "."), strings.TrimPrefix(at.Error(), "toml: ")
	if _, unknown := errors.AsType[*toml.StrictMissingError](err); unknown {
		problem = fmt.Sprintf("unknown key %q", key)
		if near := nearestKey(key); near != "" {
			problem += fmt.Sprintf("; did you mean %q?", near)
		}
	} else if wanted, known := schema()[key]; known {
		if strings.Contains(problem, "cannot decode") || strings.Contains(problem, "cannot store") {
			problem = "must be " + wanted
		}
		problem = key + ": " + problem
	} else if strings.HasSuffix(problem, "at start of value") {
		problem += `; text goes in straight quotes, after a plain space: key = "value"`
	}
	return api.Errorf(api.CodeConfig, "%s:%d: %s", l.File, line, problem).WithHint(settingsHint)
}

// An entry is one key's line in a file. Chosen means that the file is the user's own, or one that they named.
type entry struct {
	file, value string
	line        int
	chosen      bool
}

// indexEntries goes by dotted key in lower case, as the decoder does, and stops at a syntax error.
func indexEntries(data []byte) map[string]entry {
	entries := map[string]entry{}
	var parser unstable.Parser
	var add func(table string, node *unstable.Node) (key string)
	add = func(table string, node *unstable.Node) (key string) {
		line := 0
		key = table
		for it := node.Key(); it.Next(); {
			key += strings.ToLower(string(it.Node().Data)) + "."
			line = parser.Shape(it.Node().Raw).Start.Line
		}
		if node.Kind != unstable.KeyValue {
			return key
		}
		entries[strings.TrimSuffix(key, ".")] = entry{line: line, value: string(node.Value().Data)}
		for inner := node.Value().Children(); node.Value().Kind == unstable.InlineTable && inner.Next(); {
			if inner.Node().Kind == unstable.KeyValue {
				add(key, inner.Node())
			}
		}
		return table
	}
	parser.Reset(data)
	for table := ""; parser.NextExpression(); {
		if parser.Expression().Kind != unstable.KeyValue {
			table = ""
		}
		table = add(table, parser.Expression())
	}
	return entries
}

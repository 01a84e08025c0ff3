package agent

import (
	"bytes"
	_ "embed" // the plugin
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

//go:embed opencode.js
var pluginSource string

// pluginMark starts every version of the plugin.
const pluginMark = "// Written by `tuck agent install opencode`"

// Install makes a file call tuck at each of the agent's events. Tuck is the program and its flags.
func (a Agent) Install(file string, tuck []string) (changed bool, err error) {
	argv := append([]string{tuck[0], "agent", "hook", a.Name}, tuck[1:]...)
	return rewrite(file, func(old []byte) ([]byte, error) {
		if !a.plugin {
			// Exit code 2 is an order to block, and is also what a shell or a crash may give.
			return a.withHooks(old, shellLine(argv)+" || true")
		}
		if len(old) > 0 && !bytes.HasPrefix(old, []byte(pluginMark)) {
			return nil, errors.New("it is not tuck's plugin")
		}
		command, err := json.Marshal(argv)
		return []byte(strings.Replace(pluginSource, `["tuck"]`, string(command), 1)), err
	})
}

// Uninstall takes tuck's hooks out of a file, and removes the file if they were all that it held.
func (a Agent) Uninstall(file string) (changed bool, err error) {
	return rewrite(file, func(old []byte) ([]byte, error) {
		switch {
		case !a.plugin:
			return a.withoutHooks(old)
		case bytes.HasPrefix(old, []byte(pluginMark)):
			return nil, nil
		}
		return old, nil
	})
}

// UserFiles returns the agents by the user's files that take their hooks.
func UserFiles(m Machine) map[string]Agent {
	files := map[string]Agent{}
	for _, a := range agents {
		files[a.File(m, false)] = a
	}
	return files
}

// KeepWiring returns settings with tuck's hooks as an earlier version of the file had them, if it had any. Settings that cannot
// be parsed would switch the hooks off, so those give way to the earlier version.
func (a Agent) KeepWiring(settings, earlier []byte) []byte {
	if a.plugin && bytes.HasPrefix(earlier, []byte(pluginMark)) {
		return earlier
	}
	s, err := parseSettings(earlier)
	if a.plugin || err != nil || len(a.ownCommands(s, a.events[0].name)) == 0 {
		return settings
	}
	if wired, err := a.withHooks(settings, text(a.ownCommands(s, a.events[0].name)[0])); err == nil {
		return wired
	}
	return earlier
}

// ListPlugin adds the machine's plugin to the machine's settings, or takes it out, if the agent needs that.
func (a Agent) ListPlugin(m Machine, listed bool) (changed bool, err error) {
	if a.pluginList == "" {
		return false, nil
	}
	return rewrite(filepath.Join(m.Root, a.pluginList), func(old []byte) ([]byte, error) {
		return withPlugin(old, "file://"+a.systemFile, listed)
	})
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellLine(argv []string) string {
	words := make([]string, len(argv))
	for i, word := range argv {
		words[i] = word
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// rewrite replaces a file with what edit makes of it. No content stands for no file.
func rewrite(file string, edit func(old []byte) ([]byte, error)) (changed bool, err error) {
	real, err := filepath.Abs(file)
	if err != nil {
		return false, err
	}
	real = paths.FollowLinks(real)
	old, err := os.ReadFile(real)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, fmt.Errorf("read the agent's settings: %w", err)
	}
	data, err := edit(old)
	if lines := bytes.Count(old, []byte("\n")); lines > 0 && bytes.Count(old, []byte("\r\n")) == lines {
		data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\n"), []byte("\r\n"))
	}
	switch {
	case err != nil:
		return false, api.Errorf(api.CodeConfig, "%q was left as it is: %w", file, err).WithHint("mend the file or move it away, and run this again")
	case bytes.Equal(data, old):
		return false, nil
	case len(data) == 0 && !isLink(file) && os.Remove(file) == nil:
	case len(data) == 0:
		err = replace(real, []byte("{}\n"))
	default:
		err = replace(real, data)
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return false, api.Errorf(api.CodeFailed, "write the agent's settings: %w", err).WithHint("run this as the file's owner, where it is not mounted read-only; --system needs root")
	}
	return err == nil, err
}

func isLink(file string) bool {
	_, err := os.Readlink(file)
	return err == nil
}

// replace changes a file in one step, since a running agent watches its settings. One that is mounted, or whose directory is
// not the user's, can only be written in place.
func replace(file string, data []byte) error {
	err := renameOver(file, data)
	if paths.Exists(file) && (errors.Is(err, syscall.EBUSY) || errors.Is(err, syscall.EROFS) || errors.Is(err, fs.ErrPermission)) {
		return os.WriteFile(file, data, 0o644)
	}
	return err
}

// renameOver keeps the file's mode and owner.
func renameOver(file string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(file), ".tuck-")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(data)
	mode := fs.FileMode(0o644)
	if st := new(syscall.Stat_t); syscall.Stat(file, st) == nil {
		mode = fs.FileMode(st.Mode & 0o777)
		if os.Geteuid() == 0 {
			err = errors.Join(err, temp.Chown(int(st.Uid), int(st.Gid)))
		}
	}
	if err := errors.Join(err, temp.Chmod(mode), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), file)
}

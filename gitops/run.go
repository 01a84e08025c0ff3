// Package gitops holds everything that knows Git: its commands, its file formats and its remotes.
//
// One runner starts every git process. In a user's repository ([Repo]) the runner only reads: it takes no lock and
// starts no hook, monitor or lazy fetch. Whatever writes objects or contacts a remote happens in a [Scratch].
package gitops

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// forced overrides the user's config in every command.
var forced = []Setting{
	{"core.hooksPath", os.DevNull},
	{"core.fsmonitor", "false"},
	{"gc.auto", "0"},
	{"maintenance.auto", "false"},
	{"protocol.ext.allow", "never"}, // a URL from a snapshot must not be a command
	{"protocol.fd.allow", "never"},
	{"core.warnAmbiguousRefs", "false"}, // saves a ref lookup for each id on stdin
}

// withheld are the variables that would redirect a command, and those that hold tuck's own secrets.
var (
	withheld = []string{
		"GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE",
		"GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_SHALLOW_FILE", "GIT_PREFIX", "GIT_CONFIG", "GIT_QUARANTINE_PATH",
		"GIT_DEFAULT_HASH", "GIT_DEFAULT_REF_FORMAT", "GIT_LITERAL_PATHSPECS", "GIT_GLOB_PATHSPECS",
		"GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS", "GIT_FLUSH", "CREDENTIALS_DIRECTORY", "NOTIFY_SOCKET",
	}
	withheldPrefixes = []string{"AWS_", "TUCK_", "LISTEN_", "WATCHDOG_"}
)

// command is one run of git.
type command struct {
	gitDir, workTree string
	args             []string
	settings         []Setting
	env              []string
	stdin            io.Reader
	stdout           io.Writer
	// progress sees stderr as it arrives.
	progress func()
}

// Error is a git command that failed.
type Error struct {
	verb   string
	stderr string
	cause  error
}

func (e *Error) Error() string {
	switch {
	case e.stderr == "":
		return fmt.Sprintf("git %s: %v", e.verb, e.cause)
	case e.signal() != 0:
		return fmt.Sprintf("git %s: %s; %v", e.verb, e.stderr, e.cause)
	}
	return fmt.Sprintf("git %s: %s", e.verb, e.stderr)
}

func (e *Error) Unwrap() error { return e.cause }

// Refused reports whether git ran and gave up, as opposed to not starting or being killed.
func Refused(err error) bool { return exitCode(err) > 0 }

func exitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}

func (c command) environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(withheld, name) ||
			slices.ContainsFunc(withheldPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
	env = append(env, "LC_ALL=C", "GIT_OPTIONAL_LOCKS=0", "GIT_TERMINAL_PROMPT=0", "GIT_NO_LAZY_FETCH=1",
		"GIT_NO_REPLACE_OBJECTS=1", "GIT_GRAFT_FILE="+os.DevNull+"/none")
	if c.gitDir != "" {
		env = append(env, "GIT_DIR="+c.gitDir)
	}
	if c.workTree != "" {
		env = append(env, "GIT_WORK_TREE="+c.workTree)
	}
	// Settings travel in the environment, since some are secrets and anyone can read a command line.
	n, _ := strconv.Atoi(os.Getenv("GIT_CONFIG_COUNT"))
	for _, s := range slices.Concat(c.settings, forced) {
		env = append(env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", n, s.Key), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", n, s.Value))
		n++
	}
	return append(append(env, "GIT_CONFIG_COUNT="+strconv.Itoa(n)), c.env...)
}

// process is a command that is ready to start.
type process struct {
	*exec.Cmd
	verb   string
	stderr *tail
}

func (c command) prepare(ctx context.Context) process {
	cmd := exec.CommandContext(ctx, "git", c.args...)
	p := process{Cmd: cmd, verb: c.args[0], stderr: &tail{progress: c.progress}}
	cmd.Dir, cmd.Env = "/", c.environment()
	if c.workTree != "" {
		cmd.Dir = c.workTree
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.stdin, c.stdout, p.stderr
	// Its own session has no terminal for ssh to prompt on, and is a group that can be killed as one.
	cmd.SysProcAttr = childAttributes()
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second
	return p
}

func (p process) explain(ctx context.Context, err error) error {
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay): // an ssh control master may keep stderr open
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("git %s: %w", p.verb, context.Cause(ctx))
	}
	said := p.stderr.String()
	if strings.Contains(said, "No space left on device") || strings.Contains(said, "Out of diskspace") {
		err = syscall.ENOSPC
	}
	return &Error{verb: p.verb, stderr: said, cause: err}
}

func (c command) run(ctx context.Context) error {
	p := c.prepare(ctx)
	return p.explain(ctx, p.Run())
}

func (c command) output(ctx context.Context) (string, error) {
	var out strings.Builder
	c.stdout = &out
	err := c.run(ctx)
	return out.String(), err
}

// tail keeps the end of a command's stderr.
type tail struct {
	data     []byte
	progress func()
}

func (t *tail) Write(p []byte) (int, error) {
	const limit = 2048
	if t.progress != nil {
		t.progress()
	}
	t.data = append(t.data, p...)
	t.data = t.data[max(0, len(t.data)-limit):]
	return len(p), nil
}

// String leaves out progress meters, which end in a carriage return.
func (t *tail) String() string {
	var lines []string
	for line := range bytes.Lines(t.data) {
		line = bytes.TrimSpace(line)
		line = line[bytes.LastIndexByte(line, '\r')+1:]
		if len(line) > 0 {
			lines = append(lines, string(line))
		}
	}
	return strings.Join(lines, "; ")
}

// pattern compiles a regular expression when it is first used. Most commands use none, and must start quickly.
func pattern(text string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
}

// records splits output that ends each record with sep.
func records(output, sep string) []string {
	if output == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(output, sep), sep)
}

// Version returns the installed Git's version, or an error if it is too old.
func Version(ctx context.Context) (string, error) {
	out, err := command{args: []string{"version"}}.output(ctx)
	if err != nil {
		return "", err
	}
	version := strings.TrimSpace(strings.TrimPrefix(out, "git version"))
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil {
		return "", fmt.Errorf("read Git's version %q: %w", version, err)
	}
	if major*1000+minor < 2039 {
		return version, fmt.Errorf("git %s is older than 2.39", version)
	}
	return version, nil
}

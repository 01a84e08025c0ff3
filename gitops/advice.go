package gitops

import (
	"errors"
	"io/fs"
	"os/exec"
	"strings"
	"syscall"
)

const (
	installAdvice = "install Git 2.39 or later, on the PATH that tuck is started with"
	memoryAdvice  = "Git ran out of memory or was killed: look for the OOM killer in `dmesg`, free memory or raise tuck's limit, and try again"
	limitAdvice   = "raise tuck's limits on processes and open files (`ulimit`, or TasksMax and LimitNOFILE in its unit)"
)

// adviceByWords goes by what Git says, in the C locale.
var adviceByWords = []struct{ words, advice string }{
	{"Out of memory", memoryAdvice},
	{"Cannot allocate memory", memoryAdvice},
	{"died of signal 9", memoryAdvice},
	{"Too many open files", limitAdvice},
	{"cannot fork", limitAdvice},
	{"unable to create thread", limitAdvice},
	{"is not a git command", installAdvice},
	{"error: unknown option", installAdvice},
	{"unknown repository extension", "upgrade Git to the version that made this repository"},
	{"dubious ownership", "run tuck as the repository's owner, or list the repository in Git's safe.directory"},
	{"fatal: bad config", "correct the line of Git's configuration that the message names"},
}

// Advice says what to do if Git failed because of how this machine is set up. It returns "" for any other failure,
// such as one of a repository's objects or of a remote.
func Advice(err error) string {
	failure, ok := errors.AsType[*Error](err)
	if !ok {
		return ""
	}
	_, notStarted := errors.AsType[*fs.PathError](failure.cause)
	switch signal := failure.signal(); {
	case errors.Is(failure, exec.ErrNotFound), errors.Is(failure, exec.ErrDot), notStarted && errors.Is(failure, syscall.ENOEXEC):
		return installAdvice
	case signal == syscall.SIGKILL, errors.Is(failure, syscall.ENOMEM):
		return memoryAdvice
	case signal == syscall.SIGXFSZ, signal == syscall.SIGXCPU:
		return "raise tuck's limits on file size and CPU time (`ulimit`, or LimitFSIZE and LimitCPU in its unit)"
	case signal != 0:
		return "Git crashed or was stopped by a signal: try again, and if it recurs, install another version of Git"
	case errors.Is(failure, syscall.EAGAIN), errors.Is(failure, syscall.EMFILE), errors.Is(failure, syscall.ENFILE):
		return limitAdvice
	}
	for part := range strings.SplitSeq(failure.stderr, "; ") {
		for _, known := range adviceByWords {
			if strings.Contains(part, known.words) && !strings.HasPrefix(part, "remote:") {
				return known.advice
			}
		}
	}
	return ""
}

// signal returns what killed the command, or 0.
func (e *Error) signal() syscall.Signal {
	if exit, ok := errors.AsType[*exec.ExitError](e.cause); ok {
		if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			return status.Signal()
		}
	}
	return 0
}

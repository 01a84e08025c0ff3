package api

import (
	"cmp"
	"context"
	"errors"
	"syscall"
)

// ErrorOf returns any failure as users and programs see it: with a code, the whole message, and a hint.
func ErrorOf(err error) *Error {
	shown := &Error{Code: CodeOf(err), Message: err.Error(), cause: err}
	if shown.Code == CodeFailed {
		switch {
		case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
			shown.Code = CodeDiskFull
		case errors.Is(err, context.Canceled):
			shown.Code = CodeInterrupted
		}
	}
	for inner, ok := errors.AsType[*Error](err); ok && shown.Hint == ""; inner, ok = errors.AsType[*Error](inner.cause) {
		shown.Hint = inner.Hint
	}
	shown.Hint = cmp.Or(shown.Hint, systemHint(err), usualHint(shown.Code))
	return shown
}

// systemHint answers the refusals of the kernel that any step can meet.
func systemHint(err error) string {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.EMFILE, syscall.ENFILE:
		return "raise tuck's limit on open files (`ulimit -n`, or LimitNOFILE in its unit)"
	case syscall.EFBIG:
		return "raise tuck's limit on file size (`ulimit -f`, or LimitFSIZE in its unit)"
	case syscall.ENOMEM:
		return "free some memory, and try again"
	case syscall.EROFS:
		return "mount that file system for writing, or name a place on another"
	case syscall.EACCES, syscall.EPERM:
		return "give the workspace's owner access to that path, or run tuck as its owner"
	case syscall.EIO:
		return "the disk or the mount is failing: look in `dmesg`"
	}
	return ""
}

func usualHint(code Code) string {
	switch code {
	case CodeUsage:
		return "docs/commands.md describes each verb, and docs/runtime.md each request"
	case CodeConfig:
		return "docs/configuration.md lists the settings and their values"
	case CodeNoWorkspace:
		return "name an existing directory with --workspace or TUCK_WORKSPACE"
	case CodeStateLocked:
		return "stop the tuck that is using this state directory, or name another with --state"
	case CodeStateUnwritable:
		return "name a directory that the workspace's owner can write with --state or TUCK_STATE"
	case CodeDiskFull:
		return "free some space, and try again"
	case CodeInterrupted:
		return "run it again"
	case CodeUnknownSession:
		return "check --session and --store"
	case CodeUnknownSnapshot:
		return "`tuck list` shows the session's snapshots"
	case CodeFenced:
		return "if this VM's work should lead the session, run `tuck save --adopt`"
	case CodeWrongKey:
		return "set encryption.identity_file to the identity that the session was saved with"
	case CodeNewerFormat:
		return "upgrade tuck"
	case CodeManifestMissing, CodeManifestDamaged, CodePayloadMissing, CodePayloadDamaged, CodeRecordIncomplete,
		CodeObjectsMissing, CodeUnsafeSnapshot:
		return "use another snapshot: `tuck list` shows them, and `tuck verify ID` checks one"
	case CodeTargetHasWork:
		return "restore into another directory, or add --force to overwrite that work"
	case CodeRestoreUnfinished:
		return "run `tuck restore` again"
	case CodeDeadline:
		return "check the link to the store with `tuck doctor`, or raise the time limit that ran out"
	case CodeNoPrompt:
		return "a prompt exists only after `tuck restore`"
	}
	return "`tuck doctor` checks the set-up, and docs/errors.md explains each code"
}

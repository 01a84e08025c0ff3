package api

import (
	"errors"
	"fmt"
)

// Code names a kind of failure. Codes are stable; messages are not.
type Code string

// The codes. docs/errors.md gives the remedy for each.
const (
	CodeFailed             Code = "failed"
	CodeUsage              Code = "usage"
	CodeConfig             Code = "config"
	CodeNoWorkspace        Code = "no_workspace"
	CodeNoSidecar          Code = "no_sidecar"
	CodeStateLocked        Code = "state_locked"
	CodeStateUnwritable    Code = "state_unwritable"
	CodeDiskFull           Code = "disk_full"
	CodeGit                Code = "git_failed"
	CodeStoreUnavailable   Code = "store_unavailable"
	CodeStoreDenied        Code = "store_denied"
	CodeStoreStalled       Code = "store_stalled"
	CodeStoreUnsupported   Code = "store_unsupported"
	CodeUnknownSession     Code = "unknown_session"
	CodeUnknownSnapshot    Code = "unknown_snapshot"
	CodeSessionExists      Code = "session_exists"
	CodeSessionInUse       Code = "session_in_use"
	CodeFenced             Code = "fenced"
	CodeWrongKey           Code = "wrong_key"
	CodeNewerFormat        Code = "newer_format"
	CodeHeadDamaged        Code = "head_damaged"
	CodeManifestMissing    Code = "manifest_missing"
	CodeManifestDamaged    Code = "manifest_damaged"
	CodePayloadMissing     Code = "payload_missing"
	CodePayloadDamaged     Code = "payload_damaged"
	CodeRecordIncomplete   Code = "record_incomplete"
	CodeObjectsMissing     Code = "objects_missing"
	CodeUnsafeSnapshot     Code = "unsafe_snapshot"
	CodeRemoteUnreachable  Code = "remote_unreachable"
	CodeHistoryUnavailable Code = "history_unavailable"
	CodeTargetHasWork      Code = "target_has_work"
	CodeRestoreUnfinished  Code = "restore_unfinished"
	CodeRestoreMismatch    Code = "restore_mismatch"
	CodeNotMounted         Code = "not_mounted"
	CodeWorkspaceInUse     Code = "workspace_in_use"
)

// Error is a failure as users and programs see it.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	Hint    string `json:"hint"`

	cause error
}

// Errorf returns an Error whose message is formatted as by [fmt.Errorf], %w included.
func Errorf(code Code, format string, args ...any) *Error {
	cause := fmt.Errorf(format, args...)
	return &Error{Code: code, Message: cause.Error(), cause: cause}
}

// WithHint sets what the reader can do about the failure, and returns e.
func (e *Error) WithHint(hint string) *Error {
	e.Hint = hint
	return e
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error { return e.cause }

// CodeOf returns the code of the outermost Error in err's chain, CodeFailed if there is none, and "" for nil.
func CodeOf(err error) Code {
	if err == nil {
		return ""
	}
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded.Code
	}
	return CodeFailed
}

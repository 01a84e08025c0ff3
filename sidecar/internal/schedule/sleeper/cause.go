package sleeper

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/briefing"
	"github.com/tuck/tuck/sidecar/internal/hook"
)

// permanent are the failures that only a person can mend.
var permanent = []api.Code{
	api.CodeFenced, api.CodeSessionExists, api.CodeWrongKey, api.CodeNewerFormat, api.CodeRestoreUnfinished, api.CodeConfig,
	api.CodeRewindUnfinished,
}

// broken are the failures of a verification that say that the snapshot is bad, not that it could not be checked.
var broken = []api.Code{
	api.CodeManifestMissing, api.CodeManifestDamaged, api.CodePayloadMissing, api.CodePayloadDamaged,
	api.CodeRecordIncomplete, api.CodeObjectsMissing, api.CodeHistoryUnavailable,
}

const keepsUnread = "only `tuck sleep --accept-partial` lets the VM sleep like this"

// partialError is a snapshot that was saved, but left work out. It holds the report of that work.
type partialError struct{ skipped api.Skipped }

func (e partialError) Error() string {
	work := briefing.Files(e.skipped)
	if len(work.First) == 0 {
		return "the snapshot is partial"
	}
	first := work.First[0]
	text := fmt.Sprintf("the snapshot is partial: it leaves out %q (%s, %s)", first.Path, first.Reason, humanize.IBytes(uint64(max(0, first.Bytes))))
	if work.Total > 1 {
		text += fmt.Sprintf(" and %d more", work.Total-1)
	}
	return text
}

func causeOf(err error) sleep.Cause {
	cause := sleep.Cause{Code: string(api.CodeOf(err)), Message: hook.Clip(err.Error())}
	cause.Permanent = slices.Contains(permanent, api.CodeOf(err))
	cause.Hint, cause.Unread = hook.Clip(api.ErrorOf(err).Hint), api.CodeOf(err) == api.CodeRewindUnfinished
	if partial, ok := errors.AsType[partialError](err); ok {
		cause.Code = string(api.CodePartial)
		cause.Hint = hook.Clip(partial.skipped.Hint())
		// A database may pause, and a remote may answer again.
		mayPass := partial.skipped.Only(func(_ api.Tier, reason api.Reason) bool {
			return reason == api.ReasonChanging || reason == api.ReasonHistoryTooLarge
		})
		cause.Permanent, cause.Unread = mayPass.Count < partial.skipped.Count, partial.skipped.Unread().Count > 0
	}
	return cause
}

// staysPartial reports whether saves will be partial until something changes on the disk. A file may become
// readable without that, a server may pause, and history stops counting when its remote answers again.
func staysPartial(skipped api.Skipped) bool {
	passing := []api.Reason{api.ReasonUnreadable, api.ReasonChanging, api.ReasonHistoryTooLarge}
	return slices.ContainsFunc(skipped.Unsaved().Totals, func(t api.SkipTotal) bool { return !slices.Contains(passing, t.Reason) })
}

// requireAll fails if a snapshot lacks work that keeps the VM from sleeping.
func requireAll(skipped api.Skipped) error {
	if unsaved := skipped.Unsaved(); unsaved.Count > 0 {
		return partialError{unsaved}
	}
	return nil
}

func errorOf(cause sleep.Cause) *api.Error {
	if cause.Code == "" {
		return nil
	}
	return &api.Error{Code: api.Code(cause.Code), Message: cause.Message, Hint: cause.Hint}
}

func isWork(tier api.Tier, _ api.Reason) bool      { return tier != api.TierNever }
func isHistory(_ api.Tier, reason api.Reason) bool { return reason == api.ReasonHistoryTooLarge }

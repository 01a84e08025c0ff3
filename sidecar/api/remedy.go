package api

import (
	"slices"
	"strings"
)

// Only returns the part of the report that wanted selects.
func (s Skipped) Only(wanted func(Tier, Reason) bool) Skipped {
	only := Skipped{Totals: []SkipTotal{}, Entries: []Skip{}}
	for _, total := range s.Totals {
		if wanted(total.Tier, total.Reason) {
			only.Count, only.Bytes, only.Totals = only.Count+total.Count, only.Bytes+total.Bytes, append(only.Totals, total)
		}
	}
	for _, e := range s.Entries {
		if wanted(e.Tier, e.Reason) {
			only.Entries = append(only.Entries, e)
		}
	}
	return only
}

// Pending returns what is still to be uploaded.
func (s Skipped) Pending() Skipped {
	return s.Only(func(_ Tier, reason Reason) bool { return reason == ReasonPending })
}

// Unread returns the work that tuck could not read, whether or not Git ignores it.
func (s Skipped) Unread() Skipped { return s.Only(isUnread) }

// A worktree outside the roots is optional only if it has no work.
func isUnread(tier Tier, reason Reason) bool {
	return reason == ReasonUnreadable || reason == ReasonChanging || reason == ReasonOutsideRoots && tier != TierOptional
}

// Unsaved returns the work that keeps the VM from sleeping: what makes the snapshot partial, and what could not be read.
func (s Skipped) Unsaved() Skipped {
	return s.Only(func(tier Tier, reason Reason) bool {
		return tier == TierRepository || tier == TierAgent || isUnread(tier, reason)
	})
}

// Hint says how to get the unsaved work saved. It is empty if there is none.
func (s Skipped) Hint() string {
	var remedies []string
	for _, total := range s.Unsaved().Totals {
		if remedy := remedyFor(total.Reason); !slices.Contains(remedies, remedy) {
			remedies = append(remedies, remedy)
		}
	}
	return strings.Join(remedies, "; also ")
}

func remedyFor(reason Reason) string {
	switch reason {
	case ReasonTooLarge:
		return "delete, move or ignore what is too large, or raise capture.max_file"
	case ReasonOverBudget:
		return "delete, move or ignore what did not fit, or raise capture.max_total"
	case ReasonUnreadable:
		return "let the workspace's owner read what is unreadable, or name it in capture.exclude"
	case ReasonChanging:
		return "stop the program that keeps writing to the database or the directory, let it go idle, or name it in capture.exclude"
	case ReasonHistoryTooLarge:
		return "check with `tuck doctor` that the Git remote answers and holds the history, or raise capture.max_total"
	case ReasonOutsideRoots:
		return "add the worktree or Git directory that lies outside to capture.extra_roots (in a cache, to capture.keep), " +
			"or commit a worktree's changes"
	}
	return "save again"
}

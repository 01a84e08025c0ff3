package api

import (
	"slices"
	"strings"
)

// Hint says what would make a partial snapshot complete. It is empty if no work was left out.
func (s Skipped) Hint() string {
	var remedies []string
	for _, total := range s.Totals {
		remedy := remedyFor(total.Reason)
		if (total.Tier == TierRepository || total.Tier == TierAgent) && !slices.Contains(remedies, remedy) {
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
		return "stop the program that keeps writing to the database or the directory, or let it go idle"
	case ReasonHistoryTooLarge:
		return "check with `tuck doctor` that the Git remote answers and holds the history, or raise capture.max_total"
	case ReasonOutsideRoots:
		return "add the worktree or Git directory that lies outside to capture.extra_roots (in a cache, to capture.keep), " +
			"or commit a worktree's changes"
	}
	return "save again"
}

package wake

import (
	"net/url"
	"path/filepath"
	"strings"

	"github.com/tuck/tuck/policy/brief"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// addDifferences adds how this machine now differs from the one that saved.
func addDifferences(known *brief.Wake, restored session.Restored) {
	for _, missing := range restored.Missing {
		known.Missing = append(known.Missing, brief.Gap{Path: string(missing.Path), Why: missing.Why})
	}
	for _, root := range restored.Roots {
		switch now := restored.Places.Of(root); now {
		case string(root.Path):
		case "":
			known.Missing = append(known.Missing, brief.Gap{Path: string(root.Path), Why: "this machine's settings do not name it"})
		default:
			known.Moved = append(known.Moved, brief.Change{Was: string(root.Path), Now: now})
		}
	}
	if restored.FormerUser != "" {
		known.User = brief.Change{Was: restored.FormerUser, Now: snapshot.CurrentUser()}
	}
	for _, setting := range restored.Removed {
		known.Secrets = append(known.Secrets, brief.Setting{File: string(setting.File), Key: setting.Key})
	}
	for _, path := range restored.Filled {
		known.Filled = append(known.Filled, string(path))
	}
	for _, path := range restored.Incomplete {
		known.Incomplete = append(known.Incomplete, string(path))
	}
	for _, path := range restored.Truncated {
		known.Truncated = append(known.Truncated, string(path))
	}
	for _, ref := range restored.DroppedRefs {
		known.DroppedRefs = append(known.DroppedRefs, brief.Ref(ref))
	}
	known.RecoveryPoint = restored.RecoveryPoint
	if path := transcriptFile(known.Transcript, restored); path != "" {
		known.TranscriptLost = !restored.Holds(path)
		if !known.TranscriptLost && len(known.Moved) > 0 {
			known.Transcript = path
		}
	}
}

// transcriptFile returns where a transcript belongs on this machine, or "" if it is no file: a runtime may give a URL,
// or a name of its own.
func transcriptFile(transcript string, restored session.Restored) string {
	if address, err := url.Parse(transcript); err == nil && address.Scheme == "file" {
		transcript = address.Path
	}
	switch inHome, found := strings.CutPrefix(transcript, "~/"); {
	case found:
		return filepath.Join("/", restored.Places.Home, inHome)
	case !filepath.IsAbs(transcript):
		return ""
	}
	path, longest := filepath.Clean(transcript), 0
	for _, root := range restored.Roots {
		rel, inside := strings.CutPrefix(filepath.Clean(transcript), string(root.Path)+"/")
		if now := restored.Places.Of(root); inside && now != "" && len(root.Path) > longest {
			path, longest = filepath.Join(now, rel), len(root.Path)
		}
	}
	return path
}

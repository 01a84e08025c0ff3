package briefing

import (
	"net/url"
	"path/filepath"
	"strings"

	"github.com/tuck/tuck/policy/brief"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/wake"
)

// addDifferences adds how this machine now differs from the one that saved.
func addDifferences(known *brief.Wake, restored wake.Result) {
	for _, missing := range restored.Missing {
		known.Missing = append(known.Missing, brief.Gap{Path: string(missing.Path), Why: missing.Why})
	}
	for _, root := range restored.Manifest.Roots {
		switch now := restored.Places.Of(root); now {
		case string(root.Path):
		case "":
			known.Missing = append(known.Missing, brief.Gap{Path: string(root.Path), Why: "this machine's settings do not name it"})
		default:
			known.Moved = append(known.Moved, brief.Change{Was: string(root.Path), Now: now})
		}
	}
	m := &restored.Manifest
	if m.OtherUser() {
		known.User = brief.Change{Was: m.User, Now: snapshot.CurrentUser()}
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
	for i := range m.Repositories {
		if r := &m.Repositories[i]; r.Truncated {
			known.Truncated = append(known.Truncated, string(m.NameOf(r)))
		}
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
func transcriptFile(transcript string, restored wake.Result) string {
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
	for _, root := range restored.Manifest.Roots {
		rel, inside := strings.CutPrefix(filepath.Clean(transcript), string(root.Path)+"/")
		if now := restored.Places.Of(root); inside && now != "" && len(root.Path) > longest {
			path, longest = filepath.Join(now, rel), len(root.Path)
		}
	}
	return path
}

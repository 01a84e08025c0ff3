package wake

import (
	"slices"

	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Facts are what has been observed of a machine that is about to save.
type Facts struct {
	// Boot means that the service is starting. Any other process saves the workspace as it finds it.
	Boot bool
	// Began means that this machine has restored the session, or begun to save it. Unfinished means that a restore was cut off.
	Began, Unfinished bool
	Release           ReleaseFacts
	// Roots start with the workspace. They are observed only if the machine began.
	Roots []RootFacts
	// Store is nil until the store has been asked.
	Store *StoreFacts
}

// ReleaseFacts are about the manager's release event.
type ReleaseFacts struct {
	// Given means that there is an event, readable or not. Foreign means that it names a snapshot which this machine neither
	// made nor woke from.
	Given, Foreign bool
}

// RootFacts compare a root with the files that this machine last saved of it.
type RootFacts struct {
	snapshot.Root
	// NoJournal means that no saved file of any root is on record.
	NoJournal bool
	// Known counts the saved files. Of those, Lost are gone or older than they were, Original are still the same file on the
	// disk, and SameTime have the mtime that they had.
	Known, Lost, Original, SameTime int
	// Transcripts counts the saved files that are an agent's, and LostTranscripts those of them that are gone.
	Transcripts, LostTranscripts int
	// RolledBack means that a file or its directory is older than when it was saved, as in a container that starts again.
	RolledBack bool
	// Vacant means that the root is absent or empty. NewDirectory means that it is absent, or was made after its files were saved.
	Vacant, NewDirectory bool
	// Refilling means that a refill of some root was cut off.
	Refilling bool
}

// StoreFacts are what the store says of the session.
type StoreFacts struct {
	// Err is why the store could not say.
	Err                error
	HasSnapshot, Owned bool
	// SleepsOnRelease means that the event's release still stands.
	SleepsOnRelease bool
	// Roots has what the newest snapshot says of each root that it holds, by its path here.
	Roots map[string]SavedRoot
}

// SavedRoot is a root in the newest snapshot.
type SavedRoot struct {
	// HasFiles means that the snapshot has something in the root. Refilling means that a refill of this root was cut off.
	// MadeSince means that the directory here was made after the snapshot.
	HasFiles, Refilling, MadeSince bool
}

// Action is what a machine needs before it saves.
type Action string

// The actions.
const (
	Nothing Action = ""
	// AskStore means that the answer depends on [Facts.Store].
	AskStore Action = "ask the store"
	// Fail means that the machine must not start until the store answers.
	Fail Action = "fail"
	// Restore is for a machine that lacks the session.
	Restore Action = "restore"
	// Replace is for a disk that was kept while another machine went on with the session. Its own work is first saved to a side line.
	Replace Action = "restore over the earlier work"
	// Refill is for a machine that has kept its state and lost some roots, as when those are on a scratch disk.
	Refill Action = "refill"
)

// Plan is the outcome of [Decide].
type Plan struct {
	Action Action
	// Roots are the paths to refill.
	Roots []string
}

// Decide answers the question "what does this machine need before it saves?". It does no I/O.
func Decide(f Facts) Plan {
	mayLackSession := f.Boot && (!f.Began || f.Unfinished)
	mayBeSuperseded := f.Boot && f.Began && f.Release.Foreign
	suspects := slices.DeleteFunc(slices.Clone(f.Roots), func(r RootFacts) bool { return !r.suspect(f.Boot) })
	switch {
	case !mayLackSession && !mayBeSuperseded && len(suspects) == 0:
		return Plan{}
	case f.Store == nil:
		return Plan{Action: AskStore}
	case f.Store.Err != nil:
		// A mere doubt about a root does not keep the machine from starting.
		if mayLackSession || mayBeSuperseded || slices.ContainsFunc(suspects, func(r RootFacts) bool { return r.condition() >= wiped }) {
			return Plan{Action: Fail}
		}
		return Plan{}
	// A release proves that there was work. If the store has none, the restore must fail, and the session not start afresh.
	case mayLackSession && (f.Store.HasSnapshot || !f.Began && f.Release.Given):
		return Plan{Action: Restore}
	case !f.Store.Owned && f.Boot && f.Store.SleepsOnRelease:
		return Plan{Action: Replace}
	case !f.Store.Owned: // the session has moved on, and a restore would take it back
		return Plan{}
	}
	var plan Plan
	for _, r := range suspects {
		saved := f.Store.Roots[string(r.Path)]
		gone := r.condition() >= wiped || r.condition() == unknown && (r.Vacant || r.Kind != snapshot.Workspace && saved.MadeSince)
		if saved.Refilling || saved.HasFiles && gone {
			plan = Plan{Action: Refill, Roots: append(plan.Roots, string(r.Path))}
		}
	}
	return plan
}

// condition is what has become of a root.
type condition int

const (
	unknown condition = iota
	survived
	// wiped means that the saved files are gone, which someone may have meant.
	wiped
	// swapped means that the directory that held them is gone too, which no deleting of files does.
	swapped
)

// condition takes more than a file or two for a wipe, since those may have been deleted on purpose.
func (r RootFacts) condition() condition {
	isWorkspace := r.Kind == snapshot.Workspace
	switch {
	case r.RolledBack:
		return swapped
	case isWorkspace && (r.Vacant || r.Known > 0 && r.Original+r.SameTime == 0):
		return wiped
	case r.NoJournal:
		return unknown
	case r.Lost > 0 && r.Original == 0, !isWorkspace && r.Transcripts > 0 && r.LostTranscripts == r.Transcripts:
		if r.NewDirectory {
			return swapped
		}
		return wiped
	}
	return survived
}

// suspect reports whether a root may need refilling. Outside a boot, an emptied workspace or extra root is a change to save.
func (r RootFacts) suspect(boot bool) bool {
	switch condition := r.condition(); {
	case boot:
		return r.Refilling || condition != survived
	case r.Kind == snapshot.Workspace:
		return false
	default:
		return r.Refilling || condition == swapped || r.InHome() && (condition == wiped || condition == unknown && r.Vacant)
	}
}

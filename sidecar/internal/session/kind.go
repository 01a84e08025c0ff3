package session

import (
	"time"

	"github.com/tuck/tuck/sidecar/internal/save/upstream"
)

// Kind is the occasion of a save. It decides how much the save takes, how closely it looks, and how long it waits.
type Kind int

const (
	// Requested is a save that someone asked for. It keeps to the budget, and waits for all its uploads.
	Requested Kind = iota
	// Checkpoint makes no request to the store if nothing has changed. Unless it has labels, it leaves a long upload running
	// and returns the interim snapshot.
	Checkpoint
	// FullCheckpoint is a checkpoint without the budget. It can stand in for a final save's snapshot.
	FullCheckpoint
	// Final comes before a release. It has no budget, audits the disk, and asks the remotes afresh.
	Final
	// CheckpointAtShutdown and FinalAtShutdown are made when the VM goes down at the context's deadline. They wait for no remote,
	// and what has not been uploaded by then stays pending.
	CheckpointAtShutdown
	FinalAtShutdown
)

func (k Kind) isCheckpoint() bool { return k != Requested && !k.isFinal() }
func (k Kind) isFinal() bool      { return k == Final || k == FinalAtShutdown }
func (k Kind) atShutdown() bool   { return k == CheckpointAtShutdown || k == FinalAtShutdown }
func (k Kind) hasBudget() bool    { return k != FullCheckpoint && !k.isFinal() }

// patience says how good an answer of the remotes a save needs that started at some time.
func (k Kind) patience(started time.Time) upstream.Patience {
	switch k {
	case Requested:
		return upstream.Patience{Answer: true}
	case Final:
		return upstream.Patience{Answer: true, Since: started}
	default:
		return upstream.Patience{}
	}
}

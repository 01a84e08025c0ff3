// Package budget decides what goes into a snapshot when not everything fits, and in which order it is sent. It goes
// by sizes and names alone, and does no I/O.
//
// Room goes to one [Rank] after another. Within a rank it is shared fairly at each directory, so that no directory,
// and no kind of file in one, can crowd out its neighbours.
package budget

import (
	"cmp"
	"math"
	"math/bits"
	"path"
	"slices"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
)

// Rank is how precious something is. A lower one is more so.
type Rank uint8

// The ranks.
const (
	// Unranked is for what nobody has had to ask about.
	Unranked Rank = iota
	Repository
	Agent
	// Settings are the optional files that people set up by hand, and cannot make again.
	Settings
	Optional
	Never
	// Ranks is their number.
	Ranks
)

// Tier returns the name that reports give the rank.
func (r Rank) Tier() api.Tier {
	return [Ranks]api.Tier{api.TierRepository, api.TierRepository, api.TierAgent, api.TierOptional, api.TierOptional, api.TierNever}[r]
}

// OptionalRank returns the rank of an optional file with this name.
func OptionalRank(name string) Rank {
	isDatabase := slices.Contains([]string{".db", ".sqlite", ".sqlite3", ".db3", ".duckdb"}, path.Ext(name))
	if isDatabase || exclude.IsDotenv(name) {
		return Settings
	}
	return Optional
}

// Limits are in bytes.
type Limits struct{ File, Total, Optional int64 }

// NoLimits lets everything in.
var NoLimits = Limits{File: math.MaxInt64, Total: math.MaxInt64, Optional: math.MaxInt64}

// Serve gives out room rank by rank. Give is told how much a rank may have, and returns how much it took.
func (l Limits) Serve(room int64, give func(rank Rank, room int64) (taken int64)) {
	for rank := Repository; rank < Never; rank++ {
		if rank == Settings {
			room = min(room, l.Optional)
		}
		room -= give(rank, max(0, room))
	}
}

// Demand is a wish for room: a file's, or that of several together.
type Demand struct {
	Bytes int64
	// Largest is the size of its largest part that is of no use unless it is whole.
	Largest int64
}

// Share divides room among demands, and returns how much they took. It calls give once for each, with how much that
// demand may have; give returns how much of that it took. What one leaves goes to those after it.
func Share(demands []Demand, room int64, give func(demand int, share int64) (taken int64)) (taken int64) {
	order := make([]int, len(demands))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(demands[a].Bytes, demands[b].Bytes) })
	// Those that ask for no more than an even share get all that they ask for.
	for len(order) > 0 && demands[order[0]].Bytes <= (room-taken)/int64(len(order)) {
		taken += give(order[0], demands[order[0]].Bytes)
		order = order[1:]
	}
	// An even share is of little use to a demand that is mostly one piece. Those are served whole while they fit, but
	// leave something for the others.
	lumpy := func(i int) bool { return demands[i].Largest >= demands[i].Bytes/2 }
	var reserved int64
	if slices.ContainsFunc(order, func(i int) bool { return !lumpy(i) }) {
		reserved = (room - taken) / 8
	}
	var rest []int
	for _, i := range order {
		if lumpy(i) && demands[i].Bytes <= room-taken-reserved {
			taken += give(i, demands[i].Bytes)
		} else {
			rest = append(rest, i)
		}
	}
	// The lumpy ones go first, as they will leave most of their share.
	slices.SortStableFunc(rest, func(a, b int) int {
		return cmp.Compare(demands[a].Bytes-demands[a].Largest, demands[b].Bytes-demands[b].Largest)
	})
	for n, i := range rest {
		share := (room - taken) / int64(len(rest)-n)
		if share < demands[i].Bytes {
			share = steady(share)
		}
		taken += give(i, share)
	}
	return taken
}

// steady rounds a share down to its first few binary digits. A small change elsewhere then leaves it as it was, and
// with it the choice of files.
func steady(share int64) int64 {
	const digits = 5
	dropped := max(0, bits.Len64(uint64(share))-digits)
	return share >> dropped << dropped
}

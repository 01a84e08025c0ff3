package snapshot

import (
	"cmp"
	"slices"
)

// MaxChain is the most payloads that a snapshot has besides its pieces, unless it must keep a file's earlier version.
const MaxChain = 32

// settled is how many payloads a merge leaves room for. Retained snapshots keep the old chain alive, so merging
// more often than they age out would hold three copies of the same bytes.
const settled = 20

// A piece is given up if less than worthKeeping of it is needed. Past mostPieces, so are the small ones.
const (
	worthKeeping = 0.75
	mostPieces   = 256
	smallPiece   = 2 << 20
)

// WithoutPieces returns the payloads that snapshots stored themselves. Each may need any payload before it.
func WithoutPieces(chain []Payload) []Payload {
	return slices.DeleteFunc(slices.Clone(chain), func(p Payload) bool { return p.Piece })
}

// CompactionDue reports whether a chain may be worth shortening. Estimate is what a whole snapshot of the present
// state is expected to take.
func CompactionDue(chain []Payload, estimate int64) bool {
	own := WithoutPieces(chain)
	if len(own) == len(chain) {
		return reusable(chain, estimate) < len(chain)
	}
	return len(own) >= MaxChain || len(chain)-len(own) > mostPieces || StoredBytes(chain) > 2*estimate+64<<10
}

// Compact returns the payloads that the next snapshot should build on: the start of the chain, and the later pieces
// that are worth keeping. Use gives the fraction of a piece that is needed. Loses reports whether a chain lacks
// something that cannot be read from the disk again.
func Compact(chain []Payload, estimate int64, use func(Payload) float64, loses func([]Payload) bool) []Payload {
	own := WithoutPieces(chain)
	crowded, wasteful := len(chain)-len(own) > mostPieces, StoredBytes(chain) > estimate+estimate/4
	spent := func(p Payload) bool {
		return p.Piece && (wasteful && use(p) < worthKeeping || crowded && (p.Size < smallPiece || use(p) < worthKeeping))
	}
	for _, p := range chain {
		if p.Piece {
			estimate -= int64(float64(p.Size) * use(p))
		}
	}
	dropped := own[reusable(own, max(0, estimate)):]
	cut := slices.IndexFunc(chain, func(p Payload) bool { return spent(p) || len(dropped) > 0 && p.ID == dropped[0].ID })
	for ; cut >= 0 && cut < len(chain); cut++ {
		pieces := slices.DeleteFunc(slices.Clone(chain[cut:]), func(p Payload) bool { return !p.Piece || spent(p) })
		if shorter := slices.Concat(chain[:cut], pieces); !loses(shorter) {
			return shorter
		}
	}
	return chain
}

// reusable returns how many payloads to build on, of a chain with no pieces. What is needed of the others is uploaded
// again.
func reusable(chain []Payload, estimate int64) int {
	if len(chain) == 0 {
		return 0
	}
	// The first payload shows by how much estimates fall short, so one rewrite cannot lead to another.
	live := estimate + max(0, chain[0].Size-chain[0].Estimate)
	keep, tolerated := len(chain), 2*live
	if keep >= settled {
		tolerated = live + live/2
	}
	if StoredBytes(chain) > tolerated+64<<10 {
		// Keep the start of the chain as far as it may all be live, beside the largest later payload.
		for keep--; keep > 0 && StoredBytes(chain[:keep])+largest(chain[keep:]) > live+live/8+32<<10; {
			keep--
		}
	} else if keep < MaxChain {
		return keep
	}
	if keep <= MaxChain-settled {
		return keep
	}
	// Merging a payload only with at least half its size rewrites each byte a logarithmic number of times.
	keep = MaxChain - settled
	for keep > 0 && chain[keep-1].Size <= 2*max(largest(chain[keep:]), live-StoredBytes(chain[:keep])) {
		keep--
	}
	return keep
}

func largest(payloads []Payload) int64 {
	return slices.MaxFunc(payloads, func(a, b Payload) int { return cmp.Compare(a.Size, b.Size) }).Size
}

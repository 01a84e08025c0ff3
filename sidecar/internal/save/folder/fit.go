package folder

import (
	"cmp"
	"path"
	"slices"

	"github.com/tuck/tuck/sidecar/internal/save/budget"
)

// fitted remembers that a folder is as it would be if it were given this much room for a rank.
type fitted struct {
	known       bool
	room, taken int64
}

// Demand returns the folder's wish for room at one rank.
func (f *Folder) Demand(rank budget.Rank) budget.Demand {
	return budget.Demand{Bytes: f.Want[rank], Largest: f.Largest[rank]}
}

// Fit returns the folder with as many files of a rank as fit in the room, and the room that they take. It goes by sizes
// alone. No costly file may be unranked.
func (f *Folder) Fit(rank budget.Rank, room int64) (_ *Folder, taken int64) {
	room = min(room, f.Want[rank])
	var memo fitted
	if f.fitted != nil {
		memo = f.fitted[rank]
	}
	switch {
	case f.Want[rank] == 0 || room == f.Want[rank] && !f.Has(Rationed|Oversize):
		return f, room
	case memo.known && memo.room == room:
		return f, memo.taken
	case f.whole():
		f, taken = f.fitWhole(room == f.Want[rank] && !f.Has(Oversize))
	default:
		f, taken = f.fitShares(rank, room)
	}
	f.fitted = cmp.Or(f.fitted, new([budget.Ranks]fitted))
	f.fitted[rank] = fitted{true, room, taken}
	return f, taken
}

func ration(it *Item, granted bool) {
	if granted && it.Left == OverBudget {
		it.Left = Included
	} else if !granted && it.Left == Included {
		it.Left = OverBudget
	}
}

func (f *Folder) fitWhole(granted bool) (*Folder, int64) {
	files := f.Select(Costly)
	for i := range files {
		ration(&files[i].Item, granted || files[i].Exempt == FromBudget)
	}
	if !granted {
		return f.With(files), 0
	}
	return f.With(files), f.Wanted()
}

// unit is a file, with its companions.
type unit struct {
	items []int
	bytes int64
}

// fitShares shares the room among the subdirectories, and the kinds of file that there are by their extensions.
func (f *Folder) fitShares(rank budget.Rank, room int64) (*Folder, int64) {
	items := slices.Clone(f.items)
	var demands []budget.Demand
	var gives []func(share int64) int64
	for i, it := range items {
		if it.sub != nil && it.sub.Want[rank] > 0 {
			demands, gives = append(demands, it.sub.Demand(rank)), append(gives, func(share int64) (taken int64) {
				items[i].sub, taken = it.sub.Fit(rank, share)
				return taken
			})
		}
	}
	for _, units := range f.kinds(rank) {
		var demand budget.Demand
		for _, u := range units {
			demand.Bytes, demand.Largest = demand.Bytes+u.bytes, max(demand.Largest, u.bytes)
		}
		demands, gives = append(demands, demand), append(gives, func(share int64) (taken int64) {
			for _, u := range units {
				granted := taken+u.bytes <= share
				if granted {
					taken += u.bytes
				}
				for _, i := range u.items {
					ration(&items[i], granted)
				}
			}
			return taken
		})
	}
	taken := budget.Share(demands, room, func(demand int, share int64) int64 { return gives[demand](share) })
	return f.holding(items), taken
}

// kinds groups the costly files of a rank by extension, each group with its smallest first.
func (f *Folder) kinds(rank budget.Rank) (kinds [][]unit) {
	var units []unit
	unitOf := map[int]int{}
	for i := range f.items {
		file := f.file(i)
		if file.Rank != rank || !file.budgeted(file.Entry) || file.Left == TooLarge {
			continue
		}
		at, joined := 0, false
		if file.Companion() {
			at, joined = unitOf[f.main(i)]
		}
		if !joined {
			at, units = len(units), append(units, unit{})
		}
		if file.logged() {
			unitOf[i] = at
		}
		units[at].items, units[at].bytes = append(units[at].items, i), units[at].bytes+file.demand()
	}
	slices.SortStableFunc(units, func(a, b unit) int { return cmp.Compare(a.bytes, b.bytes) })
	kindOf := map[string]int{}
	for _, u := range units {
		extension := path.Ext(f.entries[u.items[0]].Name)
		if _, known := kindOf[extension]; !known {
			kindOf[extension], kinds = len(kinds), append(kinds, nil)
		}
		kinds[kindOf[extension]] = append(kinds[kindOf[extension]], u)
	}
	return kinds
}

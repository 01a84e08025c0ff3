package capture

import (
	"context"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// fileFit leaves out the files that do not fit in the room that the histories left. It goes by sizes alone, and looks at
// single files only if a limit could bind.
//
// The budget never costs a snapshot a file that the store has already: such a file is exempted from the budget. No file is
// exempted from the operator's limits.
type fileFit struct {
	req    Request
	shares []*repoCapture
	chain  []snapshot.Payload
	// limits are what is left of the operator's limits, and allowed what this capture may use of that.
	limits, allowed budget.Limits
}

func (f fileFit) run(ctx context.Context) error {
	f.change(folder.Deferred, include)
	if f.req.Full {
		f.change(folder.Oversize, func(_ *repoCapture, file *folder.File) bool {
			return f.admit(file, folder.TooLarge, folder.FromFileLimit)
		})
	} else {
		f.admitStored(folder.TooLarge, folder.FromFileLimit)
	}
	limited, err := f.overLimits(ctx)
	if err != nil {
		return err
	}
	if limited {
		f.change(folder.Exempted, func(_ *repoCapture, file *folder.File) bool {
			return f.admit(file, folder.Included, folder.FromFileLimit)
		})
	}
	for again := true; again; again = !limited && f.admitStored(folder.OverBudget, folder.FromBudget) {
		if err := f.serve(ctx); err != nil {
			return err
		}
	}
	return nil
}

func include(_ *repoCapture, file *folder.File) bool {
	file.Left = folder.Included
	return true
}

// change passes the files with a trait to edit, and reports whether edit changed any.
func (f fileFit) change(trait folder.Trait, edit func(*repoCapture, *folder.File) bool) (changed bool) {
	for _, s := range f.shares {
		for i := range s.parts {
			before := s.parts[i].folder
			var edited []folder.File
			for _, file := range before.Select(trait) {
				if edit(s, &file) {
					edited = append(edited, file)
				}
			}
			s.parts[i].folder = before.With(edited)
			changed = changed || s.parts[i].folder != before
		}
	}
	return changed
}

// admit exempts a file that is left out for one reason, unless it is over the operator's limit for a file.
func (f fileFit) admit(file *folder.File, left folder.Left, exemption folder.Exemption) bool {
	if file.Left != left || file.Cost() > f.limits.File {
		return false
	}
	file.Exempt, file.Left = exemption, folder.Included
	return true
}

// admitStored admits the files whose present content the store has, and reports whether there were any.
func (f fileFit) admitStored(left folder.Left, exemption folder.Exemption) bool {
	stocks := map[*repoCapture]*storedObjects{}
	return f.change(folder.Admissible, func(s *repoCapture, file *folder.File) bool {
		if stocks[s] == nil {
			stocks[s] = newStoredObjects(s, f.req, f.chain)
		}
		return file.Exempt != exemption && file.HeldBy(stocks[s].has) && f.admit(file, left, exemption)
	})
}

// wanted returns the cost of all that takes room in the budget, and of the exempted files, and the optional part of both.
func (f fileFit) wanted() (budgeted, exempted, optional int64) {
	for _, s := range f.shares {
		if s.git != nil {
			budgeted, optional = budgeted+s.history.OptionalBytes, optional+s.history.OptionalBytes
		}
		for _, p := range s.parts {
			t := &p.folder.Tally
			budgeted, exempted = budgeted+t.Wanted(), exempted+t.Exempt
			optional += t.Want[budget.Settings] + t.Want[budget.Optional] + t.ExemptOptional
		}
	}
	return budgeted, exempted, optional
}

// overLimits reports whether the operator's limits leave something out.
func (f fileFit) overLimits(ctx context.Context) (bool, error) {
	budgeted, exempted, _ := f.wanted()
	if all := budgeted + exempted; all > f.limits.Total || all <= f.limits.Optional {
		return all > f.limits.Total, nil
	}
	err := f.rank(ctx)
	_, _, optional := f.wanted()
	return optional > f.limits.Optional, err
}

func (f fileFit) rank(ctx context.Context) error {
	for _, s := range f.shares {
		if err := s.rank(ctx, folder.Unranked); err != nil {
			return err
		}
	}
	return nil
}

// serve gives out the room.
func (f fileFit) serve(ctx context.Context) error {
	if budgeted, _, _ := f.wanted(); budgeted <= min(f.allowed.Total, f.allowed.Optional) {
		f.change(folder.Rationed, include)
		return nil
	}
	if err := f.rank(ctx); err != nil {
		return err
	}
	f.allowed.Serve(f.allowed.Total, f.serveRank)
	return nil
}

// serveRank shares one rank's room among the parts and, for the last, the commits that only reflogs name.
func (f fileFit) serveRank(rank budget.Rank, room int64) (taken int64) {
	var demands []budget.Demand
	var gives []func(share int64) int64
	for _, s := range f.shares {
		for i := range s.parts {
			p := &s.parts[i]
			demands, gives = append(demands, p.folder.Demand(rank)), append(gives, func(share int64) (taken int64) {
				p.folder, taken = p.folder.Fit(rank, share)
				return taken
			})
		}
		if rank != budget.Optional || s.git == nil || s.history.OptionalBytes == 0 {
			continue
		}
		size := s.history.OptionalBytes
		demands, gives = append(demands, budget.Demand{Bytes: size, Largest: size}), append(gives, func(share int64) int64 {
			if size <= share {
				return size
			}
			s.history = s.history.WithoutOptional()
			s.skips = append(s.skips, api.Skip{Path: s.anchor.Name("logs"), Reason: api.ReasonOverBudget, Tier: api.TierOptional, Bytes: size})
			return 0
		})
	}
	return budget.Share(demands, room, func(demand int, share int64) int64 { return gives[demand](share) })
}

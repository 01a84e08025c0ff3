package folder

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
)

// listedBytes bounds the JSON of a report's entries, and leaves room for indenting it within 32 KiB.
const listedBytes = 16 << 10

// Report is what was left out: exact totals, and the most important paths.
type Report struct {
	totals []api.SkipTotal
	top    []api.Skip
}

var tiers = []api.Tier{api.TierRepository, api.TierAgent, api.TierOptional, api.TierNever}

// Report returns what is left out of the folder. No missing file may be unranked.
func (f *Folder) Report() Report {
	if f.report == nil && f.Has(reported) {
		var own []api.Skip
		var subs []Report
		for i := range f.items {
			file := f.file(i)
			if reason := file.reason(); reason != "" {
				own = append(own, file.skip(reason))
			}
			if file.sub != nil && !file.sub.out() {
				subs = append(subs, file.sub.Report())
			}
		}
		f.report = new(Merge(own, subs...))
	}
	if f.report == nil {
		return Report{}
	}
	return *f.report
}

func (f *File) skip(reason api.Reason) api.Skip {
	setting := f.folder.setting
	s := api.Skip{Path: setting.Root.Name(path.Join(setting.Dir, f.Rel())), Reason: reason, Tier: f.rank().Tier(), Stale: f.version().ID != ""}
	switch {
	case f.sub != nil && f.sub.out():
		s.Bytes = f.sub.Wanted()
	case f.Entry.Dir != nil:
		s.Rebuild = f.Entry.Dir.Class.Rebuild
	case f.Left.wanted(): // otherwise a growing log that is excluded would make snapshot after snapshot
		s.Bytes = f.Entry.Size
	}
	return s
}

// Merge returns one report of some paths and of other reports.
func Merge(skips []api.Skip, reports ...Report) (merged Report) {
	for _, s := range skips {
		merged.add(api.SkipTotal{Reason: s.Reason, Tier: s.Tier, Count: 1, Bytes: s.Bytes})
	}
	skips = slices.Clone(skips)
	for _, r := range reports {
		skips = append(skips, r.top...)
		for _, total := range r.totals {
			merged.add(total)
		}
	}
	// Caches come before other paths that are never saved, since they have to be rebuilt.
	rank := func(s api.Skip) int {
		if s.Tier == api.TierNever && s.Rebuild == "" {
			return len(tiers)
		}
		return slices.Index(tiers, s.Tier)
	}
	slices.SortFunc(skips, func(a, b api.Skip) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Path, b.Path))
	})
	const shortestEntry = 50
	merged.top = slices.Clone(skips[:min(len(skips), listedBytes/shortestEntry)])
	slices.SortFunc(merged.totals, func(a, b api.SkipTotal) int {
		return cmp.Or(slices.Index(tiers, a.Tier)-slices.Index(tiers, b.Tier), cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Reason, b.Reason))
	})
	return merged
}

func (r *Report) add(total api.SkipTotal) {
	i := slices.IndexFunc(r.totals, func(t api.SkipTotal) bool { return t.Reason == total.Reason && t.Tier == total.Tier })
	if i < 0 {
		r.totals = append(r.totals, total)
		return
	}
	r.totals[i].Count += total.Count
	r.totals[i].Bytes += total.Bytes
}

// Lacks reports whether anything of a tier was left out.
func (r Report) Lacks(tier api.Tier) bool {
	return slices.ContainsFunc(r.totals, func(t api.SkipTotal) bool { return t.Tier == tier })
}

// Skipped returns the report as a snapshot has it.
func (r Report) Skipped() api.Skipped {
	skipped := api.Skipped{Totals: append([]api.SkipTotal{}, r.totals...), Entries: []api.Skip{}}
	for _, total := range r.totals {
		skipped.Count, skipped.Bytes = skipped.Count+total.Count, skipped.Bytes+total.Bytes
	}
	room := listedBytes
	for _, s := range r.top {
		encoded, _ := json.Marshal(s) // it has no value that JSON cannot hold
		room -= len(encoded) + 1
		if room <= 0 {
			break
		}
		skipped.Entries = append(skipped.Entries, s)
	}
	return skipped
}

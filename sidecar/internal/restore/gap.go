package restore

import (
	"maps"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Gap is some parts of one repository, which a restore left out.
type Gap struct {
	api.Missing
	// Parts are their keys.
	Parts []string
}

// Gaps groups parts by repository, and names each group. It does not say why they are missing.
func Gaps(m *snapshot.Manifest, keys []string) (gaps []Gap) {
	for _, r := range m.Repositories {
		r.Parts = slices.DeleteFunc(slices.Clone(r.Parts), func(p snapshot.Part) bool { return !slices.Contains(keys, p.Key) })
		if len(r.Parts) == 0 {
			continue
		}
		gap := Gap{Missing: api.Missing{Path: m.NameOf(&r), Snapshot: m.ID}}
		for _, p := range r.Parts {
			gap.Parts = append(gap.Parts, p.Key)
		}
		gaps = append(gaps, gap)
	}
	return gaps
}

// gaps returns the wanted parts that have no place, or that belong to one of the repositories whose history is lost.
func (t *target) gaps(lost map[string]error) []Gap {
	why := map[string]error{}
	for _, r := range t.manifest.Repositories {
		for _, p := range r.Parts {
			switch {
			case !t.selects(p.Key):
			case lost[r.Key] != nil:
				why[p.Key] = lost[r.Key]
			default:
				why[p.Key] = t.refused[p.At.Root]
			}
		}
	}
	maps.DeleteFunc(why, func(_ string, err error) bool { return err == nil })
	gaps := Gaps(t.manifest, slices.Collect(maps.Keys(why)))
	for i, gap := range gaps {
		gaps[i].Why = why[gap.Parts[0]].Error()
	}
	return gaps
}

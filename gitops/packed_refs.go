package gitops

import (
	"maps"
	"slices"
	"strings"
)

// MergePackedRefs returns a packed-refs file with the refs that keep selects from two others. InSecond tells keep
// which of them a ref is from.
func MergePackedRefs(first, second []byte, keep func(ref Ref, inSecond bool) bool) []byte {
	records, peeled := map[string]string{}, true
	for i, file := range [][]byte{first, second} {
		header, _, _ := strings.Cut(string(file), "\n")
		peeled = peeled && (len(file) == 0 || strings.Contains(header, " fully-peeled "))
		name := ""
		for line := range strings.Lines(string(file)) {
			if !strings.HasPrefix(line, "^") { // else it has the commit that the tag before it leads to
				hexID, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
				id, err := ParseID(hexID)
				name = ""
				if err == nil && keep(Ref{rest, id}, i == 1) {
					name, records[rest] = rest, ""
				}
			}
			if name != "" {
				records[name] += strings.TrimSuffix(line, "\n") + "\n"
			}
		}
	}
	merged := []byte("# pack-refs with: sorted \n")
	if peeled {
		merged = []byte("# pack-refs with: peeled fully-peeled sorted \n")
	}
	for _, name := range slices.Sorted(maps.Keys(records)) {
		merged = append(merged, records[name]...)
	}
	return merged
}

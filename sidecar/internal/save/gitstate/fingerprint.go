package gitstate

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
)

// Fingerprint differs whenever the checkout's own work does. A fetch, a repacking of refs and a refresh of the index
// leave it as it is.
func (c *Checkout) Fingerprint() string {
	index := sha256.Sum256(slices.Concat(c.Base.Diff.Info, c.Base.Diff.Flags))
	return fmt.Sprintf("%x %x", c.fingerprint, index)
}

func (f *Facts) sum() []byte {
	h := sha256.New()
	fmt.Fprintln(h, f.Head, f.Branch)
	h.Write(gitops.EncodeRefs(slices.DeleteFunc(slices.Clone(f.Refs), gitops.Ref.Tracking)))
	notWork := []string{"FETCH_HEAD", "refs/", "packed-refs", "reftable/", "logs/refs/remotes/", "logs/refs/prefetch/", "info/refs"}
	for _, rel := range slices.Sorted(maps.Keys(f.Files)) {
		if !slices.ContainsFunc(notWork, func(prefix string) bool { return strings.HasPrefix(rel, prefix) }) {
			fmt.Fprintln(h, rel, f.Files[rel].Content.ID)
		}
	}
	return h.Sum(nil)
}

// Flagged returns an index with only the entries that have flags.
func (c *Checkout) Flagged() *gitops.Index {
	var index gitops.Index
	if c.Tracked.flagged {
		c.Tracked.Each(func(rel string, f *File) {
			if f.Flags != 0 {
				index.Entries = append(index.Entries, f.entry(rel))
			}
		})
	}
	return &index
}

package gitops

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAReaderGivesWhatGitDoesFromFetchedPacks(t *testing.T) {
	for _, format := range []Format{SHA1, SHA256} {
		r, _ := newRepo(t, format, `: >empty; seq 200000 >long; head -c 400000 /dev/urandom >noise; git add .; git commit -qm 1
			echo more >>long; git commit -qam 2; git repack -adq`)
		s, err := NewScratch(t.TempDir(), format)
		must(t, err)
		// The index is made to give most offsets in the form that a pack over 2 GiB needs.
		sh(t, r.CommonDir, `cp objects/pack/*.pack "`+s.Dir+`/objects/pack"; git index-pack --index-version=2,300 "`+s.Dir+`"/objects/pack/*.pack`)
		objects, err := s.Reader(t.Context())
		must(t, err)
		defer objects.Close()
		var blob whole
		var blobID ID
		for line := range strings.Lines(sh(t, r.CommonDir, `git cat-file --batch-all-objects --batch-check='%(objectname) %(objecttype) %(deltabase)'`)) {
			fields := strings.Fields(line)
			id, err := ParseID(fields[0])
			must(t, err)
			for range 200 { // so that the later ones find the index in memory
				objects.packs.find(id, Tag)
			}
			object, found := objects.packs.find(id, Type(fields[1]))
			if isDelta := strings.Trim(fields[2], "0") != ""; found == isDelta {
				t.Errorf("%s: found whole: %v", line, found)
			}
			if object.size == 400000 {
				blob, blobID = object, id
			}
			_, err = objects.Read(id, Type(fields[1]), 1<<30) // which checks the digest
			must(t, err)
		}

		packs, _ := filepath.Glob(filepath.Join(s.Dir, "objects/pack/*.pack"))
		must(t, os.Chmod(packs[0], 0o644))
		pack, err := os.OpenFile(packs[0], os.O_WRONLY, 0)
		must(t, err)
		_, err = pack.WriteAt([]byte("damage"), blob.offset+1000)
		must(t, errors.Join(err, pack.Close()))
		if _, err := objects.Read(blobID, Blob, 1<<30); !errors.Is(err, ErrMissing) {
			t.Errorf("a damaged blob: %v", err)
		}
	}
}

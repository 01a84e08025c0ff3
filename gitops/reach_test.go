package gitops

import (
	"bufio"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func idsOf(t *testing.T, r *Repo, script string) []ID {
	t.Helper()
	ids, err := parseIDs(strings.Fields(sh(t, r.WorkTree, script)))
	must(t, err)
	return ids
}

func TestTheShortWalkAgreesWithGitOrGivesUp(t *testing.T) {
	for script, short := range map[string]bool{
		`echo more >>src/deep/7; echo new >docs/new`:                                     true,
		`git mv src/deep moved; git mv a docs/a`:                                         true,
		`git rm -qr docs; git commit -qm gone; echo again >a`:                            true,
		`echo more >>a; git commit -qam 2; git tag -am tag v`:                            true,
		`cp src/deep/7 copy`:                                                             false, // only an unchanged tree has that blob
		`git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),sub; mkdir sub`: true,
	} {
		r, s := newRepo(t, SHA1, `git tag base; `+script+`; git add -A; git commit -q --allow-empty -m last`)
		beyond := idsOf(t, r, `git rev-list --objects --no-object-names HEAD ^base`)
		reach := Reach{Tips: idsOf(t, r, `git rev-parse HEAD`), Prerequisites: idsOf(t, r, `git rev-parse base`), Beyond: NewIDSet(beyond).Has}
		if _, _, err := s.objectsNearby(t.Context(), reach); (err == nil) != short {
			t.Errorf("%s: the short walk gave %v", script, err)
		}
		// Each object that the caller leaves out must be listed all the same, since the prerequisites lack it.
		for i := range len(beyond) + 1 {
			reach.Beyond = NewIDSet(slices.Delete(slices.Clone(beyond), i, min(i+1, len(beyond)))).Has
			objects, missing, err := s.Objects(t.Context(), reach)
			var listed []ID
			for _, object := range objects {
				listed = append(listed, object.ID)
			}
			if err != nil || len(missing) > 0 || NewIDSet(listed) != NewIDSet(beyond) {
				t.Errorf("%s, less object %d: listed %v of %v, with %v missing: %v", script, i, listed, beyond, missing, err)
			}
		}
	}
}

func TestTheShortWalkMayTakeAFetchedBlobOnTrust(t *testing.T) {
	r, s := newRepo(t, SHA1, `git tag base; cp src/deep/7 copy; git add .; git commit -qm last`)
	beyond := idsOf(t, r, `git rev-list --objects --no-object-names HEAD ^base`)
	reach := Reach{Tips: idsOf(t, r, `git rev-parse HEAD`), Prerequisites: idsOf(t, r, `git rev-parse base`), Beyond: NewIDSet(beyond).Has, Fetched: true}
	if _, _, err := s.objectsNearby(t.Context(), reach); !errors.Is(err, errTooFar) {
		t.Errorf("with the blob only borrowed: %v", err)
	}
	must(t, s.Repack(t.Context(), []Named{{ID: idsOf(t, r, `git rev-parse HEAD:copy`)[0]}}))
	if objects, missing, err := s.objectsNearby(t.Context(), reach); err != nil || len(objects) != len(beyond) || len(missing) > 0 {
		t.Errorf("listed %v, with %v missing: %v", objects, missing, err)
	}
}

func TestTheShortWalkFindsAMissingBlob(t *testing.T) {
	r, s := newRepo(t, SHA256, `echo new >docs/new; git add .; git commit -qm last`)
	beyond, blob := idsOf(t, r, `git rev-list --objects --no-object-names HEAD ^HEAD~`), idsOf(t, r, `git rev-parse HEAD:docs/new`)
	sh(t, r.CommonDir, `rm -f objects/`+blob[0].String()[:2]+`/`+blob[0].String()[2:])
	reach := Reach{Tips: idsOf(t, r, `git rev-parse HEAD`), Prerequisites: idsOf(t, r, `git rev-parse HEAD~`), Beyond: NewIDSet(beyond).Has}
	if _, missing, err := s.objectsNearby(t.Context(), reach); err != nil || !slices.Equal(missing, blob) {
		t.Errorf("missing: %v, %v", missing, err)
	}
}

func TestAThinPackNamesItsBases(t *testing.T) {
	r, _ := newRepo(t, SHA1, `seq 2000 >one; seq 5000 7000 >two; git add .; git commit -qm 1; echo more | tee -a one >>two; git commit -qam 2`)
	pack := sh(t, r.WorkTree, `printf 'HEAD\n^HEAD~\n' | git pack-objects -q --revs --thin --delta-base-offset --stdout`)
	bases := deltaBases(bufio.NewReader(strings.NewReader(pack)), SHA1)
	for _, want := range idsOf(t, r, `git rev-parse HEAD~:one HEAD~:two`) {
		if !slices.Contains(bases, want) {
			t.Errorf("%s is not among %v", want, bases)
		}
	}
}

// offsetsRead notes where a pack is read.
type offsetsRead struct {
	io.ReaderAt
	offsets []string
}

func (o *offsetsRead) ReadAt(p []byte, offset int64) (int, error) {
	o.offsets = append(o.offsets, strconv.FormatInt(offset, 10))
	return o.ReaderAt.ReadAt(p, offset)
}

func TestAChainOfDeltasIsTouchedToItsEnd(t *testing.T) {
	r, _ := newRepo(t, SHA1, `for i in 1 2 3 4; do seq $((i * 1000)) $((i * 1000 + 9000)) >file; head -c 30000 /dev/urandom >noise$i; git add .; git commit -qm $i; done; git repack -adq`)
	// Each line of the listing has an ID, a type, two sizes and an offset, and for a delta its depth and its base.
	chain := strings.Fields(sh(t, r.CommonDir, `git verify-pack -v objects/pack/*.idx | awk '
		$2 == "blob" { offset[$1] = $5; base[$1] = $7; if ($6 > depth) { depth = $6; id = $1 } }
		END { for (; id != ""; id = base[id]) print offset[id] }'`))
	pack := &offsetsRead{ReaderAt: strings.NewReader(sh(t, r.CommonDir, `cat objects/pack/*.pack`))}
	start, err := strconv.ParseInt(chain[0], 10, 64)
	must(t, errors.Join(err, touchChain(pack, start)))
	if len(chain) < 2 || !slices.Equal(pack.offsets, chain) {
		t.Errorf("read %v of the chain %v", pack.offsets, chain)
	}
}

package gitops

import (
	"bytes"
	"compress/flate"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// withinMemory fails the test if parse allocates more than a fixed amount, and a multiple of its input.
func withinMemory(t *testing.T, input int, parse func()) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	parse()
	runtime.ReadMemStats(&after)
	if used, most := after.TotalAlloc-before.TotalAlloc, uint64(16<<20+2000*input); used > most {
		t.Fatalf("%d bytes of input took %d of memory", input, used)
	}
}

func FuzzInflate(f *testing.F) {
	random := rand.New(rand.NewPCG(5, 6))
	for level := -2; level < 10; level++ {
		data := sample(random, 1<<(level+3))
		packed := deflated(data, level)
		f.Add(packed[:len(packed)-24], uint32(len(data)))
	}
	inflater := new(inflater)
	f.Fuzz(func(t *testing.T, packed []byte, size uint32) {
		inPack := bytes.NewReader(append(slices.Clip(packed), make([]byte, 24)...))
		var out bytes.Buffer
		withinMemory(t, 4*len(packed), func() {
			if err := inflater.inflate(&out, inPack, 0, int64(size)); out.Len() > int(size) || err == nil && out.Len() < int(size) {
				t.Fatalf("%d bytes were written of %d: %v", out.Len(), size, err)
			}
		})
		if want, err := io.ReadAll(flate.NewReader(bytes.NewReader(packed))); err == nil {
			if out.Reset(); inflater.inflate(&out, inPack, 0, int64(len(want))) != nil || !bytes.Equal(out.Bytes(), want) {
				t.Fatal("the standard library reads it differently")
			}
		}
	})
}

func FuzzPack(f *testing.F) {
	r, _ := newRepo(f, SHA1, `git checkout -q --orphan small; git rm -qrf .; seq 300 >a; git add a; git commit -qm 1
		git rev-list --objects HEAD | git pack-objects -q seed`)
	var seed [2][]byte
	for i, pattern := range []string{"seed-*.pack", "seed-*.idx"} {
		names, _ := filepath.Glob(filepath.Join(filepath.Dir(r.GitDir), pattern))
		var err error
		seed[i], err = os.ReadFile(names[0])
		must(f, err)
	}
	f.Add(seed[0], seed[1])
	content := sh(f, filepath.Dir(r.GitDir), `cat a`)
	blob := SHA1.Sum(Blob, []byte(strings.TrimSpace(content)+"\n"))
	f.Fuzz(func(t *testing.T, pack, index []byte) {
		dir := t.TempDir()
		base := filepath.Join(dir, "objects", "pack", "pack-"+blob.String())
		must(t, errors.Join(os.MkdirAll(filepath.Dir(base), 0o700), os.WriteFile(base+".pack", pack, 0o600), os.WriteFile(base+".idx", index, 0o600)))
		withinMemory(t, len(pack)+len(index), func() {
			u := newUnpacker(dir)
			defer u.close()
			for range 1000 { // so that the last lookup finds the index in memory
				u.find(blob, Tag)
			}
			object, found := u.find(blob, Blob)
			var out bytes.Buffer
			if found && u.copy(&out, object) == nil && int64(out.Len()) != object.size {
				t.Fatalf("%d bytes passed for %d", out.Len(), object.size)
			}
			if bytes.Equal(pack, seed[0]) && bytes.Equal(index, seed[1]) && SHA1.Sum(Blob, out.Bytes()) != blob {
				t.Fatal("the sound pack was not read")
			}
		})
	})
}

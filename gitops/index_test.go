package gitops

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

var indexStates = map[string]string{
	"version 2": `echo b >b; git add b; git rm -q a`,
	"flags":     `echo n >n; git add -N n; git update-index --assume-unchanged a; git update-index --skip-worktree docs/d`,
	"version 4": `git update-index --index-version 4; n=$(printf 'x%.0s' $(seq 200)); mkdir $n; echo >$n/$n; echo >z; git add .`,
	"split":     `git update-index --split-index; echo >>src/deep/77; echo >new; git rm -q src/deep/3; git -c splitIndex.maxPercentChange=100 add .`,
	"split version 4": `git update-index --index-version 4 --split-index; echo >>src/deep/9; echo >src/new
		git -c splitIndex.maxPercentChange=100 add .`,
	"sparse":   `git sparse-checkout set --sparse-index docs`,
	"conflict": `git switch -qc b; echo 1 | tee a >docs/d; git commit -qam 1; git switch -q main; echo 2 | tee a >docs/d; git commit -qam 2; git merge b || git add a`,
}

// The index is read, reduced to its difference from HEAD, rebuilt from that and written. Git must see no change.
func TestAnIndexSurvivesItsDiffAsGitSeesIt(t *testing.T) {
	const describe = `git ls-files --stage -v; git ls-files --resolve-undo; git diff --cached --name-status`
	for name, script := range indexStates {
		for _, format := range []Format{SHA1, SHA256} {
			t.Run(name+" "+string(format), func(t *testing.T) {
				t.Parallel()
				r, s := newRepo(t, format, script)
				want := sh(t, r.WorkTree, describe)
				index, err := r.ReadIndex()
				must(t, err)
				must(t, s.Expand(t.Context(), index))
				head, _, err := r.Head(t.Context())
				must(t, err)
				listing, err := s.List(t.Context(), head)
				must(t, err)
				diff, _ := DiffIndex(format, listing, index)
				index.Entries, err = diff.Apply(format, listing.Files)
				must(t, err)
				must(t, os.WriteFile(filepath.Join(r.GitDir, "index"), index.Encode(format), 0o600))
				if got := sh(t, r.WorkTree, describe); got != want {
					t.Errorf("Git now sees\n%s\nand saw\n%s", got, want)
				}
			})
		}
	}
}

func TestAnIndexDiffCannotNameAPathOutsideTheWorktree(t *testing.T) {
	for _, path := range []string{"../x", "/x", "a//b", ".git/config", "a/.GIT/b", ""} {
		diff := IndexDiff{Info: []byte("100644 " + SHA1.Sum(Blob, nil).String() + " 0\t" + path + "\x00")}
		if _, err := diff.Apply(SHA1, nil); err == nil {
			t.Errorf("%q was accepted", path)
		}
	}
}

func FuzzIndex(f *testing.F) {
	for _, script := range indexStates {
		r, _ := newRepo(f, SHA1, "git rm -qr src/deep/1??; git commit -qm fewer\n"+script)
		data, err := os.ReadFile(filepath.Join(r.GitDir, "index"))
		must(f, err)
		f.Add(data)
	}
	parse := func(data []byte) (index *Index, link []byte, err error) {
		var entries []IndexEntry
		body := bytes.NewReader(data[:max(0, len(data)-SHA1.Size())])
		if index, link, err = parseIndex(SHA1, body, func(r *IndexRecord) { entries = append(entries, r.entry()) }); err == nil {
			index.Entries = entries
		}
		return index, link, err
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var index *Index
		var link []byte
		var err error
		if withinMemory(t, len(data), func() { index, link, err = parse(data) }); err != nil {
			return
		}
		index.UndoIDs(SHA1)
		again, _, err := parse(index.Encode(SHA1))
		must(t, err)
		for i, e := range index.Entries {
			if again.Entries[i] != e {
				t.Fatalf("entry %+v came back as %+v", e, again.Entries[i])
			}
		}
		if len(link) >= SHA1.Size() {
			_ = index.merge(make([]IndexEntry, 100), link[SHA1.Size():])
		}
	})
}

func FuzzIndexDiff(f *testing.F) {
	f.Add([]byte("100644 "+SHA1.Sum(Blob, nil).String()+" 0\ta\x00"), []byte("4\ta\x00"))
	f.Fuzz(func(t *testing.T, info, flags []byte) {
		entries, err := IndexDiff{info, flags}.Apply(SHA1, nil)
		for _, e := range entries {
			if err != nil || !filepath.IsLocal(e.Path) {
				t.Fatalf("got %q, %v", e.Path, err)
			}
		}
	})
}

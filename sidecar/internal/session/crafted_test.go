package session

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/wake"
)

// forger writes a snapshot by hand, with right digests and wrong contents.
type forger struct {
	t *testing.T
	// outside is a directory that no restore may touch.
	outside  string
	format   int
	manifest snapshot.Manifest
	scratch  *gitops.Scratch
	pack     *gitops.Pack
	state    []gitops.TreeEntry
}

const forgedID = "0123456789ab"

func (f *forger) add(kind gitops.Type, data []byte) gitops.ID {
	id := gitops.SHA1.Sum(kind, data)
	_, err := f.pack.Add(id, kind, data)
	must(f.t, err)
	return id
}

func (f *forger) blob(name string, mode gitops.Mode, text string) gitops.TreeEntry {
	return gitops.TreeEntry{Name: name, Mode: mode, ID: f.add(gitops.Blob, []byte(text))}
}

func (f *forger) file(name string) gitops.TreeEntry { return f.blob(name, gitops.ModeFile, "planted") }

func (f *forger) link(name string) gitops.TreeEntry {
	return f.blob(name, gitops.ModeSymlink, f.outside)
}

func (f *forger) dir(name string, entries ...gitops.TreeEntry) gitops.TreeEntry {
	return gitops.TreeEntry{Name: name, Mode: gitops.ModeTree, ID: f.add(gitops.Tree, gitops.EncodeTree(entries))}
}

func (f *forger) repository() *snapshot.Repository { return &f.manifest.Repositories[0] }

// part adds a worktree, whose files are the first entry, and returns it.
func (f *forger) part(at string, entries ...gitops.TreeEntry) *snapshot.Part {
	r := f.repository()
	part := snapshot.Part{
		Key: snapshot.KeyOf(fmt.Sprint(len(r.Parts))), Kind: snapshot.Worktree, At: snapshot.Location{Path: api.Path(at)},
		Mode: 0o755, Umask: 0o022, Entries: 100, Bytes: 1000, Commit: f.add(gitops.Commit, gitops.EncodeCommit(entries[0].ID, nil, "files")),
	}
	f.state, r.Parts = append(f.state, f.dir(part.Key, entries...)), append(r.Parts, part)
	return &r.Parts[len(r.Parts)-1]
}

func (f *forger) files(entries ...gitops.TreeEntry) *snapshot.Part {
	return f.part("", f.dir(snapshot.FilesEntry, entries...))
}

// gitDir adds a Git directory with no commit yet.
func (f *forger) gitDir(files []gitops.TreeEntry, more ...gitops.TreeEntry) {
	files = append(files, f.blob("HEAD", gitops.ModeFile, "ref: refs/heads/main\n"))
	part := f.part(".git", append([]gitops.TreeEntry{f.dir(snapshot.FilesEntry, files...)}, more...)...)
	part.Kind, part.Commit, part.Branch, part.IndexVersion = snapshot.CommonDir, "", "refs/heads/main", 2
	f.repository().Parts[0].GitDir = part.Key
}

func (f *forger) write(path string, body any) {
	data, err := json.Marshal(body)
	must(f.t, err)
	must(f.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(f.t, os.WriteFile(path, fmt.Appendf(nil, `{"format":%d,"sha256":"%x","body":%s}`, f.format, sha256.Sum256(data), data), 0o600))
}

func forge(t *testing.T, dir string, craft func(*forger)) {
	t.Helper()
	scratch, err := gitops.NewScratch(t.TempDir(), gitops.SHA1)
	must(t, err)
	f := &forger{t: t, outside: filepath.Join(dir, "outside"), format: snapshot.Format, scratch: scratch, pack: scratch.NewPack()}
	defer f.pack.Close()
	f.manifest = snapshot.Manifest{ID: forgedID, Payloads: []snapshot.Payload{{Bundles: []snapshot.Bundle{{Repository: forgedID}}}}}
	f.manifest.Roots = []snapshot.Root{{Kind: snapshot.Workspace, Path: "/workspace"}}
	f.manifest.Repositories = []snapshot.Repository{{Key: forgedID, Format: gitops.SHA1}}
	craft(f)
	var parents []gitops.ID
	for _, part := range f.repository().Parts {
		parents = append(parents, part.Commit)
	}
	f.repository().State = f.add(gitops.Commit, gitops.EncodeCommit(f.dir("", f.state...).ID, gitops.Distinct(parents), "state"))

	spool, err := snapshot.NewSpool(t.TempDir(), forgedID, nil)
	must(t, err)
	defer spool.Close()
	claimed := f.manifest.Payloads[0]
	claimed.Bundles[0].Commits = []gitops.ID{f.repository().State}
	must(t, spool.Add(claimed.Bundles[0], func(w io.Writer) error { return scratch.WriteBundle(t.Context(), w, gitops.Bundle{Verbatim: f.pack}) }))
	payload, err := spool.Finish()
	must(t, err)
	data, err := io.ReadAll(io.NewSectionReader(spool, 0, payload.Size))
	must(t, err)
	payload.Size += claimed.Size
	f.manifest.Payloads[0] = payload

	session := filepath.Join(dir, "store", "work")
	f.write(filepath.Join(session, "head"), snapshot.Head{Snapshots: []snapshot.Entry{f.manifest.Entry()}})
	f.write(filepath.Join(session, "snapshots", forgedID+".json"), f.manifest)
	must(t, os.Mkdir(filepath.Join(session, "payloads"), 0o755))
	must(t, os.WriteFile(filepath.Join(session, "payloads", forgedID+".bundle"), data, 0o600))
}

func withRemote(url func(*forger) string) func(*forger) {
	return func(f *forger) {
		f.files()
		f.repository().Remotes = []snapshot.Remote{{Name: "origin", URL: api.Path(url(f))}}
		f.manifest.Payloads[0].Bundles[0].Prerequisites = []gitops.ID{gitops.SHA1.Sum(gitops.Commit, nil)}
	}
}

func TestCraftedSnapshotsWriteNothingOutsideTheRoots(t *testing.T) {
	const refused, harmless = api.CodeUnsafeSnapshot, api.Code("")
	for name, c := range map[string]struct {
		want  api.Code
		craft func(*forger)
	}{
		"an honest one":                      {harmless, func(f *forger) { f.files(f.file("a"), f.link("b")) }},
		"dot dot in a tree":                  {refused, func(f *forger) { f.files(f.dir("..", f.dir("outside", f.file("x")))) }},
		"escaped dot dot":                    {refused, func(f *forger) { f.files(f.dir(".tuck-..", f.dir("outside", f.file("x")))) }},
		"a slash in a name":                  {refused, func(f *forger) { f.files(f.file("../outside/x")) }},
		"an absolute name":                   {refused, func(f *forger) { f.files(f.file(f.outside + "/x")) }},
		"a link and a directory of one name": {refused, func(f *forger) { f.files(f.link("a"), f.dir("a", f.file("x"))) }},
		"dot dot in a note": {refused, func(f *forger) {
			f.part("", f.dir(snapshot.FilesEntry), f.dir(snapshot.NotesEntry, f.blob(snapshot.NotesBlob, gitops.ModeFile, `{"name":"../outside/x","form":"dir"}`)))
		}},
		"a part above the root": {refused, func(f *forger) {
			f.files()
			f.gitDir(nil)
			f.part("../outside", f.dir(snapshot.FilesEntry, f.file("x")))
		}},
		"a part at an absolute path": {refused, func(f *forger) { f.files(); f.gitDir(nil); f.part(f.outside, f.dir(snapshot.FilesEntry, f.file("x"))) }},
		"a part through a link": {harmless, func(f *forger) {
			f.files(f.link("a"))
			f.gitDir([]gitops.TreeEntry{f.dir("refs", f.file("x.lock"))})
			f.part("a/b", f.dir(snapshot.FilesEntry, f.file("x")))
		}},
		"a root that is not configured": {harmless, func(f *forger) {
			f.files()
			f.gitDir([]gitops.TreeEntry{f.dir("refs", f.file("x.lock"))})
			f.manifest.Roots = append(f.manifest.Roots, snapshot.Root{Kind: snapshot.Extra, Path: api.Path(f.outside)})
			f.part("", f.dir(snapshot.FilesEntry, f.file("x"))).At.Root = 1
		}},
		"a ref to drop through a link": {refused, func(f *forger) {
			f.files()
			f.gitDir([]gitops.TreeEntry{f.link("refs")}, f.blob(snapshot.RefsEntry, gitops.ModeFile, gitops.SHA1.Sum(gitops.Commit, nil).String()+" refs/kept\n"))
		}},
		"dot dot in the index": {refused, func(f *forger) {
			f.files()
			f.gitDir(nil, f.blob(snapshot.IndexEntry, gitops.ModeFile, "100644 "+f.file("").ID.String()+" 0\t../outside/x\x00"))
		}},
		"ten billion files from ten trees": {refused, func(f *forger) {
			level := f.file("")
			for range 10 {
				entries := slices.Repeat([]gitops.TreeEntry{level}, 10)
				for i := range entries {
					entries[i].Name = fmt.Sprint(i)
				}
				level = f.dir("top", entries...)
			}
			f.files(level).Entries = snapshot.MaxEntries
		}},
		"more bytes than it claims": {refused, func(f *forger) { f.files(f.blob("a", gitops.ModeFile, string(make([]byte, 2<<20)))) }},
		"an absurd size":            {refused, func(f *forger) { f.files().Bytes = 1 << 60 }},
		"an absurd payload":         {refused, func(f *forger) { f.files(); f.manifest.Payloads[0].Size = 1 << 60 }},
		"a payload of another size": {api.CodePayloadDamaged, func(f *forger) { f.files(); f.manifest.Payloads[0].Size = 1 }},
		"a file that is in no bundle": {api.CodeObjectsMissing, func(f *forger) {
			f.files(gitops.TreeEntry{Name: "a", Mode: gitops.ModeFile, ID: gitops.SHA1.Sum(gitops.Blob, []byte("absent"))})
		}},
		"no worktree commit":   {api.CodeRecordIncomplete, func(f *forger) { f.files().Commit = "" }},
		"a command as the URL": {refused, withRemote(func(f *forger) string { return "ext::touch " + f.outside + "/x" })},
		"an option as the URL": {refused, withRemote(func(f *forger) string { return "--upload-pack=touch " + f.outside + "/x" })},
		"a command as the resolved URL": {refused, func(f *forger) {
			withRemote(func(f *forger) string { return f.outside + "/absent" })(f)
			f.repository().Remotes[0].Resolved = api.Path("ext::touch " + f.outside + "/x")
		}},
		"a format of the future": {api.CodeNewerFormat, func(f *forger) { f.files(); f.format++ }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			sh(t, dir, `mkdir outside; printf '%040d\n' 1 >outside/kept`)
			forge(t, dir, c.craft)
			err := open(t, optionsIn(t, dir)).Restore(t.Context(), wake.Request{}, func(wake.Result) {})
			if api.CodeOf(err) != c.want {
				t.Errorf("the restore ended with %q (%v), want %q", api.CodeOf(err), err, c.want)
			}
			if got := sh(t, dir, `ls -A outside; ls -A | grep -vxE 'outside|state|store|workspace' || :`); got != "kept" {
				t.Errorf("outside the roots there is now %q", got)
			}
		})
	}
}

package archive

import (
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"

	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newPieceStore(t *testing.T) (pieceStore PieceStore, dir string) {
	dir = t.TempDir()
	opened, err := store.Open(store.Options{Location: dir})
	must(t, err)
	return PieceStore{Store: opened, Prefix: "depot/"}, dir
}

func write(t *testing.T, dir, rel string, data []byte, mode fs.FileMode) {
	t.Helper()
	path := filepath.Join(dir, rel)
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, data, 0o600))
	must(t, os.Chmod(path, mode))
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // it never fails
	return data
}

// pack starts from a fresh listing, as each of a session's uploads does.
func pack(t *testing.T, pieceStore PieceStore, source Dir, memory Memory, stored ...Archive) (a Archive, sent int64) {
	t.Helper()
	listed, err := pieceStore.Store.List(t.Context(), pieceStore.Prefix)
	must(t, err)
	survey, err := source.Survey(t.Context())
	must(t, err)
	packer := NewPacker(pieceStore, listed, stored)
	a, err = packer.Pack(t.Context(), source, survey, memory)
	must(t, err)
	return a, packer.Sent
}

func unpack(t *testing.T, pieceStore PieceStore, a Archive) (string, error) {
	dir := filepath.Join(t.TempDir(), "out")
	return dir, NewUnpacker().Unpack(t.Context(), pieceStore, a, dir, func(int64) {})
}

func describe(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries := map[string]string{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		must(t, err)
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, err := os.ReadFile(path)
			must(t, err)
			content = fmt.Sprint(digest(data), " links ", info.Sys().(*syscall.Stat_t).Nlink)
		}
		entries[path[len(dir):]] = fmt.Sprint(info.Mode(), " ", info.ModTime().UnixNano(), " ", content)
		return nil
	}))
	return entries
}

func TestADirectoryComesBackExactly(t *testing.T) {
	pieceStore, stored := newPieceStore(t)
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	pieceStore.Keys = snapshot.Keys{identity}
	dir := t.TempDir()
	write(t, dir, "bin/tool", []byte("a text that must not be seen in the store"), 0o777|fs.ModeSetgid)
	write(t, dir, "empty", nil, 0o400)
	write(t, dir, "latin\xe9/new\nline", []byte("x"), 0o640)
	write(t, dir, "large", noise(1, 5*extentSize+17), 0o555)
	write(t, dir, "whole extents", noise(2, 2*extentSize), 0o644)
	write(t, dir, "locked/deep/file", []byte("x"), 0o444)
	must(t, os.Link(filepath.Join(dir, "large"), filepath.Join(dir, "bin/large")))
	must(t, os.Symlink("../nowhere", filepath.Join(dir, "bin/dangling")))
	must(t, os.Symlink("/etc", filepath.Join(dir, "absolute")))
	must(t, os.Mkdir(filepath.Join(dir, "vacant"), 0o700))
	must(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o620))
	must(t, os.Chtimes(filepath.Join(dir, "empty"), time.Time{}, time.Unix(-5, 123)))
	must(t, os.Chmod(filepath.Join(dir, "locked/deep"), 0o555))

	a, _ := pack(t, pieceStore, Dir{Path: dir}, Memory{})
	out, err := unpack(t, pieceStore, a)
	must(t, err)
	if diff := cmp.Diff(describe(t, dir), describe(t, out)); diff != "" {
		t.Error(diff)
	}
	for _, piece := range a.Pieces {
		if data, _ := os.ReadFile(filepath.Join(stored, pieceStore.KeyOf(piece))); !bytes.HasPrefix(data, []byte("age-encryption.org/")) {
			t.Errorf("the piece %s is not encrypted", piece.Name)
		}
	}
	for _, top := range []string{dir, out} {
		must(t, os.Chmod(filepath.Join(top, "locked/deep"), 0o755))
	}
}

func TestOnlyChangedPiecesAreSent(t *testing.T) {
	pieceStore, stored := newPieceStore(t)
	dir := t.TempDir()
	for n := range 160 {
		write(t, dir, fmt.Sprintf("package%03d/index.js", n), noise(byte(n), 256<<10), 0o644)
	}
	source, memory := Dir{Path: dir}, Memory{}
	first, all := pack(t, pieceStore, source, memory)
	if _, sent := pack(t, pieceStore, source, memory, first); sent != 0 {
		t.Errorf("with no change, %d bytes were sent", sent)
	}
	if _, sent := pack(t, pieceStore, source, Memory{}); sent != 0 {
		t.Errorf("after an upload that wrote no index, %d bytes were sent again", sent)
	}
	woken, err := unpack(t, pieceStore, first)
	must(t, err)
	if _, sent := pack(t, pieceStore, Dir{Path: woken}, Memory{}, first); sent != 0 {
		t.Errorf("after a wake, %d bytes were sent", sent)
	}

	write(t, dir, "package080a/index.js", noise(200, 100<<10), 0o644)
	second, sent := pack(t, pieceStore, source, memory, first)
	if sent == 0 || sent > all/3 {
		t.Errorf("for one more package, %d of %d bytes were sent", sent, all)
	}

	// An edit that hides itself, and a piece that is damaged in the store.
	edited := filepath.Join(dir, "package010/index.js")
	before, err := os.Stat(edited)
	must(t, err)
	write(t, dir, "package010/index.js", noise(201, 256<<10), 0o644)
	must(t, os.Chtimes(edited, time.Time{}, before.ModTime()))
	last := second.Pieces[len(second.Pieces)-1]
	must(t, os.WriteFile(filepath.Join(stored, pieceStore.KeyOf(last)), make([]byte, last.Size), 0o600))
	if _, err := unpack(t, pieceStore, second); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("a damaged piece gave %v", err)
	}
	third, _ := pack(t, pieceStore, source, memory, second)
	out, err := unpack(t, pieceStore, third)
	must(t, err)
	if diff := cmp.Diff(describe(t, dir), describe(t, out)); diff != "" {
		t.Error(diff)
	}
}

func TestADirectoryThatChangesIsRefused(t *testing.T) {
	pieceStore, _ := newPieceStore(t)
	source := Dir{Path: t.TempDir()}
	write(t, source.Path, "a/file", []byte("one"), 0o644)
	survey, err := source.Survey(t.Context())
	must(t, err)
	write(t, source.Path, "a/more", []byte("two"), 0o644)
	if _, err := NewPacker(pieceStore, nil, nil).Pack(t.Context(), source, survey, Memory{}); err != errChanged { //nolint:errorlint // it is not wrapped
		t.Errorf("got %v", err)
	}
}

func TestSecretsStayBehind(t *testing.T) {
	pieceStore, _ := newPieceStore(t)
	source := Dir{Path: t.TempDir(), Skip: func(rel string) bool { return rel == "lib/.netrc" }}
	write(t, source.Path, "lib/.netrc", []byte("password"), 0o600)
	write(t, source.Path, "src/lib/.git/config", []byte("[remote \"origin\"]\n\turl = https://me:hunter2@git.example/lib\n"), 0o644)
	write(t, source.Path, "src/lib/setup.py", []byte("after"), 0o644)
	a, _ := pack(t, pieceStore, source, Memory{})
	out, err := unpack(t, pieceStore, a)
	must(t, err)
	config, _ := os.ReadFile(filepath.Join(out, "src/lib/.git/config"))
	after, _ := os.ReadFile(filepath.Join(out, "src/lib/setup.py"))
	if _, kept := describe(t, out)["/lib/.netrc"]; kept || string(after) != "after" || !strings.HasSuffix(string(config), "https://me@git.example/lib\n") {
		t.Errorf("kept .netrc: %v; the config is %q, and the next file %q", kept, config, after)
	}
}

func TestACraftedArchiveWritesNothingOutside(t *testing.T) {
	outside := t.TempDir()
	write(t, outside, "victim", []byte("intact"), 0o644)
	before := describe(t, outside)
	link, data := record{kind: symlink, path: "link", data: []byte(outside)}, []byte("crafted")
	toVictim := record{kind: symlink, path: "link", data: []byte(outside + "/victim")}
	for name, records := range map[string][]record{
		"an absolute path":           {{kind: file, path: outside + "/new", data: data}},
		"a path that climbs":         {{kind: file, path: "a/../../../../../../../../.." + outside + "/new", data: data}},
		"a file beneath a link":      {link, {kind: file, path: "link/new", data: data}},
		"a link beneath a link":      {link, {kind: symlink, path: "link/new", data: data}},
		"a pipe beneath a link":      {link, {kind: pipe, path: "link/new"}},
		"a directory that is a link": {link, {kind: directory, path: "link", mode: 0o777}},
		"an extent through a link":   {toVictim, {kind: extent, path: "link", data: data}},
		"a hard link to outside":     {{kind: hardLink, path: "twin", data: []byte(outside + "/victim")}},
		"a hard link through a link": {link, {kind: hardLink, path: "twin", data: []byte("link/victim")}},
		"a link for the directory":   {{kind: symlink, path: ".", data: []byte(outside)}},
		"more than it declares":      {{kind: file, path: "big", data: make([]byte, 2<<20)}},
		"a far extent":               {{kind: extent, path: "big", offset: 1 << 50, data: data}},
		"a piece over the limit":     {{kind: file, path: "big", data: make([]byte, 2*maxWeight)}},
		"an unknown kind":            {{kind: 'c', path: "device"}},
	} {
		t.Run(name, func(t *testing.T) {
			pieceStore, _ := newPieceStore(t)
			var plain []byte
			for _, r := range records {
				plain = append(r.appendHeader(plain, len(r.data)), r.data...)
			}
			compressed := zstd.EncodeTo(nil, plain)
			piece := Piece{Name: digest(compressed)}
			_, err := pieceStore.Store.Put(t.Context(), pieceStore.KeyOf(piece), bytes.NewReader(compressed), int64(len(compressed)))
			must(t, err)
			if _, err := unpack(t, pieceStore, Archive{Pieces: []Piece{piece}, Bytes: 1 << 20}); err == nil {
				t.Error("it was accepted")
			}
			if diff := cmp.Diff(before, describe(t, outside)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func FuzzRecords(f *testing.F) {
	var seed []byte
	for _, r := range []record{
		{kind: directory, path: "a", mode: 0o755}, {kind: file, path: "a/b", mode: 0o644, data: []byte("text")}, {kind: symlink, path: "c", data: []byte("..")},
		{kind: hardLink, path: "d", data: []byte("a/b")}, {kind: extent, path: "e", offset: 9, data: []byte("end")}, {kind: pipe, path: "f"},
	} {
		seed = append(r.appendHeader(seed, len(r.data)), r.data...)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, records []byte) {
		const declared = 64 << 10
		parent := t.TempDir()
		defer exec.Command("chmod", "-R", "u+rwx", parent).Run() //nolint:errcheck // the removal reports what is left
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		tree, err := newTree(filepath.Join(parent, "out"), declared)
		must(t, err)
		defer tree.close()
		if tree.add(records) == nil {
			_ = tree.finish() // a refusal is a good outcome too
		}
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > 16<<20+2000*uint64(len(records)) {
			t.Errorf("%d bytes of records took %d of memory", len(records), used)
		}
		if beside, _ := os.ReadDir(parent); len(beside) != 1 {
			t.Errorf("it wrote %v", beside)
		}
	})
}

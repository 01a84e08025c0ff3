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
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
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
	var written []Piece
	for _, a := range stored {
		written = append(written, a.Pieces()...)
	}
	packer := NewPacker(pieceStore, listed, written, stored)
	a, err = packer.Pack(t.Context(), source, survey, memory)
	must(t, err)
	return a, packer.Sent
}

func unpack(t *testing.T, pieceStore PieceStore, a Archive) (string, error) {
	dir, reader := t.TempDir(), NewReader()
	top, err := reader.Top(t.Context(), pieceStore, a)
	if err != nil {
		return dir, err
	}
	return dir, reader.Unpack(t.Context(), pieceStore, a, top, dir, func(int64) {})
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
	write(t, dir, "large", noise(1, 5*usualGrain+17), 0o555)
	write(t, dir, "whole extents", noise(2, 2*usualGrain), 0o644)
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
	for _, piece := range a.Pieces() {
		if data, _ := os.ReadFile(filepath.Join(stored, pieceStore.KeyOf(piece))); !bytes.HasPrefix(data, []byte("age-encryption.org/")) {
			t.Errorf("the piece %s is not encrypted", piece.Name)
		}
	}
	for _, top := range []string{dir, out} {
		must(t, os.Chmod(filepath.Join(top, "locked/deep"), 0o755))
	}
}

func TestAnInstallsRecordIsTheLastFileToBeMade(t *testing.T) {
	pieceStore, _ := newPieceStore(t)
	dir := t.TempDir()
	write(t, dir, ".package-lock.json", noise(0, usualGrain+1), 0o644)
	for n := range 20 {
		write(t, dir, fmt.Sprintf("package%d/index.js", n), noise(byte(n), usualGrain), 0o644)
	}
	a, _ := pack(t, pieceStore, Dir{Path: dir}, Memory{})
	out, err := unpack(t, pieceStore, a)
	must(t, err)
	if diff := cmp.Diff(describe(t, dir), describe(t, out)); diff != "" {
		t.Error(diff)
	}
	if later, err := exec.Command("find", out, "-type", "f", "-newercc", out+"/.package-lock.json").CombinedOutput(); err != nil || len(later) > 0 {
		t.Errorf("made after it: %s %v", later, err)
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
	last := second.Data[len(second.Data)-1]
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
	if _, err := NewPacker(pieceStore, nil, nil, nil).Pack(t.Context(), source, survey, Memory{}); err != errChanged { //nolint:errorlint // it is not wrapped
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

// tableOf encodes a tree as it is, however wrong.
func tableOf(top Entry) []byte {
	var w tableWriter
	top.Each(func(e *Entry) { w.add(e, len(e.Children)) })
	return w.data
}

func dirOf(name string, children ...Entry) Entry {
	return Entry{Name: name, Mode: unix.S_IFDIR | 0o755, Children: children}
}

// craft stores a table, and one block of data.
func craft(t *testing.T, pieceStore PieceStore, table []byte) Archive {
	put := func(content []byte) []Piece {
		compressed := zstd.EncodeTo(nil, content)
		piece := Piece{Name: digest(compressed), Length: int64(len(content))}
		_, err := pieceStore.Store.Put(t.Context(), pieceStore.KeyOf(piece), bytes.NewReader(compressed), int64(len(compressed)))
		must(t, err)
		return []Piece{piece}
	}
	return Archive{Table: put(table), Data: put(noise(1, BlockSize)), Bytes: 64 << 10}
}

func TestACraftedArchiveWritesNothingOutside(t *testing.T) {
	outside := t.TempDir()
	write(t, outside, "victim", []byte("intact"), 0o644)
	before := describe(t, outside)
	file := func(name string, offset, size int64) Entry {
		return Entry{Name: name, Mode: unix.S_IFREG | 0o644, Offset: offset, Size: size}
	}
	link := Entry{Name: "link", Mode: unix.S_IFLNK, Target: outside}
	parentLink, linkedLink, many := link, link, dirOf(".")
	parentLink.Children, linkedLink.Link = []Entry{file("new", 0, 7)}, 1
	for n := range 20 {
		many.Children = append(many.Children, file(fmt.Sprintf("f%02d", n), 0, BlockSize))
	}
	for name, top := range map[string]Entry{
		"an absolute path":           dirOf(".", file(outside+"/new", 0, 7)),
		"a name that climbs":         dirOf(".", dirOf("..", file("new", 0, 7))),
		"a path beneath a link":      dirOf(".", link, file("link/new", 0, 7)),
		"a link with children":       dirOf(".", parentLink),
		"a directory that is a link": dirOf(".", link, dirOf("link", file("new", 0, 7))),
		"names out of order":         dirOf(".", file("b", 0, 7), file("a", 0, 7)),
		"a hard link to a link":      dirOf(".", linkedLink),
		"a link for the directory":   link,
		"more than it declares":      many,
		"a file beyond the data":     dirOf(".", file("big", 0, BlockSize+1)),
		"a file before the data":     dirOf(".", file("big", -BlockSize, 7)),
		"a file within a block":      dirOf(".", file("odd", 1, 7)),
		"a device":                   dirOf(".", Entry{Name: "device", Mode: unix.S_IFCHR}),
		"a file that is not its ID":  dirOf(".", Entry{Name: "blob", Mode: unix.S_IFREG, Size: 7, ID: gitops.SHA1.Sum(gitops.Blob, nil)}),
	} {
		t.Run(name, func(t *testing.T) {
			pieceStore, _ := newPieceStore(t)
			if _, err := unpack(t, pieceStore, craft(t, pieceStore, tableOf(top))); err == nil {
				t.Error("it was accepted")
			}
			if diff := cmp.Diff(before, describe(t, outside)); diff != "" {
				t.Error(diff)
			}
		})
	}
	pieceStore, _ := newPieceStore(t)
	if _, err := unpack(t, pieceStore, craft(t, pieceStore, tableOf(dirOf(".", link, file("sound", 0, 7))))); err != nil {
		t.Errorf("a sound archive was refused: %v", err)
	}
}

func TestACommitsTableHasGitsOrderAndKeepsOnlyTrueIDs(t *testing.T) {
	blob := func(name string) Entry {
		return Entry{Name: name, Mode: uint32(gitops.ModeFile), ID: gitops.SHA1.Sum(gitops.Blob, []byte(name))}
	}
	tree := func(name string, children ...Entry) Entry {
		var listed []gitops.TreeEntry
		for _, e := range children {
			listed = append(listed, gitops.TreeEntry{Name: e.Name, Mode: e.GitMode(), ID: e.ID})
		}
		return Entry{Name: name, Mode: uint32(gitops.ModeTree), Children: children, ID: gitops.SHA1.Sum(gitops.Tree, gitops.EncodeTree(listed))}
	}
	top := tree(".", tree("a", blob("x")), tree("a-b", blob("x")), blob("a-b.c"), blob("a.c"), blob("a0"), tree("b", blob("y")), tree("c", blob(".git")))
	var order []string
	for e := range top.InGitOrder() {
		order = append(order, e.Name)
	}
	if got := strings.Join(order, " "); got != "a-b.c a-b a.c a a0 b c" {
		t.Errorf("the order is %s", got)
	}
	top.Child("b").Children[0].Name = "z"
	if top.Verify(gitops.SHA1) || top.Child("a").ID == "" || top.Child("b").ID != "" || top.Child("c").ID != "" {
		t.Errorf("after Verify: %+v", top)
	}
}

func FuzzTable(f *testing.F) {
	f.Add(tableOf(dirOf(".", dirOf("a", Entry{Name: "b", Mode: unix.S_IFREG | 0o644, Size: 4, Link: 1}), Entry{Name: "c", Mode: unix.S_IFLNK, Target: ".."},
		Entry{Name: "d", Mode: unix.S_IFREG, Link: 1}, Entry{Name: "f", Mode: unix.S_IFIFO})))
	f.Fuzz(func(t *testing.T, table []byte) {
		parent := t.TempDir()
		defer exec.Command("chmod", "-R", "u+rwx", parent).Run() //nolint:errcheck // the removal reports what is left
		pieceStore, _ := newPieceStore(t)
		a := craft(t, pieceStore, table)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		top, err := a.ParseTable(string(table))
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > 1<<20+20*uint64(len(table)) {
			t.Errorf("a table of %d bytes took %d of memory", len(table), used)
		}
		must(t, os.Mkdir(parent+"/out", 0o700))
		if err == nil {
			_ = NewReader().Unpack(t.Context(), pieceStore, a, top, parent+"/out", func(int64) {}) // a refusal is a good outcome too
		}
		if beside, _ := os.ReadDir(parent); len(beside) != 1 {
			t.Errorf("it wrote %v", beside)
		}
	})
}

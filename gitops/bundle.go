package gitops

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"strings"

	"golang.org/x/sync/errgroup"
)

// frugal bounds the memory of the commands that read or write packs. A pack that is merely mapped counts too.
var frugal = []Setting{
	{"core.packedGitWindowSize", "16m"}, {"core.packedGitLimit", "96m"}, {"core.bigFileThreshold", "32m"}, {"pack.deltaCacheSize", "32m"},
}

func objectList(objects []Named) string {
	var list strings.Builder
	for _, object := range objects {
		path, _, _ := strings.Cut(object.Path, "\n")
		list.WriteString(object.ID.String() + " " + path[:min(len(path), 2000)] + "\n")
	}
	return list.String()
}

// Bundle describes a bundle to write.
type Bundle struct {
	Refs          []Ref
	Prerequisites []ID
	// Objects are read from the scratch repository, and may become deltas.
	Objects []Named
	// Bases are commits whose files the receiver has, for deltas to refer to.
	Bases []ID
	// Verbatim holds more objects, which go in as they are.
	Verbatim *Pack
}

func (b *Bundle) header(f Format) string {
	signature := "# v2 git bundle\n"
	if f != SHA1 {
		signature = "# v3 git bundle\n@object-format=" + string(f) + "\n"
	}
	return signature + idLines("-", b.Prerequisites, "") + string(EncodeRefs(b.Refs)) + "\n"
}

// WriteBundle writes a bundle with exactly the objects that b lists.
func (s *Scratch) WriteBundle(ctx context.Context, w io.Writer, b Bundle) error {
	if _, err := io.WriteString(w, b.header(s.Format)); err != nil {
		return err
	}
	if len(b.Objects) == 0 {
		sum := s.Format.hash()
		sum.Write(packHeader(0))
		return s.splice(w, bytes.NewReader(sum.Sum(packHeader(0))), b.Verbatim)
	}
	c := s.git("pack-objects", "--stdout", "-q", "--delta-base-offset", "--window-memory=64m")
	// Git assumes that two objects of one pack were compared before, which tuck's were not. Only a long history is
	// worth keeping its deltas.
	const longHistory = 50_000
	if len(b.Objects) < longHistory {
		c.args = append(c.args, "--no-reuse-delta")
	}
	c.settings = frugal
	packed, packing := io.Pipe()
	c.stdin, c.stdout = strings.NewReader(idLines("-", b.Bases, "")+objectList(b.Objects)), packing
	var group errgroup.Group
	group.Go(func() error { return packing.CloseWithError(c.run(ctx)) })
	err := s.splice(w, packed, b.Verbatim)
	packed.CloseWithError(err)
	return errors.Join(err, group.Wait())
}

// splice writes one pack that holds the objects of both. Offsets in deltas are relative, so they stay right.
func (s *Scratch) splice(w io.Writer, pack io.Reader, more *Pack) error {
	if more == nil || len(more.objects) == 0 {
		_, err := io.Copy(w, pack)
		return err
	}
	in := bufio.NewReaderSize(pack, 64<<10)
	header := make([]byte, packHeaderSize)
	if _, err := io.ReadFull(in, header); err != nil {
		return err
	}
	sum := s.Format.hash()
	out := io.MultiWriter(w, sum)
	if _, err := out.Write(packHeader(int(binary.BigEndian.Uint32(header[8:])) + len(more.objects))); err != nil {
		return err
	}
	for end := false; !end; {
		window, err := in.Peek(in.Size())
		end = errors.Is(err, io.EOF)
		if err != nil && !end {
			return err
		}
		n, err := out.Write(window[:max(0, len(window)-s.Format.Size())]) // the old checksum is held back
		if err != nil {
			return err
		}
		_, _ = in.Discard(n)
	}
	if err := more.copyEntries(out); err != nil {
		return err
	}
	_, err := w.Write(sum.Sum(nil))
	return err
}

// ErrNotBundle means that some bytes do not start as a bundle does.
var ErrNotBundle = errors.New("not a Git bundle")

// Unbundle checks a bundle's objects and adds them as the pack with this name. Its delta bases must be here.
func (s *Scratch) Unbundle(ctx context.Context, bundle io.Reader, name string) error {
	in, err := packIn(bundle)
	if err != nil {
		return err
	}
	if s.linked {
		in = s.prefetchBases(in)
	}
	c := s.git("index-pack", "--stdin", "--fix-thin", "--index-version=2", "--no-rev-index", s.packPath(name, ".pack"))
	c.stdin, c.settings = in, frugal
	return c.run(ctx)
}

// SalvageBundle stores those of a bundle's objects that are not deltas on a missing one.
func (s *Scratch) SalvageBundle(ctx context.Context, bundle io.Reader) error {
	in, err := packIn(bundle)
	if err != nil {
		return err
	}
	c := s.git("unpack-objects", "-q", "-r")
	c.stdin, c.settings = in, frugal
	if err := c.run(ctx); !Refused(err) { // Git complains of those deltas once it has stored all else
		return err
	}
	return nil
}

// packIn skips a bundle's header.
func packIn(bundle io.Reader) (io.Reader, error) {
	in := bufio.NewReaderSize(bundle, 64<<10)
	for first := true; ; first = false {
		line, err := in.ReadSlice('\n')
		if err != nil || first && !strings.HasSuffix(string(line), " git bundle\n") {
			return nil, errors.Join(ErrNotBundle, err)
		}
		if len(line) == 1 {
			return in, nil
		}
	}
}

// Patch writes the difference between two trees as `git diff` would, for the given paths or else for all. The empty ID is
// the empty tree.
func (s *Scratch) Patch(ctx context.Context, w io.Writer, from, to ID, prefix string, paths, except []string) error {
	empty := s.Format.Sum(Tree, nil)
	c := s.git("diff-tree", "-p", "--binary", "--no-ext-diff", "--no-textconv", "--src-prefix=a/"+prefix, "--dst-prefix=b/"+prefix,
		cmp.Or(from, empty).String(), cmp.Or(to, empty).String(), "--")
	for _, path := range paths {
		c.args = append(c.args, ":(literal)"+path)
	}
	for _, path := range except {
		c.args = append(c.args, ":(exclude,literal)"+path)
	}
	c.stdout = w
	return c.run(ctx)
}

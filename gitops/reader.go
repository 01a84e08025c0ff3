package gitops

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

var (
	// ErrMissing means that a repository lacks an object.
	ErrMissing = errors.New("object is missing")
	// ErrUnexpected means that an object has another type than was asked for, or is too large.
	ErrUnexpected = errors.New("unexpected object")
)

// Info describes an object. It is zero for a missing one.
type Info struct {
	ID   ID
	Type Type
	Size int64
}

func parseInfo(line string) Info {
	hexID, rest, _ := strings.Cut(line, " ")
	kind, size, found := strings.Cut(rest, " ")
	id, err := ParseID(hexID)
	if !found || err != nil {
		return Info{}
	}
	n, _ := strconv.ParseInt(size, 10, 64)
	return Info{id, Type(kind), n}
}

// Inspect looks up hexadecimal names, which may be abbreviated or end in ^{}.
func (s *Scratch) Inspect(ctx context.Context, names []string) ([]Info, error) {
	return s.inspect(ctx, names, "objectsize")
}

func (s *Scratch) inspect(ctx context.Context, names []string, size string) ([]Info, error) {
	if len(names) == 0 {
		return nil, nil
	}
	c := s.git("cat-file", "--buffer", "--batch-check=%(objectname) %(objecttype) %("+size+")")
	c.stdin = strings.NewReader(strings.Join(names, "\n") + "\n")
	out, err := c.output(ctx)
	if err != nil {
		return nil, err
	}
	infos := make([]Info, 0, len(names))
	for _, line := range records(out, "\n") {
		infos = append(infos, parseInfo(line))
	}
	if len(infos) != len(names) {
		return nil, fmt.Errorf("git cat-file answered %d of %d names", len(infos), len(names))
	}
	return infos, nil
}

// Partition splits ids into those that are here and those that are not.
func (s *Scratch) Partition(ctx context.Context, ids []ID) (present, missing []ID, err error) {
	infos, err := s.Inspect(ctx, records(idLines("", ids, ""), "\n"))
	for i, info := range infos {
		if info.ID == "" {
			missing = append(missing, ids[i])
		} else {
			present = append(present, ids[i])
		}
	}
	return present, missing, err
}

// Reader reads objects straight from the fetched packs where it can, and else through one long-lived process. It is for
// one goroutine.
type Reader struct {
	ctx     context.Context
	scratch *Scratch
	// packs is nil if there are none.
	packs *unpacker

	// These are nil until the process starts.
	in      io.Writer
	out     *bufio.Reader
	stop    func() error
	stopped bool
}

// Reader starts a reader, which must be closed.
func (s *Scratch) Reader(ctx context.Context) (*Reader, error) {
	r := &Reader{ctx: ctx, scratch: s, packs: newUnpacker(s.Dir)}
	if r.packs != nil {
		return r, nil
	}
	return r, r.start()
}

func (r *Reader) start() error {
	inner, cancel := context.WithCancel(r.ctx)
	c := r.scratch.git("cat-file", "--batch")
	c.settings = streaming
	p := c.prepare(inner)
	in, inErr := p.StdinPipe()
	out, outErr := p.StdoutPipe()
	if err := errors.Join(inErr, outErr, p.Start()); err != nil {
		cancel()
		return p.explain(r.ctx, err)
	}
	r.in, r.out, r.stop = in, bufio.NewReaderSize(out, 64<<10), func() error {
		cancel()
		return p.explain(r.ctx, p.Wait())
	}
	return nil
}

// streaming bounds the memory of commands that run several at once, and pass through a whole pack.
var streaming = []Setting{
	{"core.packedGitWindowSize", "2m"}, {"core.packedGitLimit", "12m"}, {"core.deltaBaseCacheLimit", "8m"}, {"core.bigFileThreshold", "8m"},
}

// Close ends the process.
func (r *Reader) Close() {
	r.packs.close()
	_ = r.fail(nil)
}

// fail ends the process, whose output can no longer be followed, and adds what it said to err.
func (r *Reader) fail(err error) error {
	if r.stopped || r.stop == nil {
		return err
	}
	r.stopped = true
	if said := r.stop(); errors.Is(err, io.EOF) && said != nil {
		return said
	}
	return err
}

// Packed reports whether one of the fetched packs lists an object. It reads only their indexes.
func (r *Reader) Packed(id ID) bool {
	for i := 0; r.packs != nil && i < len(r.packs.packs); i++ {
		if r.packs.packs[i].offset(id, r.packs.buffer) != 0 {
			return true
		}
	}
	return false
}

// Copy writes an object of at most limit bytes to the writer that open returns for its size.
func (r *Reader) Copy(id ID, t Type, limit int64, open func(size int64) io.Writer) error {
	if object, found := r.packs.find(id, t); found && object.size <= limit && r.ctx.Err() == nil {
		return r.packs.copy(open(object.size), object)
	}
	if r.stop == nil {
		if err := r.start(); err != nil {
			return err
		}
	}
	if _, err := io.WriteString(r.in, id.String()+"\n"); err != nil {
		return r.fail(io.EOF)
	}
	line, err := r.out.ReadString('\n')
	if err != nil {
		return r.fail(err)
	}
	info := parseInfo(strings.TrimSuffix(line, "\n"))
	if info.ID == "" {
		return fmt.Errorf("read %s %s: %w", t, id, ErrMissing)
	}
	if info.Type != t || info.Size > limit {
		return r.fail(fmt.Errorf("read %s %s: %w: a %s of %d bytes", t, id, ErrUnexpected, info.Type, info.Size))
	}
	w := open(info.Size)
	for left := info.Size; left > 0; {
		if _, err := r.out.Peek(1); err != nil {
			return r.fail(err)
		}
		piece, _ := r.out.Peek(int(min(left, int64(r.out.Buffered()))))
		if _, err := w.Write(piece); err != nil {
			return r.fail(err)
		}
		n, _ := r.out.Discard(len(piece))
		left -= int64(n)
	}
	if _, err := r.out.Discard(1); err != nil {
		return r.fail(err)
	}
	return nil
}

type collector []byte

func (c *collector) Write(p []byte) (int, error) {
	*c = append(*c, p...)
	return len(p), nil
}

// Read returns an object of at most limit bytes, which it has checked against its ID.
func (r *Reader) Read(id ID, t Type, limit int64) ([]byte, error) {
	var data collector
	err := r.Copy(id, t, limit, func(size int64) io.Writer {
		data = make(collector, 0, size)
		return &data
	})
	if err == nil && r.scratch.Format.Sum(t, data) != id {
		return nil, fmt.Errorf("read %s %s: %w: another has its place", t, id, ErrMissing)
	}
	return data, err
}

// Tree returns a tree's entries. The empty ID has none.
func (r *Reader) Tree(id ID) ([]TreeEntry, error) {
	const maxTree = 256 << 20
	if id == "" {
		return nil, nil
	}
	data, err := r.Read(id, Tree, maxTree)
	if err != nil {
		return nil, err
	}
	return ParseTree(r.scratch.Format, data)
}

// TreeOf returns a commit's tree.
func (r *Reader) TreeOf(commit ID) (ID, error) {
	data, err := r.Read(commit, Commit, 16<<20)
	if err != nil {
		return "", err
	}
	first, _, _ := strings.Cut(string(data), "\n")
	return ParseID(strings.TrimPrefix(first, "tree "))
}

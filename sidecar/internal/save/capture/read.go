package capture

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
)

// smallEdit is the size under which an edit is sent whatever the allowance.
const smallEdit = 1 << 20

// toRead is a file that a bundle lacks.
type toRead struct {
	folder.File
	bundle *bundle
	part   *part
}

// readAll reads the changed files, and then those whose content the store turns out to lack.
func (c *Capturer) readAll(ctx context.Context, d *candidate) error {
	r := reading{candidate: d, journal: c.options.Journal}
	r.left.Store(d.req.Allowance)
	for {
		files, err := c.next(ctx, d)
		if err != nil || len(files) == 0 {
			return err
		}
		if err := r.order(ctx, files); err != nil {
			return err
		}
		if err := c.read(ctx, &r, files); err != nil {
			return err
		}
		// A file that has gone may have moved, and one that is changing may settle, so the capture looks again. In the end
		// it goes on without the file, whose mark is still to come.
		const mostRaces = 2
		raced := func(f toRead) bool { return f.Left == folder.Vanished || f.Left == folder.Changing && f.InWhole() }
		if c.races < mostRaces && slices.ContainsFunc(files, raced) {
			c.races++
			return ErrAgain
		}
	}
}

// next returns the files to read next. A database comes before its companions, which its copy may stand for.
func (c *Capturer) next(ctx context.Context, d *candidate) (files []toRead, err error) {
	for _, b := range d.bundles {
		for i := range b.parts {
			for _, file := range b.parts[i].folder.Select(folder.Unread) {
				files = append(files, toRead{file, b, &b.parts[i]})
			}
		}
	}
	if mains := slices.DeleteFunc(slices.Clone(files), func(f toRead) bool { return f.Companion() }); len(mains) > 0 {
		return mains, nil
	}
	if len(files) > 0 {
		return files, nil
	}
	for _, b := range d.bundles {
		for i := range b.parts {
			lacking, err := c.lacking(ctx, d, b, &b.parts[i])
			if err != nil {
				return nil, b.failed(err)
			}
			for _, file := range lacking {
				files = append(files, toRead{file, b, &b.parts[i]})
			}
		}
	}
	return files, nil
}

// reading is the reads for one candidate.
type reading struct {
	*candidate
	// left is what is left of the allowance. Overruns counts the files that were read in vain.
	left, overruns atomic.Int64
	journal        *journal.Journal
}

// order puts the most precious files first, if not all of them are sure to be sent.
func (r *reading) order(ctx context.Context, files []toRead) error {
	var total int64
	byPart := map[*part][]int{}
	for i := range files {
		total, byPart[files[i].part] = total+files[i].Cost(), append(byPart[files[i].part], i)
	}
	if total <= r.left.Load() {
		return nil
	}
	for p, positions := range byPart {
		ranked, err := p.rank(ctx, folder.Unranked)
		if err != nil {
			return files[positions[0]].bundle.failed(err)
		}
		*p = ranked
		for _, i := range positions {
			files[i].File = p.folder.Current(files[i].File)
		}
	}
	slices.SortStableFunc(files, func(a, b toRead) int { return cmp.Or(cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.Cost(), b.Cost())) })
	return nil
}

// read reads files, stages the content that the store lacks, and gives the parts the outcome.
func (c *Capturer) read(ctx context.Context, r *reading, files []toRead) error {
	var total int64
	for i := range files {
		total += files[i].Entry.Size
	}
	advance := progress.Step(ctx, api.Progress{Step: "read changes", Total: total, Bytes: true})
	err := c.inParallel(ctx, len(files), func(i int, reader *content.Reader) error {
		defer advance(files[i].Entry.Size)
		return r.readFile(ctx, reader, &files[i])
	})
	if err != nil {
		return err
	}
	byPart := map[*part][]folder.File{}
	for _, f := range files {
		byPart[f.part] = append(byPart[f.part], f.File)
	}
	for p, changed := range byPart {
		p.folder = p.folder.With(changed)
	}
	return nil
}

var errAllowance = errors.New("the allowance is used up")

func (r *reading) readFile(ctx context.Context, reader *content.Reader, f *toRead) error {
	b, queued := f.bundle, r.queued(&f.File)
	lastRead, wasRead := r.lastRead(&f.File)
	current := wasRead && lastRead.ID != "" && lastRead.Status == queued.Status && lastRead.Touches == queued.Touches
	earlier := b.earlier(gitops.Blob, f.Rel())
	// With its last version at hand, a file that Git has staged is quicker to send from here.
	if f.Origin == folder.Hashed && (b.stored.has(f.ID) || b.incoming[f.ID] && earlier.id == "") {
		f.Origin = folder.Read
		return nil
	}
	var read content.Content
	var err error
	switch {
	case current && lastRead.HeldBy(b.has):
		read = lastRead.Content
	case !r.worthTrying(f, wasRead && !current):
		err = errAllowance
	default:
		// A server's files fit each other only as they were when all of them were seen.
		queued.Exact, queued.Exposed = queued.Exact || f.InWhole(), f.Origin == folder.Hashed
		read, err = r.stage(ctx, reader, f, queued.File, earlier)
	}
	switch {
	case errors.Is(err, errAllowance):
		f.Left = folder.Pending
	case errors.Is(err, content.ErrBusy), errors.Is(err, content.ErrGone) && f.InWhole():
		f.Left = folder.Changing
	case errors.Is(err, content.ErrGone):
		f.Left = folder.Vanished
	case errors.Is(err, content.ErrUnreadable):
		f.Left = folder.Unreadable
	case err != nil:
		return err
	default:
		read.Weight = cmp.Or(read.Weight, lastRead.Weight, f.Weight)
		f.Content, f.Origin, f.Compared = read, folder.Read, true
		f.Free = (f.Head == nil || f.Head.ID != f.ID) && b.git.Holds(f.ID)
	}
	return nil
}

// counted reports whether a file takes from the allowance.
func (r *reading) counted(f *folder.File) bool { return r.req.strict || !isEdit(f) }

// isEdit reports whether a file is a small tracked one that is a new version of HEAD's, or that differs from the index.
func isEdit(f *folder.File) bool {
	return f.Index != nil && f.Entry.Size < smallEdit && (f.Head != nil || f.ID != f.Index.ID)
}

// worthTrying reports whether a file may fit in what is left of the allowance. A large one may, if most of it could be
// in the store already.
func (r *reading) worthTrying(f *toRead, partlyCarried bool) bool {
	const compression, mostOverruns = 4, 8
	left := r.left.Load()
	if !r.counted(&f.File) || f.Cost() <= left {
		return true
	}
	return r.overruns.Load() < mostOverruns && (f.Cost()/compression <= left || f.Weight > 0 || f.Head != nil || partlyCarried)
}

// stage reads one file into its bundle, unless it takes more than is left of the allowance.
func (r *reading) stage(ctx context.Context, reader *content.Reader, f *toRead, source content.File, earlier recentVersion) (content.Content, error) {
	b := f.bundle
	if earlier.id == "" && f.Entry.Size >= smallEdit && f.Entry.Size < content.ChunkAbove {
		earlier = r.earlierVersion(ctx, f)
	}
	var taken int64
	read, err := reader.Read(ctx, b.scratch.Format, source, func(id gitops.ID, data []byte, chunk bool) (weight int64, err error) {
		var cost int64
		if chunk {
			weight, err = b.stageChunk(id, data)
			cost = weight
		} else {
			weight, cost, err = b.stage(f.Rel(), id, gitops.Blob, data, earlier)
		}
		taken += cost
		if err == nil && cost > 0 && r.counted(&f.File) && r.left.Add(-cost) < 0 {
			r.left.Add(taken)
			r.overruns.Add(1)
			err = errAllowance
		}
		return weight, err
	})
	return read, err
}

// earlierVersion returns the last saved version of a file, or HEAD's, if the scratch repository has it. Only with that
// can it be known how little a larger file adds.
func (r *reading) earlierVersion(ctx context.Context, f *toRead) (v recentVersion) {
	row, _ := r.journal.File(f.Path()) // without it, there is only HEAD's version
	v.id, v.weight = gitops.ID(row.Object), row.Weight
	if !f.bundle.stored.inChain(v.id) {
		if f.Head == nil {
			return recentVersion{}
		}
		v.id, v.weight = f.Head.ID, 0
	}
	objects, err := f.bundle.scratch.Reader(ctx)
	if err != nil {
		return recentVersion{}
	}
	defer objects.Close()
	if v.data, err = objects.Read(v.id, gitops.Blob, content.ChunkAbove); err != nil {
		return recentVersion{}
	}
	return v
}

package pieces

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// A piece starts small, since that much is lost when an upload is cut off. Where that takes no time, the pieces grow
// to what one request can hold.
const (
	smallestPiece = 4 << 20
	largestPiece  = store.PartSize * 3 / 4
	quickUpload   = time.Second
	// mostPieces makes them larger still in a huge snapshot, whose manifest lists each.
	mostPieces = 128
	// largestBases is the size of the largest snapshot whose pieces are also kept on this machine, to make deltas from.
	largestBases = 256 << 20
)

// Job is a batch that is being uploaded.
type Job struct {
	uploader *Uploader
	line     *snapshot.Line
	batch    Batch
	// giveWay ends it after the piece that is on its way, and abort at once.
	giveWay, abort context.CancelFunc

	pieceSize, read, uploaded atomic.Int64
	ended                     chan struct{}
	// err may be read once it has ended.
	err      error
	reported atomic.Bool
}

// Ended returns a channel that is closed when the job has ended.
func (j *Job) Ended() <-chan struct{} { return j.ended }

func (j *Job) running() bool {
	select {
	case <-j.ended:
		return false
	default:
		return true
	}
}

// includes reports whether the job has the first thing in another batch.
func (j *Job) includes(other Batch) bool {
	first := other.Repositories[0]
	return slices.ContainsFunc(j.batch.Repositories, func(repo Repository) bool {
		if len(first.Blobs) > 0 {
			return slices.Contains(repo.Blobs, first.Blobs[0])
		}
		return slices.ContainsFunc(repo.Files, func(c File) bool { return c.Path == first.Files[0].Path })
	})
}

// Wait reports progress until the job or ctx ends, and returns the bytes that were uploaded meanwhile. It is no failure
// if the job gave way to another.
func (j *Job) Wait(ctx context.Context) (uploaded int64, err error) {
	var total, reported int64
	for _, repo := range j.batch.Repositories {
		for _, blob := range repo.Blobs {
			total += blob.Bytes
		}
		for _, file := range repo.Files {
			total += file.Status.Size
		}
	}
	before, advance := j.uploaded.Load(), progress.Step(ctx, api.Progress{Step: "upload", Total: total, Bytes: true})
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	for running := true; running; {
		select {
		case <-ctx.Done():
			running, err = false, context.Cause(ctx)
		case <-j.ended:
			running, err = false, j.err
			j.reported.Store(true)
		case <-tick.C:
		}
		read := min(j.read.Load(), total)
		advance(read - reported)
		reported = read
	}
	return j.uploaded.Load() - before, err
}

// run packs one piece while the last one goes up. Reading ends when the job is to give way.
func (j *Job) run(ctx, reading context.Context) error {
	j.pieceSize.Store(max(smallestPiece, j.batch.Total/mostPieces))
	pieces := make(chan *packedPiece)
	group, packing := errgroup.WithContext(reading)
	group.Go(func() error {
		defer close(pieces)
		for _, repo := range j.batch.Repositories {
			p := packer{job: j, Repository: repo, pieces: pieces, packed: map[gitops.ID]bool{}}
			if err := p.packAll(packing); err != nil {
				return err
			}
		}
		return nil
	})
	group.Go(func() error {
		for p := range pieces {
			started := time.Now()
			err := j.uploader.upload(ctx, j.line, p)
			if p.close(err == nil); err != nil {
				return err
			}
			j.uploaded.Add(p.unnamed.Payload.Size)
			if size := j.pieceSize.Load(); time.Since(started) < quickUpload && size < largestPiece {
				j.pieceSize.Store(min(2*size, largestPiece))
			}
		}
		return nil
	})
	if err := group.Wait(); reading.Err() == nil {
		return err
	}
	return nil
}

func (p *packer) packAll(ctx context.Context) error {
	defer p.discard()
	for _, blob := range p.Blobs {
		if err := p.addBlob(ctx, blob); err != nil {
			return err
		}
	}
	reader := content.Reader{TempDir: p.job.uploader.options.TempDir, MaxFile: p.job.uploader.options.MaxFile}
	for _, file := range p.Files {
		if err := p.addFile(ctx, &reader, file); err != nil {
			return err
		}
	}
	return p.flush(ctx)
}

func (p *packer) has(id gitops.ID) bool {
	return p.packed[id] || p.Has(id) || p.job.uploader.has(p.Key, id)
}

func (p *packer) addBlob(ctx context.Context, blob gitstate.Object) error {
	p.job.read.Add(blob.Bytes)
	if p.has(blob.ID) {
		return nil
	}
	p.packed[blob.ID], p.borrowed = true, append(p.borrowed, blob.Named)
	return p.grow(ctx, blob.Bytes)
}

func (p *packer) addFile(ctx context.Context, reader *content.Reader, file File) error {
	if last, found := p.job.uploader.LastRead(file.Path); found && last.Status == file.Status && last.Touches == file.Touches && last.HeldBy(p.has) {
		p.job.read.Add(file.Status.Size)
		return nil
	}
	read, err := reader.Read(ctx, p.Scratch.Format, file.File, func(id gitops.ID, data []byte, chunk bool) (int64, error) {
		p.job.read.Add(int64(len(data)))
		return p.add(ctx, id, data, chunk)
	})
	// The next capture tries such a file itself, and reports it.
	if err != nil && !errors.Is(err, content.ErrGone) && !errors.Is(err, content.ErrBusy) && !errors.Is(err, content.ErrUnreadable) {
		return err
	}
	p.job.uploader.note(FileRead{file, read})
	return nil
}

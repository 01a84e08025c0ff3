package fill

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/mount"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// Options are what a filler is started with.
type Options struct {
	Workspace, State string
	// Open opens the store at a location.
	Open func(location string) (store.Store, error)
	Keys snapshot.Keys
	// Timeout bounds the wait for a piece, until the restore has ended.
	Timeout time.Duration
	// Device is the descriptor of /dev/fuse for a mount that root has made. The files are as in package mount.
	Device                    int
	Image, Plan, Orders, Done *os.File
}

type filler struct {
	Options
	view *view
	// Reads do not wait for a buffer behind the background's pieces.
	urgent, background *archive.Reader
	// restored means that the restore has ended.
	restored atomic.Bool
	report   report
	mender   mender
	// checking guards checked, which is a buffer.
	checking sync.Mutex
	checked  []byte

	mu     sync.Mutex
	plan   Plan
	pieces []*piece
	stores map[api.Path]store.Store
}

// Run serves the image until the kernel no longer reads it through this process.
func Run(o Options) error {
	f := &filler{Options: o, urgent: archive.NewReader(), background: archive.NewReader(), stores: map[api.Path]store.Store{}}
	f.report = report{dir: o.State, status: api.MountStatus{State: api.MountFilling}, waiting: map[*piece]error{}}
	f.mender = mender{filler: f, repacked: map[int]string{}, dropped: map[int]bool{}}
	var earlier Plan
	err := json.NewDecoder(io.NewSectionReader(o.Plan, 0, math.MaxInt64)).Decode(&earlier)
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("read the plan: %w", err)
	}
	if earlier.Format > planFormat {
		return errors.New("a newer tuck has mounted the workspace")
	}
	f.restored.Store(earlier.Size > 0)
	f.view = newView(f)
	if err := f.adopt(earlier); err != nil {
		return err
	}
	f.report.write()
	go f.report.writeForever()
	server, err := f.view.serve()
	if err != nil {
		return err
	}
	go func() {
		f.takeOrders()
		f.restored.Store(true)
		f.fillAll()
	}()
	server.Wait()
	return os.RemoveAll(f.mender.dir())
}

func (f *filler) takeOrders() {
	for orders := json.NewDecoder(f.Orders); ; {
		var plan Plan
		if orders.Decode(&plan) != nil {
			return
		}
		known := len(f.pieces)
		err := f.adopt(plan)
		for _, p := range f.pieces[known:] {
			if p.Hot {
				go f.need(p, f.urgent) //nolint:errcheck // whoever reads the piece hears of it
			}
		}
		if err == nil && plan.Size > 0 { // the restore's last flush covers it
			f.report.write()
			err = errors.Join(f.Plan.Truncate(0), json.NewEncoder(io.NewOffsetWriter(f.Plan, 0)).Encode(plan))
		}
		r := reply{Trouble: f.report.lastTrouble()}
		if err != nil {
			r.Error = err.Error()
		}
		_ = json.NewEncoder(f.Orders).Encode(r) // the next read finds that the restore has gone
	}
}

// adopt begins to serve what is new in a plan.
func (f *filler) adopt(plan Plan) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := len(f.plan.Regions); i < len(plan.Regions); i++ {
		r := plan.Regions[i]
		if f.stores[r.Store] == nil {
			if f.stores[r.Store], err = f.Open(string(r.Store)); err != nil {
				return err
			}
		}
		in := &region{index: i, Region: r, from: archive.PieceStore{Store: f.stores[r.Store], Keys: f.Keys, Prefix: r.Prefix}}
		for j, offset := range r.Offsets()[:len(r.Data)] {
			in.pieces = append(in.pieces, &piece{Piece: r.Data[j], region: in, start: r.Start + offset, mayBeThere: f.restored.Load()})
		}
		f.pieces = append(f.pieces, in.pieces...)
		f.report.expect(r.DataBytes())
		if r.Kind == History {
			f.view.show(r.Files...)
		}
	}
	if f.plan = plan; plan.Size > 0 {
		f.view.show(File{Name: mount.ServedImage, Size: plan.Size})
	}
	return nil
}

// overlapping returns the pieces that hold some bytes of the image. What is in no piece is there from the start.
func (f *filler) overlapping(offset, size int64) []*piece {
	f.mu.Lock()
	defer f.mu.Unlock()
	first := sort.Search(len(f.pieces), func(i int) bool { return f.pieces[i].start+f.pieces[i].Length > offset })
	end := sort.Search(len(f.pieces), func(i int) bool { return f.pieces[i].start >= offset+size })
	return f.pieces[first:max(first, end)]
}

// fillAll fetches the history last, since the files are what an agent reads first.
func (f *filler) fillAll() {
	if f.plan.Size == 0 {
		return
	}
	f.report.forgive()
	rank := map[Kind]int{Cache: 0, Checkout: 1, History: 2}
	pieces := slices.Clone(f.pieces)
	slices.SortStableFunc(pieces, func(a, b *piece) int { return rank[a.region.Kind] - rank[b.region.Kind] })
	var group errgroup.Group
	group.SetLimit(archive.Downloads)
	for _, p := range pieces {
		group.Go(func() error {
			for f.need(p, f.background) != nil { // a try that began during the restore may fail
			}
			// Dirty pages would slow every flush on the disk, and the kernel keeps its own copy of what is read.
			fd := int(f.Image.Fd())
			_ = unix.SyncFileRange(fd, p.start, p.Length, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
			return nil
		})
	}
	_ = group.Wait()
	_ = os.RemoveAll(f.mender.dir()) // Run tries again
	if slices.ContainsFunc(pieces, func(p *piece) bool { return len(p.lost) > 0 }) {
		f.report.giveUp()
		return
	}
	if err := f.Image.Sync(); err != nil {
		// The kernel may have dropped what it could not write. The next filler checks each piece again.
		f.report.fail(fmt.Errorf("flush the image: %w", err))
		return
	}
	_ = unix.Fadvise(int(f.Image.Fd()), 0, 0, unix.FADV_DONTNEED)
	if _, err := f.Done.Write([]byte{0}); err != nil {
		f.report.fail(errors.New("the image is whole, and the next `tuck save` or start of the sidecar, as root, ends the fill"))
	}
}

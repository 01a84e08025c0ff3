package capture

import (
	"context"
	"io"
	"slices"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// write gives the capture its chain, and writes what that lacks as the payload with this ID.
func (c *Capturer) write(ctx context.Context, id string, d *candidate, capture *Capture) (err error) {
	capture.Chain = d.fullChain()
	for _, b := range d.bundles {
		capture.Sent = append(capture.Sent, b.stored.chain...)
		capture.Sent = append(capture.Sent, slices.DeleteFunc(slices.Clone(b.stored.unnamed), func(s journal.Sent) bool { return !b.relied[s.Payload] })...)
	}
	// Of a payload whose repositories have all gone, only the version still matters.
	for _, sent := range d.req.Sent {
		if slices.ContainsFunc(d.chain, func(p snapshot.Payload) bool { return p.ID == sent.Payload }) &&
			!slices.ContainsFunc(capture.Sent, func(s journal.Sent) bool { return s.Payload == sent.Payload }) {
			sent.Objects, sent.Tips = "", ""
			capture.Sent = append(capture.Sent, sent)
		}
	}
	needed := d.needed()
	if len(needed) == 0 {
		return nil
	}
	progress.Step(ctx, api.Progress{Step: "pack"})
	if capture.Spool, err = snapshot.NewSpool(c.options.TempDir, id, c.options.Keys); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			capture.Close()
		}
	}()
	for _, b := range needed {
		if err := capture.Spool.Add(b.describe(d.chain), func(w io.Writer) error { return b.write(ctx, w, d.chain, id) }); err != nil {
			return b.failed(err)
		}
		capture.Sent, capture.objects = append(capture.Sent, b.sent(id)), capture.objects+len(b.objects)
	}
	fault.Point("capture.packed")
	capture.Payload, err = capture.Spool.Finish()
	pieces := snapshot.StoredBytes(capture.Chain) - snapshot.StoredBytes(snapshot.WithoutPieces(capture.Chain))
	capture.Payload.Estimate = max(0, d.estimate()-pieces)
	return err
}

// Stored is the files of a capture that was stored, by the paths of their parts.
type Stored map[string]*folder.Folder

// Learn returns what the journal should learn about the files now that the capture is stored. Last is what it returned
// for the capture that was stored before.
func (c *Capture) Learn(last Stored) (update journal.Update, now Stored) {
	for path, f := range c.parts {
		f.Learn(last[path], func(path string) bool { return c.writers[path] }, &update)
	}
	return update, c.parts
}

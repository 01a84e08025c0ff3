package publish

import (
	"slices"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/internal/publish/pieces"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// unnamedPrefix sets the journal's rows for unnamed pieces apart from those for a snapshot's payloads.
const unnamedPrefix = "spare:"

// unnamedRecord lets a restarted sidecar use the pieces that were uploaded. The journal has what each holds.
type unnamedRecord struct {
	Token string `json:"token"`
	// Key identifies the key that they are encrypted to.
	Key      string             `json:"key,omitempty"`
	Payloads []snapshot.Payload `json:"payloads"`
}

// newUploader returns an uploader with the unnamed pieces that are on record. What cannot be read or written costs an upload.
func newUploader(o Options) *pieces.Uploader {
	keys := o.Keys
	var record unnamedRecord
	var uploaded pieces.Uploaded
	if _, err := o.State.Get(o.key(unnamedKey), &record); err == nil && record.Key == keys.Name() && len(record.Payloads) > 0 {
		uploaded.Token = record.Token
		rows, _ := o.Journal.Sent()
		for _, payload := range record.Payloads {
			if i := slices.IndexFunc(rows, func(row journal.Sent) bool { return row.Payload == unnamedPrefix+payload.ID }); i >= 0 {
				rows[i].Payload = payload.ID
				uploaded.Unnamed = append(uploaded.Unnamed, pieces.Unnamed{Payload: payload, Sent: rows[i]})
			}
		}
	}
	remember := func(uploaded pieces.Uploaded) {
		var update journal.Update
		record, update = record.replacedBy(uploaded, keys.Name())
		if o.Journal.Record(update) == nil {
			_ = o.State.Put(o.key(unnamedKey), record)
		}
	}
	return pieces.New(pieces.Options{Keys: keys, TempDir: o.TempDir, MaxFile: o.MaxFile, Remember: remember}, uploaded)
}

// replacedBy returns the record of what was uploaded, and how the journal must change with it.
func (r unnamedRecord) replacedBy(uploaded pieces.Uploaded, key string) (next unnamedRecord, update journal.Update) {
	next = unnamedRecord{Token: uploaded.Token, Key: key}
	for _, piece := range uploaded.Unnamed {
		next.Payloads = append(next.Payloads, piece.Payload)
		if !names(r.Payloads, piece.Payload.ID) {
			piece.Sent.Payload = unnamedPrefix + piece.Payload.ID
			update.Sent = append(update.Sent, piece.Sent)
		}
	}
	for _, payload := range r.Payloads {
		if !names(next.Payloads, payload.ID) {
			update.Dropped = append(update.Dropped, unnamedPrefix+payload.ID)
		}
	}
	return next, update
}

func names(chain []snapshot.Payload, id string) bool {
	return slices.ContainsFunc(chain, func(p snapshot.Payload) bool { return p.ID == id })
}

// dropNamed follows the storing of an upload. The pieces that it names are unnamed pieces no more, and without a token none is.
func (p *Publisher) dropNamed(u *Upload) {
	if p.base.line.Head.Carrying == "" {
		p.pieces.Reset()
		return
	}
	p.pieces.Drop(func(piece pieces.Unnamed) bool { return names(u.Chain, piece.Payload.ID) })
}

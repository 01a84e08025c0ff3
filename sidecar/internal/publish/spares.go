package publish

import (
	"slices"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/internal/publish/carry"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// sparePrefix sets the journal's rows for spares apart from those for a snapshot's payloads.
const sparePrefix = "spare:"

// spareRecord lets a restarted sidecar use the pieces that were uploaded. The journal has what each holds.
type spareRecord struct {
	Token string `json:"token"`
	// Key identifies the key that they are encrypted to.
	Key      string             `json:"key,omitempty"`
	Payloads []snapshot.Payload `json:"payloads"`
}

// newCarrier returns a carrier with the spares that are on record. What cannot be read or written costs an upload.
func newCarrier(o Options) *carry.Carrier {
	keys := o.Keys
	var record spareRecord
	var hold carry.Hold
	if _, err := o.State.Get(o.key(sparesKey), &record); err == nil && record.Key == keys.Name() && len(record.Payloads) > 0 {
		hold.Token = record.Token
		rows, _ := o.Journal.Sent()
		for _, payload := range record.Payloads {
			if i := slices.IndexFunc(rows, func(row journal.Sent) bool { return row.Payload == sparePrefix+payload.ID }); i >= 0 {
				rows[i].Payload = payload.ID
				hold.Spares = append(hold.Spares, carry.Spare{Payload: payload, Sent: rows[i]})
			}
		}
	}
	remember := func(hold carry.Hold) {
		var update journal.Update
		record, update = record.replacedBy(hold, keys.Name())
		if o.Journal.Record(update) == nil {
			_ = o.State.Put(o.key(sparesKey), record)
		}
	}
	return carry.New(carry.Options{Keys: keys, TempDir: o.TempDir, MaxFile: o.MaxFile, Remember: remember}, hold)
}

// replacedBy returns the record of a hold, and how the journal must change with it.
func (r spareRecord) replacedBy(hold carry.Hold, key string) (next spareRecord, update journal.Update) {
	next = spareRecord{Token: hold.Token, Key: key}
	for _, spare := range hold.Spares {
		next.Payloads = append(next.Payloads, spare.Payload)
		if !names(r.Payloads, spare.Payload.ID) {
			spare.Sent.Payload = sparePrefix + spare.Payload.ID
			update.Sent = append(update.Sent, spare.Sent)
		}
	}
	for _, payload := range r.Payloads {
		if !names(next.Payloads, payload.ID) {
			update.Dropped = append(update.Dropped, sparePrefix+payload.ID)
		}
	}
	return next, update
}

func names(chain []snapshot.Payload, id string) bool {
	return slices.ContainsFunc(chain, func(p snapshot.Payload) bool { return p.ID == id })
}

// releaseSpares follows the storing of an upload. The pieces that it names are spares no more, and without a token none is.
func (p *Publisher) releaseSpares(u *Upload) {
	if p.base.line.Head.Carrying == "" {
		p.carrier.Reset()
		return
	}
	p.carrier.Drop(func(spare carry.Spare) bool { return names(u.Chain, spare.Payload.ID) })
}

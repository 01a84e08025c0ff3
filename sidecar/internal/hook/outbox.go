package hook

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
)

const (
	// keepRejected is how many refused events stay for the status to show.
	keepRejected = 20
	maxErrorText = 1 << 10
	maxLostBytes = 32 << 10
	// maxMissingBytes leaves room for a prompt.
	maxMissingBytes = 12 << 10
)

// Outbox holds the events that the manager has not accepted, oldest first. Its methods return a new one and leave
// the old one whole, so a change that could not be stored can be dropped.
type Outbox []journal.Message

// Fit cuts the parts of an event that the workspace can make long, so that it is under api.MaxEventBytes.
func Fit(e api.Event) api.Event {
	if e.Error != nil {
		e.Error = &api.Error{Code: e.Error.Code, Message: Clip(e.Error.Message), Hint: Clip(e.Error.Hint)}
	}
	e.Reason = Clip(e.Reason)
	e.Missing = slices.Clone(e.Missing)
	for i := range e.Missing {
		e.Missing[i].Why = Clip(e.Missing[i].Why)
	}
	e.Lost, e.Missing = first(e.Lost, maxLostBytes), first(e.Missing, maxMissingBytes)
	return e
}

// first returns as many items as fit in some bytes of JSON.
func first[T api.Path | api.Missing](items []T, room int) []T {
	for i, item := range items {
		room -= len(encode(item)) + 1
		if room < 0 {
			return items[:i]
		}
	}
	return items
}

// Clip shortens an error's text to about 1 KiB, and keeps both ends.
func Clip(text string) string {
	if len(text) > maxErrorText {
		text = text[:maxErrorText/2] + "…" + text[len(text)-maxErrorText/2:]
	}
	return strings.ToValidUTF8(text, "?")
}

func encode[T api.Event | api.Path | api.Missing](value T) []byte {
	data, _ := json.Marshal(value) // none of these types has a value that fails
	return data
}

// Add queues an event.
func (o Outbox) Add(e api.Event) Outbox {
	return append(slices.Clip(o), journal.Message{ID: e.ID, Body: encode(e)})
}

// Next returns the event whose turn it is.
func (o Outbox) Next() (m journal.Message, ok bool) {
	if i := slices.IndexFunc(o, func(m journal.Message) bool { return m.Rejection == "" }); i >= 0 {
		return o[i], true
	}
	return m, false
}

// Sending notes that the manager may have the event from now on.
func (o Outbox) Sending(id string) Outbox {
	return o.edit(id, func(m *journal.Message) { m.Sent = true })
}

// Remove drops an event that the manager accepted.
func (o Outbox) Remove(id string) Outbox {
	return slices.DeleteFunc(slices.Clone(o), func(m journal.Message) bool { return m.ID == id })
}

// Reject sets an event aside.
func (o Outbox) Reject(id, why string) Outbox {
	o = o.edit(id, func(m *journal.Message) { m.Rejection = why })
	if rejected := o.Status().Rejected; len(rejected) > keepRejected {
		return o.Remove(rejected[0].ID)
	}
	return o
}

// Withdraw makes sure that a release is not sent again. The withdrawal is queued only if the manager may have it.
func (o Outbox) Withdraw(withdrawal api.Event) Outbox {
	i := slices.IndexFunc(o, func(m journal.Message) bool { return m.ID == withdrawal.Withdraws })
	switch {
	case i < 0 || o[i].Rejection != "":
		return o.Add(withdrawal)
	case o[i].Sent:
		return o.Remove(withdrawal.Withdraws).Add(withdrawal)
	}
	return o.Remove(withdrawal.Withdraws)
}

// Status counts the events that wait, and lists those that were set aside.
func (o Outbox) Status() api.OutboxStatus {
	var status api.OutboxStatus
	for _, m := range o {
		if m.Rejection == "" {
			status.Pending++
			continue
		}
		status.Rejected = append(status.Rejected, api.RejectedEvent{ID: m.ID, Type: TypeOf(m), Reason: m.Rejection})
	}
	return status
}

// TypeOf returns the type of a queued event.
func TypeOf(m journal.Message) api.EventType {
	var e struct{ Type api.EventType }
	_ = json.Unmarshal(m.Body, &e) // Add encoded it
	return e.Type
}

func (o Outbox) edit(id string, change func(*journal.Message)) Outbox {
	o = slices.Clone(o)
	if i := slices.IndexFunc(o, func(m journal.Message) bool { return m.ID == id }); i >= 0 {
		change(&o[i])
	}
	return o
}

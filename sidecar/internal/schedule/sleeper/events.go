package sleeper

import (
	"context"
	"errors"

	"github.com/tuck/tuck/sidecar/api"
)

// subscriberRoom is how far a subscriber may fall behind.
const subscriberRoom = 64

// Events calls send with the events since the last activity and then with each new one, until ctx ends or send
// fails. With no hook, a notice counts as delivered once send has taken it.
func (s *Sleeper) Events(ctx context.Context, send func(api.Event) error) error {
	events := make(chan api.Event, subscriberRoom)
	s.set(func() {
		for _, e := range s.record.Standing {
			events <- e
		}
		s.subscribers[events] = struct{}{}
	})
	defer s.set(func() { delete(s.subscribers, events) })
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case e, open := <-events:
			if !open {
				return errors.New("stream events: the reader fell too far behind")
			}
			if err := send(e); err != nil {
				return err
			}
			if s.opts.Hook == nil && e.Type == api.EventNotice {
				s.eventSender.settleDelivery(e.ID, e.Type, nil)
			}
		}
	}
}

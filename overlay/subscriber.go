package overlay

import (
	"bufio"
	"encoding/gob"
	"net"
	"sync"
	"time"
)

const (
	// maxPending bounds the memory that one subscriber's unsent marks may take.
	maxPending = 8 << 20
	// markOverhead is roughly what a map spends on an entry.
	markOverhead = 48
	// gather is how long a mark waits for others, unless a barrier comes first.
	gather = 20 * time.Millisecond
)

// A subscriber is the server's end of a [Feed].
type subscriber struct {
	conn      *net.UnixConn
	namespace string
	writers   func() (all, unmapped []string)

	sending sync.Mutex // keeps reports in the order in which they were taken
	encoder *gob.Encoder

	mu        sync.Mutex // never held during I/O
	next      report
	size      int
	scheduled bool
}

// update changes the next report, and sees that it is sent soon.
func (s *subscriber) update(change func(*report)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.next)
	if !s.scheduled {
		s.scheduled = true
		time.AfterFunc(gather, s.send)
	}
}

func (s *subscriber) mark(path string, tree bool) {
	s.update(func(next *report) {
		was, known := next.Marks[path]
		if !known {
			s.size += len(path) + markOverhead
			if s.size > maxPending {
				next.Doubt = true
				return
			}
		}
		if next.Marks == nil {
			next.Marks = map[string]bool{}
		}
		next.Marks[path] = was || tree
	})
}

// send blocks for as long as the subscriber does not read.
func (s *subscriber) send() {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.mu.Lock()
	taken, due := s.next, s.scheduled
	s.next.Marks, s.next.Doubt, s.size, s.scheduled = nil, false, 0, false
	s.mu.Unlock()
	if !due {
		return
	}
	taken.Writers, taken.Unmapped = s.writers()
	if s.encoder.Encode(taken) != nil {
		s.conn.Close()
	}
}

// An subscribers is all the subscribers. With none, marks are dropped: each begins with a sweep.
type subscribers struct {
	mu      sync.RWMutex
	members map[*subscriber]struct{}
	blind   string
	hidden  []string
}

func (a *subscribers) each(do func(*subscriber)) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	for s := range a.members {
		do(s)
	}
}

func (a *subscribers) join(s *subscriber) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.members[s] = struct{}{}
	s.update(func(next *report) { next.Blind, next.Hidden = a.blind, a.hidden })
}

func (a *subscribers) leave(s *subscriber) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.members, s)
}

func (a *subscribers) mark(path string, tree bool) {
	a.each(func(s *subscriber) { s.mark(path, tree) })
}

// markAll marks the names of one file, and asks for a sweep if it may have others.
func (a *subscribers) markAll(paths []string, complete bool) {
	for _, path := range paths {
		a.mark(path, false)
	}
	if !complete {
		a.each(func(s *subscriber) { s.update(func(next *report) { next.Doubt = true }) })
	}
}

// setBlind asks for a sweep even when the bypass has ended: the last unseen change may have come just before.
func (a *subscribers) setBlind(why string, hidden []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.blind, a.hidden = why, hidden
	for s := range a.members {
		s.update(func(next *report) { next.Blind, next.Hidden, next.Doubt = why, hidden, true })
	}
}

func (a *subscribers) namespaces() (all []string) {
	a.each(func(s *subscriber) { all = append(all, s.namespace) })
	return all
}

func (a *subscribers) farewell() {
	deadline := time.Now().Add(time.Second)
	var all []*subscriber
	a.each(func(s *subscriber) { all = append(all, s) })
	for _, s := range all {
		_ = s.conn.SetWriteDeadline(deadline)
		s.update(func(next *report) { next.Unmounted = true })
		s.send()
	}
}

func (s *server) accept() {
	for {
		conn, err := s.listener.AcceptUnix()
		if err != nil {
			time.Sleep(pollEvery) // out of descriptors, for now
			continue
		}
		go s.attend(conn)
	}
}

// attend answers one connection until it closes.
func (s *server) attend(conn *net.UnixConn) {
	defer conn.Close()
	pid, err := rootPeer(conn)
	if err != nil {
		return
	}
	sub := &subscriber{conn: conn, namespace: namespaceOf(pid), writers: s.view.nodes.writerPaths, encoder: gob.NewEncoder(conn)}
	if sub.encoder.Encode(report{Protocol: protocol}) != nil {
		return
	}
	defer s.view.audience.leave(sub)
	for requests := bufio.NewReader(conn); ; {
		request, err := requests.ReadByte()
		if err != nil {
			return
		}
		switch request {
		case askSubscribe:
			s.view.audience.join(sub)
			s.look()
			sub.update(func(next *report) { next.Doubt = false }) // its first sweep is yet to come
		case askBarrier:
			s.look()
			s.followMappings()
			s.view.flushMappings()
			s.view.pollWriters()
		default:
			return
		}
		sub.update(func(next *report) {
			next.Answered++
			next.Doubt = next.Doubt || request == askBarrier && next.Blind != ""
		})
		sub.send()
	}
}

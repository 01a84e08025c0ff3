package briefing

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tuck/tuck/policy/brief"
	"github.com/tuck/tuck/sidecar/api"
)

const (
	key = "wake"
	// mostRewinds bounds those that wait. The oldest say least about the workspace as it is.
	mostRewinds = 3
)

// Database is what prompts need of a journal.State.
type Database interface {
	Get(key string, into any) (found bool, err error)
	Put(key string, value any) error
}

// record starts with the latest briefing as it was first worded, which is all that the first release stored.
type record struct {
	api.Briefing
	// Waiting holds a [waiting], in a form that keeps names that are not UTF-8.
	Waiting []byte `json:"waiting,omitempty"`
}

// waiting is what has not been given yet.
type waiting struct {
	// Worded is the wake prompt as it was first worded. It stands in if the facts are lacking.
	Worded   string
	Wake     *brief.Wake
	Template string
	// Filled has what was missing after the wake, and has been brought back since.
	Filled  []string
	Rewinds []brief.Rewind
	// Dropped has the caches that were back after the wake, and have been removed since.
	Dropped []brief.Cache
}

// Box serves one session. It is safe for concurrent use.
type Box struct {
	mu sync.Mutex
	db Database
	// takeDropped hands over the caches that another process has removed.
	takeDropped func(keep func(api.Skip) error) error
}

// New returns the box in a database.
func New(db Database, takeDropped func(keep func(api.Skip) error) error) *Box {
	return &Box{db: db, takeDropped: takeDropped}
}

// loadAll adds the caches that have been dropped meanwhile.
func (b *Box) loadAll() (briefing api.Briefing, w waiting, err error) {
	if briefing, w, err = b.load(); err != nil {
		return briefing, w, err
	}
	err = b.takeDropped(func(cache api.Skip) error {
		w.Dropped = append(w.Dropped, brief.Cache{Path: string(cache.Path), Rebuild: cache.Rebuild})
		if w.Wake != nil {
			w.Wake.Back = slices.DeleteFunc(w.Wake.Back, func(c brief.Returned) bool { return c.Path == string(cache.Path) })
		}
		briefing.Prompt += "\n\n" + brief.Dropped(w.Dropped[len(w.Dropped)-1:])
		return b.store(briefing, w)
	})
	return briefing, w, err
}

func (b *Box) load() (briefing api.Briefing, w waiting, err error) {
	var r record
	if _, err := b.db.Get(key, &r); err != nil {
		return briefing, w, err
	}
	if r.Waiting == nil || gob.NewDecoder(bytes.NewReader(r.Waiting)).Decode(&w) != nil {
		w = waiting{Worded: r.Prompt} // another version of tuck wrote it
	}
	return r.Briefing, w, nil
}

func (b *Box) store(briefing api.Briefing, w waiting) error {
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(w); err != nil {
		return fmt.Errorf("encode the prompt: %w", err)
	}
	return b.db.Put(key, record{Briefing: briefing, Waiting: data.Bytes()})
}

// Woke keeps a wake's briefing, with the facts and the template that it was worded from, in place of all others.
func (b *Box) Woke(briefing api.Briefing, facts brief.Wake, template string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.store(briefing, waiting{Worded: briefing.Prompt, Wake: &facts, Template: template})
}

// Filled adds that paths which a wake called missing are back.
func (b *Box) Filled(paths []api.Path) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	briefing, w, err := b.load()
	if err != nil || briefing.Snapshot == "" {
		return err
	}
	before := len(w.Filled)
	for _, path := range paths {
		w.Filled = append(w.Filled, string(path))
	}
	briefing.Prompt += "\n\n" + brief.Filled(w.Filled[before:])
	return b.store(briefing, w)
}

// Rewound keeps a rewind's facts, in place of those that were kept when it began.
func (b *Box) Rewound(facts brief.Rewind) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	briefing, w, err := b.load()
	if err != nil {
		return err
	}
	if w.Worded == "" { // else the wake's word on the conversation stands
		briefing.Agent = api.AgentResume
	}
	w.Rewinds = append(slices.DeleteFunc(w.Rewinds, func(r brief.Rewind) bool { return r.Unfinished && r.Undo == facts.Undo }), facts)
	w.Rewinds = w.Rewinds[max(0, len(w.Rewinds)-mostRewinds):]
	briefing.Snapshot, briefing.Prompt = facts.Point.ID, facts.Prompt(facts.At)
	return b.store(briefing, w)
}

// Latest returns the last wake's or rewind's briefing as it was first worded, and the fills since, whether or not it has been
// given.
func (b *Box) Latest() (api.Briefing, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	briefing, _, err := b.loadAll()
	if err == nil && briefing.Snapshot == "" {
		err = api.Errorf(api.CodeNoPrompt, "nothing has been restored on this machine, so there is no wake prompt").
			WithHint("start the agent as usual, or run `tuck restore` first")
	}
	return briefing, err
}

// Take returns all that has not been given yet, oldest first and worded as of now, and marks it as given.
func (b *Box) Take(now time.Time) (api.Briefing, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	briefing, w, err := b.loadAll()
	if err != nil {
		return api.Briefing{}, err
	}
	texts := w.word(now)
	if len(texts) == 0 {
		return api.Briefing{}, api.Errorf(api.CodeNoPrompt, "no prompt is waiting to be given").
			WithHint("`tuck prompt` without --once prints the last one again")
	}
	if err := b.store(briefing, waiting{}); err != nil {
		return api.Briefing{}, fmt.Errorf("mark the prompt as given: %w", err)
	}
	briefing.Prompt = strings.Join(texts, "\n\n")
	return briefing, nil
}

func (w waiting) word(now time.Time) (texts []string) {
	if w.Wake != nil {
		facts := *w.Wake
		facts.Now = now
		if text, err := facts.Prompt(w.Template); err == nil { // else the template failed at the wake too
			w.Worded = text
		}
	}
	if w.Worded != "" {
		texts = append(texts, w.Worded)
	}
	if len(w.Filled) > 0 {
		texts = append(texts, brief.Filled(w.Filled))
	}
	if len(w.Dropped) > 0 {
		texts = append(texts, brief.Dropped(w.Dropped))
	}
	for _, rewind := range w.Rewinds {
		texts = append(texts, rewind.Prompt(now))
	}
	return texts
}

package wake

import (
	"errors"
	"reflect"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

func TestDecide(t *testing.T) {
	root := func(kind snapshot.RootKind, path string) func(RootFacts) RootFacts {
		return func(r RootFacts) RootFacts {
			r.Root = snapshot.Root{Kind: kind, Path: api.Path(path)}
			return r
		}
	}
	work, home, extra := root(snapshot.Workspace, "/work"), root(snapshot.Home, "/home"), root(snapshot.Extra, "/extra")
	intact := RootFacts{Known: 3, Original: 3, SameTime: 3}
	emptied, swapped := RootFacts{Known: 3, Lost: 3, Vacant: true}, RootFacts{Known: 3, Lost: 3, NewDirectory: true}
	saved := map[string]SavedRoot{"/work": {HasFiles: true}, "/home": {HasFiles: true}, "/extra": {HasFiles: true}}
	empty, owned, taken := StoreFacts{Owned: true}, StoreFacts{HasSnapshot: true, Owned: true, Roots: saved}, StoreFacts{HasSnapshot: true, Roots: saved}
	asleep, down := StoreFacts{HasSnapshot: true, SleepsOnRelease: true}, StoreFacts{Err: errors.New("down")}
	reboot := func(roots ...RootFacts) Facts { return Facts{Boot: true, Began: true, Roots: roots} }
	verb := func(roots ...RootFacts) Facts { return Facts{Began: true, Roots: roots} }
	foreign := Facts{Boot: true, Began: true, Release: ReleaseFacts{Given: true, Foreign: true}, Roots: []RootFacts{work(intact)}}
	refill := func(roots ...string) Plan { return Plan{Action: Refill, Roots: roots} }

	for name, c := range map[string]struct {
		facts Facts
		// store is nil where the store must not be asked.
		store *StoreFacts
		want  Plan
	}{
		"a new session":                         {Facts{Boot: true}, &empty, Plan{}},
		"a blank machine":                       {Facts{Boot: true}, &taken, Plan{Action: Restore}},
		"a blank machine, and the store down":   {Facts{Boot: true}, &down, Plan{Action: Fail}},
		"a release, and nothing in the store":   {Facts{Boot: true, Release: ReleaseFacts{Given: true}}, &empty, Plan{Action: Restore}},
		"a restore that was cut off":            {Facts{Boot: true, Began: true, Unfinished: true}, &owned, Plan{Action: Restore}},
		"a reboot":                              {reboot(work(intact), home(intact)), nil, Plan{}},
		"a reboot after a few deletions":        {reboot(work(RootFacts{Known: 3, Lost: 2, Original: 1})), nil, Plan{}},
		"a kept disk, and another VM's release": {foreign, &asleep, Plan{Action: Replace}},
		"the same, and the store down":          {foreign, &down, Plan{Action: Fail}},
		"the same, and the other VM awake":      {foreign, &taken, Plan{}},
		"a workspace on a scratch disk":         {reboot(work(emptied), home(intact)), &owned, refill("/work")},
		"the same, after another VM took over":  {reboot(work(emptied)), &taken, Plan{}},
		"the same, with the store down":         {reboot(work(emptied)), &down, Plan{Action: Fail}},
		"a container that starts again":         {reboot(work(RootFacts{Known: 3, SameTime: 3, RolledBack: true})), &owned, refill("/work")},
		"two roots lost":                        {reboot(work(intact), home(swapped), extra(emptied)), &owned, refill("/home", "/extra")},
		"a lost root of which nothing is saved": {reboot(home(emptied)), &StoreFacts{HasSnapshot: true, Owned: true}, Plan{}},
		"a lost journal":                        {reboot(work(RootFacts{NoJournal: true})), &owned, Plan{}},
		"a lost journal, and the store down":    {reboot(work(RootFacts{NoJournal: true})), &down, Plan{}},
		"a lost journal, and an empty home":     {reboot(home(RootFacts{NoJournal: true, Vacant: true})), &owned, refill("/home")},
		"a first save":                          {Facts{}, nil, Plan{}},
		"a save of an emptied workspace":        {verb(work(emptied)), nil, Plan{}},
		"a save of an emptied extra root":       {verb(extra(emptied)), nil, Plan{}},
		"a save with a swapped extra root":      {verb(extra(swapped)), &owned, refill("/extra")},
		"a save with an emptied home":           {verb(home(emptied)), &owned, refill("/home")},
		"a save with the transcripts gone":      {verb(home(RootFacts{Known: 3, Lost: 1, Original: 2, Transcripts: 1, LostTranscripts: 1})), &owned, refill("/home")},
		"a refill that was cut off": {
			verb(home(RootFacts{Known: 3, Original: 3, Refilling: true})),
			&StoreFacts{HasSnapshot: true, Owned: true, Roots: map[string]SavedRoot{"/home": {Refilling: true}}}, refill("/home"),
		},
	} {
		got := Decide(c.facts)
		if asks := got.Action == AskStore; asks != (c.store != nil) {
			t.Errorf("%s: without the store's facts the plan is %+v", name, got)
		} else if asks {
			c.facts.Store = c.store
			got = Decide(c.facts)
		}
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: the plan is %+v, not %+v", name, got, c.want)
		}
	}
}

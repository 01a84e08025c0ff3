package budget

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// shares serves demands that take all that they are given, or, if they are one piece, all or nothing.
func shares(demands []Demand, room int64) (got []int64, taken int64) {
	got = make([]int64, len(demands))
	taken = Share(demands, room, func(i int, share int64) int64 {
		if demands[i].Largest < demands[i].Bytes || share >= demands[i].Bytes {
			got[i] = min(share, demands[i].Bytes)
		}
		return got[i]
	})
	return got, taken
}

func TestShare(t *testing.T) {
	for name, c := range map[string]struct {
		demands []Demand
		room    int64
		want    []int64
	}{
		"all fits":                             {[]Demand{{10, 1}, {20, 20}}, 30, []int64{10, 20}},
		"many small files crowd out no other":  {[]Demand{{1e6, 1}, {8, 8}}, 1032, []int64{1024, 8}},
		"two crowds get half each":             {[]Demand{{1e6, 1}, {1e9, 1}}, 2048, []int64{1024, 1024}},
		"one piece gets more than its half":    {[]Demand{{1e6, 1}, {768, 768}}, 1024, []int64{256, 768}},
		"but does not take all from the crowd": {[]Demand{{1e6, 1}, {1000, 1000}}, 1024, []int64{1024, 0}},
		"the smaller pieces go first":          {[]Demand{{700, 700}, {400, 400}, {500, 500}}, 1000, []int64{0, 400, 500}},
		"no room":                              {[]Demand{{1, 1}, {10, 1}}, 0, []int64{0, 0}},
	} {
		if got, _ := shares(c.demands, c.room); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestShareStaysWithinTheRoomAndServesTheModest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 5000 {
		demands := make([]Demand, 1+random.IntN(8))
		for i := range demands {
			demands[i].Bytes = 1 + random.Int64N(1<<random.IntN(20))
			demands[i].Largest = 1 + random.Int64N(demands[i].Bytes)
		}
		room := random.Int64N(1 << random.IntN(22))
		got, taken := shares(demands, room)
		var sum int64
		for i, demand := range demands {
			if sum += got[i]; demand.Bytes <= room/int64(len(demands)) && got[i] != demand.Bytes {
				t.Fatalf("%v of %d: %v leaves out one that asks for no more than an even share", demands, room, got)
			}
		}
		if sum != taken || taken > room {
			t.Fatalf("%v of %d: %v, reported as %d", demands, room, got, taken)
		}
	}
}

func TestASmallChangeInRoomLeavesAShareAsItWas(t *testing.T) {
	crowd := []Demand{{1e9, 1}}
	before, _ := shares(crowd, 1_000_000)
	if after, _ := shares(crowd, 999_000); before[0] != after[0] || before[0] < 950_000 {
		t.Errorf("%v became %v", before, after)
	}
}

func TestServeGivesTheOptionalRanksOneRoomAfterTheOthers(t *testing.T) {
	for _, c := range []struct {
		room int64
		want []int64
	}{{100, []int64{100, 80, 30, 10}}, {50, []int64{50, 30, 10, 0}}, {10, []int64{10, 0, 0, 0}}} {
		var offered []int64
		Limits{Optional: 30}.Serve(c.room, func(_ Rank, room int64) int64 {
			offered = append(offered, room)
			return min(room, 20)
		})
		if !slices.Equal(offered, c.want) {
			t.Errorf("of %d: offered %v, want %v", c.room, offered, c.want)
		}
	}
}

func TestWhatPeopleSetUpByHandComesBeforeOtherOptionalFiles(t *testing.T) {
	for name, want := range map[string]Rank{".env": Settings, ".env.local": Settings, "prod.env": Settings, "dev.sqlite3": Settings, "main.o": Optional} {
		if got := OptionalRank(name); got != want {
			t.Errorf("%s has rank %d, want %d", name, got, want)
		}
	}
}

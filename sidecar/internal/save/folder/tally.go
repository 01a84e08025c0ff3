package folder

import (
	"encoding/binary"
	"hash/fnv"

	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Trait is something about a file that a step acts on.
type Trait uint32

// The traits.
const (
	// Unhashed is for a tracked file that may be as the index has it, or is small enough to hash for the fingerprint.
	Unhashed Trait = 1 << iota
	// Unread is for content that goes in and has not been staged.
	Unread
	// Costly is for content that HEAD may lack.
	Costly
	// Unranked is for a costly file with no rank, and UnrankedSkip for a missing one. Ranked is for one that Git was
	// asked about.
	Unranked
	UnrankedSkip
	Ranked
	// Missing is for what is wanted and left out. Rationed is for what is so for its size, and Deferred for what
	// may go in at the next try.
	Missing
	Rationed
	Deferred
	// Unversioned is for a missing file whose last version has not been looked for. StalePrecious is for one whose last
	// version must stay in later snapshots.
	Unversioned
	StalePrecious
	// Unsure is for content that its status does not vouch for.
	Unsure
	// InLFS is for a file whose content is left to the Git directory's LFS objects.
	InLFS
	// Versionless is for a missing file of which no saved version is known.
	Versionless
	// Unlisted is for a file that is saved as chunks, and was not read to learn which.
	Unlisted
	// Oversize is for a file that is left out for its own size.
	Oversize
	// Admissible is for a file that is left out for lack of room, although its content is known. Exempted is for one
	// that takes no room in the budget, although it is costly.
	Admissible
	Exempted
	// Wanted is for a file or a link that no rule leaves out, and Any for all.
	Wanted
	Any
	reported
)

// Tally sums up a folder and all beneath it.
type Tally struct {
	traits Trait
	// Want is the cost of the costly files of each rank that are not too large. Largest is that of the largest.
	Want, Largest [budget.Ranks]int64
	// Exempt is the cost of the files that take no room in the budget, and ExemptOptional that of the optional ones.
	Exempt, ExemptOptional int64
	// Weight estimates the stored size of what goes in.
	Weight int64
	// Differing counts the files that are not as in HEAD, and InHead those at a path that HEAD has.
	Differing, InHead int
	// Work, Contents and Ignores are sums of hashes: of the tracked files, of all files, and of the .gitignore files.
	Work, Contents, Ignores uint64
}

// Has reports whether a file here or beneath has any of some traits.
func (t *Tally) Has(traits Trait) bool { return t.traits&traits != 0 }

// Wanted returns the cost of all ranks.
func (t *Tally) Wanted() (total int64) {
	for _, want := range t.Want {
		total += want
	}
	return total
}

func when(condition bool, trait Trait) Trait {
	if condition {
		return trait
	}
	return 0
}

func (f *File) traits() Trait {
	e := f.Entry
	missing, costly := f.Left.missing(), f.costly(e)
	asOne := f.sub != nil && f.sub.out()
	stale := f.Kept != nil && f.Kept.ID != ""
	traits := Any | when(costly, Costly) | when(f.Unsure, Unsure) | when(f.Form == content.InLFS, InLFS) | when(f.unhashed(), Unhashed) |
		when(f.Left == Included && e.HasContent() && (f.ID == "" || f.Origin == Hashed && costly), Unread) |
		when(f.Rank == budget.Unranked, when(costly, Unranked)|when(missing, UnrankedSkip)) |
		when(f.Rank != budget.Unranked && f.Index == nil && (costly || missing), Ranked) |
		when(f.Kept == nil && (asOne || missing && e.Dir == nil && !f.folder.inWhole()), Unversioned) |
		when(stale && f.keepsVersion(), StalePrecious) | when(missing, Missing) | when(reasons[f.Left] != "", reported)
	if v := f.version(); v.Form == content.Chunked && v.Details == nil {
		traits |= Unlisted
	}
	traits |= when(f.Kept != nil && f.Kept.Mtime == 0 && f.Kept.Entries == 0, Versionless) | when(e.HasContent() && f.Left.wanted(), Wanted)
	traits |= when(costly && f.Exempt == FromBudget, Exempted)
	switch f.Left {
	case TooLarge:
		traits |= Oversize | when(f.ID != "", Admissible)
	case OverBudget:
		traits |= Rationed | when(f.ID != "", Admissible)
	case Unreadable, Pending, Changing, Vanished:
		traits |= when(e.Dir == nil, Deferred)
	default:
	}
	return traits
}

func (f *File) unhashed() bool {
	if f.Index == nil || f.Compared || f.logged() || !f.Entry.HasContent() || !f.Left.wanted() || f.ID != "" && f.Form != content.Chunked {
		return false
	}
	size := f.Entry.Size
	return f.Index.Size == uint32(size) || size <= f.folder.setting.MaxFile && (f.Index.Size == 0 || size < content.ChunkAbove)
}

// rank returns a file's rank, or a whole directory's.
func (f *File) rank() budget.Rank {
	if f.sub != nil && f.sub.whole() {
		return f.sub.rank()
	}
	return f.Rank
}

// rank returns that of the most precious file.
func (f *Folder) rank() budget.Rank {
	for rank, want := range f.Want {
		if want > 0 {
			return budget.Rank(rank)
		}
	}
	return budget.Repository
}

func (f *Folder) count() {
	t := &f.Tally
	for i := range f.items {
		file := f.file(i)
		t.traits |= file.traits()
		if file.sub != nil {
			t.addFolder(file.Entry.Name, file.sub)
		} else if file.Entry.Dir == nil {
			t.addFile(&file)
		}
	}
	if !f.whole() {
		return
	}
	// It makes one demand, at the rank of its most precious file.
	rank, want := f.rank(), t.Wanted()
	t.Want = [budget.Ranks]int64{}
	t.Want[rank], t.Largest[rank] = want, want
	if f.out() {
		t.traits &^= Unread
		t.Weight, t.Differing = 0, 0
	}
}

func (t *Tally) addFolder(name string, sub *Folder) {
	t.traits |= sub.traits
	for rank := range t.Want {
		t.Want[rank], t.Largest[rank] = t.Want[rank]+sub.Want[rank], max(t.Largest[rank], sub.Largest[rank])
	}
	t.Exempt, t.ExemptOptional = t.Exempt+sub.Exempt, t.ExemptOptional+sub.ExemptOptional
	t.Weight, t.Differing, t.InHead = t.Weight+sub.Weight, t.Differing+sub.Differing, t.InHead+sub.InHead
	for _, sum := range [...]struct{ total, part *uint64 }{{&t.Work, &sub.Work}, {&t.Contents, &sub.Contents}, {&t.Ignores, &sub.Ignores}} {
		if *sum.part != 0 {
			*sum.total += Mix(name, *sum.part)
		}
	}
}

// demand returns how much room a costly file asks for. Even an empty one asks, so that its rank is served.
func (f *File) demand() int64 {
	if f.Left == TooLarge && !f.folder.inWhole() {
		return 0
	}
	return max(1, f.Cost())
}

func (t *Tally) addFile(f *File) {
	// entryWeight stands for a file's tree entry and note.
	const entryWeight = 50
	e := f.Entry
	costly := f.costly(e)
	if f.budgeted(e) {
		t.Want[f.Rank], t.Largest[f.Rank] = t.Want[f.Rank]+f.demand(), max(t.Largest[f.Rank], f.demand())
	} else if costly {
		t.Exempt += f.Cost()
		if f.Rank >= budget.Settings {
			t.ExemptOptional += f.Cost()
		}
	}
	switch {
	case f.Left == Included && (costly || f.Free) && f.Weight > 0:
		t.Weight += f.Weight + entryWeight
	case f.Left == Included && costly:
		t.Weight += f.Cost() + entryWeight
	case f.Kept != nil && f.keepsVersion():
		t.Weight += f.Kept.Weight
	}
	if f.Left == Included && !f.clean(e) && e.Name != ".git" {
		t.Differing++
	}
	if f.Head != nil {
		t.InHead++
	}
	if e.Name == ".gitignore" {
		t.Ignores += Mix(e.Name, uint64(e.Ctime), e.Ino, uint64(e.Touches))
	}
	if f.Left.wanted() && f.folder.setting.Kind == snapshot.Worktree {
		sum := f.fingerprint()
		t.Contents += sum
		if f.Index != nil {
			t.Work += sum
		}
	}
}

// fingerprint goes by the content where that is cheap to know, and otherwise by the status.
func (f *File) fingerprint() uint64 {
	e := f.Entry
	if f.ID != "" && !f.logged() && (e.Size < content.ChunkAbove || f.Indexed()) {
		return Mix(e.Name, uint64(e.Mode), binary.BigEndian.Uint64([]byte(f.ID[:8])))
	}
	return Mix(e.Name, uint64(e.Mode), uint64(e.Size), uint64(e.Mtime), uint64(e.Ctime))
}

// Mix returns a hash that can be added to others, so that their sum depends on no order.
func Mix(name string, values ...uint64) uint64 {
	h := fnv.New64a()
	data := append(make([]byte, 0, 128), name...)
	for _, value := range values {
		data = binary.BigEndian.AppendUint64(data, value)
	}
	h.Write(data)
	sum := h.Sum64()
	return (sum ^ sum>>31) * 0x9e3779b97f4a7c15 // FNV alone is too regular to be summed
}

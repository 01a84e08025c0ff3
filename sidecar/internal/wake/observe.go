package wake

import (
	"bytes"
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Plan observes this machine, and the store if it must, and decides what the machine needs. Event is the manager's release
// event, which may be empty. The error is the store's, if the plan is to fail.
func (w *Waker) Plan(ctx context.Context, boot bool, event []byte, roots []snapshot.Root, rules *exclude.Rules) (Plan, error) {
	release, _ := ParseRelease(event, w.Session) // a restore reads it again, and reports the failure
	f := Facts{
		Boot: boot, Began: w.Publisher.Writer() != "", Unfinished: paths.Exists(filepath.Join(w.Target.Workspace, snapshot.Unfinished)),
		Release: ReleaseFacts{Given: len(bytes.TrimSpace(event)) > 0, Foreign: release.Snapshot != "" && !w.Publisher.Knows(release.Snapshot)},
	}
	refilling := restore.Begun(filepath.Join(w.StageDir, refillStage))
	if f.Began && (boot || len(roots) > 1) {
		files, _ := w.Target.Journal.Files() // without it, the directories themselves must tell
		for _, root := range roots {
			if boot || root.Kind != snapshot.Workspace {
				r := observeRoot(root, roots, rules.In(string(root.Path)), files)
				r.Refilling = len(refilling) > 0
				f.Roots = append(f.Roots, r)
			}
		}
	}
	plan := Decide(f)
	// The network may have been slow to come up, so a failure gets a second try.
	for try := 0; plan.Action == AskStore || plan.Action == Fail && boot && try == 1; try++ {
		f.Store = w.observeStore(ctx, f, release.Snapshot, refilling)
		plan = Decide(f)
	}
	if plan.Action == Fail {
		return plan, f.Store.Err
	}
	return plan, nil
}

func (w *Waker) observeStore(ctx context.Context, f Facts, released string, refilling []string) *StoreFacts {
	main := w.Publisher.Main()
	s := &StoreFacts{Err: main.Refresh(ctx), Roots: map[string]SavedRoot{}}
	s.HasSnapshot, s.Owned, s.SleepsOnRelease = main.Head.Newest() != "", w.Publisher.Owns(), f.Began && main.Head.SleepsOn(released)
	if s.Err != nil || !s.HasSnapshot || !s.Owned || f.Boot && f.Unfinished {
		return s
	}
	m, _, err := main.Manifest(ctx, main.Head.Newest())
	if err != nil {
		return &StoreFacts{Err: err}
	}
	for _, r := range m.Repositories {
		for _, p := range r.Parts {
			dir := w.Target.Of(m.Roots[p.At.Root])
			now, _ := tree.TimesOf(dir)
			was := s.Roots[dir]
			s.Roots[dir] = SavedRoot{
				HasFiles: was.HasFiles || p.Entries > 0, Refilling: was.Refilling || slices.Contains(refilling, p.Key), MadeSince: now.Born > m.Time.UnixNano(),
			}
		}
	}
	return s
}

// observeRoot holds one of the roots against the journal's files.
func observeRoot(root snapshot.Root, roots []snapshot.Root, rules *exclude.Rules, files map[string]journal.File) RootFacts {
	r := RootFacts{Root: root, NoJournal: len(files) == 0, Vacant: restore.Vacant(string(root.Path))}
	var lastSeen int64
	for path, file := range files {
		rel, inside := paths.Beneath(path, string(root.Path))
		if !inside || slices.ContainsFunc(roots, func(inner snapshot.Root) bool {
			return len(inner.Path) > len(root.Path) && paths.Within(path, string(inner.Path))
		}) {
			continue
		}
		r.Known, lastSeen, r.RolledBack = r.Known+1, max(lastSeen, file.Ctime), r.RolledBack || rolledBack(path, file)
		now, there := tree.TimesOf(path)
		switch {
		case !there || now.Mtime < file.Mtime && now.Ctime != file.Ctime:
			r.Lost++
		case now.Born != 0 && now.Born <= max(file.Ctime, file.Mtime), now.Born == 0 && int64(now.Ino) == file.Inode:
			r.Original++
		}
		if now.Mtime == file.Mtime {
			r.SameTime++
		}
		if rules.AgentState(exclude.Place{Path: rel, InHome: root.Kind == snapshot.Home}) {
			if r.Transcripts++; !there {
				r.LostTranscripts++
			}
		}
	}
	dir, there := tree.TimesOf(string(root.Path))
	r.NewDirectory = !there || dir.Born > lastSeen
	return r
}

// rolledBack reports whether a file, or else the directory that held it, has not changed since before the journal saw
// the file. Deleting or replacing the file would have changed them.
func rolledBack(path string, file journal.File) bool {
	const slack = int64(2 * time.Second)
	for dir := path; ; dir = filepath.Dir(dir) {
		if now, there := tree.TimesOf(dir); there || dir == "/" {
			return there && now.Ctime+slack < file.Ctime
		}
	}
}

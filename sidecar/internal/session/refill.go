package session

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// refillStage, in the state directory, is the stage of a refill.
const refillStage = "filling/roots"

// ReplacedRoots returns the roots that are no longer the directories that this VM saved, though its state has survived:
// a scratch disk was wiped, or a container began again from its image. The store is asked only if one looks so.
func (s *Session) ReplacedRoots(ctx context.Context) ([]string, error) {
	return atStore(ctx, s, func() (replaced []string, err error) {
		files, _ := s.journal.Files() // without it, the directories themselves must tell
		begun, roots := restore.Begun(s.path(refillStage)), s.roots()
		signs := map[string]sign{}
		for _, root := range roots {
			signs[string(root.Path)] = s.options.signOf(root, files)
		}
		suspect := func(root snapshot.Root) bool { return signs[string(root.Path)] != survived }
		if len(begun) == 0 && !slices.ContainsFunc(roots, suspect) {
			return nil, nil
		}
		source, err := s.source(ctx, "")
		if code := api.CodeOf(err); code == api.CodeFenced || code == api.CodeUnknownSession {
			return nil, nil // the session has moved on, and a restore would take it back
		} else if err != nil && slices.ContainsFunc(roots, func(root snapshot.Root) bool { return signs[string(root.Path)] >= wiped }) {
			return nil, err
		} else if err != nil {
			return nil, nil //nolint:nilerr // a mere doubt does not keep the service from starting
		}
		for i, root := range source.Roots {
			dir := s.options.places().Of(root)
			verdict, configured := signs[dir]
			held, resumed := heldIn(source.Manifest, i, begun)
			gone := verdict >= wiped || verdict == unknown && (restore.Vacant(dir) || i > 0 && bornAfter(dir, source.Time))
			if configured && (resumed || held && gone) {
				replaced = append(replaced, dir)
			}
		}
		return replaced, nil
	})
}

// roots returns those of the settings, and those of the conversations that are kept.
func (s *Session) roots() []snapshot.Root {
	_, conversations := s.kept.paths()
	return append(s.options.roots(), conversations...)
}

// heldIn reports whether a snapshot has anything in a root, and whether any of that is among some parts.
func heldIn(m *snapshot.Manifest, root int, keys []string) (held, among bool) {
	for _, r := range m.Repositories {
		for _, p := range r.Parts {
			if p.At.Root == root {
				held, among = held || p.Entries > 0, among || slices.Contains(keys, p.Key)
			}
		}
	}
	return held, among
}

// A sign is what the journal's files say of a root.
type sign int

const (
	unknown sign = iota
	survived
	// wiped means that the saved files are gone, which someone may have meant.
	wiped
	// swapped means that the directory that held them is gone too, which no deleting of files does.
	swapped
)

// signOf holds a root against the journal. A file or two may have been deleted on purpose, so it takes more than that.
func (o Options) signOf(root snapshot.Root, files map[string]journal.File) sign {
	var known, lost, original, sameTime, transcripts, lostTranscripts int
	var lastSeen int64
	roots, rules := o.roots(), o.locateRules(nil, nil).In(string(root.Path))
	for path, file := range files {
		rel, inside := strings.CutPrefix(path, string(root.Path)+"/")
		if !inside || slices.ContainsFunc(roots, func(r snapshot.Root) bool { return len(r.Path) > len(root.Path) && tree.Within(path, string(r.Path)) }) {
			continue
		}
		known, lastSeen = known+1, max(lastSeen, file.Ctime)
		now, there := statusOf(path)
		switch {
		case rolledBack(path, file):
			return swapped
		case !there || now.mtime < file.Mtime && now.ctime != file.Ctime:
			lost++
		case now.born != 0 && now.born <= max(file.Ctime, file.Mtime), now.born == 0 && now.inode == file.Inode:
			original++
		}
		if now.mtime == file.Mtime {
			sameTime++
		}
		if rules.AgentState(exclude.Place{Path: rel, InHome: root.Kind == snapshot.Home}) {
			if transcripts++; !there {
				lostTranscripts++
			}
		}
	}
	switch {
	case root.Kind == snapshot.Workspace && (restore.Vacant(string(root.Path)) || known > 0 && original+sameTime == 0):
		return wiped
	case len(files) == 0:
		return unknown
	case lost > 0 && original == 0, root.Kind != snapshot.Workspace && transcripts > 0 && lostTranscripts == transcripts:
		if dir, there := statusOf(string(root.Path)); !there || dir.born > lastSeen {
			return swapped
		}
		return wiped
	}
	return survived
}

// rolledBack reports whether a file, or else the directory that held it, has not changed since before the journal saw
// the file. Deleting or replacing it would have changed them.
func rolledBack(path string, file journal.File) bool {
	const slack = int64(2 * time.Second)
	for dir := path; ; dir = filepath.Dir(dir) {
		if now, there := statusOf(dir); there || dir == "/" {
			return there && now.ctime+slack < file.Ctime
		}
	}
}

// status is a file's times, in nanoseconds, and its inode. Born is 0 if the file system does not say.
type status struct{ born, mtime, ctime, inode int64 }

func statusOf(path string) (s status, there bool) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st); err != nil {
		return s, false
	}
	nanos := func(t unix.StatxTimestamp) int64 { return t.Sec*int64(time.Second) + int64(t.Nsec) }
	s = status{mtime: nanos(st.Mtime), ctime: nanos(st.Ctime), inode: int64(st.Ino)}
	if st.Mask&unix.STATX_BTIME != 0 {
		s.born = nanos(st.Btime)
	}
	return s, true
}

func bornAfter(dir string, t time.Time) bool {
	now, _ := statusOf(dir)
	return now.born > t.UnixNano()
}

// RefillSwapped is for any process that may save without a boot before it. It refills home and the extra roots where
// they are other directories than were saved, and tells the next save so. Only the store's failure is an error, since
// nothing else may keep the workspace from being saved.
func (s *Session) RefillSwapped(ctx context.Context) error {
	files, _ := s.journal.Files() // without it, nothing is sure
	cutOff := len(restore.Begun(s.path(refillStage))) > 0
	var suspects []string
	for _, root := range s.roots()[1:] {
		if sign := s.options.signOf(root, files); cutOff || sign == swapped || root.InHome() && (sign == wiped || sign == unknown && restore.Vacant(string(root.Path))) {
			suspects = append(suspects, string(root.Path))
		}
	}
	if len(suspects) == 0 {
		return nil
	}
	dirs, err := s.ReplacedRoots(ctx)
	var warnings []string
	if dirs = slices.DeleteFunc(dirs, func(dir string) bool { return !slices.Contains(suspects, dir) }); len(dirs) > 0 {
		warnings, err = s.Refill(ctx, dirs)
	}
	if fromStore(err) || ctx.Err() != nil {
		return err
	}
	if err != nil {
		warnings = []string{fmt.Sprintf("%q had been replaced and could not be filled again, so only earlier snapshots have its files: %v", suspects, err)}
	}
	for _, warning := range warnings {
		s.notify(warning)
	}
	return nil
}

// Refill restores some roots other than the workspace from the newest snapshot, and leaves the rest as they are.
func (s *Session) Refill(ctx context.Context, dirs []string) (warnings []string, err error) {
	return atStore(ctx, s, func() ([]string, error) {
		source, err := s.source(ctx, "")
		if err != nil {
			return nil, err
		}
		warnings, err := s.refill(ctx, source, dirs)
		if err != nil {
			return nil, err
		}
		return append(warnings, fmt.Sprintf("%q had been replaced, and was filled again from the newest snapshot", dirs)), nil
	})
}

func (s *Session) refill(ctx context.Context, source mirror.Source, dirs []string) (warnings []string, err error) {
	options := s.restoreOptions()
	options.Force, options.Stage = true, s.path(refillStage)
	options.Only = func(p snapshot.Part) bool { return slices.Contains(dirs, options.Of(source.Roots[p.At.Root])) }
	options.Done = func(result restore.Result) error {
		return s.setPins(pinBook{Open: slices.Concat(s.pins.Open, pinsOf(s.options.Name, result.Gaps)), Closed: s.pins.Closed})
	}
	result, err := restore.Restore(ctx, source, options)
	if err != nil {
		return nil, err
	}
	_ = s.journal.Record(journal.Update{Files: result.Learned.Files}) // without it, the next save reads them again
	for _, gap := range result.Gaps {
		result.Warnings = append(result.Warnings, string(gap.Path)+" is missing: "+gap.Why)
	}
	return result.Warnings, nil
}

package capture

import (
	"context"
	"fmt"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
	"github.com/tuck/tuck/sidecar/internal/save/upstream"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// lfsShare is where a repository's LFS content goes.
type lfsShare struct {
	// onServer are the pointers to the content that is left to the remote, end to end.
	onServer []byte
	// inStorage is the content under lfs.storage that goes in. What is in the Git directory goes in as its files.
	inStorage []gitops.Pointer
}

// leaveLFS leaves out the LFS content that the remote has. What it cannot be asked about is saved. It returns what to
// wait for, if anything.
func (s *repoCapture) leaveLFS(q upstream.Question, patience upstream.Patience) <-chan struct{} {
	anchor := &s.parts[slices.IndexFunc(s.parts, func(p part) bool { return p.Path == s.anchor.Path })]
	var files []folder.File
	var pointers []gitops.Pointer
	for _, file := range anchor.folder.At(gitops.LFSObjects).Select(folder.Any) {
		if pointer, ok := gitops.PointerAt(file.Rel(), file.Entry.Size); ok && file.Entry.Dir == nil {
			files, pointers = append(files, file), append(pointers, pointer)
		}
	}
	for _, pointer := range s.history.Pointers {
		if pointer.InStorage(s.git.Git().LFSStorage()) != "" {
			pointers = append(pointers, pointer)
		}
	}
	held, wait, failure := s.asker.LFS(q, s.answer, pointers, patience)
	if failure != nil {
		s.warn("all LFS content of %q is saved, since its server could not be asked: %s", s.anchor.Path, scrubbed(failure.Error()))
	}
	for i, pointer := range pointers {
		switch isFile := i < len(files); {
		case held[pointer.OID]:
			s.lfs.onServer = append(s.lfs.onServer, pointer.Encode()...)
			if isFile {
				files[i].Left = folder.OnServer
			}
		case !isFile:
			s.lfs.inStorage = append(s.lfs.inStorage, pointer)
		case files[i].Left == folder.OnServer:
			files[i].Left = folder.Included
		}
	}
	anchor.folder = anchor.folder.With(files)
	return wait
}

// fitStorage chooses the content under lfs.storage that goes in, and returns its size.
func (s *repoCapture) fitStorage(limits budget.Limits) (size int64) {
	s.lfs.inStorage = slices.DeleteFunc(s.lfs.inStorage, func(pointer gitops.Pointer) bool {
		skip := api.Skip{Path: api.Path(pointer.InStorage(s.git.Git().LFSStorage())), Reason: api.ReasonOverBudget, Tier: api.TierRepository, Bytes: pointer.Size}
		if pointer.Size > limits.File {
			skip.Reason = api.ReasonTooLarge
		} else if size+pointer.Size <= limits.Total {
			size += pointer.Size
			return false
		}
		s.skips = append(s.skips, skip)
		return true
	})
	return size
}

// withStorage adds the chosen content to the state commit's entries.
func (b *bundle) withStorage(ctx context.Context, state []gitops.TreeEntry) ([]gitops.TreeEntry, error) {
	var entries []gitops.TreeEntry
	known := b.storage
	b.storage = map[gitops.Pointer]folder.Version{}
	for _, pointer := range b.lfs.inStorage {
		version := known[pointer]
		if !version.HeldBy(b.available) {
			source := content.File{Path: pointer.InStorage(b.git.Git().LFSStorage()), Status: tree.Status{Size: pointer.Size}}
			var err error
			version.Content, err = new(content.Reader).ReadChunks(ctx, b.scratch.Format, source, func(id gitops.ID, data []byte, _ bool) (int64, error) {
				return b.stageChunk(id, data)
			})
			if err != nil {
				return nil, fmt.Errorf("read LFS content: %w", err)
			}
		}
		b.sendContent(version.Content, "")
		b.storage[pointer] = version
		entries = append(entries, gitops.TreeEntry{Name: pointer.OID, Mode: gitops.ModeTree, ID: version.ID})
	}
	return b.withTree(state, snapshot.LFSContentEntry, entries), nil
}

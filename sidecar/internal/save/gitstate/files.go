package gitstate

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/save/database"
)

// Pinned is a Git directory's file as it was when Git was asked. Git changes several files as one step, so reading
// them later could mix two states.
type Pinned struct {
	// Data has no secrets.
	Data    []byte
	Content content.Content

	version Version
	secrets content.Secrets
	// names are its words that may name objects.
	names []string
}

func pin(old *Facts, listing Listing, repo *gitops.Repo) (map[string]*Pinned, error) {
	const largest = 32 << 20
	format, included := repo.Format, repo.Included()
	files := make(map[string]*Pinned, len(listing.Files))
	for rel, version := range listing.Files {
		secrets := content.SecretsInGitDir(rel)
		if len(included) > 0 && slices.Contains(included, listing.GitDir+"/"+rel) {
			secrets = content.InGitConfig
		}
		if old != nil && old.Repo.Format == format && old.Files[rel] != nil && old.Files[rel].version == version && old.Files[rel].secrets == secrets {
			files[rel] = old.Files[rel]
			continue
		}
		if version.Size > largest || strings.HasPrefix(rel, "lfs/") || listing.Files[database.Of(rel)].Ino != 0 && !gitops.Reads(rel) {
			continue
		}
		f, err := content.Open(listing.GitDir + "/" + rel)
		if err != nil {
			continue // the next look sees if it is gone, and the capture reports it if it is unreadable
		}
		unsure := content.Racy(version.Status)
		data, err := io.ReadAll(io.LimitReader(f, largest))
		_ = f.Close()
		if err != nil {
			return nil, err
		}
		if database.Is(data) { // another program's, which has to be copied with more care
			continue
		}
		pinned := &Pinned{version: version, secrets: secrets}
		pinned.Data, pinned.Content = secrets.Scrub(data)
		pinned.Content.ID, pinned.Content.Weight = format.Sum(gitops.Blob, pinned.Data), int64(len(data)/3)
		pinned.Content.Unsure = unsure
		if gitops.NeedOf(rel) != gitops.NeedsNothing {
			pinned.names = gitops.NamesIn(rel, pinned.Data)
		} else if rel == "FETCH_HEAD" {
			pinned.names = gitops.ToMerge(pinned.Data)
		}
		files[rel] = pinned
	}
	return files, nil
}

// names are the words in a Git directory, outside its refs, that may name objects.
type names struct {
	needed, optional []string
	// fetched are those in FETCH_HEAD.
	fetched []string
}

func (f *Facts) gatherNames(ctx context.Context) (n names, err error) {
	for rel, file := range f.Files {
		switch gitops.NeedOf(rel) {
		case gitops.NeedsAlways:
			n.needed = append(n.needed, file.names...)
		case gitops.NeedsOptionally:
			n.optional = append(n.optional, file.names...)
		case gitops.NeedsNothing:
			n.fetched = append(n.fetched, file.names...)
		}
	}
	if !f.Repo.Reftable() {
		return n, nil
	}
	var stash, logged []string
	if f.Head != "" {
		logged = append(logged, "HEAD")
	}
	for _, ref := range f.Refs {
		if ref.Name == "refs/stash" {
			stash = append(stash, ref.Name)
		} else if strings.HasPrefix(ref.Name, "refs/heads/") {
			logged = append(logged, ref.Name)
		}
	}
	needed, err := f.Repo.Reflogs(ctx, stash)
	if err != nil {
		return n, err
	}
	optional, err := f.Repo.Reflogs(ctx, logged)
	n.needed, n.optional = append(n.needed, needed...), append(n.optional, optional...)
	return n, err
}

// Package remote is what the git-remote-tuck command does. It serves that command, and no other program.
package remote

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/handoff"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/store/awskeys"
)

// Serve answers Git as gitremote-helpers(7) describes, for the session at an address: its store, a slash and its name. Once the
// session is ready it calls report with the zero value, and hands the connection to `git upload-pack`.
func Serve(ctx context.Context, address string, in *os.File, out io.Writer, report func(api.Progress)) error {
	// Git waits for each answer, so no line beyond the present one is buffered.
	for lines := bufio.NewScanner(in); lines.Scan() && lines.Text() != ""; {
		switch lines.Text() {
		case "capabilities":
			fmt.Fprint(out, "connect\n\n")
		case "connect git-upload-pack":
			return fetch(progress.With(ctx, report), address, func(scratch *gitops.Scratch) error {
				report(api.Progress{})
				fmt.Fprint(out, "\n")
				return scratch.UploadPack(ctx, in, out)
			})
		default:
			return api.Errorf(api.CodeUsage, "a session can only be fetched from").
				WithHint("push to the project's own remote, and have the agent pull from there")
		}
	}
	return nil
}

func fetch(ctx context.Context, address string, serve func(*gitops.Scratch) error) error {
	catalog, err := readCatalog(ctx, strings.TrimRight(address, "/"))
	if err != nil {
		return err
	}
	gitDir := os.Getenv("GIT_DIR")
	if gitDir == "" { // as for `git ls-remote` outside a repository
		if gitDir, err = os.MkdirTemp("", "tuck-"); err != nil {
			return err
		}
		defer os.RemoveAll(gitDir)
	}
	if gitDir, err = filepath.Abs(gitDir); err != nil {
		return err
	}
	gitDir = gitops.CommonDir(gitDir)
	dir := filepath.Join(gitDir, gitops.HandoffDir, fmt.Sprintf("%.8x", sha256.Sum256([]byte(address))))
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	lock, err := os.Open(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	scratch, err := handoff.Open(ctx, catalog, dir, gitDir)
	if err != nil {
		return err
	}
	if err := serve(scratch); err != nil {
		return errors.Join(err, os.RemoveAll(dir)) // Git may have pruned what was borrowed, so the next fetch starts afresh
	}
	// The history that came from the project's remote is now in the repository itself.
	fetched, err := scratch.Packs()
	for _, file := range fetched {
		err = errors.Join(err, os.Remove(file))
	}
	return err
}

func readCatalog(ctx context.Context, address string) (*mirror.Catalog, error) {
	at := strings.LastIndexByte(address, '/')
	if at < 0 || address[:at] == "s3:/" {
		return nil, api.Errorf(api.CodeUsage, "%q names no session", address).WithHint("write the store and then the session, as in tuck::s3://BUCKET/PREFIX/SESSION")
	}
	cfg, err := config.Load(config.Flags{Store: cmp.Or(address[:at], "/"), Session: address[at+1:]})
	if err != nil {
		return nil, err
	}
	identities, err := cfg.Encryption.ReadIdentities()
	if err != nil {
		return nil, err
	}
	opened, err := store.Open(cfg.StoreOptions(awskeys.Fetcher(cfg.KeyOptions())))
	if err != nil {
		return nil, err
	}
	return mirror.Sessions{Store: opened, Location: cfg.Store, Keys: identities}.Catalog(ctx, cfg.Session)
}

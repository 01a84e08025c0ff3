package gitops

import (
	"context"
	"io"
	"os"
	"strings"
)

// Staging asks Git how `git add` would treat some files. They need not be a whole worktree, and none of this machine's
// settings applies, so every machine gets the same answers and no filter runs.
type Staging struct {
	Scratch *Scratch
	// Dir holds the files, with the .gitignore and .gitattributes files above them.
	Dir string
	// Settings are the repository's own.
	Settings []Setting
}

func (s Staging) git(ctx context.Context, input io.Reader, args ...string) (string, error) {
	settings := append([]Setting{{"core.excludesFile", os.DevNull}, {"core.attributesFile", os.DevNull}, {"core.safecrlf", "false"}}, s.Settings...)
	env := []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1", "GIT_CONFIG_PARAMETERS=", "GIT_FLUSH=0"}
	return command{gitDir: s.Scratch.Dir, workTree: s.Dir, args: args, settings: settings, env: env, stdin: input}.output(ctx)
}

// Ignored returns which of some paths are ignored. The files need not be there.
func (s Staging) Ignored(ctx context.Context, paths []string) (map[string]bool, error) {
	ignored := map[string]bool{}
	out, err := s.git(ctx, nulList("./", paths), "check-ignore", "--no-index", "-z", "--stdin")
	if err != nil && exitCode(err) != 1 {
		return nil, err
	}
	for _, path := range records(out, "\x00") {
		ignored[strings.TrimPrefix(path, "./")] = true
	}
	return ignored, nil
}

// InLFS returns which of some paths go into LFS.
func (s Staging) InLFS(ctx context.Context, paths []string) (map[string]bool, error) {
	out, err := s.git(ctx, nulList("./", paths), "check-attr", "-z", "--stdin", "filter")
	inLFS := map[string]bool{}
	for fields := records(out, "\x00"); len(fields) >= 3; fields = fields[3:] {
		inLFS[strings.TrimPrefix(fields[0], "./")] = fields[2] == "lfs"
	}
	return inLFS, err
}

// Add stores files as blobs, with their line endings converted.
func (s Staging) Add(ctx context.Context, paths []string) ([]ID, error) {
	var lines strings.Builder
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	for _, path := range paths {
		lines.WriteString(`"` + quote.Replace(path) + "\"\n")
	}
	out, err := s.git(ctx, strings.NewReader(lines.String()), "hash-object", "-w", "--stdin-paths")
	if err != nil {
		return nil, err
	}
	return parseIDs(strings.Fields(out))
}

// Offer makes some refs the only ones of the repository, with head as its default branch.
func (s *Scratch) Offer(refs []Ref, head string) error {
	if err := s.write("packed-refs", string(EncodeRefs(refs))); err != nil {
		return err
	}
	return s.write("HEAD", "ref: "+head+"\n")
}

// UploadPack serves one fetch of what is on offer.
func (s *Scratch) UploadPack(ctx context.Context, in io.Reader, out io.Writer) error {
	return command{args: []string{"upload-pack", "--strict", s.Dir}, stdin: in, stdout: out}.run(ctx)
}

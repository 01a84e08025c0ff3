package gitops

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// lfsEndpoint is an LFS server and the headers that it wants.
type lfsEndpoint struct {
	Href   string            `json:"href"`
	Header map[string]string `json:"header"`
}

type lfsObject struct {
	OID     string `json:"oid"`
	Size    int64  `json:"size"`
	Actions *struct {
		Download *lfsEndpoint `json:"download"`
	} `json:"actions,omitempty"`
}

type lfsBatch struct {
	Operation string      `json:"operation"`
	Objects   []lfsObject `json:"objects"`
}

// AskLFS returns the OIDs of the content that the remote's LFS server really gives out. git-lfs has no command
// that asks without downloading.
func (s *Scratch) AskLFS(ctx context.Context, remote Remote, lfsURL string, pointers []Pointer) (map[string]bool, error) {
	held := map[string]bool{}
	if len(pointers) == 0 {
		return held, nil
	}
	address, err := s.contact(Remote{URL: cmp.Or(lfsURL, remote.URL)}, "ls-remote", "--get-url", "origin").output(ctx)
	address = strings.TrimSuffix(address, "\n")
	if err = cmp.Or(err, CheckURL(address)); err != nil {
		return nil, err
	}
	if dir, local := LocalPath(address); local {
		if found, ok := FindLocal(address); ok {
			dir = found.Path
		}
		for _, p := range pointers {
			held[p.OID] = p.In(dir) || p.In(filepath.Join(dir, ".git"))
		}
		return held, nil
	}
	endpoint, err := s.lfsEndpoint(ctx, address, lfsURL != "")
	if err != nil {
		return nil, err
	}
	for batch := range slices.Chunk(pointers, 100) {
		offers := map[string]*lfsEndpoint{}
		status, err := endpoint.ask(ctx, batch, offers)
		if status == http.StatusUnauthorized && s.signIn(ctx, remote, endpoint) {
			_, err = endpoint.ask(ctx, batch, offers)
		}
		if err == nil {
			err = endpoint.confirm(ctx, batch, offers, held)
		}
		if err != nil {
			return nil, fmt.Errorf("ask the LFS server: %w", err)
		}
	}
	return held, nil
}

func (s *Scratch) lfsEndpoint(ctx context.Context, address string, explicit bool) (*lfsEndpoint, error) {
	endpoint := &lfsEndpoint{Href: strings.TrimSuffix(address, "/"), Header: map[string]string{}}
	if !strings.HasPrefix(address, "http://") && !strings.HasPrefix(address, "https://") {
		return endpoint, s.authenticateOverSSH(ctx, address, endpoint)
	}
	if !explicit {
		endpoint.Href = strings.TrimSuffix(endpoint.Href, ".git") + ".git/info/lfs"
	}
	bare, err := url.Parse(endpoint.Href)
	if err != nil {
		return nil, errors.New("the LFS server's URL is malformed")
	}
	bare.User = nil
	extra, _ := s.contact(Remote{}, "config", "--get-urlmatch", "http.extraheader", bare.String()).output(ctx)
	if name, value, found := strings.Cut(extra, ":"); found {
		endpoint.Header[name] = strings.TrimSpace(value)
	}
	return endpoint, nil
}

// authenticateOverSSH has the server say where its LFS endpoint is.
func (s *Scratch) authenticateOverSSH(ctx context.Context, address string, into *lfsEndpoint) error {
	host, path, _ := strings.Cut(address, ":")
	var options []string
	if parsed, err := url.Parse(address); err == nil && strings.Contains(address, "://") {
		if !strings.Contains(parsed.Scheme, "ssh") {
			return fmt.Errorf("no LFS server is known for a %q remote", parsed.Scheme)
		}
		host, path = parsed.Hostname(), parsed.Path
		if parsed.User != nil {
			host = parsed.User.Username() + "@" + host
		}
		if parsed.Port() != "" {
			options = []string{"-p", parsed.Port()}
		}
	}
	configured, _ := s.contact(Remote{}, "config", "core.sshCommand").output(ctx)
	ssh := cmp.Or(os.Getenv("GIT_SSH_COMMAND"), strings.TrimSpace(configured), "ssh")
	request := "git-lfs-authenticate '" + strings.ReplaceAll(path, "'", `'\''`) + "' download"
	ctx, cancel := context.WithTimeoutCause(ctx, askTimeout, errSilent)
	defer cancel()
	var reply bytes.Buffer
	p := command{args: slices.Concat([]string{"-c", ssh + ` "$@"`, "ssh"}, options, []string{host, request}), stdout: &reply}.prepare(ctx)
	p.Path, p.Err = exec.LookPath("sh")
	p.Args[0], p.verb = "sh", "lfs authenticate"
	if err := p.explain(ctx, p.Run()); err != nil {
		return err
	}
	return json.Unmarshal(reply.Bytes(), into)
}

// signIn gets a password from the user's credential helpers.
func (s *Scratch) signIn(ctx context.Context, remote Remote, e *lfsEndpoint) bool {
	c := s.contact(remote, "credential", "fill")
	c.stdin = strings.NewReader("url=" + strings.TrimSuffix(e.Href, "/info/lfs") + "\n\n")
	out, err := c.output(ctx)
	address, parseErr := url.Parse(e.Href)
	if err != nil || parseErr != nil {
		return false
	}
	fields := map[string]string{}
	for _, line := range records(out, "\n") {
		key, value, _ := strings.Cut(line, "=")
		fields[key] = value
	}
	address.User = url.UserPassword(fields["username"], fields["password"])
	e.Href = address.String()
	return true
}

// ask adds the downloads that the server offers, by OID.
func (e *lfsEndpoint) ask(ctx context.Context, pointers []Pointer, offers map[string]*lfsEndpoint) (status int, err error) {
	const mediaType = "application/vnd.git-lfs+json"
	question := lfsBatch{Operation: "download"}
	for _, p := range pointers {
		question.Objects = append(question.Objects, lfsObject{OID: p.OID, Size: p.Size})
	}
	body, err := json.Marshal(question)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, askTimeout, errSilent)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.Href+"/objects/batch", bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.Close = true
	request.Header.Set("Accept", mediaType)
	request.Header.Set("Content-Type", mediaType)
	for name, value := range e.Header {
		request.Header.Set(name, value)
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return reply.StatusCode, fmt.Errorf("it answered %q", reply.Status)
	}
	var answer lfsBatch
	err = json.NewDecoder(io.LimitReader(reply.Body, 8<<20)).Decode(&answer)
	for _, object := range answer.Objects {
		if object.Actions != nil {
			offers[object.OID] = object.Actions.Download
		}
	}
	return reply.StatusCode, err
}

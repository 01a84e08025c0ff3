package mirror

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// remoteAccess is how this machine may reach a saved remote.
type remoteAccess struct {
	// addresses are tried in order. Once the remote was asked, the first is the one to use.
	addresses []string
	// answer or failure is set once it was asked.
	answer  *gitops.Advertised
	failure error
}

// httpURL matches the scheme, who signs in, the host and the rest.
var httpURL = regexp.MustCompile(`^(https?://)([^/]*@)?([^/]*)(.*)$`)

// Anonymous returns a URL without its secrets and, for HTTP, without who signs in.
func Anonymous(url string) string { return httpURL.ReplaceAllString(scrubbed(url), "$1$3$4") }

// SignedInAs returns url with the user and password of model, if both are HTTP URLs of one server. That is what Git
// makes of a submodule's relative URL.
func SignedInAs(url, model string) (string, bool) {
	own, other := httpURL.FindStringSubmatch(url), httpURL.FindStringSubmatch(model)
	if own == nil || other == nil || own[1] != other[1] || own[3] != other[3] {
		return url, false
	}
	return own[1] + other[2] + own[3] + own[4], true
}

// chooseRoutes works out how to reach each remote. Local stands where the repository belongs, and workspace where the
// workspace's own does. Either may be nil.
func (r *Repository) chooseRoutes(order FetchOptions, local, workspace *gitops.Repo) {
	var own, outer []gitops.Remote
	if local != nil {
		r.Scratch.Authenticate(local)
		own = local.Remotes()
	} else if workspace != nil {
		outer = workspace.Remotes()
	}
	// The workspace's settings may hold a header that Git would send to any server.
	if len(outer) > 0 && !slices.ContainsFunc(r.Remotes, func(remote snapshot.Remote) bool {
		_, sameServer := SignedInAs(string(remote.URL), outer[0].URL)
		return !sameServer
	}) {
		r.Scratch.Authenticate(workspace)
	}
	for _, saved := range r.Remotes {
		way := remoteAccess{addresses: addresses(saved, own, outer)}
		// A remote that has moved is known to a new clone by the same name.
		if i := slices.IndexFunc(own, func(o gitops.Remote) bool { return o.Name == string(saved.Name) }); i >= 0 && order.restoring {
			way.add(own[i].URL)
		}
		if order.Doomed != nil {
			way.addresses = slices.DeleteFunc(way.addresses, func(address string) bool { return gitops.DependsOn(address, order.Doomed) })
		}
		if len(way.addresses) == 0 {
			way.failure = errors.New("it lies in a directory that dies with this machine")
		}
		r.routes = append(r.routes, way)
	}
}

// addresses returns the ways to a saved remote, the likeliest first. Own are the remotes of the repository that stands
// in its place, and outer those of one around it.
func addresses(saved snapshot.Remote, own, outer []gitops.Remote) []string {
	urls := []string{string(saved.URL)}
	if saved.Resolved != "" { // the URL may be a shorthand that means nothing here
		urls = append(urls, string(saved.Resolved))
	}
	var way remoteAccess
	for _, url := range urls {
		if i := slices.IndexFunc(own, func(o gitops.Remote) bool { return Anonymous(o.URL) == Anonymous(url) }); i >= 0 {
			way.add(own[i].URL)
		}
	}
	if len(way.addresses) > 0 && saved.Resolved == "" && !filepath.IsAbs(urls[0]) {
		return way.addresses
	}
	for _, url := range urls {
		way.add(url)
		way.add(Anonymous(url)) // the old machine's user name would hide this one's rules and passwords
		for _, o := range outer {
			signed, _ := SignedInAs(url, o.URL)
			way.add(signed)
		}
		if filepath.IsAbs(url) { // it may lead through a directory that is not restored yet
			way.add(filepath.Clean(url))
		}
	}
	return way.addresses
}

func (w *remoteAccess) add(address string) {
	if !slices.Contains(w.addresses, address) {
		w.addresses = append(w.addresses, address)
	}
}

// ask asks one of the remotes what it holds, only once.
func (r *Repository) ask(ctx context.Context, i int) (*gitops.Advertised, error) {
	way := &r.routes[i]
	if way.answer != nil || way.failure != nil {
		return way.answer, way.failure
	}
	remote := r.Remotes[i].Git()
	for _, remote.URL = range way.addresses {
		answer, err := r.Scratch.Ask(ctx, remote)
		if err == nil {
			*way = remoteAccess{addresses: []string{remote.URL}, answer: answer}
			break
		}
		way.failure = cmp.Or(way.failure, err)
	}
	return way.answer, way.failure
}

// remote returns one of the remotes, at the address by which this machine reaches it. With none, its URL is empty.
func (r *Repository) remote(ctx context.Context, i int) gitops.Remote {
	if len(r.routes[i].addresses) > 1 {
		_, _ = r.ask(ctx, i) // if no address answers, whatever uses the first says why
	}
	remote := r.Remotes[i].Git()
	remote.URL = cmp.Or(r.routes[i].addresses...)
	return remote
}

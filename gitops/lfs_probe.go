package gitops

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

// confirm notes in held which of the offered downloads really start. A server in front of a bucket signs a download
// for any ID, whether or not the bucket has it.
func (e *lfsEndpoint) confirm(ctx context.Context, asked []Pointer, offers map[string]*lfsEndpoint, held map[string]bool) error {
	const atOnce = 16
	client := &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: atOnce, DisableCompression: true}}
	defer client.CloseIdleConnections()
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, pointer := range asked {
		if download := offers[pointer.OID]; download != nil {
			group.Go(func() error {
				size, err := e.sizeAt(ctx, client, download)
				mu.Lock()
				defer mu.Unlock()
				held[pointer.OID] = size == pointer.Size
				return err
			})
		}
	}
	return group.Wait()
}

// sizeAt asks for a download's first byte, since a signature for GET does not permit HEAD. It returns the whole
// size, or -1 if there is no such content.
func (e *lfsEndpoint) sizeAt(ctx context.Context, client *http.Client, download *lfsEndpoint) (int64, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, askTimeout, errSilent)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, download.Href, nil)
	if err != nil {
		return -1, errors.New("it offered a malformed URL")
	}
	// The server's own downloads want the credentials that it took for the question.
	if own, err := url.Parse(e.Href); err == nil && own.Scheme == request.URL.Scheme && own.Host == request.URL.Host && request.URL.RawQuery == "" {
		request.URL.User = own.User
		for name, value := range e.Header {
			request.Header.Set(name, value)
		}
	}
	for name, value := range download.Header {
		request.Header.Set(name, value)
	}
	request.Header.Set("Range", "bytes=0-0")
	reply, err := client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok { // its URL holds a signature
		return -1, fmt.Errorf("try a download: %w", failure.Err)
	}
	if err != nil {
		return -1, err
	}
	defer reply.Body.Close()
	switch status := reply.StatusCode; {
	case status == http.StatusPartialContent:
		_, _ = io.CopyN(io.Discard, reply.Body, 2) // a body that was read to its end frees the connection
		_, total, _ := strings.Cut(reply.Header.Get("Content-Range"), "/")
		if size, err := strconv.ParseInt(total, 10, 64); err == nil {
			return size, nil
		}
	case status == http.StatusOK && reply.ContentLength >= 0:
		return reply.ContentLength, nil
	case status == http.StatusOK:
		return io.Copy(io.Discard, reply.Body)
	case status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
		return -1, fmt.Errorf("a download answered %q", reply.Status)
	}
	return -1, nil
}

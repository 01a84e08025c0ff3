package hook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"

	"github.com/tuck/tuck/sidecar/api"
)

const signatureHeader = "X-Tuck-Signature"

type post struct {
	url, secretFile string
	client          *http.Client
}

func newPost(o Options) *post {
	return &post{url: o.URL, secretFile: o.SecretFile, client: &http.Client{
		Timeout: o.Timeout,
		// A followed redirect turns into a GET, whose 200 would pass for a delivery.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// secret is read for each event, so that it can be rotated. It is nil if requests are not to be signed.
func (p *post) secret() ([]byte, error) {
	if p.secretFile == "" {
		return nil, nil
	}
	const hint = "put the secret that the manager checks in the file that hook.secret_file names"
	secret, err := os.ReadFile(p.secretFile)
	if err != nil {
		return nil, api.Errorf(api.CodeConfig, "read the hook's secret: %w", err).WithHint(hint)
	}
	secret = bytes.TrimSpace(secret)
	if len(secret) == 0 {
		return nil, api.Errorf(api.CodeConfig, "the hook's secret file %q is empty", p.secretFile).WithHint(hint)
	}
	return secret, nil
}

func (p *post) Send(ctx context.Context, event []byte) error {
	secret, err := p.secret()
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url, bytes.NewReader(event))
	if err != nil {
		return postError(err)
	}
	request.Close = true // events are rare, and an idle sidecar holds no connection
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "tuck")
	if secret != nil {
		mac := hmac.New(sha256.New, secret)
		mac.Write(event)
		request.Header.Set(signatureHeader, "sha256="+hex.EncodeToString(mac.Sum(nil)))
	}
	response, err := p.client.Do(request)
	if err != nil {
		return postError(err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 == 2 {
		return nil
	}
	var answer excerpt
	_, _ = io.CopyN(&answer, response.Body, maxExcerpt)
	return api.Errorf(codeOfStatus(response.StatusCode), "the hook answered %d: %q", response.StatusCode, &answer)
}

func codeOfStatus(status int) api.Code {
	switch status {
	// A 401 is about the secret, not the event: it would befall every event, and ends when the secret is mended.
	case http.StatusUnauthorized, http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return api.CodeHookFailed
	}
	if status/100 == 4 {
		return api.CodeHookRejected
	}
	return api.CodeHookFailed
}

// postError drops the URL, which may hold a token.
func postError(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return api.Errorf(api.CodeHookFailed, "post to the hook: %w", err)
}

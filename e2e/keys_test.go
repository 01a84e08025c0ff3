package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tuck/tuck/e2e/s3test"
)

const (
	issuerToken = "the-workload's-own-token"
	keyLife     = 2 * time.Second
)

// An issuer stands in front of MinIO, on loopback, and cuts the life of MinIO's temporary keys from an hour to keyLife.
// It gives them out as a container's endpoint does, at /keys, and as a token service does.
type issuer struct {
	url    string
	server *s3test.Server
	store  http.Handler

	mu       sync.Mutex
	expiries map[string]time.Time
}

func newIssuer(t *testing.T) *issuer {
	server := s3test.Start(t, s3test.MinIO)
	behind, err := url.Parse(server.URL)
	must(t, err)
	i := &issuer{server: server, store: httputil.NewSingleHostReverseProxy(behind), expiries: map[string]time.Time{}}
	front := httptest.NewServer(i)
	t.Cleanup(front.Close)
	i.url = front.URL
	return i
}

func (i *issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	valid := time.Now().Before(i.expiries[r.Header.Get("X-Amz-Security-Token")])
	i.mu.Unlock()
	switch {
	case r.URL.Path == "/keys" && r.Header.Get("Authorization") == issuerToken:
		i.issue(w, `{"Version": 1, "AccessKeyId": %q, "SecretAccessKey": %q, "Token": %q, "SessionToken": %[3]q, "Expiration": %q}`)
	case r.URL.Path == "/" && r.PostFormValue("WebIdentityToken") == issuerToken:
		i.issue(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleWithWebIdentityResult>
			<Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey><SessionToken>%s</SessionToken>
			<Expiration>%s</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`)
	case valid:
		i.store.ServeHTTP(w, r)
	default:
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, "<Error><Code>ExpiredToken</Code><Message>the token has expired</Message></Error>")
	}
}

func (i *issuer) issue(w http.ResponseWriter, format string) {
	service := credentials.STSAssumeRole{STSEndpoint: i.server.URL, Options: credentials.STSAssumeRoleOptions{AccessKey: s3test.AccessKey, SecretKey: i.server.Secret}}
	keys, err := service.Retrieve()
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	expiry := time.Now().Add(keyLife)
	i.expiries[keys.SessionToken] = expiry
	fmt.Fprintf(w, format, keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken, expiry.UTC().Format(time.RFC3339Nano))
}

// outliveKeys returns once every key that was given out so far has expired.
func (i *issuer) outliveKeys() { time.Sleep(keyLife) }

func TestKeysExpireUnderARunningSidecar(t *testing.T) {
	t.Parallel()
	for name, variables := range map[string]string{
		"process":      "AWS_CONFIG_FILE=ROOT/aws",
		"web identity": "AWS_WEB_IDENTITY_TOKEN_FILE=ROOT/token AWS_ROLE_ARN=role",
		"container":    "AWS_CONTAINER_CREDENTIALS_FULL_URI=ISSUER/keys AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=ROOT/token",
	} {
		t.Run(name, func(t *testing.T) {
			if name == "process" {
				needPrograms(t, "curl")
			}
			t.Parallel()
			m, keys := newMachine(t), newIssuer(t)
			m.setStore("s3://" + s3test.Bucket)
			m.setenv("TUCK_ALLOW_CLEAR", "true")
			m.setenv("AWS_ENDPOINT_URL", keys.url)
			for setting := range strings.FieldsSeq(variables) {
				name, value, _ := strings.Cut(setting, "=")
				m.setenv(name, strings.NewReplacer("ROOT", m.root, "ISSUER", keys.url).Replace(value))
			}
			must(t, os.WriteFile(m.path("token"), []byte(issuerToken), 0o600))
			profile := fmt.Sprintf("[default]\ncredential_process = curl -sS --noproxy '*' -H \"Authorization: %s\" %s/keys\n", issuerToken, keys.url)
			must(t, os.WriteFile(m.path("aws"), []byte(profile), 0o600))

			m.start(withNotify)
			m.saveEdit(`put early`)
			keys.outliveKeys()
			m.sh(`put late`)
			m.roundTrip()
		})
	}
}

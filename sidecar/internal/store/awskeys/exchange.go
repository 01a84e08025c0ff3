package awskeys

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

// webIdentity trades the token in a file for a role's keys. The file is read each time, since its issuer replaces it.
//
// It makes the request itself. Of minio-go's two providers, one prefers the role in a pod's variables to the one that it is
// given, and the other cannot name the session.
func (o Options) webIdentity(tokenFile, role, sessionName string) provider {
	trade := func(c *credentials.CredContext) (Keys, error) {
		token, err := os.ReadFile(tokenFile)
		if err != nil {
			return Keys{}, err
		}
		form := url.Values{"Action": {"AssumeRoleWithWebIdentity"}, "Version": {credentials.STSVersion}, "WebIdentityToken": {strings.TrimSpace(string(token))}}
		if role != "" {
			form["RoleArn"], form["RoleSessionName"] = []string{role}, []string{cmp.Or(sessionName, variable("AWS_ROLE_SESSION_NAME"), "tuck")}
		}
		request, err := http.NewRequestWithContext(c.Context, http.MethodPost, o.tokenService(), strings.NewReader(form.Encode()))
		if err != nil {
			return Keys{}, err
		}
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		response, err := c.Client.Do(request)
		if err != nil {
			return Keys{}, err
		}
		defer response.Body.Close()
		var reply struct {
			Keys struct {
				ID                            string `xml:"AccessKeyId"`
				SecretAccessKey, SessionToken string
				Expiration                    time.Time
			} `xml:"AssumeRoleWithWebIdentityResult>Credentials"`
			Refusal string `xml:"Error>Message"`
		}
		if err = xml.NewDecoder(io.LimitReader(response.Body, maxSize)).Decode(&reply); response.StatusCode != http.StatusOK {
			return Keys{}, fmt.Errorf("%s: %s", response.Status, reply.Refusal)
		}
		k := reply.Keys
		return Keys{AccessKeyID: k.ID, SecretAccessKey: k.SecretAccessKey, SessionToken: k.SessionToken, Expiration: k.Expiration}, err
	}
	return func(ctx context.Context) (Keys, error) {
		return o.exchange(ctx, trade, o.tokenService(), "trade the web identity token")
	}
}

func (o Options) assumeRole(ctx context.Context, base Keys, p profile) (Keys, error) {
	seconds, _ := strconv.Atoi(p["duration_seconds"]) // without it, the service decides
	provider := &credentials.STSAssumeRole{STSEndpoint: o.tokenService(), Options: credentials.STSAssumeRoleOptions{
		AccessKey: base.AccessKeyID, SecretKey: base.SecretAccessKey, SessionToken: base.SessionToken,
		RoleARN: p["role_arn"], RoleSessionName: cmp.Or(p["role_session_name"], "tuck"), ExternalID: p["external_id"],
		DurationSeconds: seconds, Location: cmp.Or(o.region(), "us-east-1"),
	}}
	return o.exchange(ctx, provider.RetrieveWithCredContext, provider.STSEndpoint, "assume the role "+strconv.Quote(p["role_arn"]))
}

func (o Options) region() string { return cmp.Or(o.Region, o.Server().Region) }

// tokenService is Amazon's only for a store that is Amazon's: a token meant for another server is not sent there.
func (o Options) tokenService() string {
	if named := cmp.Or(variable("AWS_ENDPOINT_URL_STS"), o.serviceEndpoint("sts")); named != "" {
		return named
	}
	if store, err := url.Parse(o.Endpoint); o.Endpoint != "" && (err != nil || !s3utils.IsAmazonEndpoint(*store)) {
		return o.Endpoint
	}
	switch region := o.region(); {
	case region == "":
		return credentials.DefaultSTSRoleEndpoint
	case strings.HasPrefix(region, "cn-"):
		return "https://sts." + region + ".amazonaws.com.cn"
	default:
		return "https://sts." + region + ".amazonaws.com"
	}
}

// containerURL is empty unless a container platform has named its endpoint.
func containerURL() string {
	if path := variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"); path != "" {
		return credentials.DefaultECSRoleEndpoint + path
	}
	return variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")
}

// containerAgents are where ECS and EKS answer, without TLS.
var containerAgents = []string{"169.254.170.2", "169.254.170.23", "fd00:ec2::23"}

func checkContainerURL(address string) error {
	parsed, err := url.Parse(address)
	if err == nil {
		ip, _ := netip.ParseAddr(parsed.Hostname())
		local := ip.IsLoopback() || parsed.Hostname() == "localhost" || slices.Contains(containerAgents, parsed.Hostname())
		if parsed.Scheme == "https" || parsed.Scheme == "http" && local {
			return nil
		}
	}
	return errors.New("the container's credentials endpoint must be an https:// URL, or an http:// one on loopback or at the address of ECS or EKS")
}

func (o Options) fromContainer(ctx context.Context) (Keys, error) {
	address := containerURL()
	if err := checkContainerURL(address); err != nil {
		return Keys{}, err
	}
	// The provider falls back on the metadata service when it has no address, so it always gets both.
	provider := &credentials.IAM{Endpoint: address}
	provider.Container.CredentialsFullURI = address
	return o.exchange(ctx, provider.RetrieveWithCredContext, address, "ask the container's credentials endpoint")
}

// exchange lets a provider speak to the host of one address, and to no other.
func (o Options) exchange(ctx context.Context, provider func(*credentials.CredContext) (Keys, error), address, action string) (Keys, error) {
	named, err := url.Parse(address)
	if err != nil || named.Host == "" {
		return Keys{}, fmt.Errorf("%s: its address is not an http:// or https:// URL", action)
	}
	transport, err := NewTransport(o.CABundle)
	if err != nil {
		return Keys{}, err
	}
	defer transport.CloseIdleConnections()
	if slices.Contains(containerAgents, named.Hostname()) {
		transport.Proxy = nil // a proxy would reach its own host's agent
	}
	client := &http.Client{Transport: oneHost{named.Host, transport}}
	keys, err := provider(&credentials.CredContext{Client: client, Context: ctx})
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err // the URL's path may be a secret
	}
	if err == nil {
		keys, err = whole(keys, "a key's id and its secret")
	}
	if err != nil {
		return Keys{}, fmt.Errorf("%s at %q: %.300s", action, named.Host, err.Error())
	}
	return keys, nil
}

type oneHost struct {
	host string
	next http.RoundTripper
}

func (t oneHost) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Host != t.host {
		return nil, fmt.Errorf("it leads on to %q, which nothing named", request.URL.Host)
	}
	// The provider sends a token's file as it is, and no header may hold the line break that ends it.
	if token := request.Header.Get("Authorization"); token != "" {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", strings.TrimSpace(token))
	}
	return t.next.RoundTrip(request)
}

// NewTransport returns a transport that trusts only the certificate authorities in a file or, with none, the system's.
func NewTransport(caBundle string) (*http.Transport, error) {
	// Asked for TLS, the library parses all of SSL_CERT_FILE at once. On Linux, Go reads that itself, once it is needed.
	transport, err := minio.DefaultTransport(runtime.GOOS != "linux")
	if err != nil {
		return nil, err
	}
	if transport.TLSClientConfig = cmp.Or(transport.TLSClientConfig, &tls.Config{MinVersion: tls.VersionTLS12}); caBundle == "" {
		return transport, nil
	}
	certificates, err := os.ReadFile(caBundle)
	if err != nil {
		return nil, fmt.Errorf("read the CA bundle: %w", err)
	}
	transport.TLSClientConfig.RootCAs = x509.NewCertPool()
	if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(certificates) {
		return nil, fmt.Errorf("the CA bundle %q holds no PEM certificate", caBundle)
	}
	return transport, nil
}

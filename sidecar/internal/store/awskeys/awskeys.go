// Package awskeys finds the store's keys, by the conventions of the AWS tools.
//
// A source is used only if a variable or a profile names it, and a request goes only to the host that the source names.
// With no source there are no keys: an instance's metadata service is never asked. No error repeats a secret.
//
// The exchanges over HTTP are minio-go's. Its provider for profiles is not used, because it cannot run a
// credential_process that is one word or has quotes, and waits without end for one that hangs.
package awskeys

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

// Keys sign requests. Their Expiration is zero if it is not known.
type Keys = credentials.Value

// Options says where to look, besides the environment.
type Options struct {
	Profile string
	// CredentialsFile and ConfigFile are empty unless the operator named them. The defaults lie in Home/.aws.
	CredentialsFile, ConfigFile, Home string
	// ForeignHome means that a less trusted user can write Home/.aws. Only plain keys are then taken from there,
	// never a program to run, a file to send or an address.
	ForeignHome bool
	// Endpoint, Region and CABundle are the store's.
	Endpoint, Region, CABundle string
	// Timeout bounds one fetch.
	Timeout time.Duration
}

// A provider is one way to get keys.
type provider func(context.Context) (Keys, error)

// Fetcher returns a function that gets the keys as they are now. It stays with the first source that worked, so an
// agent that later writes ~/.aws for its own ends does not take the place of a container's endpoint.
func Fetcher(o Options) func() (Keys, error) {
	var mu sync.Mutex
	var settled provider
	return func() (keys Keys, err error) {
		mu.Lock()
		defer mu.Unlock()
		from := settled
		if from == nil {
			if from, err = o.choose(); err != nil {
				return Keys{}, err
			}
		}
		ctx, cancel := context.WithTimeout(context.Background(), o.Timeout)
		defer cancel()
		if keys, err = from(ctx); err != nil {
			return Keys{}, err
		}
		settled, keys.SignerType = from, credentials.SignatureV4
		return keys, nil
	}
}

// choose follows the order of the AWS tools, except that keys in a file that was named for tuck come before a web
// identity, which a platform may hand to every program.
func (o Options) choose() (provider, error) {
	if variable("AWS_ACCESS_KEY_ID") != "" || variable("AWS_SECRET_ACCESS_KEY") != "" {
		return fromEnvironment, nil
	}
	own, err := o.readProfile(o.Profile)
	switch token := variable("AWS_WEB_IDENTITY_TOKEN_FILE"); {
	case token != "" && (o.CredentialsFile == "" || err == nil && !own.namesKeys()):
		return o.webIdentity(token, variable("AWS_ROLE_ARN"), ""), nil
	case err != nil:
		return nil, err
	case own.namesKeys():
		return func(ctx context.Context) (Keys, error) { return o.fromProfile(ctx, o.Profile, nil) }, nil
	case containerURL() != "":
		return o.fromContainer, nil
	}
	return nil, fmt.Errorf("AWS_ACCESS_KEY_ID, AWS_WEB_IDENTITY_TOKEN_FILE and AWS_CONTAINER_CREDENTIALS_FULL_URI are unset, and %w", o.noKeysIn(o.Profile))
}

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func fromEnvironment(context.Context) (Keys, error) {
	keys := Keys{AccessKeyID: variable("AWS_ACCESS_KEY_ID"), SecretAccessKey: variable("AWS_SECRET_ACCESS_KEY"), SessionToken: variable("AWS_SESSION_TOKEN")}
	return whole(keys, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
}

// whole refuses half a pair of keys, with which the library would send a request unsigned.
func whole(keys Keys, names string) (Keys, error) {
	if keys.AccessKeyID == "" || keys.SecretAccessKey == "" {
		return Keys{}, errors.New("both " + names + " are needed")
	}
	return keys, nil
}

// IsSecret says whether an entry of the environment may hold or lead to keys. The AWS variables that only say where a
// server is do not.
func IsSecret(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	harmless := strings.HasSuffix(name, "_REGION") || strings.HasPrefix(name, "AWS_ENDPOINT_URL") || name == "AWS_CA_BUNDLE"
	return strings.HasPrefix(name, "AWS_") && !harmless
}

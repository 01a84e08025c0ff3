package awskeys

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"gopkg.in/ini.v1"
)

// maxSize bounds a file of profiles, and what a program prints.
const maxSize = 1 << 20

// A profile is the settings of one name, from the config file and the credentials file together.
type profile map[string]string

var plainKeys = []string{"aws_access_key_id", "aws_secret_access_key", "aws_session_token"}

func (p profile) hasPlainKeys() bool {
	return p["aws_access_key_id"] != "" || p["aws_secret_access_key"] != ""
}

func (p profile) usesSSO() bool { return p["sso_session"] != "" || p["sso_start_url"] != "" }

func (p profile) namesKeys() bool {
	return p.hasPlainKeys() || p.usesSSO() || p["role_arn"] != "" || p["web_identity_token_file"] != "" || p["credential_process"] != ""
}

// Server holds what a profile says of the server. Each may be empty.
type Server struct{ Endpoint, Region, CABundle string }

// Server reads the config file alone. One that cannot be read says nothing here, and is reported when keys are needed.
func (o Options) Server() Server {
	p, _ := o.readConfig(o.Profile)
	return Server{Endpoint: cmp.Or(o.serviceEndpoint("s3"), p["endpoint_url"]), Region: p["region"], CABundle: p["ca_bundle"]}
}

// serviceEndpoint returns the address of one of Amazon's services in the profile's services section, or "".
func (o Options) serviceEndpoint(service string) string {
	p, _ := o.readConfig(o.Profile)
	if p["services"] == "" {
		return ""
	}
	config, _ := o.files()
	services, _ := readSections(config, false, "services "+p["services"])
	return services[service+".endpoint_url"]
}

func (o Options) files() (config, credentials string) {
	return cmp.Or(o.ConfigFile, filepath.Join("/", o.Home, ".aws", "config")),
		cmp.Or(o.CredentialsFile, filepath.Join("/", o.Home, ".aws", "credentials"))
}

func (o Options) noKeysIn(name string) error {
	config, credentials := o.files()
	if o.ForeignHome && o.ConfigFile == "" {
		return fmt.Errorf("%q has no keys under [%s] (%q was not read, since another user can change it)", credentials, name, config)
	}
	return fmt.Errorf("neither %q nor %q has keys under [%s]", credentials, config, name)
}

func (o Options) readConfig(name string) (profile, error) {
	if o.ForeignHome && o.ConfigFile == "" {
		return profile{}, nil
	}
	config, _ := o.files()
	return readSections(config, o.ConfigFile != "", name, "profile "+name)
}

func (o Options) readProfile(name string) (profile, error) {
	_, credentials := o.files()
	over, err := readSections(credentials, o.CredentialsFile != "", name)
	if err != nil {
		return nil, err
	}
	p, err := o.readConfig(name)
	if err != nil && !over.hasPlainKeys() {
		return nil, err
	}
	for key, value := range over {
		if !o.ForeignHome || o.CredentialsFile != "" || slices.Contains(plainKeys, key) {
			p[key] = value
		}
	}
	if over.hasPlainKeys() {
		p["aws_session_token"] = over["aws_session_token"] // a token goes only with its own keys
	}
	return p, nil
}

// readSections returns an empty profile for a file that is missing, and for a default one that is out of reach.
func readSections(path string, named bool, sections ...string) (profile, error) {
	p := profile{}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) || !named && err != nil {
		return p, nil
	}
	if err != nil {
		return p, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return p, err
	}
	if len(data) > maxSize {
		return p, fmt.Errorf("%q is larger than 1 MiB", path)
	}
	parsed, err := ini.LoadSources(ini.LoadOptions{
		InsensitiveKeys: true, IgnoreInlineComment: true, IgnoreContinuation: true, PreserveSurroundedQuote: true, AllowNestedValues: true,
	}, data)
	if err != nil {
		// The parser's message quotes the line, which may be the secret.
		return p, fmt.Errorf("%q is not made of [profile] and key = value lines", path)
	}
	for _, section := range sections {
		for _, key := range parsed.Section(section).Keys() {
			p[key.Name()] = key.Value()
			for _, nested := range key.NestedValues() {
				name, value, _ := strings.Cut(nested, "=")
				p[key.Name()+"."+strings.TrimSpace(name)] = bare(value)
			}
			if key.Name() != "credential_process" { // whose quotes and comments are the shell's
				p[key.Name()] = bare(key.Value())
			}
		}
	}
	return p, nil
}

// bare drops a comment after a value, and quotes around it.
func bare(value string) string {
	value, _, _ = strings.Cut(value, " #")
	value, _, _ = strings.Cut(value, " ;")
	return strings.Trim(value, " \t\"'")
}

// fromProfile reads the files afresh. Via holds the profiles whose source_profile led to this one.
func (o Options) fromProfile(ctx context.Context, name string, via []string) (Keys, error) {
	p, err := o.readProfile(name)
	switch {
	case err != nil:
		return Keys{}, err
	case p["web_identity_token_file"] != "" && !p.hasPlainKeys():
		return o.webIdentity(p["web_identity_token_file"], p["role_arn"], p["role_session_name"])(ctx)
	case p["source_profile"]+p["credential_source"] != "" && p["role_arn"] != "" && (len(via) == 0 || !p.hasPlainKeys()):
		base, err := o.beneathRole(ctx, name, p, via)
		if err != nil {
			return Keys{}, err
		}
		return o.assumeRole(ctx, base, p)
	case p.hasPlainKeys():
		keys := Keys{AccessKeyID: p["aws_access_key_id"], SecretAccessKey: p["aws_secret_access_key"], SessionToken: p["aws_session_token"]}
		return whole(keys, "aws_access_key_id and aws_secret_access_key under ["+name+"]")
	case p["credential_process"] != "":
		return fromProcess(ctx, p["credential_process"])
	case p.usesSSO():
		return Keys{}, fmt.Errorf("the profile %q uses single sign-on: name another whose credential_process is `aws configure export-credentials --profile %[1]s`", name)
	case p["role_arn"] != "":
		return Keys{}, fmt.Errorf("the profile %q has a role_arn, but no source_profile, credential_source or web_identity_token_file", name)
	}
	return Keys{}, o.noKeysIn(name)
}

// beneathRole returns the keys with which a profile's role is assumed.
func (o Options) beneathRole(ctx context.Context, name string, p profile, via []string) (Keys, error) {
	switch from := p["credential_source"]; {
	case slices.Contains(via, name):
		return Keys{}, fmt.Errorf("the source_profile of %q leads back to it", name)
	case from == "":
		return o.fromProfile(ctx, p["source_profile"], append(via, name))
	case from == "EcsContainer" && containerURL() != "":
		return o.fromContainer(ctx)
	default:
		return Keys{}, fmt.Errorf("the profile %q has the credential_source %q: tuck takes only EcsContainer, with its variables set, and never asks a metadata service", name, from)
	}
}

// fromProcess has the shell read the command, as the AWS tools do.
func fromProcess(ctx context.Context, command string) (Keys, error) {
	var stdout, stderr capped
	process := exec.CommandContext(ctx, "/bin/sh", "-c", command)
	process.Dir, process.Stdout, process.Stderr = "/", &stdout, &stderr
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	process.Cancel = func() error { return syscall.Kill(-process.Process.Pid, syscall.SIGKILL) }
	process.WaitDelay = 200 * time.Millisecond // it may leave an agent running that holds its output
	switch err := process.Run(); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
	case ctx.Err() != nil:
		return Keys{}, errors.New("credential_process did not end in time")
	default:
		return Keys{}, fmt.Errorf("run credential_process: %w: %.200q", err, bytes.TrimSpace(stderr))
	}
	var printed struct {
		Version                                    int
		AccessKeyID, SecretAccessKey, SessionToken string
		Expiration                                 time.Time
	}
	if json.Unmarshal(stdout, &printed) != nil || printed.Version != 1 {
		return Keys{}, errors.New(`credential_process must print JSON with "Version": 1, and any Expiration as in "2030-01-31T12:00:00Z"`)
	}
	keys := Keys{AccessKeyID: printed.AccessKeyID, SecretAccessKey: printed.SecretAccessKey, SessionToken: printed.SessionToken, Expiration: printed.Expiration}
	return whole(keys, "AccessKeyId and SecretAccessKey from credential_process")
}

// capped keeps the start of what is written to it.
type capped []byte

func (c *capped) Write(p []byte) (int, error) {
	*c = append(*c, p[:min(len(p), maxSize-len(*c))]...)
	return len(p), nil
}

# make build     bin/tuck
# make demo      play work, sleep, the loss of a VM and waking
# make test      the unit and end-to-end tests; those that lack a prerequisite are skipped
# make test-system  the tests that boot systemd, run containers, make file systems and install packages; most need root
# make test-race    the end-to-end tests of turns, large saves and warm wakes, with the race detector in tuck
# make fuzz      each fuzz target for FUZZTIME
# make test-agents  the four coding agents, installed from npm, against a mock model
# make lint      go vet and golangci-lint
# make compat    check that programs written for the releases' documented interfaces still work
# make bench     the benchmarks; TUCK_BENCH_LINUX names a Linux repository for the large ones
# make soak      all tests under the race detector, with large counts and fresh seeds
# make install   the binary, units, man pages and completions, under PREFIX
# make package   a static binary, a .deb, an .rpm and the dev container Feature, in dist/

PREFIX ?= /usr/local
BIN ?= bin
DIST ?= dist
# The newest tag, with the commits since as build metadata, so that later builds sort later.
VERSION ?= $(shell (git describe --tags --match 'v[0-9]*' || \
	{ n=$$(git rev-list --count HEAD) && echo "0.0.0-$$n-g$$(git rev-parse --short HEAD)"; } || echo 0.0.0) 2>/dev/null | \
	sed -E 's/^v//; s/-([0-9]+)-g/+\1.g/')
# For go test. RACE=-race applies to all but the e2e tests, where TESTFLAGS=-race also builds tuck with it.
TESTFLAGS ?=
RACE ?=

# SQLite needs cgo. Without it the binary builds, and then fails.
export CGO_ENABLED := 1
export PATH := $(PATH):$(CURDIR)/.tools/bin

SOURCES := go.mod go.sum $(shell find cmd gitops journal overlay policy sidecar -not -name '*_test.go' -not -path '*/testdata*')
LDFLAGS = -X main.version=$(VERSION)

.PHONY: build demo test test-unit test-e2e test-system test-race fuzz test-agents lint compat bench soak install uninstall package clean versitygw golangci-lint nfpm apidiff
.DELETE_ON_ERROR:

build: $(BIN)/tuck $(BIN)/git-remote-tuck $(BIN)/share

$(BIN)/git-remote-tuck $(DIST)/git-remote-tuck: $(SOURCES)
	CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o $@ ./cmd/git-remote-tuck

$(BIN)/tuck: $(SOURCES)
	go build -ldflags '$(LDFLAGS)' -o $@ ./cmd/tuck

$(DIST)/tuck: $(SOURCES)
	go build -trimpath -tags sqlite_omit_load_extension,netgo,osusergo \
		-ldflags '$(LDFLAGS) -s -w -linkmode external -extldflags -static' -o $@ ./cmd/tuck

$(BIN)/share $(DIST)/share: %/share: %/tuck
	rm -rf $@ $@.new
	mkdir -p $@.new/man
	$< docs man $@.new/man
	gzip -9n $@.new/man/*.1
	for shell in bash zsh fish; do $< completion $$shell >$@.new/tuck.$$shell || exit; done
	mv $@.new $@

demo: $(BIN)/tuck $(BIN)/git-remote-tuck
	@packaging/demo.sh $<

test: test-unit test-e2e

test-unit: versitygw
	.ci/in-memory go test -tags faults $(RACE) $(TESTFLAGS) $$(go list ./... | grep -v '/e2e$$')

# Go's cache of results cannot see the binary that these build. They often wait, so more of them run at once than there are cores.
E2E = .ci/in-memory go test ./e2e -count 1 -timeout 20m -parallel $$(($$(nproc) * 3))
SKIP ?=
test-e2e: versitygw
	$(E2E) -skip '^TestSystem$(if $(SKIP),|$(SKIP))' $(TESTFLAGS)

test-system: versitygw
	$(E2E) -parallel 4 -run '^TestSystem' $(TESTFLAGS)

RACY = $(shell sed -n 's/^func \(Test[A-Za-z0-9]*\).*/\1/p' e2e/turns_test.go e2e/ration_test.go e2e/warm_test.go | paste -sd '|')
test-race: versitygw
	$(E2E) -parallel 4 -race -run '^($(RACY))$$' $(TESTFLAGS)

FUZZTIME ?= 30s
fuzz:
	grep -rE '^func Fuzz' --include '*_test.go' . | sed -E 's|/[^/]*:func (\w+).*| \1|' | while read -r package target; do \
		.ci/in-memory go test "$$package" -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) || exit; \
	done

# The agents run in namespaces of their own, with no network but loopback.
AGENTS ?= $(CURDIR)/.tools/agents
test-agents:
	npm install --prefix "$(AGENTS)" --ignore-scripts --no-audit --no-fund \
		@anthropic-ai/claude-code @openai/codex @google/gemini-cli opencode-ai
	TUCK_AGENTS="$(AGENTS)/node_modules" go test -count 1 -timeout 30m -v -run TestRealAgents $(TESTFLAGS) \
		-exec 'unshare --map-root-user --net --pid --fork --mount-proc' ./e2e

soak: versitygw
	TUCK_SOAK=1 go test -race -tags faults -count 1 -timeout 12h $(TESTFLAGS) ./...

bench: versitygw
	go test -run '^$$' -bench . -benchtime 1x -timeout 3h $(TESTFLAGS) ./e2e

lint: golangci-lint
	go vet ./...
	go vet -tags faults ./sidecar/internal/fault
	golangci-lint run

RELEASED ?= aebecc8 fc80877
compat: apidiff
	.ci/compat $(RELEASED)

ROOT = $(DESTDIR)$(PREFIX)
UNITS = tuck.service tuck.socket tuck@.service tuck@.socket

install: build
	install -D -m 755 -t "$(ROOT)/bin" $(BIN)/tuck $(BIN)/git-remote-tuck
	install -D -m 644 -t "$(ROOT)/lib/systemd/system" $(UNITS:%=packaging/%)
	sed -i 's|/usr/|$(PREFIX)/|' $(UNITS:%="$(ROOT)"/lib/systemd/system/%)
	install -D -m 644 -t "$(ROOT)/share/man/man1" $(BIN)/share/man/*.1.gz
	install -D -m 644 $(BIN)/share/tuck.bash "$(ROOT)/share/bash-completion/completions/tuck"
	install -D -m 644 $(BIN)/share/tuck.zsh "$(ROOT)/share/zsh/site-functions/_tuck"
	install -D -m 644 $(BIN)/share/tuck.fish "$(ROOT)/share/fish/vendor_completions.d/tuck.fish"
	install -D -m 644 -t "$(ROOT)/share/doc/tuck" docs/*.md sidecar/api/openapi.yaml
	install -D -m 644 -t "$(ROOT)/share/doc/tuck/examples" packaging/tuck.toml packaging/tuck.env packaging/kubernetes.yaml

uninstall:
	cd "$(ROOT)" && rm -rf bin/tuck bin/git-remote-tuck $(UNITS:%=lib/systemd/system/%) \
		share/man/man1/tuck.1.gz share/man/man1/tuck-*.1.gz share/bash-completion/completions/tuck \
		share/zsh/site-functions/_tuck share/fish/vendor_completions.d/tuck.fish share/doc/tuck

package: $(DIST)/share $(DIST)/git-remote-tuck nfpm
	rm -f $(DIST)/tuck_*.deb $(DIST)/tuck-*.rpm
	for format in deb rpm; do \
		DIST=$(DIST) VERSION=$(VERSION) GOARCH=$$(go env GOARCH) \
			nfpm package --config packaging/nfpm.yaml --packager $$format --target $(DIST) || exit; \
	done
	install -D -t $(DIST)/devcontainer/tuck $(DIST)/tuck packaging/devcontainer/*

clean:
	rm -rf bin dist

# A tool that is not on PATH is built into .tools.
versitygw: MODULE = github.com/versity/versitygw/cmd/versitygw@v1.8.0
golangci-lint: MODULE = github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
nfpm: MODULE = github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
apidiff: MODULE = golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5
versitygw golangci-lint nfpm apidiff:
	@command -v $@ >/dev/null || { echo "installing $(MODULE)"; GOBIN="$(CURDIR)/.tools/bin" go install $(MODULE); }

# The system that the e2e tests boot. They ask for it when they can use it.
.tools/debian.tar:
	mkdir -p .tools
	mmdebstrap --variant=essential --include=systemd,git,ca-certificates,curl --format=tar bookworm $@.new
	mv $@.new $@

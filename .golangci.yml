version: "2"

run:
  build-tags: [faults]
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - rowserrcheck
    - sloglint
    - unconvert
    - usestdlibvars
    - wastedassign

  settings:
    # Imports run from cmd to sidecar to the rest.
    depguard:
      rules:
        gitops:
          files: ["${base-path}/gitops/**"]
          deny:
            - &cmd { pkg: github.com/tuck/tuck/cmd, desc: nothing imports cmd }
            - &sidecar { pkg: github.com/tuck/tuck/sidecar, desc: only cmd imports sidecar }
            - &journal { pkg: github.com/tuck/tuck/journal, desc: only sidecar joins the lower packages }
            - &policy { pkg: github.com/tuck/tuck/policy, desc: only sidecar joins the lower packages }
            - &overlay { pkg: github.com/tuck/tuck/overlay, desc: only sidecar joins the lower packages }
        journal:
          files: ["${base-path}/journal/**"]
          deny:
            - &gitops { pkg: github.com/tuck/tuck/gitops, desc: only sidecar joins the lower packages }
            - *cmd
            - *sidecar
            - *policy
            - *overlay
        policy:
          files: ["${base-path}/policy/**"]
          deny: [*cmd, *sidecar, *gitops, *journal, *overlay]
        overlay:
          files: ["${base-path}/overlay/**"]
          deny: [*cmd, *sidecar, *gitops, *journal, *policy]
        sidecar:
          files: ["${base-path}/sidecar/**"]
          deny: [*cmd]
        # Inside sidecar/internal, each rule lets its folders import only the layers beneath them.
        store-and-snapshot:
          files: ["${base-path}/sidecar/internal/{store,snapshot}/**", "!$test"]
          deny:
            - &scan { pkg: github.com/tuck/tuck/sidecar/internal/scan, desc: it is a higher layer }
            - &save { pkg: github.com/tuck/tuck/sidecar/internal/save, desc: it is a higher layer }
            - &publish { pkg: github.com/tuck/tuck/sidecar/internal/publish$, desc: it is a higher layer }
            - &mirror { pkg: github.com/tuck/tuck/sidecar/internal/mirror, desc: it is a higher layer }
            - &warm { pkg: github.com/tuck/tuck/sidecar/internal/warm, desc: it is a higher layer }
            - &restore { pkg: github.com/tuck/tuck/sidecar/internal/restore, desc: it is a higher layer }
            - &wake { pkg: github.com/tuck/tuck/sidecar/internal/wake, desc: it is a higher layer }
            - &briefing { pkg: github.com/tuck/tuck/sidecar/internal/briefing, desc: it is a higher layer }
            - &session { pkg: github.com/tuck/tuck/sidecar/internal/session, desc: it is a higher layer }
            - &schedule { pkg: github.com/tuck/tuck/sidecar/internal/schedule, desc: it is a higher layer }
            - &daemon { pkg: github.com/tuck/tuck/sidecar/internal/daemon, desc: it is a higher layer }
        mirror-and-warm:
          files: ["${base-path}/sidecar/internal/{mirror,warm}/**", "!$test"]
          deny: [*scan, *save, *publish, *restore, *wake, *briefing, *session, *schedule, *daemon]
        scan-and-save:
          files: ["${base-path}/sidecar/internal/{scan,save}/**", "!$test"]
          deny: [*publish, *warm, *restore, *wake, *briefing, *session, *schedule, *daemon]
        publish:
          files: ["${base-path}/sidecar/internal/publish/**", "!$test"]
          deny: [*mirror, *warm, *restore, *wake, *briefing, *session, *schedule, *daemon]
        restore:
          files: ["${base-path}/sidecar/internal/restore/**", "!$test"]
          deny: [*publish, *wake, *briefing, *session, *schedule, *daemon]
        wake-and-briefing:
          files: ["${base-path}/sidecar/internal/{wake,briefing}/**", "!$test"]
          deny: [*save, *session, *schedule, *daemon]
        session:
          files: ["${base-path}/sidecar/internal/session/*.go", "!$test"]
          deny: [*briefing, *schedule, *daemon]
        roots-part:
          files: ["${base-path}/sidecar/internal/host/mount/**", "!$test"]
          deny: [*warm, *mirror, *gitops, { pkg: github.com/tuck/tuck/sidecar/internal/store, desc: root reads nothing from a store }]
        beneath-the-daemon:
          files: ["${base-path}/sidecar/internal/{schedule,session,host,agent,hook}/**", "!$test"]
          deny: [*daemon]
        policy-is-pure:
          files: ["${base-path}/policy/**", "!$test"]
          deny:
            - { pkg: os, desc: policy does no I/O }
            - { pkg: net$, desc: policy does no I/O }
            - { pkg: net/http, desc: policy does no I/O }
            - { pkg: database/sql, desc: policy does no I/O }
            - { pkg: syscall, desc: policy does no I/O }
            - { pkg: golang.org/x/sys, desc: policy does no I/O }
    revive:
      rules:
        - name: context-keys-type
        - name: error-return
        - name: error-strings
        - name: package-comments
        - name: receiver-naming
        - name: time-equal
        - name: unreachable-code
        - name: waitgroup-by-value
    staticcheck:
      checks: [all, -ST1000, -ST1003, -ST1016, -ST1020, -ST1021, -ST1022, -QF*]

  exclusions:
    presets: [std-error-handling]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]

# `make package` runs nfpm on this from the top of the tree, with DIST, VERSION and GOARCH set.
name: tuck
version: ${VERSION}
arch: ${GOARCH}
platform: linux
section: vcs
priority: optional
maintainer: Tuck maintainers <maintainers@users.noreply.tuck.example>
description: |-
  Sidecar that saves and restores a coding agent's work
  tuck saves the work that exists only on an agent's VM, decides when the VM
  may sleep, and on a fresh VM puts the work back and briefs the agent.
umask: 0o022

overrides:
  deb:
    depends: ["git (>= 1:2.39)", ca-certificates]
  rpm:
    depends: ["git-core >= 2.39", ca-certificates]

scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh
  postremove: packaging/postremove.sh

contents:
  - { src: "${DIST}/tuck", dst: /usr/bin/tuck, expand: true, file_info: { mode: 0o755 } }
  - { src: "${DIST}/git-remote-tuck", dst: /usr/bin/git-remote-tuck, expand: true, file_info: { mode: 0o755 } }
  - { src: packaging/tuck.service, dst: /usr/lib/systemd/system/tuck.service, file_info: &readable { mode: 0o644 } }
  - { src: packaging/tuck.socket, dst: /usr/lib/systemd/system/tuck.socket, file_info: *readable }
  - { src: packaging/tuck@.service, dst: /usr/lib/systemd/system/tuck@.service, file_info: *readable }
  - { src: packaging/tuck@.socket, dst: /usr/lib/systemd/system/tuck@.socket, file_info: *readable }

  - { dst: /etc/tuck, type: dir }
  - { src: packaging/tuck.toml, dst: /etc/tuck/tuck.toml, type: config|noreplace, file_info: *readable }

  - { src: "${DIST}/share/man/*.1.gz", dst: /usr/share/man/man1/, expand: true, file_info: *readable }
  - { src: "${DIST}/share/tuck.bash", dst: /usr/share/bash-completion/completions/tuck, expand: true, file_info: *readable }
  - { src: "${DIST}/share/tuck.fish", dst: /usr/share/fish/vendor_completions.d/tuck.fish, expand: true, file_info: *readable }
  - { src: "${DIST}/share/tuck.zsh", dst: /usr/share/zsh/vendor-completions/_tuck, expand: true, file_info: *readable, packager: deb }
  - { src: "${DIST}/share/tuck.zsh", dst: /usr/share/zsh/site-functions/_tuck, expand: true, file_info: *readable, packager: rpm }

  - { dst: /usr/share/doc/tuck, type: dir }
  - { dst: /usr/share/doc/tuck/examples, type: dir }
  - { src: docs/*.md, dst: /usr/share/doc/tuck/, file_info: *readable }
  - { src: sidecar/api/openapi.yaml, dst: /usr/share/doc/tuck/openapi.yaml, file_info: *readable }
  - { src: packaging/tuck.toml, dst: /usr/share/doc/tuck/examples/tuck.toml, file_info: *readable }
  - { src: packaging/tuck.env, dst: /usr/share/doc/tuck/examples/tuck.env, file_info: *readable }
  - { src: packaging/kubernetes.yaml, dst: /usr/share/doc/tuck/examples/kubernetes.yaml, file_info: *readable }

#!/bin/sh
# Serves both dpkg and rpm. Enables nothing, since the service cannot run until it has a workspace and a store.
set -e

# An image that is being built has no systemd to tell, even if the builder's /run is mounted in it.
if [ -d /run/systemd/system ] && ! systemd-detect-virt --quiet --chroot; then
	systemctl daemon-reload
	# On an upgrade. The socket stays open, and an overlay stays mounted.
	systemctl try-restart --no-block tuck.service 'tuck@*.service'
fi

#!/bin/sh
# dpkg says "remove", and rpm says that 0 versions will remain. Anything else is an upgrade.
set -e

case "$1" in
remove | 0) ;;
*) exit 0 ;;
esac

if [ -d /run/systemd/system ] && ! systemd-detect-virt --quiet --chroot; then
	# Stopping makes a last save, so it must happen while the binary is still there.
	systemctl stop tuck.socket tuck.service 'tuck@*.socket' 'tuck@*.service'
fi
if command -v systemctl >/dev/null; then
	systemctl --quiet --no-reload disable tuck.socket tuck.service tuck@.socket tuck@.service
fi

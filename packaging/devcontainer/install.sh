#!/bin/sh
# Runs as root while the image is built. `make package` puts the static binary beside this script.
set -e
cd "$(dirname "$0")"

if [ ! -f tuck ]; then
	echo "tuck: this Feature has no binary: use the copy that 'make package' leaves in dist/devcontainer" >&2
	exit 1
fi
if ! command -v git >/dev/null; then
	echo "tuck: the image needs Git 2.39 or later: add the git Feature" >&2
	exit 1
fi

install -D -m 755 tuck /usr/local/bin/tuck
install -d /usr/local/share/tuck
install -m 755 entrypoint.sh wait.sh /usr/local/share/tuck/
# The state's volume starts with this mode. The container's user is not known yet, and makes a private directory in it.
install -d -m 1777 /var/lib/tuck

#!/bin/sh
# Holds the container's own set-up commands back until the restore has ended. If that fails, the container stops.
while /usr/local/bin/tuck status --json 2>&1 | grep -Eq '"code": ?"(no_sidecar|no_answer)"'; do
	sleep 0.2
done

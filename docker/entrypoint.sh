#!/bin/bash
# Run a program (`ray start`, `bash`) as it is given, and anything else as a blockrl command.
set -euo pipefail

# Under `docker run --user`, Ray and matplotlib still need a home to write to.
if [[ ! -w ${HOME:-} ]]; then
    HOME=$(mktemp --directory)
    export HOME
fi

if type -P -- "${1:-}" >/dev/null; then
    exec "$@"
fi
exec blockrl "$@"

#!/usr/bin/env bash
# Runs a command with the first python3 that has matplotlib at the head of PATH, or exits 77.
# Where pyenv or conda comes first, the system's packages serve a later one.
set -euo pipefail

while read -r python <&3; do
    if "$python" -c 'import importlib.util as it, sys; sys.exit(not it.find_spec("matplotlib"))'; then
        PATH=$(dirname "$python"):$PATH exec "$@" 3<&-
    fi
done 3< <(type -ap python3)
echo "skipped: no python3 has matplotlib"
exit 77

#!/usr/bin/env bash
# Install the project into .venv, or into $VENV. The argument, if any, names extras: "[dev]".
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3} venv=${VENV:-.venv}
if [ ! -x "$venv/bin/pip" ]; then
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "Python 3.11 or later is needed. Name one with PYTHON=/path/to/python." >&2
        exit 1
    fi
    "$python" -m venv "$venv"
fi
echo "Installing into $venv"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable ".${1:-}"

#!/usr/bin/env bash
# Install, then run the quick tests, or with --all every one.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "${1:---all}" != --all ]; then
    echo "usage: scripts/test.sh [--all]" >&2
    exit 2
fi
bash scripts/install.sh "${EXTRAS:-[dev,gymnasium,gymnax,slurm]}"
pytest=("${VENV:-.venv}/bin/python" -m pytest --quiet -n auto --maxprocesses 4 --dist worksteal)
# The tests mostly compile. All but those of the machine code itself use XLA's quicker compiler.
if [ $# -eq 0 ]; then
    UCCRL_QUICK_COMPILER=1 "${pytest[@]}" -m "not rounding and not slow"
else
    "${pytest[@]}" -m rounding
    UCCRL_QUICK_COMPILER=1 "${pytest[@]}" -m "not rounding"
fi

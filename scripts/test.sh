#!/usr/bin/env bash
# Install, then run the quick tests, or with --all every one.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "${1:---all}" != --all ]; then
    echo "usage: scripts/test.sh [--all]" >&2
    exit 2
fi
docs=${1:+docs,} # only the notebook's test needs that extra, and it is not a quick one
bash scripts/install.sh "${EXTRAS:-[dev,${docs}gymnasium,gymnax,slurm]}"
pytest=("${VENV:-.venv}/bin/python" -m pytest --quiet -n auto --maxprocesses 4 --dist worksteal)
# The tests mostly compile, so XLA optimises only as much as each kind needs.
if [ $# -eq 0 ]; then
    UCCRL_OPT_LEVEL=0 "${pytest[@]}" -m "not (rounding or long or slow)"
else
    "${pytest[@]}" -m rounding
    UCCRL_OPT_LEVEL=1 "${pytest[@]}" -m "long and not rounding"
    UCCRL_OPT_LEVEL=0 "${pytest[@]}" -m "not (rounding or long)"
fi

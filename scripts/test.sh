#!/usr/bin/env bash
# Install, then run the tests.
set -euo pipefail
cd "$(dirname "$0")/.."

bash scripts/install.sh "[dev,gymnasium,gymnax,slurm]"
pytest=(.venv/bin/python -m pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal)
# The tests mostly compile. All but those of the machine code itself use XLA's quicker compiler.
"${pytest[@]}" -m rounding
UCCRL_QUICK_COMPILER=1 "${pytest[@]}" -m "not rounding"

#!/usr/bin/env bash
# Install, then run the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

bash scripts/install.sh "[dev,gymnasium,gymnax,slurm]"
.venv/bin/python -m pytest --numprocesses auto --maxprocesses 4 "$@"

#!/usr/bin/env bash
# Install, then compare UCCRL-KD with UCCRL. The results go to runs/demo/.
set -euo pipefail
cd "$(dirname "$0")/.."

bash scripts/install.sh
.venv/bin/uccrl run --env cosine-tilt --agent uccrl-kd --agent uccrl \
    --steps 1e6 --seeds 128 --out runs/demo

"""How long a short `uccrl run` takes, with an empty cache and with a full one.

    python scripts/start_up.py OTHER_CHECKOUT [TURNS]

It times this checkout and another in turns, with this Python, and prints their ratios.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASES = {
    "One learner, 2 seeds × 10^4 steps": ["--agent=uccrl-kd", "--steps=1e4", "--seeds=2"],
    "Two learners, 16 seeds × 2·10^4 steps": ["--steps=2e4"],
}
MAIN = "from uccrl_jax.cli import main; main()"


def first_and_second(checkout: Path, flags: list[str], scratch: str) -> list[float]:
    """Python's and matplotlib's own caches stay in `scratch`, as an installation keeps them."""
    with tempfile.TemporaryDirectory() as home:
        env = {name: x for name, x in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        env |= {"PYTHONPYCACHEPREFIX": scratch, "MPLCONFIGDIR": scratch}
        env |= {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": home}
        seconds = []
        for out in ("first", "second"):
            command = [sys.executable, "-c", MAIN, "run", *flags, f"--out={out}"]
            began = time.perf_counter()
            subprocess.run(command, env=env, cwd=home, stdout=subprocess.DEVNULL, check=True)
            seconds.append(time.perf_counter() - began)
    return seconds


def main(other: str, turns: str = "5") -> None:
    checkouts = Path(other).resolve(), Path(__file__).resolve().parents[1]
    with tempfile.TemporaryDirectory() as scratch:
        for case, flags in CASES.items():
            # The first turn fills `scratch`.
            _, *rounds = (
                [first_and_second(x, flags, scratch) for x in checkouts]
                for _ in range(int(turns) + 1)
            )
            for i, name in enumerate(("first", "second")):
                ratios = sorted(ours[i] / theirs[i] for theirs, ours in rounds)
                print(
                    f"{case}, {name}: {statistics.median(ours[i] for _, ours in rounds):.1f} s, "
                    f"{statistics.median(ratios):.0%} of the other's time "
                    f"({ratios[0]:.0%} to {ratios[-1]:.0%})",
                    flush=True,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A short `uccrl run`, timed with an empty cache and a full one: `python -m scripts.start_up`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from scripts.manual import heading, row

REPEATS = 7
CASES = {
    "One learner, 2 seeds × 10^4 steps": ["--agent=uccrl-kd", "--steps=1e4", "--seeds=2"],
    "Two learners, 16 seeds × 2·10^4 steps": ["--steps=2e4"],
}
MAIN = "from uccrl_jax.cli import main; main()"


def first_and_second(flags: list[str], scratch: str) -> list[float]:
    """Python's and matplotlib's own caches stay in `scratch`, as an installation keeps them."""
    with tempfile.TemporaryDirectory() as home:
        env = {name: x for name, x in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        env |= {"PYTHONPYCACHEPREFIX": scratch, "MPLCONFIGDIR": scratch, "XDG_CACHE_HOME": home}
        seconds = []
        for out in ("first", "second"):
            command = [sys.executable, "-c", MAIN, "run", *flags, f"--out={out}"]
            began = time.perf_counter()
            subprocess.run(command, env=env, cwd=home, stdout=subprocess.DEVNULL, check=True)
            seconds.append(time.perf_counter() - began)
    return seconds


def main() -> None:
    heading("Work", "First run", "Second run")
    with tempfile.TemporaryDirectory() as scratch:
        for case, flags in CASES.items():
            # The first turn fills `scratch`.
            _, *turns = (first_and_second(flags, scratch) for _ in range(REPEATS + 1))
            first, second = map(statistics.median, zip(*turns, strict=True))
            row(case, f"{first:.1f} s", f"{second:.1f} s")


if __name__ == "__main__":
    main()

"""Time the engine beside the C floor, on one core: `.venv/bin/python scripts/benchmark.py`.

The floor is timed next to every repeat, so that a noisy machine moves both. Needs Linux and `cc`.
"""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import uccrl_jax as uj

REPEATS = 3
SEEDS, STEPS = 32, 10**6


def build_floor(folder: str) -> Callable[[], float]:
    """Compile the floor. Returns a function that measures its steps a second."""
    source, program = Path(__file__).with_name("floor.c"), Path(folder, "floor")
    subprocess.run(["cc", "-O3", "-march=native", source, "-lm", "-o", program], check=True)
    return lambda: float(subprocess.check_output([program]).split()[0])


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - began


def report(name: str, work: Callable[[], object], floor: Callable[[], float]) -> None:
    """The first call, less the median of the later ones, is tracing and compilation."""
    jax.clear_caches()
    first = seconds(work)
    times, floors = zip(*((seconds(work), floor()) for _ in range(REPEATS)), strict=True)
    typical = statistics.median(times)
    shares = sorted(SEEDS * STEPS / t / f for t, f in zip(times, floors, strict=True))
    print(
        f"| {name} | {SEEDS * STEPS / typical / 1e6:.1f} | {statistics.median(floors) / 1e6:.1f} "
        f"| {statistics.median(shares):.0%} ({shares[0]:.0%} to {shares[-1]:.0%}) "
        f"| {first - typical:.1f} s |",
        flush=True,
    )


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before JAX starts its threads
    jax.config.update("jax_platforms", "cpu")
    agent, env = uj.UCCRLKD(cells=32), uj.envs.CosineTilt()
    keys = jax.vmap(jax.random.key)(np.arange(SEEDS))

    def vmapped(steps: int, schedule: str = "auto") -> jax.stages.Wrapped:
        return jax.jit(jax.vmap(lambda key: uj.run(agent, env, key, steps, schedule=schedule)))

    print(
        f"UCCRL-KD on the tilt, {SEEDS} seeds × {STEPS:,} steps, 32 cells; jax {jax.__version__}\n"
    )
    print("| Through | Million steps a second | Floor | Share of the floor | Compilation |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        floor = build_floor(folder)
        own, lanes = vmapped(STEPS), vmapped(STEPS, "lanes")
        report("`sweep`", lambda: uj.sweep(agent, env, SEEDS, STEPS), floor)
        report("`jax.jit(jax.vmap(run))`", lambda: own(keys), floor)
        report("the same, with lanes forced", lambda: lanes(keys), floor)

    print("\n| Steps | Working memory, MB |\n|---|---|")
    for steps in (10**4, 10**6, 10**9):
        memory = vmapped(steps).lower(keys).compile().memory_analysis()
        size = memory.temp_size_in_bytes + memory.output_size_in_bytes
        print(f"| {steps:,} | {size / 1e6:.2f} |")


if __name__ == "__main__":
    main()

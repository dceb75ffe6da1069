"""Check and time an accelerator: `python scripts/accelerator.py [PART...]`.

`agreement` compares every learner with the CPU, and exits with 1 on a mismatch. `speed` times
sweeps. Each takes a few minutes, and needs a GPU or TPU beside the CPU.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

import jax
import numpy as np

import uccrl_jax as uj
from uccrl_jax.agents import BY_NAME

SEEDS = 64
LARGEST_Z = 4
SWEEPS = [
    ("kernel-ucrl", 4096, 10**5),
    ("kernel-ucrl", 65_536, 10**5),
    ("uccrl-kd", 4096, 10**5),
    ("kernel-ucbvi", 256, 4000),
]


def problem(name: str) -> tuple[uj.Agent, uj.Env, int]:
    kind = BY_NAME[name]
    if kind.is_episodic:
        return kind(), uj.envs.TwinRooms(), 4000
    return kind(cells=32) if hasattr(kind, "cells") else kind(), uj.envs.CosineTilt(), 20_000


def same_bits(first: Any, second: Any) -> bool:
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(np.array_equal(x, y, equal_nan=True) for x, y in pairs)


def agreement_of(name: str) -> tuple[str, bool]:
    """The same seeds on both devices. Rounding may part a seed's two runs, but not their means."""
    agent, env, steps = problem(name)
    half = jax.jit(jax.vmap(lambda k: uj.run(agent, env, k, steps // 2, total_steps=steps).state))
    rest = jax.jit(jax.vmap(lambda state: uj.resume(state, env, steps // 2).state))
    whole = jax.jit(jax.vmap(lambda key: uj.run(agent, env, key, steps, record=1)))
    keys = jax.vmap(jax.random.key)(np.arange(SEEDS))
    here, on_cpu = whole(keys), whole(jax.device_put(keys, jax.devices("cpu")[0]))
    repeats, resumes = same_bits(whole(keys), here), same_bits(rest(half(keys)), here.state)
    ours, theirs = np.float64(here.reward[:, -1]), np.float64(on_cpu.reward[:, -1])
    gaps = ours - theirs
    z = gaps.mean() / max(gaps.std(ddof=1) / SEEDS**0.5, 1e-6 * abs(theirs.mean()))
    row = (
        f"| {name} | {steps:,} | {ours.mean():.1f} | {theirs.mean():.1f} | {z:+.1f} "
        f"| {np.isclose(ours, theirs, rtol=1e-5).sum()} | {repeats} | {resumes} |"
    )
    return row, bool(np.all(here.ok) and abs(z) < LARGEST_Z and repeats and resumes)


def speed_of(name: str, seeds: int, steps: int) -> tuple[float, float]:
    """The seconds of a sweep with its compilation, and of a second one."""
    agent, env, _ = problem(name)
    taken = []
    for _ in range(2):
        began = time.perf_counter()
        uj.sweep(agent, env, seeds, steps, record=20)
        taken.append(time.perf_counter() - began)
    return taken[0], taken[1]


def apart(function: Callable[..., Any], calls: list[tuple[Any, ...]], **variables: str) -> Any:
    """Make the calls at the same time, each in a fresh process."""
    with (
        mock.patch.dict(os.environ, variables),
        ProcessPoolExecutor(len(calls), multiprocessing.get_context("spawn")) as pool,
    ):
        for future in [pool.submit(function, *args) for args in calls]:
            yield future.result()


def agreement() -> bool:
    print("| Learner | Steps | Reward | On the CPU | z | Equal seeds | Repeats | Resumes |")
    agrees = True
    calls = [(name,) for name in BY_NAME if name != "fixed-policy"]
    for row, is_good in apart(agreement_of, calls, XLA_PYTHON_CLIENT_PREALLOCATE="false"):
        print(row, flush=True)
        agrees &= is_good
    return agrees


def speed() -> bool:
    print("| Learner | Seeds × steps | First, s | Again, s | Million steps a second | On the CPU |")
    for name, seeds, steps in SWEEPS:
        [(first, again)] = apart(speed_of, [(name, seeds, steps)])
        few = min(seeds // 4, 1024)
        [(_, on_cpu)] = apart(speed_of, [(name, few, steps)], JAX_PLATFORMS="cpu")
        print(
            f"| {name} | {seeds:,} × {steps:,} | {first:.1f} | {again:.1f} "
            f"| {seeds * steps / again / 1e6:.3g} | {few * steps / on_cpu / 1e6:.3g} |",
            flush=True,
        )
    return True


def describe() -> str:
    cores = len(os.sched_getaffinity(0))
    return f"{jax.devices()[0].device_kind}, {cores} CPU cores, jax {jax.__version__}"


PARTS = {"agreement": agreement, "speed": speed}

if __name__ == "__main__":
    print(*apart(describe, [()]), flush=True)
    sys.exit(sum(not PARTS[part]() for part in sys.argv[1:] or PARTS))

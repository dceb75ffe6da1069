"""The manual's figures on speed: `python -m scripts.benchmark [PART...]`.

The parts are engine, growth, cores and chunks; all take about 15 minutes. A yardstick
is timed beside every repeat, so that a noisy machine moves both. Needs Linux, `cc` and two cores.
"""

import json
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import uccrl_jax as uj
from scripts.manual import from_manual

ROOT = Path(__file__).parents[1]
TOOLS, RIVER = ROOT / "runs" / "benchmark", ROOT / "tests" / "data" / "riverswim6.json"
PEER = ["statisticalrl-learners==2.2507", "statisticalrl-environments==2.2507"]
WHOLE_LOOP = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=8192"
REPEATS = 5


def own(step: Callable[..., Any], noise: Any = None) -> uj.Env:
    return uj.make_env(
        reset=lambda key: [0.1], step=step, noise=noise, num_actions=2, low=0, high=1
    )


def keyed() -> uj.Env:
    def step(key: jax.Array, s: jax.Array, a: jax.Array) -> Any:
        shock, coin = jax.random.split(key)
        reward = jax.random.bernoulli(coin, 0.75 * s[0] ** 4 + 0.25 * (1 - s[0]) * (1 - a))
        return jnp.clip(s + 0.1 * (2 * a - 1) + 0.1 * jax.random.normal(shock), 0, 1), reward

    return own(step)


def network() -> uj.Env:
    inner, outer = np.split(np.random.default_rng(0).standard_normal((4, 32), np.float32), [3])

    def step(z: jax.Array, s: jax.Array, a: jax.Array) -> Any:
        return jax.nn.sigmoid(outer @ jnp.tanh(jnp.stack([s[0], 1.0 * a, z]) @ inner) / 3), s[0]

    return own(step, jax.random.normal)


def search() -> uj.Env:
    below = jnp.asarray(np.random.default_rng(0).dirichlet(np.ones(400), 2).cumsum(axis=1))

    def step(u: jax.Array, s: jax.Array, a: jax.Array) -> Any:
        return jnp.clip(s / 2 + (below[a] < u).sum() / 800, 0, 1), s[0] * (1 - a / 5)

    return own(step, jax.random.uniform)


def cube() -> uj.Env:
    return uj.envs.CosineTilt(dim=3)


def riverswim() -> uj.Env:
    tables = json.loads(RIVER.read_text())
    return uj.envs.Tabular(tables["P"], tables["R"])


def q_learning() -> uj.Agent:
    """The learner in the manual, as it stands there."""
    return from_manual("how-to/own-learner.md", "QLearning")()


def floor() -> float:
    if not (TOOLS / "floor").exists():
        source = Path(__file__).with_name("floor.c")
        subprocess.check_call(["cc", "-O3", "-march=native", source, "-lm", "-o", TOOLS / "floor"])
    return float(subprocess.check_output([TOOLS / "floor"]).split()[0])


def peer() -> float:
    python = TOOLS / "peer" / "bin" / "python"
    if not (TOOLS / "peer" / "ready").exists():
        subprocess.check_call([sys.executable, "-m", "venv", TOOLS / "peer"])
        subprocess.check_call([python, "-m", "pip", "install", "-q", "--only-binary=:all:", *PEER])
        (TOOLS / "peer" / "ready").touch()
    return float(subprocess.check_output([python, Path(__file__).with_name("peer.py"), RIVER]))


class Work(NamedTuple):
    name: str
    seeds: int
    steps: int
    agent: uj.Agent | Callable[[], uj.Agent] = uj.UCCRLKD(cells=32)
    env: Callable[[], uj.Env] = uj.envs.CosineTilt
    schedule: str = "auto"
    yardstick: Callable[[], float] = floor
    flags: str = ""
    repeats: int = REPEATS


ENGINE = [
    Work("The tilt", 16, 10**7),
    Work("The tilt", 256, 10**5),
    Work("The tilt, 152 cells", 4, 10**8, uj.UCCRLKD(cells=152), repeats=3),
    Work("The tilt, KernelUCRL", 16, 10**7, uj.KernelUCRL(cells=32), repeats=3),
    Work("The tilt, the manual's Q-learning", 8, 10**6, q_learning),
    Work("The tilt, OptimisticQ", 8, 10**6, uj.OptimisticQ()),
    *(
        Work(
            name + ", lanes" * (schedule == "lanes"),
            8,
            10**6,
            env=env,
            schedule=schedule,
            repeats=3,
        )
        for name, env in [
            ("`step` takes the key", keyed),
            ("A network", network),
            ("A search", search),
        ]
        for schedule in ("auto", "lanes")
    ),
    Work("A search, with the flag", 8, 10**6, env=search, flags=WHOLE_LOOP, repeats=3),
    Work("The tilt in 3-D, 27 cells, UCCRL", 4, 10**7, uj.UCCRL(cells=3), cube, repeats=3),
    Work("UCCRL, six-state river", 4, 10**7, uj.UCCRL(), riverswim, yardstick=peer, repeats=3),
    Work("Kernel-UCBVI, twin rooms", 1, 10**6, uj.KernelUCBVI(), uj.envs.TwinRooms, repeats=2),
]
GROWTH = [
    Work("To start from", 8, 10**6, repeats=3),
    Work("Ten times the steps", 8, 10**7, repeats=3),
    Work("Ten times the seeds", 80, 10**6, repeats=3),
    Work("Ten times the cells", 8, 10**6, uj.UCCRLKD(cells=320), repeats=3),
]


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - began


def keys(count: int) -> jax.Array:
    return jax.vmap(jax.random.key)(np.arange(count))


def measure(work: Work) -> str:
    """A row of the table. Compilation includes tracing, and building the smoothing matrices."""
    agent = work.agent() if callable(work.agent) else work.agent
    env, batch = work.env(), keys(work.seeds)
    run = jax.jit(jax.vmap(lambda k: uj.run(agent, env, k, work.steps, schedule=work.schedule)))
    began = time.perf_counter()
    compiled = run.lower(batch).compile()
    compiling, size = time.perf_counter() - began, compiled.memory_analysis()
    pairs = [(seconds(lambda: compiled(batch)), work.yardstick()) for _ in range(work.repeats)]
    taken, yardstick = map(statistics.median, zip(*pairs, strict=True))
    ratios = sorted(work.seeds * work.steps / time / speed for time, speed in pairs)
    form = ".1%" if work.yardstick is floor else ".0f"
    return (
        f"| {work.name} | {work.seeds} × {work.steps:,} | {taken:.2f} "
        f"| {work.seeds * work.steps / taken / 1e6:.3g} "
        f"| {work.yardstick.__name__} {yardstick / 1e6:.3g} "
        f"| {statistics.median(ratios):{form}} ({ratios[0]:{form}} to {ratios[-1]:{form}}) "
        f"| {compiling:.1f} | {(size.temp_size_in_bytes + size.output_size_in_bytes) / 1e6:.1f} "
        f"| {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} |"
    )


def apart(function: Callable[..., Any], *args: Any, cores: int = 1, flags: str = "") -> Any:
    """Call it in a fresh process, on so many cores."""
    usable = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, usable[:cores])
    try:
        with (
            mock.patch.dict(os.environ, XLA_FLAGS=flags, JAX_PLATFORMS="cpu"),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            return pool.submit(function, *args).result()
    finally:
        os.sched_setaffinity(0, usable)


def table(works: list[Work]) -> None:
    print(
        "| Work | Seeds × steps | Seconds | Million steps a second | Yardstick | Ratio "
        "| Compilation, s | Arrays, MB | Process, MB |\n" + "|---" * 9 + "|"
    )
    for work in works:
        print(apart(measure, work, flags=work.flags), flush=True)


def time_sweep(cache: str) -> float:
    def sweep(seeds: int) -> Any:
        return uj.sweep(uj.UCCRLKD(cells=32), uj.envs.CosineTilt(), seeds, 10**7).ok.values

    jax.config.update("jax_compilation_cache_dir", cache)
    sweep(2)
    return seconds(lambda: sweep(16))


def cores() -> None:
    with tempfile.TemporaryDirectory() as cache:
        pairs = [[apart(time_sweep, cache, cores=n) for n in (1, 2)] for _ in range(REPEATS)]
    one, two = map(statistics.median, zip(*pairs, strict=True))
    ratios = sorted(first / second for first, second in pairs)
    print(
        f"`sweep`, 16 × 10^7: {one:.2f} s on one core, {two:.2f} s on two: "
        f"× {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})."
    )


def long_river(size: int = 1000) -> uj.Env:
    states, p, r = np.arange(size), np.zeros((size, 2, size)), np.zeros((size, 2))
    p[states, 0, np.maximum(states - 1, 0)], r[0, 0], r[-1, 1] = 1, 0.005, 1
    for move, chance in [(-1, 0.05), (0, 0.6), (1, 0.35)]:
        np.add.at(p[:, 1], (states, np.clip(states + move, 0, size - 1)), chance)
    return uj.envs.Tabular(p, r)


def sweep_against_run(name: str, make: Callable[[], Any], steps: int, record: int) -> str:
    """One seed, saved to a folder, where each chunk of a sweep is costly to start."""
    agent, env = uj.UCCRL(), make()

    def sweep() -> None:
        with tempfile.TemporaryDirectory() as out:
            uj.sweep(agent, env, 1, steps, record=record, out=out)

    calls = sweep, lambda: uj.run(agent, env, jax.random.key(0), steps, record=record)
    _, *pairs = ([seconds(call) for call in calls] for _ in range(4))  # the first compiles
    ratios = sorted(first / second for first, second in pairs)
    return (
        f"{name}: `run` takes {statistics.median(x for _, x in pairs):.1f} s, and `sweep` "
        f"{statistics.median(ratios):.2f} times that ({ratios[0]:.2f} to {ratios[-1]:.2f})."
    )


def chunks() -> None:
    for case in [
        ("A river of 1,000 states, 10^6 steps", long_river, 10**6, 200),
        ("The tilt, 10^6 of 10^7 steps recorded", uj.envs.CosineTilt, 10**7, 10**6),
        ("The tilt, all of 10^7 steps recorded", uj.envs.CosineTilt, 10**7, 10**7),
    ]:
        print(apart(sweep_against_run, *case), flush=True)


PARTS = {
    "engine": lambda: table(ENGINE),
    "growth": lambda: table(GROWTH),
    "cores": cores,
    "chunks": chunks,
}

if __name__ == "__main__":
    TOOLS.mkdir(parents=True, exist_ok=True)
    print(f"jax {jax.__version__}")
    for part in sys.argv[1:] or PARTS:
        print(flush=True)
        PARTS[part]()

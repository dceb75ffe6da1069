"""The tables of docs/episodic.md: `.venv/bin/python scripts/episodic.py`, about 15 minutes.

It runs on one core, and its speeds include compilation. Needs Linux.
"""

import os
import time

import jax
import numpy as np

import uccrl_jax as uj
from uccrl_jax.experiments.statistics import mean_interval

FOLDED = uj.envs.TwinRooms.folded_metric
LEARNERS = {
    "`KernelUCBVI()`": (uj.KernelUCBVI, {}),
    "with the folded metric": (uj.KernelUCBVI, {"metric": FOLDED}),
    'with `form="greedy"`': (uj.KernelUCBVI, {"form": "greedy"}),
    "`UCBVI()`": (uj.UCBVI, {}),
    '`UCBVI(form="greedy")`': (uj.UCBVI, {"form": "greedy"}),
}


def with_interval(values: np.ndarray, digits: int = 0) -> str:
    mean, low, _ = mean_interval(values)
    return f"{mean:,.{digits}f} ± {mean - low:,.{digits}f}"


def twin_rooms(seeds: int = 8, episodes: int = 13_000) -> None:
    print("| Learner | Default | Steps a second | `as_published` | Steps a second |")
    print("|---|---|---|---|---|")
    for name, (kind, settings) in LEARNERS.items():
        row = [name]
        for as_published in (False, True):
            jax.clear_caches()
            agent, began = kind(as_published=as_published, **settings), time.perf_counter()
            data = uj.sweep(agent, uj.envs.TwinRooms(), seeds, episodes=episodes, record=1)
            speed = seeds * int(data.step[-1]) / (time.perf_counter() - began)
            row += [with_interval(data.reward.values[0, :, -1]), f"{speed:,.0f}"]
        print(f"| {' | '.join(row)} |", flush=True)


def moving_goal(seeds: int = 16, window: int = 5000) -> None:
    env = uj.envs.MovingGoal()
    agents = {"`KernelUCBVI()`": uj.KernelUCBVI(), "`KeRNS()`": uj.KeRNS()}
    agents["`KeRNS(forgetting=0.999)`"] = uj.KeRNS(forgetting=0.999)
    record = [8 * (env.moves_at - window), 8 * env.moves_at]
    data = uj.sweep(agents, env, seeds, episodes=env.moves_at + window, record=record)
    print("\n| Learner | Before the move | After it | Worst seed after it |\n|---|---|---|---|")
    for name, returns in zip(agents, data.reward.diff("step").values / window, strict=True):
        before, after = (with_interval(values, 2) for values in returns.T)
        print(f"| {name} | {before} | {after} | {returns[:, 1].min():.2f} |")


if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before JAX starts its threads
    jax.config.update("jax_platforms", "cpu")
    twin_rooms()
    moving_goal()

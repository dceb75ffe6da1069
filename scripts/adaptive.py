"""The adaptive learners' tables: `python -m scripts.adaptive [speed] [returns] [plain]`.

All take about 3 core-minutes. Pin it to one core, as with `taskset -c 0`. Needs `cc`.
"""

import functools
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import uccrl_jax as uj
from scripts.manual import heading, row, run_parts
from tests.adaptive_reference import Reference
from uccrl_jax.analysis.statistics import mean_interval

EPISODES, HORIZON, SEEDS, PLAIN_SEEDS = 2000, 5, 64, 16
QUADRATIC = uj.envs.Oil(survey="quadratic")
AUTHORS_SCALES = {  # the same for AdaQL and AdaMB
    "Quadratic oil, λ = 1": (QUADRATIC, 0.1),
    "Ambulance": (uj.envs.Ambulance(), 0.5),
}


def keys(count: int) -> jax.Array:
    return jax.vmap(jax.random.key)(np.arange(count))


def summary(returns: np.ndarray) -> str:
    return "{:.2f} ({:.2f} to {:.2f})".format(*mean_interval(returns))


def speed() -> None:
    """By CPU time. The floors are timed beside every repeat."""
    heading("Learner", "Episodes", "Million steps a second", "Of `floor.c`", "Of `floor_oil.c`")
    with tempfile.TemporaryDirectory() as folder:
        floors = [Path(folder, name) for name in ("floor", "floor_oil")]
        for floor in floors:
            source = Path(__file__).with_name(floor.name + ".c")
            subprocess.check_call(["cc", "-O3", "-march=native", source, "-lm", "-o", floor])
        for agent, episodes, seeds in [
            (uj.AdaQL(), EPISODES, 128),
            (uj.AdaMB(), EPISODES, 32),
            (uj.OptQL(), EPISODES, 128),
            (uj.AdaQL(), 10 * EPISODES, 8),
            (uj.AdaMB(), 10 * EPISODES, 2),
        ]:
            run = functools.partial(uj.run, agent, QUADRATIC, steps=HORIZON * episodes)
            compiled, rows = jax.jit(jax.vmap(run)).lower(keys(seeds)).compile(), []
            for _ in range(3):
                batch, began = keys(seeds), time.process_time()
                assert compiled(batch).ok.all()
                ours = seeds * HORIZON * episodes / (time.process_time() - began)
                theirs = [float(subprocess.check_output([x]).split()[0]) for x in floors]
                rows.append([ours / 1e6, *(ours / x for x in theirs)])
            millions, *ratios = zip(*rows, strict=True)
            shares = (f"{statistics.median(x):.2%} ({min(x):.2%} to {max(x):.2%})" for x in ratios)
            row(f"`{agent}`", f"{episodes:,}", f"{statistics.median(millions):.2f}", *shares)


def returns() -> None:
    heading("Problem", "Learner", "c", "`as_published`", "Its median", "Default, same c")
    for name, (env, scale) in AUTHORS_SCALES.items():
        for kind in (uj.AdaQL, uj.AdaMB):
            agents = {"published": kind(scale=scale, as_published=True), "same": kind(scale=scale)}
            data = uj.sweep(agents, env, SEEDS, episodes=EPISODES, record=1, progress=False)
            published, same = data.reward.values[..., -1] / EPISODES
            cells = summary(published), f"{np.median(published):.2f}", summary(same)
            row(name, f"`{kind.__name__}`", str(scale), *cells)


def plain() -> None:
    """AdaMB's returns on the quadratic oil have two modes. So have those of a plain Python tree."""
    totals = np.zeros(PLAIN_SEEDS)
    for seed in range(PLAIN_SEEDS):
        learner, rng = Reference(HORIZON, 0.1, "one-step", True), np.random.default_rng(seed)
        for t in range(HORIZON * EPISODES):
            if t % HORIZON == 0:
                state = 0.5
            leaf = learner.best(t % HORIZON, (state,))
            action = leaf.low[1] + leaf.width * rng.random()
            reward = max(1 - (state - 0.75) ** 2 - abs(state - action), 0)
            learner.update(t % HORIZON, (state,), (action,), reward, (action,))
            state, totals[seed] = action, totals[seed] + reward / EPISODES
    print(f"Plain AdaMB, c = 0.1: {summary(totals)}. By seed: {np.sort(totals).round(2)}")


if __name__ == "__main__":
    run_parts(speed, returns, plain)

"""The tables of docs/explanation/episodic.md: `.venv/bin/python scripts/episodic.py`, 11 core-minutes."""

import numpy as np

import uccrl_jax as uj
from uccrl_jax.analysis.statistics import mean_interval

FOLDED = uj.envs.TwinRooms.folded_metric
LEARNERS = {
    "`KernelUCBVI()`": (uj.KernelUCBVI, {}),
    "with `growth=0`": (uj.KernelUCBVI, {"growth": 0}),
    "with the folded metric": (uj.KernelUCBVI, {"metric": FOLDED}),
    'with `form="greedy"`': (uj.KernelUCBVI, {"form": "greedy"}),
    "`UCBVI()`": (uj.UCBVI, {}),
    '`UCBVI(form="greedy")`': (uj.UCBVI, {"form": "greedy"}),
}


def with_interval(values: np.ndarray, digits: int = 0) -> str:
    return "{1:,.{0}f} ({2:,.{0}f} to {3:,.{0}f})".format(digits, *mean_interval(values))


def twin_rooms(seeds: int = 8, episodes: int = 13_000) -> None:
    print("| Learner | Default | `as_published` |\n|---|---|---|")
    for name, (kind, settings) in LEARNERS.items():
        row = [name]
        for as_published in (False, True):
            agent = kind(as_published=as_published, **settings)
            data = uj.sweep(agent, uj.envs.TwinRooms(), seeds, episodes=episodes, record=1)
            row.append(with_interval(data.reward.values[0, :, -1]))
        print(f"| {' | '.join(row)} |", flush=True)


def moving_goal(seeds: int = 16, window: int = 5000) -> None:
    env = uj.envs.MovingGoal()
    agents = {"`KernelUCBVI()`": uj.KernelUCBVI(), "`KeRNS()`": uj.KeRNS()}
    agents["`KeRNS(forgetting=0.999)`"] = uj.KeRNS(forgetting=0.999)
    record = env.walk.horizon * np.array([env.moves_at - window, env.moves_at])
    data = uj.sweep(agents, env, seeds, episodes=env.moves_at + window, record=record)
    print("\n| Learner | Before the move | After it | Worst seed after it |\n|---|---|---|---|")
    for name, returns in zip(agents, data.reward.diff("step").values / window, strict=True):
        before, after = (with_interval(values, 2) for values in returns.T)
        print(f"| {name} | {before} | {after} | {returns[:, 1].min():.2f} |")


if __name__ == "__main__":
    twin_rooms()
    moving_goal()

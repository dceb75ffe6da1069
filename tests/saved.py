"""The states in tests/data/saved_1, and their steps. `python -m tests.saved` adds missing ones."""

import jax
import numpy as np

import uccrl_jax as uj
from tests.helpers import DATA

FOLDER = DATA / "saved_1"
LOW, HIGH, REWARDS, HORIZON, STEPS = 100.0, 140.0, (-20.0, 60.0), 3, 120
FEW = {"max_representatives": 8, "min_dist": 0.2}
LEARNERS = {
    "uccrl": uj.UCCRL(cells=4),
    "uccrl-doubling": uj.UCCRL(cells=8, doubling=True),
    "uccrl-kd": uj.UCCRLKD(cells=4, bins=16),
    "kernel-ucrl": uj.KernelUCRL(cells=4),
    "sccal-plus": uj.SCCALPlus(cells=4),
    "psrl": uj.PSRL(cells=4),
    "optimistic-q": uj.OptimisticQ(cells=4, discount=0.75),
    "local-ucrl": uj.LocalUCRL(max_representatives=8, max_samples=256),
    "sarsa": uj.Sarsa(tiles=4, tilings=2, discount=0.75),
    "uniform": uj.Uniform(),
    "ucbvi": uj.UCBVI(cells=4),
    "ucbvi-greedy": uj.UCBVI(cells=4, form="greedy"),
    "kernel-ucbvi": uj.KernelUCBVI(**FEW),
    "kernel-ucbvi-theory": uj.KernelUCBVI(form="theory", max_episodes=50),
    "kerns": uj.KeRNS(**FEW),
    "opt-ql": uj.OptQL(cells=4),
    "ada-ql": uj.AdaQL(),
    "ada-mb": uj.AdaMB(),
}


def steps():
    """Action 1 is the better above the middle, and action 0 below it."""
    i = np.arange(STEPS + 1)
    states, actions = LOW + (HIGH - LOW) * ((0.05 + i * i * 0.618034) % 1), i[:-1] * 7 // 5 % 2
    rewards = np.where(actions == (states[:-1] > 120), 50.0, -10.0) + i[:-1] % 7
    return states[:-1, None], actions, rewards, states[1:, None]


def spec(horizon=None):
    return uj.make_spec(num_actions=2, low=LOW, high=HIGH, reward_range=REWARDS, horizon=horizon)


def taught(agent):
    state = uj.init(agent, spec(HORIZON if agent.is_episodic else None), jax.random.key(0), STEPS)
    for step in zip(*steps(), strict=True):
        state = uj.update(uj.act(state, step[0])[1], *step)
    return state


def load(name):
    return uj.load_state(FOLDER / f"{name}.npz", any_revision=True)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    makers = {name: lambda agent=agent: taught(agent) for name, agent in LEARNERS.items()}
    makers["policy"] = lambda: uj.policy(load("uccrl"))
    makers["run"] = lambda: (
        (
            uj.run(uj.UCCRL(cells=2), uj.envs.CosineTilt(), jax.random.key(0), 50, diagnostics=True)
        ).state
    )
    for name, make in makers.items():
        if not (path := FOLDER / f"{name}.npz").exists():
            uj.save(path, make())

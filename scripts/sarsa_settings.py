"""`Sarsa`, tuned for each classic task: `tuned(name)` gives the learner and the environment.

`python -m scripts.sarsa_settings` prints the figures in docs/learners.md.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np

import uccrl_jax as uj

PENDULUM_BOX, ACROBOT_BOX = np.array([np.pi, 8]), np.pi * np.array([1, 1, 4, 9])


def pendulum_angle(obs):
    return jnp.array([jnp.arctan2(obs[1], obs[0]), obs[2]])


def acrobot_angles(obs):
    return jnp.array([jnp.arctan2(obs[1], obs[0]), jnp.arctan2(obs[3], obs[2]), obs[4], obs[5]])


# For each task, the keywords of `Sarsa` and those of `from_gymnax`. They were chosen on the seeds
# from 100 up, which `measure` does not use.
SETTINGS = {
    "MountainCar-v0": ({"tiles": 6, "tilings": 16, "rate": 0.8, "discount": 1}, {}),
    "CartPole-v1": ({"tiles": 6, "tilings": 8, "rate": 0.15}, {}),
    "Acrobot-v1": (
        {"tiles": 4, "tilings": 16, "discount": 1},
        {"observe": acrobot_angles, "low": -ACROBOT_BOX, "high": ACROBOT_BOX},
    ),
    "Pendulum-v1": (
        {"tiles": 8, "tilings": 16, "discount": 0.97},
        {"observe": pendulum_angle, "low": -PENDULUM_BOX, "high": PENDULUM_BOX},
    ),
}
SOLVED = {"MountainCar-v0": -110, "CartPole-v1": 475, "Acrobot-v1": -100, "Pendulum-v1": -200}


def tuned(name: str) -> tuple[uj.Sarsa, uj.Env]:
    learner, task = SETTINGS[name]
    return uj.Sarsa(**learner), uj.from_gymnax(name, **task)


def steps_to_reach(goal: float, rewards: np.ndarray, ends: np.ndarray) -> float:
    """The first step at which the last 20 episodes' mean return is at least `goal`, or inf."""
    last = np.flatnonzero(ends)
    totals = np.append(0, np.cumsum(rewards, dtype=float)[last])
    reached = last[19:][(totals[20:] - totals[:-20]) / 20 >= goal]
    return reached[0] + 1 if reached.size else np.inf


def measure(agent, env, goal, steps=60_000, seeds=range(16)):
    """Each seed's steps to reach the goal, and the steps taken in a second of CPU time."""

    @jax.jit
    def play(key):
        log = uj.run(agent, env, key, steps, record=1, window=steps).window
        return log.rewards, log.terminated | log.truncated

    play = play.lower(jax.random.key(0)).compile()
    began = time.process_time()
    logs = [jax.device_get(play(jax.random.key(seed))) for seed in seeds]
    speed = len(logs) * steps / (time.process_time() - began)
    return np.array([steps_to_reach(goal, *log) for log in logs]), speed


if __name__ == "__main__":
    for name, goal in SOLVED.items():
        pairs = {"tuned": tuned(name), "defaults": (uj.Sarsa(), uj.from_gymnax(name))}
        for label, pair in pairs.items():
            needed, speed = measure(*pair, goal)
            print(
                f"{name}, {label}: median {np.median(needed):,.0f} steps, from {needed.min():,.0f} "
                f"to {needed.max():,.0f}; {np.isfinite(needed).sum()} of {needed.size} seeds get "
                f"there; {speed:,.0f} steps a second",
                flush=True,
            )

"""`Sarsa`, tuned for each classic task: `tuned(name)` gives the learner and the environment."""

import jax.numpy as jnp
import numpy as np

import uccrl_jax as uj

PENDULUM_BOX, ACROBOT_BOX = np.array([np.pi, 8]), np.pi * np.array([1, 1, 4, 9])


def pendulum_angle(obs):
    return jnp.array([jnp.arctan2(obs[1], obs[0]), obs[2]])


def acrobot_angles(obs):
    return jnp.array([jnp.arctan2(obs[1], obs[0]), jnp.arctan2(obs[3], obs[2]), obs[4], obs[5]])


# For each task, the keywords of `Sarsa` and those of `from_gymnax`. They were chosen on the seeds
# from 100 up, which scripts/control.py does not use.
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


def tuned(name: str) -> tuple[uj.Sarsa, uj.Env]:
    learner, task = SETTINGS[name]
    return uj.Sarsa(**learner), uj.from_gymnax(name, **task)

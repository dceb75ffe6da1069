"""Environments: the benchmarks, finite models, and users' own problems."""

from uccrl_jax.envs.cosine_tilt import CosineTilt
from uccrl_jax.envs.gymnax import from_gymnax
from uccrl_jax.envs.protocol import Env
from uccrl_jax.envs.rooms import MovingGoal, TwinRooms
from uccrl_jax.envs.smooth_river import SmoothRiver
from uccrl_jax.envs.spec import Spec
from uccrl_jax.envs.tabular import Tabular

__all__ = [
    "CosineTilt",
    "Env",
    "MovingGoal",
    "SmoothRiver",
    "Spec",
    "Tabular",
    "TwinRooms",
    "from_gymnax",
]

BY_NAME: dict[str, type[Env]] = {
    "cosine-tilt": CosineTilt,
    "smooth-river": SmoothRiver,
    "twin-rooms": TwinRooms,
    "moving-goal": MovingGoal,
}

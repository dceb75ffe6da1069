"""Optimistic reinforcement learning in continuous state spaces, in JAX."""

from uccrl_jax import envs
from uccrl_jax.agents import UCCRL, UCCRLKD
from uccrl_jax.core.smoothness import Smoothness
from uccrl_jax.core.status import Status
from uccrl_jax.engine.run import resume, run
from uccrl_jax.engine.state import Result
from uccrl_jax.envs.custom import make_env
from uccrl_jax.estimation import kernels
from uccrl_jax.estimation.kde import kde
from uccrl_jax.experiments.plots import plot
from uccrl_jax.experiments.storage import load
from uccrl_jax.experiments.sweep import SweepError, sweep
from uccrl_jax.planning.extended import extended_value_iteration

__all__ = [
    "UCCRL",
    "UCCRLKD",
    "Result",
    "Smoothness",
    "Status",
    "SweepError",
    "envs",
    "extended_value_iteration",
    "kde",
    "kernels",
    "load",
    "make_env",
    "plot",
    "resume",
    "run",
    "sweep",
]

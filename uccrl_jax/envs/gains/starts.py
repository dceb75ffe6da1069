"""The law of an environment's first state, from draws of `reset`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core import checks
from uccrl_jax.core.random import fixed_key
from uccrl_jax.core.types import Truth
from uccrl_jax.envs.base import Env
from uccrl_jax.estimation.partitions import Grid

STANDARD_ERRORS = 4
"""A mean over random starts is given this many standard errors."""

DRAWS = 2**20
_BATCH = 2**12


class Starts(NamedTuple):
    """Draws of the first state. A fixed start is drawn once."""

    counts: jax.Array  # [S] int32, the draws in each cell
    obs: jax.Array  # [N, d], the first few thousand draws, in the environment's units
    is_valid: jax.Array  # [], whether every draw is one of the spec's states
    example: jax.Array  # [d], a draw that is not, if there is one

    @property
    def law(self) -> jax.Array:
        counts = self.counts.astype(jnp.float32)
        return counts / counts.sum()

    def require(self) -> Truth:
        """Raise an error if a draw is no state. Traced draws give whether all are."""
        return checks.require(
            self.is_valid,
            lambda: (
                f"reset gives {self.example}, which is not a state: it must lie from low to high, "
                "and be whole along a discrete axis"
            ),
        )


def is_random(env: Env) -> bool:
    """Whether `reset` reads its key."""
    program = jax.make_jaxpr(lambda key: env.reset(key))(fixed_key()).jaxpr
    return any(atom is program.invars[0] for step in program.eqns for atom in step.invars)


def draw(env: Env, grid: Grid) -> Starts:
    """Draw with fixed keys, so that the same environment always gives the same result."""
    spec = env.spec
    draws, batch = (DRAWS, _BATCH) if is_random(env) else (1, 1)

    def start(seed: jax.Array) -> jax.Array:
        return env.observe(env.reset(fixed_key(seed)))

    obs = lax.map(jax.vmap(start), jnp.arange(draws, dtype=jnp.uint32).reshape(-1, batch))
    obs = obs.reshape(draws, spec.dim)
    is_valid = jax.vmap(spec.contains)(obs)
    counts = jnp.zeros(grid.size, jnp.int32).at[cells_of(env, grid, obs)].add(1)
    return Starts(counts, obs[:batch], is_valid.all(), obs[is_valid.argmin()])


def cells_of(env: Env, grid: Grid, obs: jax.Array) -> jax.Array:
    """[N]: the cells of states [N, d] in the environment's units."""
    return grid.cell(jax.vmap(env.spec.states.to_unit)(obs))

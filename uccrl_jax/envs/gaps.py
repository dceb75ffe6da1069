"""The gaps max Q*(s, ·) − Q*(s, a), in the forms in which a run looks them up."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.compiler.arrays import at
from uccrl_jax.core.pytree import Pytree
from uccrl_jax.core.types import Array

if TYPE_CHECKING:
    from uccrl_jax.envs.base import Env

MAX_ENTRIES = 2**26
"""The most entries of a table of gaps or of values."""


class Gaps(Pytree):
    """An environment's gaps. This base class reads them from its `action_gap`."""

    def at(self, env: "Env", obs: jax.Array, action: jax.Array, t: jax.Array) -> jax.Array:
        """The gap of one step, in the environment's units."""
        gap = env.action_gap(obs, action, t)
        return checks.one_number("action_gap", gap).astype(jnp.float32)


class FiniteGaps(Gaps):
    """The gaps of a problem whose every axis is discrete."""

    table: Array  # [stages, S, A]; a continuing problem has one stage

    @classmethod
    def solved(
        cls, solve: Callable[..., np.ndarray], shape: tuple[int, ...], *model: Array
    ) -> Self:
        """From `solve(*model)`, which runs on the host: through a callback if that is traced."""

        def table(*model: Array) -> np.ndarray:
            return np.broadcast_to(solve(*map(np.asarray, model)), shape).astype(np.float32)

        if not checks.is_traced(model):
            return cls(table(*model))
        outline = jax.ShapeDtypeStruct(shape, jnp.float32)
        return cls(jax.pure_callback(table, outline, *model, vmap_method="sequential"))

    def at(self, env: "Env", obs: jax.Array, action: jax.Array, t: jax.Array) -> jax.Array:
        spec = env.spec
        state = spec.grid(1).cell(spec.states.rescale(obs))
        return entry(self.table, t % len(self.table), state, action)


def entry(table: Array, *indices: jax.Array | int) -> jax.Array:
    """`table[indices]`, by one unsigned index, which needs the fewest checks."""
    flat = jnp.uint32(0)
    for index, size in zip(indices, table.shape, strict=False):
        flat = flat * np.uint32(size) + jnp.asarray(index).astype(jnp.uint32)
    return at(jnp.asarray(table).reshape(-1, *table.shape[len(indices) :]), flat)


def interpolated(
    table: Array, exact: Sequence[jax.Array | int], places: Sequence[jax.Array]
) -> jax.Array:
    """`table[*exact, *places]`, where `places` may lie between the entries."""
    sides = []
    for place, size in zip(places, table.shape[len(exact) :], strict=False):
        below = jnp.clip(jnp.floor(place), 0, size - 2)
        sides.append([(below, below + 1 - place), (below + 1, place - below)])
    total = jnp.float32(0)
    for corner in itertools.product(*sides):
        value = entry(table, *exact, *(index.astype(jnp.int32) for index, _ in corner))
        for _, share in corner:
            value *= share
        total += value
    return total


def shortfall(q: jax.Array, action: jax.Array) -> jax.Array:
    """How far an action's value is under the best. It is exactly 0 for the best action."""
    is_played = jnp.arange(len(q), dtype=jnp.int32) == action
    # Its own value is left out, since XLA could round two copies of it differently.
    played, other = jnp.where(is_played, q, 0).sum(), jnp.where(is_played, -jnp.inf, q).max()
    return jnp.maximum(other - played, 0)

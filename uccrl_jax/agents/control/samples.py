"""The steps that LocalUCRL keeps, in a table of fixed size."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.random import uniform_table


class Steps(NamedTuple):
    """N steps, with states and rewards scaled to [0, 1]."""

    obs: jax.Array  # [N, d]
    action: jax.Array  # [N] int32, its index
    push: jax.Array  # [N, k], the action's vector in a box, scaled to [0, 1]; with a list, k is 0
    reward: jax.Array  # [N]
    next_obs: jax.Array  # [N, d]
    terminated: jax.Array  # [N] bool


class Samples(NamedTuple):
    """The steps that are kept, and the order in which their rows will be overwritten."""

    steps: Steps
    size: jax.Array  # [] int32, the rows in use
    queue: jax.Array  # [N] int32, the rows in the order in which new steps take them
    head: jax.Array  # [] int32, the place of the next one in the queue

    @classmethod
    def blank(cls, room: int, dim: int, action_dim: int) -> "Samples":
        obs, push = (jnp.zeros((room, n), jnp.float32) for n in (dim, action_dim))
        rows, zero = jnp.arange(room, dtype=jnp.int32), jnp.int32(0)
        return cls(Steps(obs, 0 * rows, push, obs[:, 0], obs, rows < 0), zero, rows, zero)

    @property
    def in_use(self) -> jax.Array:
        return jnp.arange(len(self.queue), dtype=jnp.int32) < self.size

    def added(self, new: Steps, valid: jax.Array) -> "Samples":
        room, turn = len(self.queue), valid.cumsum(dtype=jnp.int32)
        stays = valid & (turn > turn[-1] - room)  # or a later one of the block would take its row
        rows = jnp.where(stays, self.queue[(self.head + turn - 1) % room], room)
        steps = jax.tree.map(lambda x, y: x.at[rows].set(y, mode="drop"), self.steps, new)
        size, head = jnp.minimum(self.size + turn[-1], room), (self.head + turn[-1]) % room
        return Samples(steps, size, self.queue, head)

    def making_room(self, wanted: jax.Array, crowding: jax.Array, key: chex.PRNGKey) -> "Samples":
        """Queue the free rows first, and then at random those of the most crowded pairs.

        What was seen only once, such as a far goal, is thus the last to be forgotten.
        """

        def requeued() -> tuple[jax.Array, jax.Array]:
            worth = jnp.where(self.in_use, -crowding * uniform_table(key, crowding.shape), -jnp.inf)
            return jnp.argsort(worth, stable=True).astype(jnp.int32), jnp.int32(0)

        is_short = self.size + wanted > len(self.queue)
        queue, head = lax.cond(is_short, requeued, lambda: (self.queue, self.head))
        return self._replace(queue=queue, head=head)

    def moments(self) -> tuple[jax.Array, jax.Array]:
        """The mean [d] and the standard deviation [d] of the states."""
        obs, weights = self.steps.obs, self.in_use.astype(jnp.float32)[:, None]
        weights /= jnp.maximum(weights.sum(), 1)
        # Measured from a sample, an axis that never varies has no rounding to pass for a spread.
        mean = obs[0] + (weights * (obs - obs[:1])).sum(0)
        return mean, jnp.sqrt((weights * (obs - mean[None]) ** 2).sum(0))

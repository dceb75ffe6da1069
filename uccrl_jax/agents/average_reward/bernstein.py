"""The empirical Bernstein sets of UCRL2B (Fruit, Pirotta and Lazaric, 2020), for UCCRL."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from uccrl_jax.agents.average_reward.base import CellLearner, Stats
from uccrl_jax.planning.extended import interval_backup
from uccrl_jax.planning.value_iteration import Backup


@dataclasses.dataclass(frozen=True)
class BernsteinLearner(CellLearner):
    """Each mass, and the mean reward, may move by 2√(σ²ℓ/N) + 6ℓ/N, where ℓ = log(6nAN/δ)."""

    def backup(self, stats: Stats, t: jax.Array, key: jax.Array) -> tuple[Backup, None]:
        level = math.log(6 * stats.visits.size) + jnp.log(stats.samples) - jnp.log(self.agent.delta)
        rate, played = (level / stats.samples)[..., None], stats.visits[..., None] > 0

        def radius(variance: jax.Array) -> jax.Array:
            return jnp.where(
                played,
                self.agent.scale * (2 * jnp.sqrt(jnp.maximum(variance, 0) * rate) + 6 * rate),
                1,
            )

        masses = stats.histogram
        reach = radius(masses * (1 - masses))
        rewards = (
            stats.mean_rewards
            + radius((stats.mean_squares - stats.mean_rewards**2)[..., None])[..., 0]
        )
        lower, upper = jnp.maximum(masses - reach, 0), masses + reach
        return interval_backup(jnp.minimum(rewards, 1), lower, upper), None

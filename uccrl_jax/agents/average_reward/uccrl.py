"""UCCRL (Ortner and Ryabko, 2012)."""

import math

import chex
import jax
import jax.numpy as jnp

from uccrl_jax.agents.average_reward.doubling import DoublingAgent
from uccrl_jax.agents.average_reward.optimism import Estimate, Estimated
from uccrl_jax.core import fields
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation import radii
from uccrl_jax.planning.extended import interval_backup
from uccrl_jax.planning.value_iteration import Backup


class UCCRL(DoublingAgent, kw_only=True):
    """UCRL2 on cells, with a histogram of next states.

    Attributes:
        cells: per axis; one count, or one for each. By default T^(1/(2d+2α)).
        confidence: "tight", "certified" or "paper", which are L1 balls; or "bernstein".
        scale: multiplies both radii. Below 1 it voids the guarantee.
        delta: the probability with which the confidence sets may fail.
        max_span: H, with rewards scaled to [0, 1]. By default what the environment declares,
            or else max(1, ½·ln t).
        max_sweeps: the most iterations of the planner, in one plan.
        doubling: use the doubling trick, for a run of unknown length. `cells` is then the finest.
        radius: your own `radius(context) -> (reward_radius, transition_radius)`.
        estimator: your own `estimator(counts, context) -> (masses, transition_radius)`.
    """

    confidence: str = fields.choice(default="tight", among=(*radii.MODES, "bernstein"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.confidence == "bernstein" and (self.radius or self.estimator):
            raise ValueError(
                'radius and estimator give L1 balls, which confidence="bernstein" lacks'
            )

    @property
    def needs_squares(self) -> bool:
        return self.confidence == "bernstein"

    def init_model(self, spec: Spec) -> Estimate | None:
        return None if self.confidence == "bernstein" else super().init_model(spec)

    def backup(self, spec: Spec, stats: Estimated, t: jax.Array, key: chex.PRNGKey) -> Backup:
        if self.confidence == "bernstein":
            return self._bernstein_backup(stats)
        return super().backup(spec, stats, t, key)

    def _bernstein_backup(self, stats: Estimated) -> Backup:
        """The empirical Bernstein sets of UCRL2B (Fruit, Pirotta and Lazaric, 2020).

        Each mass, and the mean reward, may move by 2√(σ²ℓ/N) + 6ℓ/N, where ℓ = log(6nAN/δ).
        """
        level = math.log(6 * stats.visits.size) + jnp.log(stats.samples) - jnp.log(self.delta)
        rate, played = (level / stats.samples)[..., None], stats.visits[..., None] > 0

        def radius(variance: jax.Array) -> jax.Array:
            deviation = 2 * jnp.sqrt(jnp.maximum(variance, 0) * rate) + 6 * rate
            return jnp.where(played, self.scale * deviation, 1)

        masses = stats.histogram
        reach = radius(masses * (1 - masses))
        variance = stats.mean_squares - stats.mean_rewards**2
        rewards = stats.mean_rewards + radius(variance[..., None])[..., 0]
        lower, upper = jnp.maximum(masses - reach, 0), masses + reach
        return interval_backup(jnp.minimum(rewards, 1), lower, upper)

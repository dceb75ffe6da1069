"""Lines 6 to 8 of Algorithm 1: the best model within L1 confidence sets."""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from uccrl_jax.agents.average_reward.base import CellAgent
from uccrl_jax.agents.base import scale_note
from uccrl_jax.agents.planning_agent import ConfidenceSet
from uccrl_jax.core import checks, fields
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs.actions import ActionGrid
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation import radii
from uccrl_jax.estimation.counts import Stats
from uccrl_jax.estimation.partitions import describe_cells
from uccrl_jax.estimation.radii import Context
from uccrl_jax.planning.extended import optimistic_backup
from uccrl_jax.planning.value_iteration import Backup


class Estimate(NamedTuple):
    """The last plan's estimate, with its radii before scaling."""

    visits: jax.Array  # [S, A] int32, what it was made from
    masses: jax.Array  # [S, A, S], possibly signed
    reward_radius: jax.Array  # [S, A]
    transition_radius: jax.Array  # [S, A]
    level: jax.Array  # [S, A] int32, the bandwidth's index in UCCRL-KD's ladder


Estimated: TypeAlias = Stats[Estimate | None]


class OptimisticAgent(CellAgent[Estimate | None], kw_only=True):
    """Plans on the best model in its confidence sets. UCCRL and UCCRL-KD differ in `estimate`."""

    confidence: str = fields.choice(default="tight", among=radii.MODES)
    scale: Scalar = fields.number(default=1.0, within="[0, inf)")
    delta: Scalar = fields.number(default=0.05, within="(0, 1)")
    doubling: bool = fields.flag()
    radius: Callable[[Context], tuple[ArrayLike, ArrayLike]] | None = fields.function()
    estimator: Callable[[jax.Array, Context], tuple[ArrayLike, ArrayLike]] | None = (
        fields.function()
    )

    def estimate(
        self, stats: Estimated, last: Estimate, context: Context
    ) -> tuple[Estimate, Context]:
        """Return the histogram with its radii, and the context for a user's `radius`."""
        known = context.smoothness
        constant = None if known is None else jnp.maximum(known.reward, known.transition)
        estimate = last._replace(
            visits=stats.visits,
            masses=stats.histogram,
            reward_radius=radii.reward(context, constant),
            transition_radius=radii.histogram(context, constant),
        )
        return estimate, context

    def init_model(self, spec: Spec) -> Estimate | None:
        size = self.partition(spec).size
        pairs = size, spec.num_actions
        masses = jnp.zeros((*pairs, size), jnp.float32)
        radius, nothing = jnp.zeros(pairs, jnp.float32), jnp.zeros(pairs, jnp.int32)
        return Estimate(nothing, masses, radius, radius, nothing)

    def fit(self, spec: Spec, stats: Estimated, t: jax.Array) -> Estimate | None:
        """The stock estimate, with the parts that a user's functions replace."""
        if stats.model is None:
            return None
        context = Context(
            visits=jnp.maximum(stats.visits, 1),
            t=t.astype(jnp.float32) + 1,
            delta=self.delta,
            smoothness=spec.smoothness,
            grid=self.partition(spec),
            confidence=self.confidence,
        )
        estimate, informed = self.estimate(stats, stats.model, context)
        if self.estimator is not None:
            returned = self.estimator(stats.counts, context)
            estimate = _take("estimator", returned, estimate, "masses", "transition_radius")
        if self.radius is not None:
            returned = self.radius(informed)
            estimate = _take("radius", returned, estimate, "reward_radius", "transition_radius")
        return estimate

    def backup(self, spec: Spec, stats: Estimated, t: jax.Array, key: chex.PRNGKey) -> Backup:
        sets = self._scaled(spec, stats, t)
        rewards = jnp.minimum(sets.rewards + sets.reward_radius, 1)
        return optimistic_backup(rewards, sets.masses, sets.transition_radius)

    def confidence_set(self, spec: Spec, stats: Estimated, t: jax.Array) -> ConfidenceSet:
        return self._scaled(spec, stats._replace(model=self.fit(spec, stats, t)), t)

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        self._check_guarantee(spec)
        return super().resolve(spec, total_steps)

    def notes(self) -> list[str]:
        sets = f"{'own' if self.radius or self.estimator else self.confidence} radii"
        cells = "doubling up to " * self.doubling + describe_cells(self.cells)
        return [*(scale_note(sets, self.scale) or [sets]), cells]

    def _check_guarantee(self, spec: Spec) -> None:
        if self.confidence not in ("certified", "paper"):
            return
        if isinstance(spec.actions, ActionGrid):
            raise ValueError(
                f"confidence={self.confidence!r} has a guarantee that does not cover a box of "
                'actions: list some with actions=[...], or use "tight"'
            )
        if spec.smoothness is None:
            raise ValueError(
                f"confidence={self.confidence!r} needs the environment's smoothness: pass "
                'smoothness=(alpha, kappa, L_r, L_s, L_kappa) to make_env, or use "tight"'
            )

    def _scaled(self, spec: Spec, stats: Estimated, t: jax.Array) -> ConfidenceSet:
        """The sets around `stats.model`. Anything is plausible for a pair never played."""
        if (estimate := stats.model) is None:  # it has no L1 balls
            return super().confidence_set(spec, stats, t)
        played = stats.visits > 0
        masses = jnp.where(played[..., None], estimate.masses, 0)
        radius = jnp.asarray(self.scale * estimate.transition_radius)
        masses, radius = radii.onto_simplex(masses, radius)
        reward_radius = jnp.where(played, self.scale * estimate.reward_radius, 1)
        sets = super().confidence_set(spec, stats, t)
        return sets._replace(reward_radius=reward_radius, masses=masses, transition_radius=radius)


def _take(name: str, returned: object, estimate: Estimate, *names: str) -> Estimate:
    """Put what a user's function returned in place of some fields. NaN fails the run."""
    if not isinstance(returned, tuple | list) or len(returned) != len(names):
        raise ValueError(f"{name} must return a pair ({', '.join(names)})")
    for field, value in zip(names, returned, strict=True):
        shape, value = getattr(estimate, field).shape, jnp.asarray(value).astype(jnp.float32)
        with checks.returned(f"{name} must return {field} of shape {shape}", value):
            chex.assert_shape(value, shape if value.ndim else ())
        value = jnp.broadcast_to(value, shape)
        is_wrong = (
            jnp.abs(value.sum(-1, keepdims=True) - 1) > 0.5 if field == "masses" else value < 0
        )
        estimate = estimate._replace(**{field: jnp.where(is_wrong, jnp.nan, value)})
    return estimate

"""Lines 6 to 8 of Algorithm 1: the best model within L1 confidence sets."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from uccrl_jax.agents.average_reward import doubling
from uccrl_jax.agents.average_reward.base import CellAgent, CellLearner, Stats
from uccrl_jax.agents.base import ConfidenceSet, scale_note
from uccrl_jax.core import checks
from uccrl_jax.core.compiler.functions import as_pytree
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation import radii
from uccrl_jax.estimation.partitions import describe_cells
from uccrl_jax.estimation.radii import Context
from uccrl_jax.planning.extended import optimistic_backup
from uccrl_jax.planning.value_iteration import Backup


class OptimisticAgent(CellAgent, kw_only=True):
    """Settings of the confidence sets."""

    modes: ClassVar[tuple[str, ...]] = radii.MODES

    confidence: str = static(default="tight")
    scale: Scalar = 1.0
    delta: Scalar = 0.05
    doubling: bool = static(default=False)
    radius: Callable[..., Any] | None = None
    estimator: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            confidence=checks.choice("confidence", self.confidence, self.modes),
            scale=checks.number("scale", self.scale, "[0, inf)"),
            delta=checks.number("delta", self.delta, "(0, 1)"),
            doubling=checks.flag("doubling", self.doubling),
        )
        for name in ("radius", "estimator"):
            if getattr(self, name) is not None:
                self._set(**{name: as_pytree(name, getattr(self, name))})

    @property
    def needs_total_steps(self) -> bool:
        return self.cells is None and not self.doubling

    def on_grid(self, spec: Spec) -> CellLearner:
        """The learner that keeps these cells for good."""
        raise NotImplementedError

    def learner(self, spec: Spec) -> CellLearner:
        return doubling.learner(self, spec) if self.doubling else self.on_grid(spec)

    def notes(self) -> list[str]:
        sets = f"{'own' if self.radius or self.estimator else self.confidence} radii"
        cells = "doubling up to " * self.doubling + describe_cells(self.cells)
        return [*(scale_note(sets, self.scale) or [sets]), cells]

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        checks.unbatched(self, "scale", "delta")
        if self.confidence in ("certified", "paper") and spec.smoothness is None:
            raise ValueError(
                f"confidence={self.confidence!r} needs the environment's smoothness: pass "
                'smoothness=(alpha, kappa, L_r, L_s, L_kappa) to make_env, or use "tight"'
            )
        if not self.doubling:
            return super().resolve(spec, total_steps)
        agent = self._with_cells(spec, doubling.finest(self, spec))._with_span(spec)
        doubling.check(agent, spec)
        return agent


class Estimate(NamedTuple):
    """The last plan's estimate, with its radii before scaling."""

    visits: jax.Array  # [S, A] int32, what it was made from
    masses: jax.Array  # [S, A, S], possibly signed
    reward_radius: jax.Array  # [S, A]
    transition_radius: jax.Array  # [S, A]
    level: jax.Array  # [S, A] int32, of the bandwidth


@dataclasses.dataclass(frozen=True)
class OptimisticLearner(CellLearner):
    """UCCRL and UCCRL-KD differ in `estimate` alone."""

    def estimate(self, stats: Stats, context: Context) -> tuple[Estimate, Context]:
        """The stock estimate, and the context with what a user's radius needs to know of it."""
        raise NotImplementedError

    def init_model(self) -> Estimate:
        masses = jnp.zeros((*self.pairs, self.grid.size), jnp.float32)
        radius, nothing = jnp.zeros(self.pairs, jnp.float32), jnp.zeros(self.pairs, jnp.int32)
        return Estimate(nothing, masses, radius, radius, nothing)

    def backup(self, stats: Stats, t: jax.Array, key: jax.Array) -> tuple[Backup, Estimate]:
        estimate = self._estimate(stats, t)
        sets = self._scaled(stats, estimate, t)
        rewards = jnp.minimum(sets.rewards + sets.reward_radius, 1)
        return optimistic_backup(rewards, sets.masses, sets.transition_radius), estimate

    def confidence_set(self, stats: Stats, t: jax.Array) -> ConfidenceSet:
        return self._scaled(stats, self._estimate(stats, t), t)

    def _estimate(self, stats: Stats, t: jax.Array) -> Estimate:
        """The stock estimate, less what the user's functions replace. XLA drops what is unused."""
        context = Context(
            visits=jnp.maximum(stats.visits, 1),
            t=t.astype(jnp.float32) + 1,
            delta=self.agent.delta,
            smoothness=self.spec.smoothness,
            grid=self.grid,
            confidence=self.agent.confidence,
        )
        estimate, informed = self.estimate(stats, context)
        if self.agent.estimator is not None:
            returned = self.agent.estimator(stats.counts, context)
            estimate = _take("estimator", returned, estimate, "masses", "transition_radius")
        if self.agent.radius is not None:
            returned = self.agent.radius(informed)
            estimate = _take("radius", returned, estimate, "reward_radius", "transition_radius")
        return estimate

    def _scaled(self, stats: Stats, estimate: Estimate, t: jax.Array) -> ConfidenceSet:
        """Of a pair that was never played, anything is plausible."""
        played, scale = stats.visits > 0, self.agent.scale
        masses = jnp.where(played[..., None], estimate.masses, 0)
        masses, radius = radii.onto_simplex(masses, scale * estimate.transition_radius)
        reward_radius = jnp.where(played, scale * estimate.reward_radius, 1)
        sets = super().confidence_set(stats, t)
        return sets._replace(reward_radius=reward_radius, masses=masses, transition_radius=radius)


def _take(name: str, returned: Any, estimate: Estimate, *fields: str) -> Estimate:
    """Put what a user's function returned in place of some fields. NaN fails the run."""
    if not isinstance(returned, tuple | list) or len(returned) != len(fields):
        raise ValueError(f"{name} must return a pair ({', '.join(fields)})")
    for field, value in zip(fields, returned, strict=True):
        shape, value = getattr(estimate, field).shape, jnp.asarray(value).astype(jnp.float32)
        if value.shape not in (shape, ()):
            raise ValueError(f"{name} must return {field} of shape {shape}, got {value.shape}")
        value = jnp.broadcast_to(value, shape)
        is_wrong = (
            jnp.abs(value.sum(-1, keepdims=True) - 1) > 0.5 if field == "masses" else value < 0
        )
        estimate = estimate._replace(**{field: jnp.where(is_wrong, jnp.nan, value)})
    return estimate

"""The model that KBRL and KBSF share: kernel averages of sampled transitions, and its solution."""

import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.agents.offline.samples import MAX_ENTRIES, Samples
from uccrl_jax.core import checks, reprs
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import compiled
from uccrl_jax.core.pytree import Pytree, Scalar
from uccrl_jax.core.types import Array
from uccrl_jax.planning.dynamic_programming import backward_induction, discounted

_Stage: TypeAlias = tuple[jax.Array, jax.Array]
"""Values or targets, and the level that they leave out."""


class Solution(Pytree):
    """The values and the policy of a model from `fit_kbrl` or `fit_kbsf`, at any state.

    Attributes:
        converged: a bool. Without a horizon, whether the iteration ended within `max_iter`. It is
            also False if a bad traced argument made the values NaN.
    """

    samples: Samples
    targets: jax.Array  # [H, N], or [N] if discounted: each reward plus the value of what follows
    converged: jax.Array  # [] bool
    level: jax.Array  # [H] or []: a part of every value, which `targets` leave out

    @modes.without_debugging()
    def q(self, x: ArrayLike, stage: Scalar | None = None) -> jax.Array:
        """Return the action values, `[..., A]`. An action with no samples has the value −∞.

        Args:
            x: the states, `[..., d]`.
            stage: the steps taken so far in the episode, from 0. It is required with a horizon of
                more than one step, and ignored without a horizon.
        """
        level, rest = self._q(x, stage)
        return level + rest

    def value(self, x: ArrayLike, stage: Scalar | None = None) -> jax.Array:
        """Return the highest action value at each state. The arguments are those of `q`."""
        return self.q(x, stage).max(axis=-1)

    @modes.without_debugging()
    def act(self, x: ArrayLike, stage: Scalar | None = None) -> jax.Array:
        """Return each state's best action, or −1 for NaN values. The arguments are those of `q`."""
        _, q = self._q(x, stage)
        return jnp.where(jnp.isnan(q).any(axis=-1), -1, q.argmax(axis=-1))

    def _q(self, x: ArrayLike, stage: Scalar | None) -> tuple[jax.Array, jax.Array]:
        if jnp.ndim(self.converged) or (stage is not None and np.shape(stage)):
            raise ValueError("the solution or the stage is a batch: use jax.vmap over it")
        x, dim = checks.array("x", x), self.samples.states.shape[1]
        if x.shape[-1:] != (dim,):
            raise ValueError(f"x must have shape [..., {dim}], got {x.shape}")
        level, targets = self.level, self.targets
        if targets.ndim == 2:
            stage = 0 if stage is None and len(targets) == 1 else stage
            stage, valid = checks.index("stage", stage, len(targets))
            level, targets = level[stage], checks.nan_unless(valid, targets[stage])
        return level, _q(self.samples, targets, x)

    def _summary(self) -> str:
        stages = getattr(self.level, "shape", ())[len(getattr(self.converged, "shape", ())) :]
        solved = {"horizon": stages[0] if stages else None, "converged": self.converged}
        return reprs.call("Solution", **self.samples.overview(), **solved)


class Model(Pytree):
    """A model from `fit_kbrl` or `fit_kbsf`. Call `solve` to plan on it."""

    # A backup averages the samples' targets at some anchors: the sampled next states themselves,
    # or KBSF's representatives, whose values are then spread back over the next states.
    samples: Samples
    gather: jax.Array  # [anchors, N]
    spread: jax.Array | None  # [N, anchors]

    def solve(
        self,
        *,
        horizon: int | None = None,
        discount: Scalar | None = None,
        tol: Scalar = 0.0,
        max_iter: int = 100_000,
    ) -> Solution:
        """Plan for a finite `horizon`, with a `discount`, or with both.

        Args:
            horizon: the number of steps in an episode.
            discount: γ, in [0, 1). With a horizon it may be 1, which is then the default.
            tol: without a horizon, the accuracy wanted of the values, in the rewards' units. By
                default the iteration continues until float32 resolves no more.
            max_iter: without a horizon, the most iterations.

        Returns:
            The solution, with the methods `q`, `value` and `act`, and the flag `converged`.
        """
        if horizon is None and discount is None:
            raise ValueError("give a horizon, a discount, or both")
        if horizon is not None:
            horizon = checks.integer(
                "horizon", horizon, high=MAX_ENTRIES // len(self.samples.rewards)
            )
        discount = checks.number(
            "discount", 1 if discount is None else discount, "[0, 1]" if horizon else "[0, 1)"
        )
        tol = checks.number("tol", tol, "[0, inf)")
        return _solve(self, horizon, discount, tol, checks.integer("max_iter", max_iter))

    def _summary(self) -> str:
        if self.spread is None:
            return reprs.call("KBRL", **self.samples.overview())
        count = getattr(self.spread, "shape", [None])[-1]
        return reprs.call("KBSF", **self.samples.overview(), representatives=count)


@compiled("horizon")
def _solve(
    model: Model, horizon: int | None, discount: Scalar, tol: Scalar, max_iter: Scalar
) -> Solution:
    samples = model.samples
    # If no weight is lost, a constant in the rewards changes no choice, and uses up digits.
    is_closed = (samples.beta == 0) & (samples.continues == 1).all()
    offset = jnp.where(is_closed, jnp.clip(0, samples.rewards.min(), samples.rewards.max()), 0)
    rewards = samples.rewards - offset

    def targets(values: jax.Array) -> jax.Array:
        """[N], from the values at the anchors."""
        if model.spread is not None:
            values = jnp.matmul(model.spread, values, precision="highest")
        return rewards + discount * samples.continues * values

    def backup(values: jax.Array) -> jax.Array:
        return samples.average(model.gather, targets(values)).max(axis=1)

    nothing = jnp.zeros(len(model.gather), jnp.float32)
    if horizon is None:
        values, converged = discounted(backup, nothing, discount, tol, max_iter)
        found = jnp.where(jnp.isnan(tol), math.nan, targets(values))
        return Solution(samples, found, converged & ~jnp.isnan(tol), offset / (1 - discount))

    def stage(later: _Stage, _: jax.Array) -> tuple[_Stage, _Stage]:
        values, level = later[0], offset + discount * later[1]
        return (backup(values), level), (targets(values), level)

    stages, levels = backward_induction(stage, (nothing, jnp.float32(0)), horizon)
    return Solution(samples, stages, jnp.isfinite(stages).all(), levels)


@compiled()
def _q(samples: Samples, targets: jax.Array, x: Array) -> jax.Array:
    return samples.average(samples.shares(x), targets)

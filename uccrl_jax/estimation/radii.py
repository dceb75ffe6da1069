"""Confidence radii for mean rewards and, in L1, for cell masses.

"paper" has the published constants. "certified" holds for all states at all times with
probability 1 − δ. "tight" is "certified" without the terms that do not shrink with N.
docs/explanation/uccrl-kd.md has the formulas, and docs/explanation/radius.md the proof.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from uccrl_jax.core.pytree import Pytree, Scalar, static
from uccrl_jax.core.smoothness import Smoothness
from uccrl_jax.core.theory import PublishedTerms
from uccrl_jax.estimation.partitions import Grid
from uccrl_jax.estimation.smoothing import Smoother

MODES = ("tight", "certified", "paper")

OCTAVES = 32
_ROOTS = np.sqrt(2.0 ** np.arange(OCTAVES)).astype(np.float32)
_SPARE = 1 / 12
"""The share of δ that the radii of the rewards and of the histogram leave unused."""


class Context(Pytree):
    """The argument of a user's `radius` or `estimator`: what the learner knows when it plans.

    States and rewards are scaled to [0, 1].

    Attributes:
        visits: N, the visits to each cell and action, raised to at least 1, `[S, A]` int32.
        t: the first step of the episode that is being planned, counted from 1, as a float32.
        delta: the learner's `delta`, or with `doubling` the present phase's share of it.
        smoothness: the problem's `alpha`, `kappa`, `reward`, `transition` and `density`, scaled to
            the unit box, or None if it declares none.
        grid: the cells, with `cells`, `bins`, `atoms`, `size` and `diameter`.
        confidence: the learner's `confidence`.
        smoothing: for the `radius` of `UCCRLKD`, the constants of the kernel estimate at each
            pair's bandwidth. Otherwise it is None, as it is on a finite problem, where nothing is
            smoothed.
    """

    visits: jax.Array
    t: jax.Array
    delta: Scalar
    smoothness: Smoothness | None
    grid: Grid = static()
    confidence: str = static()
    smoothing: Smoother | None = None

    @property
    def samples(self) -> jax.Array:
        """The visits N in float32, `[S, A]`."""
        return self.visits.astype(jnp.float32)

    def log_over_delta(self, factor: float) -> jax.Array:
        """Return log(factor·S·A/δ)."""
        return math.log(factor * self.visits.size) - jnp.log(self.delta)

    @property
    def constants(self) -> Smoothness:
        assert self.smoothness is not None, "learners refuse these modes without the constants"
        return self.smoothness

    @property
    def across_cell(self) -> float:
        """A cell's diameter to the power α: n^(-α) in one dimension."""
        return self.grid.diameter**self.constants.alpha


def reward(context: Context, paper_constant: jax.Array | float | None = None) -> jax.Array:
    """[S, A]. In "paper" mode this is eq. (1), with L = `paper_constant`."""
    n = context.samples
    if context.confidence == "paper":
        assert paper_constant is not None
        log = context.log_over_delta(2) + jnp.log(context.t)
        return paper_constant * context.across_cell + jnp.sqrt(7 * log / (2 * n))
    radius = jnp.sqrt((1 + 1 / n) * (context.log_over_delta(2) + jnp.log1p(n) / 2) / (2 * n))
    if context.confidence == "certified":
        radius += context.constants.reward * context.across_cell
    return radius


def histogram(context: Context, paper_constant: jax.Array | float | None = None) -> jax.Array:
    """[S, A], for the empirical masses."""
    n, cells = context.samples, context.grid.size
    if context.confidence == "paper":
        assert paper_constant is not None
        log = context.log_over_delta(2 / cells) + jnp.log(context.t)
        return paper_constant * context.across_cell + jnp.sqrt(56 * cells * log / n)
    if cells == 1:
        return jnp.zeros_like(n)
    log_subsets = cells * math.log(2) + math.log1p(-(2.0 ** (1 - cells)))
    log = context.log_over_delta(1) + jnp.log1p(n) / 2 + log_subsets
    radius = jnp.sqrt(2 * (1 + 1 / n) * log / n)
    if context.confidence == "certified":
        radius += context.constants.transition * context.across_cell
    return radius


def octave(context: Context) -> jax.Array:
    """[S, A] int32: the j for which 2^j is nearest to N. A pair's bandwidth changes only with j."""
    return jnp.rint(jnp.log2(context.samples)).astype(jnp.int32)


def smoothed(context: Context, smoother: Smoother) -> jax.Array:
    """[S, A], in "tight" or "certified" mode, from the constants at each pair's bandwidth."""
    root = jnp.asarray(_ROOTS).at[octave(context)].get(mode="clip")
    radius = _smoothed(context, smoother, (1 / root + root / context.samples) / 2)
    if context.confidence == "certified":
        radius += context.constants.transition * context.across_cell
    return radius


def best_levels(context: Context, smoother: Smoother) -> jax.Array:
    """[OCTAVES] int32: the level above 0 with the least radius at N = 2^j. It uses no data."""
    levels = jax.tree.map(lambda x: x[None, 1:], smoother._replace(weights=()))
    return 1 + lax.argmin(_smoothed(context, levels, 1 / _ROOTS[:, None]), 1, jnp.int32)


def _smoothed(context: Context, smoother: Smoother, rate: ArrayLike) -> jax.Array:
    """The radius around a cell's mean law, where `rate` is about 1/√N."""
    log = smoother.teeth * math.log(2) + context.log_over_delta(OCTAVES / _SPARE)
    radius = smoother.comb_norm * jnp.sqrt(2 * log) * rate
    if context.smoothness is not None:
        radius += context.smoothness.density * smoother.bias
    return radius + smoother.binning if context.confidence == "certified" else radius


def smoothed_as_published(
    context: Context, terms: PublishedTerms, paper_constant: Scalar
) -> jax.Array:
    """[S, A]: eq. (24), or in d dimensions what Theorem 3 gives, with L = `paper_constant`."""
    c0, bias, spread, rate = (jnp.asarray(x, jnp.float32) for x in terms)
    log = context.log_over_delta(2) + jnp.log(context.t)
    sampling = (bias * paper_constant + spread) * context.samples**-rate * jnp.sqrt(14 * log)
    return c0 * paper_constant * context.across_cell + sampling


def onto_simplex(masses: jax.Array, radius: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Clip and renormalise signed masses [S, A, S], with the radius that still covers the truth.

    Clipping moves them closer to any distribution by ν = Σq⁻. Dividing by Σq⁺ moves them by
    |Σq⁺ − 1|. The two cancel when Σq = 1.
    """
    positive = jnp.maximum(masses, 0)
    total, negative = positive.sum(axis=-1), (positive - masses).sum(axis=-1)
    radius = jnp.clip(radius + jnp.abs(total - 1) - negative, 0, 2)
    empty = total <= 0
    return positive / jnp.where(empty, 1, total)[..., None], jnp.where(empty, 2, radius)

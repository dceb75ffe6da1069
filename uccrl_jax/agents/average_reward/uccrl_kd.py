"""UCCRL-KD (Lakshmanan, Ortner and Ryabko, 2015)."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.agents.average_reward.doubling import DoublingAgent
from uccrl_jax.agents.average_reward.optimism import Estimate, Estimated
from uccrl_jax.agents.cells import check_memory
from uccrl_jax.core import checks, fields, theory
from uccrl_jax.core.compiler.batching import update_where
from uccrl_jax.core.pytree import field, static
from uccrl_jax.core.smoothness import Smoothness
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation import edges, kernels, radii
from uccrl_jax.estimation.cross_validation import cross_validate
from uccrl_jax.estimation.kernels import Kernel
from uccrl_jax.estimation.partitions import Grid, default_bins
from uccrl_jax.estimation.radii import Context
from uccrl_jax.estimation.smoothing import LEVELS, Smoother
from uccrl_jax.estimation.smoothing_matrices import smoother

BANDWIDTHS = ("bound", "rule", "cv", "paper")
_ASSUMED = Smoothness(1.0, 2, 0.0, 0.0, 0.0)
"""The α and κ of a problem that declares none."""


class Smoothing(NamedTuple):
    """The tables that UCCRL-KD works out once from its kernel and its grid."""

    smoother: Smoother
    published: theory.PublishedTerms | None  # for confidence="paper"
    transform: Callable[[jax.Array], jax.Array] | None  # the kernel's, for bandwidth="cv"


def _kernel(name: str, value: object) -> object:
    checks.instance(name, value, Kernel, "kernels.epanechnikov(4)")
    return value


class UCCRLKD(DoublingAgent, kw_only=True):
    """UCCRL with a kernel density estimate of the next state.

    This is the learner of Lakshmanan, Ortner and Ryabko (2015), for problems without a horizon. A
    cell and action with N visits smooths its next states only while that makes its confidence set
    smaller than the histogram's. Nothing is smoothed along a discrete axis.

    It has every setting of `UCCRL`, including `scale`, `delta`, `doubling` and `radius`, but
    `confidence` must be `"tight"`, `"certified"` or `"paper"`. With `"paper"` it always smooths,
    and the default `cells` is that of the paper's Theorem 2 or 4.

    Attributes:
        kernel: a kernel from `kernels`. The default is `kernels.boxes`, or `kernels.epanechnikov`
            with the bandwidths `"paper"` and `"cv"`. Its order is the least that the problem's κ
            allows, or 4 if κ is not declared. Stock kernels are static, and the arguments of a
            custom one's `jax.tree_util.Partial` are traced.
        bandwidth: how the bandwidth is chosen. `"bound"` minimises the radius, and needs the
            problem's `smoothness`. `"rule"` is about ½·N^(-1/(6+d)) on d axes. `"cv"`
            cross-validates on each pair's counts, and is several times slower. `"paper"` is the
            paper's. The last two reject a problem with only some axes discrete. The default is
            `"paper"` for that `confidence`; `"bound"` for `"certified"`, and for a periodic problem
            whose declared κ is below the kernel's order; and otherwise `"rule"`. Static.
        boundary: how the edges of the box are treated: `"wrap"`, `"reflect"`, `"kernel"` (a
            boundary kernel) or `"none"`. The default is `"wrap"` for a periodic problem; `"kernel"`
            for another that declares κ ≥ 1, unless the bandwidth is `"rule"`; and otherwise
            `"reflect"`. Static.
        atoms: whether next states exactly on an edge are counted apart and left unsmoothed. The
            `counts` of an `estimator` then have one more bin at each end of each axis. By default
            it is True unless the problem is periodic. Static.
        bins: the number of bins in which next states are counted along each axis; one count, or one
            for each axis, and a multiple of `cells`. The default is about 512 in one dimension, 32
            in two and 8 in more. Static.
    """

    kernel: Kernel | None = field(None, _kernel)
    bandwidth: str | None = fields.choice(default=None, among=BANDWIDTHS)
    boundary: str | None = fields.choice(default=None, among=edges.BOUNDARIES)
    atoms: bool | None = fields.flag(default=None)
    bins: int | Sequence[int] | None = static(default=None, check=checks.per_axis)
    smoothing: Smoothing | None = fields.derived()

    @property
    def revision(self) -> int:  # type: ignore[override]
        return 1 if self.confidence == "paper" else 2

    def cells_for(self, spec: Spec, steps: int, dim: int) -> int:
        if self.confidence != "paper":
            return super().cells_for(spec, steps, dim)
        known = spec.smoothness or _ASSUMED
        return theory.uccrl_kd_cells(steps, alpha=known.alpha, kappa=known.kappa, dim=dim)

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        agent = super().resolve(spec, total_steps)
        known, kappa = spec.smoothness, (spec.smoothness or _ASSUMED).kappa
        if spec.num_states:
            # Every state is an atom, so there is nothing to smooth.
            return agent._replace(kernel=None, bandwidth=None, boundary=None, atoms=None, bins=None)

        is_smooth = "paper" in (self.confidence, self.bandwidth) or self.bandwidth == "cv"
        family = kernels.epanechnikov if is_smooth else kernels.boxes
        kernel = self.kernel or family(kernels.order_for(kappa))
        # At an edge, a bound on the bias costs most of what smoothing gains.
        wants_bound = spec.periodic or self.confidence == "certified"
        bandwidth = "bound" if wants_bound and known and kernel.order > kappa else "rule"
        bandwidth = self.bandwidth or ("paper" if self.confidence == "paper" else bandwidth)
        boundary = "kernel" if known and kappa and bandwidth != "rule" else "reflect"
        bins = self.bins or default_bins(spec.grid(agent.cells or 1))
        agent = agent._replace(
            kernel=kernel,
            bandwidth=bandwidth,
            boundary=self.boundary or ("wrap" if spec.periodic else boundary),
            atoms=not spec.periodic if self.atoms is None else self.atoms,
            bins=spec.cells(checks.for_each_axis("bins", bins, spec.dim)),
        )
        _check_grid(agent.partition(spec), spec)
        _check_assumptions(agent, kernel, spec)
        return agent

    def partition(self, spec: Spec) -> Grid:
        grid = super().partition(spec)
        return grid._replace(bins=spec.cells(self.bins or grid.cells), atoms=bool(self.atoms))

    def prepare(self, spec: Spec) -> Self:
        kernel, bandwidth, boundary = self.kernel, self.bandwidth, self.boundary
        if self.doubling or kernel is None or bandwidth is None or boundary is None:
            return super().prepare(spec)
        grid, known = self.partition(spec), spec.smoothness or _ASSUMED
        holder = (known.kappa, known.alpha) if bandwidth == "bound" else None
        ladder = tuple(_ladder(bandwidth, grid, known.beta).tolist())
        is_paper = self.confidence == "paper"
        smoothing = Smoothing(
            smoother=smoother(kernel, grid, boundary, ladder, holder),
            published=theory.published_terms(kernel, known, spec.dim) if is_paper else None,
            transform=kernel.transform() if bandwidth == "cv" else None,
        )
        return self._replace(smoothing=smoothing)

    def estimate(
        self, stats: Estimated, last: Estimate, context: Context
    ) -> tuple[Estimate, Context]:
        if self.smoothing is None:
            return super().estimate(stats, last, context)
        smoother, published, _ = self.smoothing
        known = context.smoothness
        constant = None if known is None else jnp.array(jax.tree.leaves(known)).max()
        counts = stats.counts.reshape(-1, *context.grid.slots)
        stale = stats.visits != last.visits

        def smooth(level: jax.Array) -> jax.Array:
            rows, samples = last.masses.reshape(-1, context.grid.size), stats.samples.ravel()
            fresh = smoother.refresh(rows, counts, samples, level.ravel(), stale.ravel())
            return fresh.reshape(last.masses.shape)

        level = radii.octave(context)
        if self.bandwidth == "bound":
            level = radii.best_levels(context, smoother).at[level].get(mode="clip")
            if context.grid.atoms and len(context.grid.continuous) > 1:
                level *= 0  # L_κ says nothing of the mass that is clipped to a face
        elif self.bandwidth == "cv":
            cross_validated = functools.partial(
                _cross_validated, self.smoothing, context.grid, str(self.boundary)
            )
            rows = counts, stale.ravel(), last.level.ravel()
            level = lax.map(lambda row: cross_validated(*row), rows).reshape(stale.shape)

        if published is None or constant is None:
            radius = radii.smoothed(context, smoother.at(level))
        else:
            radius = radii.smoothed_as_published(context, published, constant)

        if self.bandwidth == "paper":
            masses = smooth(level)
        elif self.bandwidth == "bound":
            level, radius = _or_histogram(level, radius, context)
            masses = smooth(level)
        else:
            # Nothing bounds the bias, so it is estimated.
            masses, histogram = smooth(level), smooth(jnp.zeros_like(level))
            radius += _estimated_bias(masses, histogram, context.samples)
            level, radius = _or_histogram(level, radius, context)
            masses = jnp.where(level[..., None] == 0, histogram, masses)
            is_kept = ~stale & (stats.visits > 0)
            level = jnp.where(is_kept, last.level, level)
            radius = jnp.where(is_kept, last.transition_radius, radius)
        estimate = Estimate(stats.visits, masses, radii.reward(context, constant), radius, level)
        return estimate, context._replace(smoothing=smoother.at(level))


def _or_histogram(
    level: jax.Array, radius: jax.Array, context: Context
) -> tuple[jax.Array, jax.Array]:
    """Level 0 with the histogram's radius, wherever smoothing would not make the set smaller."""
    plain = radii.histogram(context)
    pays = (level > 0) & (radius < plain)
    return jnp.where(pays, level, 0), jnp.where(pays, radius, plain)


def _estimated_bias(masses: jax.Array, histogram: jax.Array, samples: jax.Array) -> jax.Array:
    """[S, A]: the L1 distance between the two, less in quadrature what chance would give."""
    distance = jnp.abs(masses - histogram).sum(axis=-1)
    deviations = jnp.sqrt(jnp.abs(histogram * (1 - histogram))).sum(axis=-1)
    return jnp.sqrt(jnp.maximum(distance**2 - 2 / math.pi * deviations**2 / samples, 0))


def _cross_validated(
    smoothing: Smoothing,
    grid: Grid,
    boundary: str,
    counts: jax.Array,
    stale: jax.Array,
    level: jax.Array,
) -> jax.Array:
    """The level nearest the cross-validated bandwidth of one pair's counts, without the atoms."""

    def fit(_: jax.Array) -> jax.Array:
        assert smoothing.transform is not None
        inside = counts[(slice(1, -1),) * counts.ndim] if grid.atoms else counts
        h = cross_validate(inside, smoothing.transform, boundary)
        nearest = lax.argmin(jnp.abs(jnp.log(smoothing.smoother.bandwidth / h)), 0, jnp.int32)
        # At its floor, the data ask for no smoothing.
        return jnp.where(nearest == 1, 0, nearest)

    return update_where(stale, fit, level)


def _ladder(bandwidth: str, grid: Grid, beta: float) -> np.ndarray:
    """The bandwidth at each level. For the rules in N, level j serves N near 2^j.

    "bound" and "rule" keep to h = 1/m for whole m, at which `kernels.boxes` tiles the circle.
    """
    dim, samples = len(grid.continuous), 2.0 ** np.arange(LEVELS)
    cells, bins = (max(x[axis] for axis in grid.continuous) for x in (grid.cells, grid.bins))
    if bandwidth == "paper":
        return samples ** (-1 / (2 * beta + 2 if dim == 1 else 2 * dim + 4))
    if bandwidth == "cv":
        return np.append(0, np.geomspace(min(1 / bins, 0.25), 0.5, LEVELS - 1))
    if bandwidth == "rule":
        return np.append(0, 1 / np.rint(2 * samples[1:] ** (1 / (6 + dim))))
    # Under a cell's width, smoothing gains nothing.
    return np.append(0, 1 / np.unique(np.rint(np.geomspace(2, max(cells, 2), LEVELS - 1)))[::-1])


def _check_grid(grid: Grid, spec: Spec) -> None:
    if any(bins % cells for bins, cells in zip(grid.bins, grid.cells, strict=True)):
        raise ValueError(f"bins={grid.bins} must be a multiple of cells={grid.cells}")
    matrices = LEVELS * sum(b * m for b, m in zip(grid.slots, grid.cells, strict=True))
    check_memory(grid, spec.num_actions, shared_entries=4 * matrices)


def _check_assumptions(agent: UCCRLKD, kernel: Kernel, spec: Spec) -> None:
    """Reject settings under which the radius would not have the guarantee that was asked for."""
    known, mode = spec.smoothness, agent.confidence
    if spec.discrete and agent.bandwidth in ("cv", "paper"):
        raise ValueError(
            f"bandwidth={agent.bandwidth!r} needs a density along every axis, but some are "
            'discrete: use "rule" or "bound"'
        )
    needed = {"certified": "bound", "paper": "paper"}.get(mode, agent.bandwidth)
    if agent.bandwidth != needed and (known is None or kernel.order > known.kappa):
        raise ValueError(f"confidence={mode!r} needs bandwidth={needed!r}")
    if known is None:
        if needed == "bound":
            raise ValueError('bandwidth="bound" needs the environment\'s smoothness')
        return
    if (mode != "tight" or needed == "bound") and kernel.order <= known.kappa:
        raise ValueError(
            f"kernel has order {kernel.order}, but kappa={known.kappa} needs order "
            f"{kernels.order_for(known.kappa)} or more"
        )
    keeps_order = {"kernel": True, "wrap": spec.periodic, "reflect": known.kappa == 0}
    if mode == "certified" and not keeps_order.get(agent.boundary or ""):
        raise ValueError(
            f"boundary={agent.boundary!r} has a bias at the edges that "
            'confidence="certified" cannot bound here: use boundary="kernel"'
        )
    if mode == "paper" and spec.dim > 1 and known.beta < 2:
        raise ValueError(
            'confidence="paper" in several dimensions needs two derivatives of the density '
            f"(Assumption 5), but kappa + alpha = {known.beta}"
        )
    if mode == "paper" and kernel.is_constant and np.isinf(kernel.fourier_norm()):
        raise ValueError(
            f'kernel={kernel!r} jumps at its ends, so the constant C3 of confidence="paper" '
            "is infinite: use kernels.epanechnikov or kernels.biweight"
        )

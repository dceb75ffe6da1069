"""UCCRL-KD (Lakshmanan, Ortner and Ryabko, 2015)."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.agents.average_reward.base import Stats, check_memory
from uccrl_jax.agents.average_reward.optimism import Estimate, OptimisticAgent, OptimisticLearner
from uccrl_jax.agents.average_reward.uccrl import HistogramLearner
from uccrl_jax.core import checks, theory
from uccrl_jax.core.compiler.batching import update_where
from uccrl_jax.core.pytree import static
from uccrl_jax.core.smoothness import Smoothness
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation import edges, kernels, radii
from uccrl_jax.estimation.cross_validation import cross_validate
from uccrl_jax.estimation.kernels import Kernel
from uccrl_jax.estimation.partitions import Grid, default_bins
from uccrl_jax.estimation.radii import Context
from uccrl_jax.estimation.smoothing import LEVELS, Smoother, smoother

BANDWIDTHS = ("bound", "rule", "cv", "paper")
_ASSUMED = Smoothness(1.0, 2, 0.0, 0.0, 0.0)
"""The α and κ of a problem that declares none."""


class UCCRLKD(OptimisticAgent, kw_only=True):
    """UCCRL with a kernel density estimate of the next state.

    It has the settings of `UCCRL`, with cells from Theorem 2 or 4 by default, and these:

    Attributes:
        kernel: by default Epanechnikov's, of the least order that κ allows (4 if κ is unknown).
        bandwidth: "bound" minimises the radius, and is the default if the smoothness is
            declared and the kernel's order is above κ. Else "rule", ½·N^(-1/(6+d)), is.
            "cv" cross-validates on each pair's counts. "paper" goes with that mode of confidence.
        boundary: "wrap" (the default for a periodic problem), "kernel" (for another that
            declares κ ≥ 1), "reflect" (for the rest) or "none".
        atoms: whether to leave next states on an edge unsmoothed. By default, unless periodic.
        bins: per axis, a multiple of the cells. Next states are counted in these.
    """

    kernel: Kernel | None = None
    bandwidth: str | None = static(default=None)
    boundary: str | None = static(default=None)
    atoms: bool | None = static(default=None)
    bins: int | Sequence[int] | None = static(default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kernel is not None:
            checks.instance("kernel", self.kernel, Kernel, "kernels.epanechnikov(4)")
        if self.bandwidth is not None:
            checks.choice("bandwidth", self.bandwidth, BANDWIDTHS)
        if self.boundary is not None:
            checks.choice("boundary", self.boundary, edges.BOUNDARIES)
        if self.atoms is not None:
            self._set(atoms=checks.flag("atoms", self.atoms))
        if self.bins is not None:
            self._set(bins=checks.per_axis("bins", self.bins))

    def cells_for(self, spec: Spec, steps: int) -> int:
        known = spec.smoothness or _ASSUMED
        return theory.uccrl_kd_cells(steps, alpha=known.alpha, kappa=known.kappa, dim=spec.dim)

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        agent: Any = super().resolve(spec, total_steps)
        known, kappa = spec.smoothness, (spec.smoothness or _ASSUMED).kappa
        if spec.num_states:
            # Every state is an atom, so there is nothing to smooth.
            return agent._replace(kernel=None, bandwidth=None, boundary=None, atoms=None, bins=None)

        kernel = self.kernel or kernels.epanechnikov(kernels.order_for(kappa))
        bandwidth = "bound" if known and kernel.order > kappa else "rule"
        boundary = "wrap" if spec.periodic else "kernel" if known and kappa else "reflect"
        agent = agent._replace(
            kernel=kernel,
            bandwidth=self.bandwidth or ("paper" if self.confidence == "paper" else bandwidth),
            boundary=self.boundary or boundary,
            atoms=not spec.periodic if self.atoms is None else self.atoms,
            bins=checks.for_each_axis(
                "bins", self.bins or default_bins(spec.grid(agent.cells)), spec.dim
            ),
        )
        _check_grid(Grid(agent.cells, agent.bins, agent.atoms), spec)
        _check_assumptions(agent, spec)
        return agent

    def on_grid(self, spec: Spec) -> OptimisticLearner:
        agent: Any = self
        if spec.num_states:
            return HistogramLearner(self, spec, agent.histogram_grid)
        grid, known = Grid(agent.cells, agent.bins, agent.atoms), spec.smoothness or _ASSUMED
        holder = (known.kappa, known.alpha) if self.bandwidth == "bound" else None
        ladder = tuple(_ladder(agent.bandwidth, grid, known.beta).tolist())
        is_paper = self.confidence == "paper"
        return KernelLearner(
            self,
            spec,
            grid,
            smoother=smoother(agent.kernel, grid, agent.boundary, ladder, holder),
            published=theory.published_terms(agent.kernel, known, spec.dim) if is_paper else None,
            transform=agent.kernel.transform() if self.bandwidth == "cv" else None,
        )


@dataclasses.dataclass(frozen=True)
class KernelLearner(OptimisticLearner):
    smoother: Smoother
    published: theory.PublishedTerms | None
    transform: Callable[[jax.Array], jax.Array] | None

    def estimate(self, stats: Stats, context: Context) -> tuple[Estimate, Context]:
        known, last = context.smoothness, stats.model
        constant = None if known is None else jnp.array(jax.tree.leaves(known)).max()
        counts = stats.counts.reshape(-1, *self.grid.slots)
        stale = (stats.visits != last.visits).ravel()

        choices = radii.smoothed(context, self.smoother)
        if self.agent.bandwidth == "bound":
            level = lax.argmin(choices, 2, jnp.int32)
        elif self.agent.bandwidth == "cv":
            rows = counts, stale, last.level.ravel()
            level = lax.map(lambda row: self._cross_validate(*row), rows).reshape(self.pairs)
        else:
            level = jnp.rint(jnp.log2(context.samples)).astype(jnp.int32)

        def smooth(level: jax.Array) -> jax.Array:
            rows, samples = last.masses.reshape(-1, self.grid.size), stats.samples.ravel()
            fresh = self.smoother.refresh(rows, counts, samples, level.ravel(), stale)
            return fresh.reshape(last.masses.shape)

        masses = smooth(level)
        if self.published is None:
            radius = jnp.take_along_axis(choices, level[..., None], axis=2, mode="clip")[..., 0]
        else:
            radius = radii.smoothed_as_published(context, self.published, constant)
        if self.agent.bandwidth in ("rule", "cv"):
            # Nothing bounds the bias, so the data must: a pair whose smoothed masses lie outside
            # the histogram's confidence set uses the histogram, which is level 0.
            histogram, reach = smooth(jnp.zeros_like(level)), radii.histogram(context)
            is_far = jnp.abs(masses - histogram).sum(axis=-1) > reach
            level = jnp.where(stale.reshape(self.pairs), jnp.where(is_far, 0, level), last.level)
            masses = jnp.where(level[..., None] == 0, histogram, masses)
            radius = jnp.where(level == 0, reach, radius)
        estimate = Estimate(stats.visits, masses, radii.reward(context, constant), radius, level)
        return estimate, context._replace(smoothing=self.smoother.at(level))

    def _cross_validate(self, counts: jax.Array, stale: jax.Array, level: jax.Array) -> jax.Array:
        """The level nearest the cross-validated bandwidth of one pair's counts, atoms apart."""

        def fit(_: jax.Array) -> jax.Array:
            assert self.transform is not None
            inside = counts[(slice(1, -1),) * counts.ndim] if self.grid.atoms else counts
            h = cross_validate(inside, self.transform, self.agent.boundary)
            nearest = lax.argmin(jnp.abs(jnp.log(self.smoother.bandwidth / h)), 0, jnp.int32)
            # At its floor, the data ask for no smoothing.
            return jnp.where(nearest == 1, 0, nearest)

        return update_where(stale, fit, level)


def _ladder(bandwidth: str, grid: Grid, beta: float) -> np.ndarray:
    """The bandwidth at each level. For the rules in N, level j serves N near 2^j."""
    if bandwidth in ("bound", "cv"):
        return np.append(0, np.geomspace(min(1 / max(grid.bins), 0.25), 0.5, LEVELS - 1))
    samples = 2.0 ** np.arange(LEVELS)
    if bandwidth == "rule":
        return np.append(0, samples[1:] ** (-1 / (6 + grid.dim)) / 2)
    return samples ** (-1 / (2 * beta + 2 if grid.dim == 1 else 2 * grid.dim + 4))


def _check_grid(grid: Grid, spec: Spec) -> None:
    if any(bins % cells for bins, cells in zip(grid.bins, grid.cells, strict=True)):
        raise ValueError(f"bins={grid.bins} must be a multiple of cells={grid.cells}")
    matrices = LEVELS * sum(b * m for b, m in zip(grid.slots, grid.cells, strict=True))
    check_memory(grid, spec.num_actions, shared_entries=4 * matrices)


def _check_assumptions(agent: Any, spec: Spec) -> None:
    """Refuse settings under which the radius would not be what its name says."""
    known, kernel, mode = spec.smoothness, agent.kernel, agent.confidence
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
    if mode == "certified" and not keeps_order.get(agent.boundary):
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

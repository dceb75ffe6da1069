"""UCCRL-KD (Lakshmanan, Ortner and Ryabko, 2015)."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.cells import Stats, check_memory
from uccrl_jax.agents.optimism import Estimate, OptimisticAgent, OptimisticLearner
from uccrl_jax.agents.uccrl import HistogramLearner
from uccrl_jax.core import checks, theory
from uccrl_jax.core.batching import on_host
from uccrl_jax.core.pytree import static
from uccrl_jax.envs.protocol import Spec
from uccrl_jax.estimation import edges, kernels, radii
from uccrl_jax.estimation.grid import Grid, default_bins
from uccrl_jax.estimation.kernels import Kernel
from uccrl_jax.estimation.radii import Context
from uccrl_jax.estimation.smoothing import LEVELS, Smoother, smoother

BANDWIDTHS = ("bound", "rule", "paper")


class UCCRLKD(OptimisticAgent, kw_only=True):
    """UCCRL with a kernel density estimate of the next state.

    It has the settings of `UCCRL`, with cells from Theorem 2 or 4 by default, and these:

    Attributes:
        kernel: by default Epanechnikov's, of the least order that κ allows (4 if κ is unknown).
        bandwidth: "bound" minimises the radius, and is the default if the smoothness is
            declared and the kernel's order is above κ. Else "rule", ½·N^(-1/(6+d)), is.
            "paper" goes with that mode of confidence.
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

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        self._check_constants(spec)
        known = spec.smoothness
        alpha, kappa = (known.alpha, known.kappa) if known else (1.0, 2)
        default = theory.uccrl_kd_cells(total_steps, alpha=alpha, kappa=kappa, dim=spec.dim)
        agent: Any = self._with_cells(spec, default)
        if spec.num_states:
            # Every state is an atom, so there is nothing to smooth.
            check_memory(Grid(agent.cells, agent.cells), spec.num_actions)
            return agent._replace(kernel=None, bandwidth=None, boundary=None, atoms=None, bins=None)

        kernel = self.kernel or kernels.epanechnikov(kernels.order_for(kappa))
        bandwidth = "bound" if known and kernel.order > kappa else "rule"
        boundary = "wrap" if spec.periodic else "kernel" if known and kappa else "reflect"
        agent = agent._replace(
            kernel=kernel,
            bandwidth=self.bandwidth or ("paper" if self.confidence == "paper" else bandwidth),
            boundary=self.boundary or boundary,
            atoms=not spec.periodic if self.atoms is None else self.atoms,
            bins=checks.for_each_axis("bins", self.bins or default_bins(agent.cells), spec.dim),
        )
        _check_grid(Grid(agent.cells, agent.bins, agent.atoms), spec)
        _check_assumptions(agent, spec)
        return agent

    def learner(self, spec: Spec) -> OptimisticLearner:
        agent: Any = self
        if spec.num_states:
            return HistogramLearner(self, spec, Grid(agent.cells, agent.cells))
        grid, known = Grid(agent.cells, agent.bins, agent.atoms), spec.smoothness
        holder = (known.kappa, known.alpha) if known and self.bandwidth == "bound" else None
        ladder = tuple(_ladder(agent.bandwidth, grid, spec).tolist())
        tables = smoother(agent.kernel, grid, agent.boundary, ladder, holder)
        return KernelLearner(self, spec, grid, tables)


@dataclasses.dataclass(frozen=True)
class KernelLearner(OptimisticLearner):
    smoother: Smoother

    def estimate(self, stats: Stats, context: Context) -> Estimate:
        known, last = context.smoothness, stats.model
        constant = None if known is None else jnp.array(jax.tree.leaves(known)).max()
        level = jnp.rint(jnp.log2(context.samples)).astype(jnp.int32)
        if context.confidence == "paper":
            radius = radii.smoothed_as_published(context, self.agent.kernel, constant)
        else:
            choices = radii.smoothed(context, self.smoother)
            if self.agent.bandwidth == "bound":
                level = jax.lax.argmin(choices, 2, jnp.int32)
            radius = jnp.take_along_axis(choices, level[..., None], axis=2, mode="clip")[..., 0]
        masses = self.smoother.refresh(
            last.masses.reshape(-1, self.grid.size),
            stats.counts.reshape(-1, *self.grid.slots),
            level.ravel(),
            stale=(stats.visits != last.visits).ravel(),
        )
        reward_radius = radii.reward(context, constant)
        return Estimate(stats.visits, masses.reshape(last.masses.shape), reward_radius, radius)


def _ladder(bandwidth: str, grid: Grid, spec: Spec) -> np.ndarray:
    """The bandwidth at each level. For the rules in N, level j serves N near 2^j."""
    if bandwidth == "bound":
        return np.append(0, np.geomspace(min(1 / max(grid.bins), 0.25), 0.5, LEVELS - 1))
    samples = 2.0 ** np.arange(LEVELS)
    if bandwidth == "rule":
        return samples ** (-1 / (6 + grid.dim)) / 2
    beta = spec.smoothness.beta if spec.smoothness else 3.0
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
    if mode == "paper" and not checks.is_traced(kernel) and np.isinf(on_host(kernel.fourier_norm)):
        raise ValueError(
            f'kernel={kernel!r} jumps at its ends, so the constant C3 of confidence="paper" '
            "is infinite: use kernels.epanechnikov or kernels.biweight"
        )

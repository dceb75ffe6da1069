"""How good the density estimates are, and how honest their confidence radii."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents import UCCRLKD
from uccrl_jax.analysis.statistics import mean_interval, share_interval, slope_interval
from uccrl_jax.envs import CosineTilt, exact_model
from uccrl_jax.estimation import kernels, radii
from uccrl_jax.figures.chart import Chart, Curve, Panel, power
from uccrl_jax.figures.job import Job

_BINS = 5040  # it has many divisors, for the histograms


def density(job: Job) -> Chart:
    """The L1 error of kernel estimates of each order, and of the histogram, against N."""
    seeds, sizes = job.size((64, 10 ** np.arange(2, 9)), (8, 10 ** np.arange(2, 7)))
    edges = np.arange(_BINS + 1) / _BINS
    exact = np.exp(np.cos(np.pi * (edges[1:] + edges[:-1])))
    exact /= exact.sum()
    seen = np.random.default_rng(0).multinomial(sizes, exact, (seeds, len(sizes))) / sizes[:, None]

    def histogram(count: int) -> np.ndarray:
        return seen.reshape(seeds, len(sizes), count, -1).mean(axis=-1).repeat(_BINS // count, -1)

    def smoothed(order: int, h: float) -> np.ndarray:
        lags = (edges - 0.5 / _BINS + np.array([[-1], [0]])) / h  # around the circle
        weights = np.diff(np.asarray(kernels.epanechnikov(order).cdf(jnp.float32(lags)))).sum(
            axis=0
        )
        return np.fft.irfft(np.fft.rfft(seen) * np.fft.rfft(weights), _BINS)

    def curves(style: int, name: str, order: int, estimates: Iterable[np.ndarray]) -> list[Curve]:
        errors = np.array([abs(estimate - exact).sum(axis=-1) for estimate in estimates])
        best = errors[errors.mean(axis=1).argmin(axis=0), :, np.arange(len(sizes))].T
        slope, predicted = (
            slope_interval(sizes[-4:], best[:, -4:]).estimate,
            -order / (2 * order + 1),
        )
        line = best[:, -1].mean() * (sizes / sizes[-1]) ** predicted
        return [
            Curve(f"{name}: {slope:.2f}", sizes, mean_interval(best), style),
            Curve(f"predicted: {predicted:.2f}", sizes, line, style, ":"),
        ]

    found = [curves(1, "Histogram", 1, (histogram(m) for m in range(1, 2521) if _BINS % m == 0))]
    for style, order in [(0, 2), (2, 4), (3, 6)]:
        estimates = (smoothed(order, h) for h in np.geomspace(0.01, 1, 41))
        found.append(curves(style, f"Kernel of order {order}", order, estimates))
    in_columns = [pair[column] for column in range(2) for pair in found]
    return Chart(
        f"Means of {seeds} seeds, with 95% intervals. Each N has the bandwidth or bin count "
        "with the least mean error. The legend gives slopes fitted to the 4 largest N.",
        [Panel("p(x) ∝ exp(cos 2πx)", "Samples, N", "L1 error", in_columns, log="xy")],
    )


def confidence(job: Job) -> Chart:
    """Each confidence mode's radius against the real error, and its coverage."""
    seeds, steps, cells = job.size((100, 10**6, 32), (16, 10**4, 8))
    sizes, scales = 10 ** np.arange(1, 9), [1 / 64, 1 / 16, 1 / 4, 1 / 2, 1]
    agents = {mode: UCCRLKD(cells=cells, confidence=mode) for mode in radii.MODES}
    options = {"grid": {"agent.scale": scales}, "record": 1, "diagnostics": True}
    data = job.sweep("confidence", agents, CosineTilt(), seeds, steps, **options)
    covered = (data.uncovered.isel(step=-1) == 0).sum("seed")

    errors, coverage = [], []
    for style, (mode, agent) in enumerate(agents.items()):
        radius, error = _radius_and_error(agent, sizes, seeds)
        errors.append(Curve(f"{mode}: radius", sizes, radius.mean(axis=0), style))
        errors.append(Curve(f"{mode}: error", sizes, mean_interval(error), style, "--"))
        share = share_interval(covered.sel(agent=mode).values, seeds)
        coverage.append(Curve(mode, scales, share, style))
    coverage.append(Curve("1 − δ", scales, [0.95] * len(scales), 6, ":"))
    return Chart(
        f"UCCRL-KD on the cosine tilt, with {cells} cells; {seeds} seeds, with 95% intervals. "
        "The error is the largest over the states of the cell. A run is covered if every set "
        "of every episode holds the true model.",
        [
            Panel(
                "Masses of the last cell, action 1",
                "Visits, N",
                "L1 distance",
                errors[::2] + errors[1::2],
                "xy",
            ),
            Panel(
                f"Runs of {power(steps)} steps",
                "Scale of the radii",
                "Share of runs covered",
                coverage,
                "x",
            ),
        ],
    )


def _radius_and_error(
    agent: UCCRLKD, sizes: np.ndarray, seeds: int
) -> tuple[np.ndarray, np.ndarray]:
    """[seeds, sizes], after that many visits to one pair, from states uniform in its cell."""
    env = CosineTilt()
    spec = jax.jit(lambda env: env.spec)(env)
    learner = agent.resolve(spec, 1).prepare(spec)
    (cells,), (bins,) = learner.partition(spec)[:2]
    sources = 1 - np.array([[0], [0.5], [1]], np.float32) / cells
    masses = jax.jit(
        jax.vmap(lambda s: env.masses(s, jnp.int32(1), *exact_model.edges(spec, [bins])))
    )
    exact = np.asarray(masses(sources), np.float64)
    mean = exact[1] / exact[1].sum()  # the masses are linear in the state
    counts = np.random.default_rng(0).multinomial(sizes, mean, (seeds, len(sizes))).astype(np.int32)

    def believed(counts: jax.Array) -> tuple[jax.Array, jax.Array]:
        stats, visits = learner.init_stats(spec), counts.sum(dtype=jnp.int32)
        stats = stats._replace(
            visits=stats.visits.at[-1, 1].set(visits), counts=stats.counts.at[-1, 1].set(counts)
        )
        sets = learner.confidence_set(spec, stats, visits)
        return sets.transition_radius[-1, 1], sets.masses[-1, 1]

    radius, estimate = jax.device_get(jax.lax.map(believed, counts.reshape(-1, bins)))
    error = (
        abs(estimate[:, None] - exact.reshape(3, cells, -1).sum(axis=-1)).sum(axis=-1).max(axis=1)
    )
    return radius.reshape(seeds, -1), error.reshape(seeds, -1)

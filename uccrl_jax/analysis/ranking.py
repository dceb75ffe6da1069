"""Ranking learners across environments."""

import math
import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from uccrl_jax.analysis import scores
from uccrl_jax.analysis.datasets import (
    REGRETS,
    Labels,
    dims_of,
    distinct,
    final,
    final_scores,
    gain_error,
    has_failed,
    label,
    longest,
    measure,
    whole,
)
from uccrl_jax.analysis.statistics import Interval
from uccrl_jax.core import checks

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Ends: TypeAlias = str | Sequence[str | float]
"""What scores 0 and what scores 1, each a learner or a number. A lone learner scores 0."""

FEWEST_SEEDS = 3
MAX_COMPARISONS = 10**7
"""Learners² × environments × seeds."""


class Ranking(NamedTuple):
    """The three tables that `rank` returns, as a named tuple. Each has the best learner first.

    Attributes:
        overall: a row for each learner, `agent`, with `of`, `seeds`, the number of runs that
            `failed`, and `iqm` with a 95% interval from `low` to `high`. That is the interquartile
            mean: the mean of the middle half of its scores, over all environments and seeds. A run
            on a quartile counts in part.
        pairs: a row for each two learners, with the `chance` that a run of `agent` beats an
            independent run of `against`, and its 95% interval from `low` to `high`. It is averaged
            over environments, a tie counts half, and it does not depend on `reference`.
        scores: a row for each `agent` and `env`, with the mean `score`.
    """

    overall: "pd.DataFrame"
    pairs: "pd.DataFrame"
    scores: "pd.DataFrame"

    def __repr__(self) -> str:
        return "\n\n".join(f"{name}:\n{table}" for name, table in self._asdict().items())


def rank(
    data: "xr.Dataset", of: str | None = None, *, reference: Ends | Mapping[Any, Ends] | None = None
) -> Ranking:
    """Rank learners by their final results in all of a sweep's environments.

    Every run gets a score on a common scale, and learners are ordered by the interquartile mean of
    their scores, as in Agarwal et al. (2021). A failed run counts as the worst in its environment.
    Only the longest runs are ranked, and only the seeds that all points have, of which there must
    be 3 or more. Learners² × environments × seeds may be at most 10^7.

    Args:
        data: what `sweep`, `load`, `merge` or `tune` returns. Each setting in a grid counts as a
            learner, or as an environment, of its own.
        of: the measure whose final value is scored, as in `report`.
        reference: the scale. With None, a run's score is the share of all the runs in its
            environment that it beats. That needs no optimal gain and has no units, but it ignores
            by how much a run wins, and changes when a learner is added. Of two learners, one that
            always wins scores 0.75. A pair such as `("Uniform", "Oracle")` or `(900, 0)` gives a
            linear scale, on which the first scores 0 and the second 1. Each is a number in the
            units of `of`, or a learner's label, which stands for its interquartile mean in that
            environment. If `of` is a regret, a lone label scores 0, and no regret scores 1. A dict
            gives a label or a pair for each environment. With an `"env.NAME"` grid as well as a
            dict of environments, its keys are tuples such as `("Steep", 0.9)`.

    Returns:
        A `Ranking`, with the tables `overall`, `pairs` and `scores`.
    """
    import pandas as pd

    data = longest(whole(data))
    of = measure(data, of)
    learners, envs = (distinct(dims_of(data, kind), data) for kind in ("agent", "env"))
    if (size := len(learners) ** 2 * len(envs) * data.sizes["seed"]) > MAX_COMPARISONS:
        raise ValueError(
            f"learners² × environments × seeds is {size:,}, over the limit of "
            f"{MAX_COMPARISONS:,}: tune the learners first, or select some with data.sel"
        )
    names, places = [label(x) for _, x in learners], [x for _, x in envs]

    def gathered(array: "xr.DataArray") -> np.ndarray:
        return np.array([[array.sel(a | e).values for e, _ in envs] for a, _ in learners])

    runs, failed = _completed(
        gathered(final_scores(data, of)), gathered(has_failed(data)), names, places
    )
    if reference is None:
        normalised, iqm = scores.percentiles(runs), scores.percentile_iqm(runs)
    else:
        zero, one = _anchors(reference, of, names, places)
        for place, gap in zip(places, one.at(runs) - zero.at(runs), strict=True):
            if not gap > 0:
                raise ValueError(
                    f"in {label(place) or 'the environment'}, the reference that scores 1 is no "
                    f"better than the one that scores 0, by {of}"
                )
        error = gathered(final(gain_error(data, of)).broadcast_like(data.ok))[0, :, :1]
        normalised = scores.between(runs, zero, one)
        iqm = scores.anchored_iqm(runs, zero, one, error)

    order = np.argsort(-iqm.estimate, kind="stable")
    overall = {"agent": names, "of": of, "seeds": runs.shape[-1], "failed": failed.sum(axis=(1, 2))}
    overall |= dict(zip(("iqm", "low", "high"), iqm, strict=True))
    pairs = [
        (names[a], names[b], *chance)
        for i, a in enumerate(order[:-1], 1)
        for b, *chance in zip(order[i:], *_chances(runs[a], runs[order[i:]]), strict=True)
    ]
    means = [
        (names[a], label(place), normalised[a, e].mean())
        for a in order
        for e, place in enumerate(places)
    ]
    return Ranking(
        pd.DataFrame(overall).iloc[order].reset_index(drop=True),
        pd.DataFrame(pairs, columns=["agent", "against", "chance", "low", "high"]),
        pd.DataFrame(means, columns=["agent", "env", "score"]),
    )


def _chances(one: np.ndarray, others: np.ndarray) -> Interval:
    return scores.chance_interval(np.stack(np.broadcast_arrays(one, others), axis=1))


def _completed(
    runs: np.ndarray, failed: np.ndarray, names: list[str], places: list[Labels]
) -> tuple[np.ndarray, np.ndarray]:
    """Both arrays for the seeds that were run everywhere, with the failed runs filled in."""
    was_run = failed | ~np.isnan(runs)
    for a, e in np.argwhere(~was_run.any(axis=-1)):
        raise ValueError(
            f"{names[a]} was never run in {label(places[e]) or 'the environment'}: run it, or "
            "leave one of them out with data.drop_sel"
        )
    shared = was_run.all(axis=(0, 1))
    if shared.sum() < FEWEST_SEEDS:
        raise ValueError(
            f"a ranking needs {FEWEST_SEEDS} or more seeds that all points have, got {shared.sum()}"
        )
    runs, failed = runs[..., shared], failed[..., shared]
    for e in np.flatnonzero(failed.all(axis=(0, 2))):
        raise ValueError(f"every run failed in {label(places[e]) or 'the environment'}")
    if not shared.all():
        message = f"only the {shared.sum():,} seeds that all points share are ranked"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    if failed.any():
        message = "each failed run counts as the worst in its environment, and in `failed`"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    worst = np.nextafter(np.nanmin(runs, axis=(0, 2), keepdims=True), -np.inf)
    return np.where(failed, worst, runs), failed


def _anchors(
    reference: Ends | Mapping[Any, Ends], of: str, names: list[str], places: list[Labels]
) -> tuple[scores.Anchor, scores.Anchor]:
    given, weights = np.zeros((2, len(places))), np.zeros((2, len(names), len(places)))
    for e, place in enumerate(places):
        for i, end in enumerate(_ends(reference, of, place)):
            if isinstance(end, str):
                weights[i, names.index(checks.choice("reference learner", end, names)), e] = 1
            else:
                given[i, e] = -end if of in REGRETS else end
    return scores.Anchor(given[0], weights[0]), scores.Anchor(given[1], weights[1])


def _ends(reference: object, of: str, place: Labels) -> list[str | float]:
    """What scores 0 and what scores 1 in one environment."""
    if isinstance(reference, Mapping):
        values = tuple(x for x in place.values() if x is not None)
        key = values[0] if len(values) == 1 else values
        if not values:
            raise ValueError("reference is by environment, but the data has only one: give a pair")
        if key not in reference:
            raise ValueError(f"reference has nothing for the environment {key!r}")
        reference = reference[key]
    if isinstance(reference, str):
        if of not in REGRETS:
            raise ValueError(
                f"{'rewards' if of == 'reward' else 'returns'} need a second reference, which "
                f"scores 1, as in ({reference!r}, 'oracle')"
            )
        return [reference, 0.0]
    if isinstance(reference, Sequence | np.ndarray) and len(reference) == 2:
        ends = [x if isinstance(x, str) else np.asarray(x).tolist() for x in reference]
        given = [x for x in ends if not isinstance(x, str)]
        if all(isinstance(x, numbers.Real) and math.isfinite(x) for x in given):
            return ends
    raise ValueError(
        f"reference must be a label, or a pair of labels or finite numbers, got {reference!r}"
    )

"""Kernel-based stochastic factorisation: KBRL in linear time, on a few representative states."""

import jax.numpy as jnp
from jax.typing import ArrayLike

from uccrl_jax.agents.offline.model import Model
from uccrl_jax.agents.offline.samples import (
    Samples,
    check_size,
    checked_samples,
    finite,
    normalised,
)
from uccrl_jax.core import checks
from uccrl_jax.core.compiler.programs import compiled
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.types import Array
from uccrl_jax.estimation.similarity import Metric, Profile


def fit_kbsf(
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    *,
    representatives: ArrayLike,
    num_actions: int,
    bandwidth: Scalar,
    spread: Scalar | None = None,
    terminals: ArrayLike | None = None,
    metric: Metric | None = None,
    profile: Profile | None = None,
) -> Model:
    """Fit the model of kernel-based stochastic factorisation to a batch of N transitions.

    KBSF (Barreto, Precup and Pineau, 2011) is KBRL planned on m representative states. An iteration
    costs N·m, which may be at most 2^28. The function is pure, and can be vmapped over data sets
    and bandwidths.

    Args:
        states: the states in which the actions were taken, `[N, d]`, in any units.
        actions: the actions' indices, `[N]`.
        rewards: the rewards, `[N]`, in any units.
        next_states: the states to which the steps led, `[N, d]`.
        representatives: the states on which it plans, `[m, d]`.
        num_actions: the number of actions, at most 256. They are numbered from 0.
        bandwidth: σ in the samples' weights g(distance/σ).
        spread: the bandwidth with which a next state is shared among the representatives. By
            default it is `bandwidth`.
        terminals: true where nothing follows the transition, `[N]`. By default none are.
        metric: the distance between two states, as in `fit_kbrl`.
        profile: the function g, as in `fit_kbrl`.

    Returns:
        The model, whose `solve` gives values and a policy.
    """
    transitions = states, actions, rewards, next_states, terminals
    samples = checked_samples(*transitions, num_actions, bandwidth, metric, profile)
    points, valid = finite("representatives", representatives)
    if points.ndim != 2 or points.size == 0 or points.shape[1] != samples.states.shape[1]:
        raise ValueError(
            f"representatives must have shape [m, {samples.states.shape[1]}], got {points.shape}"
        )
    check_size(len(points), samples, "use fewer representatives or samples")
    spread = checks.number("spread", bandwidth if spread is None else spread, "(0, inf)")
    return _fit(samples, points, checks.nan_unless(valid, spread))


@compiled()
def _fit(samples: Samples, representatives: Array, spread: Scalar) -> Model:
    similarity = samples.similarity._replace(bandwidth=spread)
    points = jnp.asarray(representatives)
    logs = similarity.log_weights(similarity.distances(samples.next_states, points))
    return Model(samples, samples.shares(points), normalised(logs, 0.0))

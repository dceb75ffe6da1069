"""Bounds on the optimal gain of a continuous model, from its values at the centres of cells."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from uccrl_jax.core.smoothness import Smoothness
from uccrl_jax.planning import tables
from uccrl_jax.planning.value_iteration import RESOLUTION, value_iteration

_MAX_SWEEPS = 10_000


class GainBound(NamedTuple):
    """ρ* lies within `error` of `gain`."""

    gain: jax.Array
    error: jax.Array


@jax.jit
def bound_gain(
    transitions: jax.Array, rewards: jax.Array, smoothness: Smoothness, diameter: float
) -> GainBound:
    """From masses [S, A, S] and mean rewards [S, A] in [0, 1], at the centres of the cells.

    For any v that is constant on cells, ρ* lies between the least and the greatest Tv − v over
    all states. That differs from its value at the cell's centre by at most
    (L_r + L_s·span(v)/2)·(diameter/2)^α. So the bound holds even if the iteration stops early.
    """
    defect = jnp.abs(transitions.sum(axis=-1) - 1).max()
    start = jnp.zeros_like(rewards[:, 0])
    bias = value_iteration(
        tables.backup(transitions, rewards), start, tol=1e-6, max_iter=_MAX_SWEEPS
    ).bias
    change = tables.advantages(transitions, rewards, bias).max(axis=1)
    span = bias.max()
    within_cell = (smoothness.reward + smoothness.transition * span / 2) * (
        diameter / 2
    ) ** smoothness.alpha
    rounding = (RESOLUTION + defect) * (1 + span)
    return GainBound(
        (change.max() + change.min()) / 2, jnp.ptp(change) / 2 + within_cell + rounding
    )

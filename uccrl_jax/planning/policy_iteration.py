"""The optimal gain and span of a finite model, in float64 on the host.

Policy iteration with a discount of 1 − ε needs no assumption on the chains: walls, traps and slow
mixing are all the same to it. With R = ε(εI − (P − I))⁻¹, a policy's Rr is its gain plus ε times
its bias and so on, and each further product with R shrinks the rest by ε times the mixing time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

EPSILON = 2.0**-34
"""It looks eight times further ahead than the longest run."""

_LOOKAHEAD = 32
_TIE = 2.0**-46
_SAME_GAIN = 1e-6


class Optimum(NamedTuple):
    gain: float  # from the start
    error: float  # an estimate, which matters only if mixing takes some 10^8 steps
    span: float  # of the bias, over the states that can be reached; NaN if their gains differ


def solve(transitions: np.ndarray, rewards: np.ndarray, start: int) -> Optimum:
    """For tables [S, A, S] and [S, A]. All is NaN if they hold one."""
    from scipy import sparse

    if np.isnan(transitions).any() or np.isnan(rewards).any():
        return Optimum(np.nan, np.nan, np.nan)
    graph = sparse.csr_array(transitions.any(axis=1))
    reached = sparse.csgraph.breadth_first_order(graph, start, return_predecessors=False)
    size, actions = len(reached), rewards.shape[1]  # the start is now state 0
    pairs = (reached[:, None] * actions + np.arange(actions)).ravel()
    masses = sparse.csr_array(transitions.reshape(-1, len(rewards)))[pairs][:, reached]
    masses = masses.astype(np.float64)
    masses = sparse.diags_array(1 / masses.sum(axis=1)) @ masses
    paid = rewards[reached].astype(np.float64)

    states, policy, level = np.arange(size), paid.argmax(axis=1), paid[0].max()
    drift, tried = _drift(masses, states.repeat(actions)), set()
    while policy.tobytes() not in tried:  # rounding could make equally good policies take turns
        tried.add(policy.tobytes())
        discounted = _resolvent(masses[states * actions + policy])
        # Values are counted from the start's gain, so that they stay of the size of the bias.
        level += EPSILON * discounted(paid[states, policy] - level)[0]
        values = discounted(paid[states, policy] - level)
        policy = _improved(policy, paid - level, values, drift)

    near = EPSILON * discounted(EPSILON * values)
    gains = EPSILON * discounted(near)
    error = abs(gains - near)
    is_level = np.ptp(gains) <= _SAME_GAIN * np.ptp(paid[states, policy]) + 2 * error.max()
    return Optimum(level + gains[0], error[0], np.ptp(values) if is_level else np.nan)


def _improved(
    policy: np.ndarray, rewards: np.ndarray, values: np.ndarray, drift: Callable[..., np.ndarray]
) -> np.ndarray:
    """It looks some steps ahead, or along a chain only one state would change at a time."""
    states = np.arange(len(policy))
    for _ in range(_LOOKAHEAD):
        q = rewards + drift(values).reshape(rewards.shape)
        kept = q[states, policy]
        is_better = q.max(axis=1) > kept + _TIE * (abs(values) + abs(kept))
        if not is_better.any():
            break
        policy = np.where(is_better, q.argmax(axis=1), policy)
        values = (values + q[states, policy]) / (1 + EPSILON)
    return policy


def _drift(masses: Any, sources: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """v ↦ E v(s') − v(s) for each row, from differences, which lose less to rounding."""
    entries = masses.tocoo()
    origin = sources[entries.row]
    return lambda v: np.bincount(entries.row, entries.data * (v[entries.col] - v[origin]))


def _resolvent(masses: Any) -> Callable[[np.ndarray], np.ndarray]:
    """r ↦ v with εv − (P − I)v = r, for one policy's masses [S, S]."""
    from scipy import linalg, sparse
    from scipy.sparse.linalg import splu

    size = masses.shape[0]
    matrix = sparse.csc_array((1 + EPSILON) * sparse.eye_array(size) - masses)
    drift = _drift(masses, np.arange(size))
    factors = linalg.lu_factor(matrix.toarray()) if matrix.nnz > size**2 / 16 else splu(matrix)

    def refined(rewards: np.ndarray) -> np.ndarray:
        values = np.zeros(size)
        for _ in range(4):  # the matrix is nearly singular, so each pass gains only five digits
            left = rewards + drift(values) - EPSILON * values
            values += (
                linalg.lu_solve(factors, left)
                if isinstance(factors, tuple)
                else factors.solve(left)
            )
        return values

    return refined

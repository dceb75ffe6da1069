"""The optimal gain and span of finite models, in float64 on the host.

Policy iteration with a discount of 1 − ε needs no assumption on the chains: walls, traps and slow
mixing are all the same to it. With R = ε(εI − (P − I))⁻¹, a policy's Rr is its gain plus ε times
its bias and so on, and each further product with R shrinks the rest by ε times the mixing time.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

EPSILON = 2.0**-34
"""It looks eight times further ahead than the longest run."""

_LOOKAHEAD = 32
_TIE = 2.0**-46
_SAME_GAIN = 1e-6


class Optimum(NamedTuple):
    """One entry for each model."""

    gain: np.ndarray  # from the start
    error: np.ndarray  # an estimate, which matters only if mixing takes some 10^8 steps
    span: np.ndarray  # of the bias, over the states that can be reached; NaN if their gains differ


class _Moves(NamedTuple):
    """The transitions that can happen. A row is a state, or a state and an action."""

    row: np.ndarray
    source: np.ndarray
    target: np.ndarray
    mass: np.ndarray

    def drift(self, values: np.ndarray) -> np.ndarray:
        """E v(s') − v(s) for each row, from differences, which lose less to rounding."""
        return np.bincount(self.row, self.mass * (values[self.target] - values[self.source]))


def solve(transitions: np.ndarray, rewards: np.ndarray, start: int) -> Optimum:
    """For tables [..., S, A, S] and [..., S, A]. A model with a NaN in it gets NaN.

    A batch is solved as one model whose parts never meet.
    """
    *batch, size, actions = rewards.shape
    is_bad = np.isnan(transitions).any(axis=(-1, -2, -3)) | np.isnan(rewards).any(axis=(-1, -2))
    if is_bad.any():
        transitions = np.where(is_bad[..., None, None, None], 1, transitions)
        rewards = np.where(is_bad[..., None, None], 0, rewards)
    starts = np.arange(is_bad.size) * size + start
    reached, moves = _reachable(transitions.reshape(-1, actions, size), starts)
    paid, model = rewards.reshape(-1, actions)[reached].astype(np.float64), reached // size
    starts, firsts = np.searchsorted(reached, starts), np.searchsorted(model, np.unique(model))

    states, policy, level = np.arange(len(paid)), paid.argmax(axis=1), paid[starts].max(axis=1)
    tried = set()
    while policy.tobytes() not in tried:  # rounding could make equally good policies take turns
        tried.add(policy.tobytes())
        is_played = moves.row % actions == policy[moves.source]
        discounted = _resolvent(_Moves(*(x[is_played] for x in (moves.source, *moves[1:]))))
        # Values are counted from the start's gain, so that they stay of the size of the bias.
        level += EPSILON * discounted(paid[states, policy] - level[model])[starts]
        values = discounted(paid[states, policy] - level[model])
        policy = _improved(policy, paid - level[model, None], values, moves)

    def spread(x: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(x, firsts) - np.minimum.reduceat(x, firsts)

    near = EPSILON * discounted(EPSILON * values)
    gains = EPSILON * discounted(near)
    error = abs(gains - near)
    slack = _SAME_GAIN * spread(paid[states, policy]) + 2 * np.maximum.reduceat(error, firsts)
    span = np.where(spread(gains) <= slack, spread(values), np.nan)
    found = level + gains[starts], error[starts], span
    return Optimum(*(np.where(is_bad, np.nan, x.reshape(batch)) for x in found))


def _reachable(transitions: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, _Moves]:
    """The states that the starts lead to, ascending, and their moves, numbered among them."""
    from scipy import sparse

    (count, actions, size), (source, action, column) = transitions.shape, transitions.nonzero()
    target, mass = source - source % size + column, transitions[source, action, column]
    graph = sparse.csr_matrix((mass, (source, target)), (count, count))
    is_reached = np.isfinite(sparse.csgraph.dijkstra(graph, indices=starts, min_only=True))
    kept, number = is_reached[source], is_reached.cumsum() - 1
    source, target, mass = number[source[kept]], number[target[kept]], mass[kept].astype(np.float64)
    row = source * actions + action[kept]
    return np.flatnonzero(is_reached), _Moves(
        row, source, target, mass / np.bincount(row, mass)[row]
    )


def _improved(
    policy: np.ndarray, rewards: np.ndarray, values: np.ndarray, moves: _Moves
) -> np.ndarray:
    """It looks some steps ahead, or along a chain only one state would change at a time."""
    states = np.arange(len(policy))
    for _ in range(_LOOKAHEAD):
        q = rewards + moves.drift(values).reshape(rewards.shape)
        kept = q[states, policy]
        is_better = q.max(axis=1) > kept + _TIE * (abs(values) + abs(kept))
        if not is_better.any():
            break
        policy = np.where(is_better, q.argmax(axis=1), policy)
        values = (values + q[states, policy]) / (1 + EPSILON)
    return policy


def _resolvent(chain: _Moves) -> Callable[[np.ndarray], np.ndarray]:
    """r ↦ v with εv − (P − I)v = r, for one policy's moves."""
    from scipy import linalg, sparse
    from scipy.sparse.linalg import splu

    size = chain.source[-1] + 1
    masses = sparse.csc_array((chain.mass, (chain.source, chain.target)), (size, size))
    matrix = sparse.csc_array((1 + EPSILON) * sparse.eye_array(size) - masses)
    if matrix.nnz > size**2 / 16:
        inverse = functools.partial(linalg.lu_solve, linalg.lu_factor(matrix.toarray()))
    else:
        inverse = splu(matrix).solve

    def refined(rewards: np.ndarray) -> np.ndarray:
        values = np.zeros(size)
        for _ in range(4):  # the matrix is nearly singular, so each pass gains only five digits
            values += inverse(rewards + chain.drift(values) - EPSILON * values)
        return values

    return refined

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
"""The discount's distance from 1, which looks eight times further ahead than the longest run."""

_LOOKAHEAD = 32
_TIE = 2.0**-46
_SAME_GAIN = 1e-6


class Optimum(NamedTuple):
    """The solution of a batch of models, with one entry for each."""

    gain: np.ndarray  # from the start, or the mean over the starts
    error: np.ndarray  # an estimate, which matters only if mixing takes some 10^8 steps
    span: np.ndarray  # of the bias, over the states that can be reached; NaN if their gains differ
    deviation: np.ndarray  # the standard deviation of the gain over the starts; 0 if they agree
    gaps: np.ndarray  # [S, A], max Q* − Q*; NaN where the span is, or a state cannot be reached


class _Moves(NamedTuple):
    """The transitions that can happen. A row is a state, or a state and an action."""

    row: np.ndarray
    source: np.ndarray
    target: np.ndarray
    mass: np.ndarray

    def drift(self, values: np.ndarray) -> np.ndarray:
        """E v(s') − v(s) for each row, from differences, which lose less to rounding."""
        return np.bincount(self.row, self.mass * (values[self.target] - values[self.source]))


class _Solution(NamedTuple):
    """A policy with its evaluation. All but `level` have one entry for each state."""

    policy: np.ndarray
    level: np.ndarray  # for each model, about the gain from one of its starts
    values: np.ndarray  # discounted, with rewards counted from the level
    gains: np.ndarray  # counted from the level
    error: np.ndarray  # of the gains


def solve(transitions: np.ndarray, rewards: np.ndarray, start: int | np.ndarray) -> Optimum:
    """Solve the models with tables [..., S, A, S] and [..., S, A]. One with a NaN in it gets NaN.

    `start` is the first state, or its law [S]. A batch is solved as one model whose parts never
    meet.
    """
    *batch, size, actions = rewards.shape
    is_bad = np.isnan(transitions).any(axis=(-1, -2, -3)) | np.isnan(rewards).any(axis=(-1, -2))
    if is_bad.any():
        transitions = np.where(is_bad[..., None, None, None], 1, transitions)
        rewards = np.where(is_bad[..., None, None], 0, rewards)
    law = start if isinstance(start, np.ndarray) else np.eye(1, size, start)[0]
    weights = law[law > 0]
    starts = np.arange(is_bad.size)[:, None] * size + np.flatnonzero(law)  # [models, starts]
    reached, moves = _reachable(transitions.reshape(-1, actions, size), starts.ravel())
    means, model = rewards.reshape(-1, actions)[reached].astype(np.float64), reached // size
    starts, firsts = np.searchsorted(reached, starts), np.searchsorted(model, np.unique(model))

    anchors = starts[:, weights.argmax()]

    def spread(x: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(x, firsts) - np.minimum.reduceat(x, firsts)

    best = _iterate(means.argmax(axis=1), means, moves, model, anchors)
    if spread(best.gains).max() > _SAME_GAIN * np.ptp(means):
        policy = _iterate(best.policy, _shaped(means, best, moves), moves, model, anchors).policy
        if (policy != best.policy).any():
            best = _iterate(policy, means, moves, model, anchors)
    policy, level, values, gains, error = best
    played = means[np.arange(len(means)), policy]
    slack = _SAME_GAIN * spread(played) + 2 * np.maximum.reduceat(error, firsts)
    span = np.where(spread(gains) <= slack, spread(values), np.nan)
    mean = gains[starts] @ weights
    deviation = np.sqrt((gains[starts] - mean[:, None]) ** 2 @ weights)
    deviation = np.where(np.ptp(gains[starts], axis=1) <= slack, 0, deviation)
    found = level + mean, error[starts] @ weights, span, deviation
    q = means - level[model, None] + moves.drift(values).reshape(means.shape)
    gaps = np.full(rewards.shape, np.nan)
    gaps.reshape(-1, actions)[reached] = q.max(axis=1, keepdims=True) - q
    gaps[is_bad | np.isnan(span).reshape(batch)] = np.nan
    gain, error, span, deviation = (np.where(is_bad, np.nan, x.reshape(batch)) for x in found)
    return Optimum(gain, error, span, deviation, gaps)


def _iterate(
    policy: np.ndarray, means: np.ndarray, moves: _Moves, model: np.ndarray, anchors: np.ndarray
) -> _Solution:
    """Improve a policy until it is optimal. `model` gives each state's, and `anchors` a start."""
    states, actions, level = np.arange(len(means)), means.shape[1], means[anchors].max(axis=1)
    tried = set()
    while policy.tobytes() not in tried:  # rounding could make equally good policies take turns
        tried.add(policy.tobytes())
        is_played = moves.row % actions == policy[moves.source]
        discounted = _resolvent(_Moves(*(x[is_played] for x in (moves.source, *moves[1:]))))
        # Values are counted from a start's gain, so that they stay of the size of the bias.
        level += EPSILON * discounted(means[states, policy] - level[model])[anchors]
        values = discounted(means[states, policy] - level[model])
        policy = _improved(policy, means - level[model, None], values, moves)
    near = EPSILON * discounted(EPSILON * values)
    gains = EPSILON * discounted(near)
    return _Solution(policy, level, values, gains, abs(gains - near))


def _shaped(means: np.ndarray, found: _Solution, moves: _Moves) -> np.ndarray:
    """Rewards with the same optimal policies, under which all states have about the same gain.

    Where a state's gain is not the start's, its value is of the size of 1/ε, and rounding hides
    a slightly better action. Shaping by the potential gain/ε takes that part out.
    """
    drift = moves.drift(found.gains).reshape(means.shape)
    drift[abs(drift) <= _TIE * abs(found.gains).max()] = 0
    return means - found.gains[:, None] + drift / EPSILON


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
    """Improve a policy by looking several steps ahead, or a chain would take a pass a state."""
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

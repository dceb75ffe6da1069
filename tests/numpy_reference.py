"""The estimates and Algorithm 1 in plain float64 NumPy, written from the formulas.

Nothing here calls the package.
"""

import functools
import math

import numpy as np
from numpy.polynomial import Polynomial

K4 = Polynomial([1, 0, -1]) * Polynomial([3, 0, -7]) * 15 / 32
C0, C1, C2, C3 = 1.24452687, 0.171775016, 1.40625, 10.738991
BOXES = {-2: -1 / 96, 0: 49 / 48, 2: -1 / 96}  # the heights of boxes(4), by centre
BOXES_BIAS, BOXES_VARIATION = (17 / 96 - 49 / 1536) / 6, 50 / 24  # |∫K·|u|³|/6 and ∫|K′|


def kernel(u):
    return np.where(abs(u) <= 1, K4(u), 0)


def boundary_kernel(x, samples, h, order=4):
    """The boundary kernel at x, from the moment matrix."""
    a, b = max(-1, -x / h), min(1, (1 - x) / h)
    moments = [(Polynomial([1, 0, -1]) * Polynomial.basis(j)).integ(lbnd=a)(b) for j in range(8)]
    matrix = [moments[i : i + order] for i in range(order)]
    u = (samples - x) / h
    return np.maximum(1 - u**2, 0) * Polynomial(np.linalg.solve(matrix, np.eye(order)[0]))(u)


@functools.cache
def smoothing_matrix(cells, bins, h, boundary="wrap", boxes=False):
    """[bins, cells], exactly, from the kernel's second antiderivative."""
    if h == 0:
        return np.repeat(np.eye(cells), bins // cells, axis=0)

    def twice_integrated(u):
        if boxes:
            ramps = [
                (x, np.maximum(u - c + 0.5, 0), np.maximum(u - c - 0.5, 0))
                for c, x in BOXES.items()
            ]
            return sum(x * (up**2 - down**2) / 2 for x, up, down in ramps)
        return K4.integ(2, lbnd=-1)(np.clip(u, -1, 1)) + np.maximum(u - 1, 0)

    edges, starts = np.linspace(0, 1, cells + 1), np.arange(bins)[:, None] / bins
    copies = [starts + shift for shift in range(-2, 3)]
    if boundary == "reflect":
        copies = [starts, -starts - 1 / bins, 2 - starts - 1 / bins]
    below = sum(
        twice_integrated((edges - x) / h) - twice_integrated((edges - x - 1 / bins) / h)
        for x in copies
    )
    return np.diff(below * h * bins, axis=1)


def reward_radius(visits, t, n, actions, delta, mode, aggregation):
    if mode == "paper":
        return aggregation + math.sqrt(7 * math.log(2 * n * actions * t / delta) / (2 * visits))
    log = math.log(2 * n * actions * math.sqrt(visits + 1) / delta)
    return math.sqrt((1 + 1 / visits) * log / (2 * visits)) + aggregation * (mode == "certified")


def histogram_radius(visits, t, n, actions, delta, mode, aggregation):
    if mode == "paper":
        return aggregation + math.sqrt(56 * n * math.log(2 * actions * t / delta) / visits)
    log = math.log(n * actions * math.sqrt(visits + 1) / delta) + math.log(2**n - 2)
    return math.sqrt(2 * (1 + 1 / visits) * log / visits) + aggregation * (mode == "certified")


def published_radius(visits, t, n, actions, delta, constant):
    """For α = 1, κ = 2 and Epanechnikov's kernel of order 4."""
    spread = (C1 * constant + C2 + C3 / (2 * math.pi)) * visits ** (-3 / 8)
    return C0 * constant / n + spread * math.sqrt(14 * math.log(2 * n * actions * t / delta))


def kernel_radius(visits, n, actions, delta, mode, m, bins, l_s, l_kappa):
    """For α = 1, κ = 2 and boxes(4) on the circle, with h = 1/m."""
    cost = m * math.log(2) + math.log(384 * n * actions / delta)
    slope = math.sqrt(2 * cost / 2 ** round(math.log2(visits)))
    radius = 25 / 24 * (slope / 2 + cost / (slope * visits)) + BOXES_BIAS * l_kappa / m**3
    return radius + (l_s / n + BOXES_VARIATION * m / (2 * bins)) * (mode == "certified")


def most_optimistic(p, radius, values):
    """Figure 2 of Jaksch et al. (2010): give to the best state, take from the worst."""
    order = np.argsort(values)
    p = p.copy()
    p[order[-1]] = 1 if radius >= 2 else min(1, p[order[-1]] + radius / 2)
    for worst in order[:-1]:
        p[worst] = max(0, p[worst] - max(0, p.sum() - 1))
    return p


def plan(rewards, masses, radii, values, span, tol, priority):
    while True:
        q = rewards.copy()
        for pair in np.ndindex(q.shape):
            q[pair] += most_optimistic(masses[pair], radii[pair], values) @ values
        best = q.max(axis=1)
        change = np.minimum(best, best.min() + span) - values
        if np.ptp(change) <= tol:
            tied = q >= best[:, None] * (1 - 1e-6)
            return np.where(tied, priority, -1).argmax(axis=1), values
        values = values + 0.9 * change
        values -= values.min()


def algorithm_1(step, state, steps, n, actions, span, estimate, priority):
    """Returns the actions, the rewards, and the first step of each episode.

    `estimate(next_states, t)` gives a pair's masses and two radii, and `priority(t)` its rank
    among ties. `step(t, state, action)` is the environment.
    """

    def cell(s):
        return max(math.ceil(s * n) - 1, 0)

    seen = {pair: [] for pair in np.ndindex(n, actions)}
    values, history, starts, t = np.zeros(n), [], [], 1
    while t <= steps:
        starts.append(t)
        before = {pair: max(1, len(samples)) for pair, samples in seen.items()}
        within = dict.fromkeys(seen, 0)
        rewards, radii = np.ones((n, actions)), np.full((n, actions), 2.0)
        masses = np.zeros((n, actions, n))
        for pair, samples in seen.items():
            if samples:
                paid, next_states = np.array(samples).T
                q, bonus, radius = estimate(next_states, t)
                rewards[pair] = min(1, paid.mean() + bonus)
                masses[pair], radii[pair] = np.maximum(q, 0) / np.maximum(q, 0).sum(), radius
        policy, values = plan(rewards, masses, radii, values, span, t**-0.5, priority(t))
        while t <= steps and within[pair := (cell(state), policy[cell(state)])] < before[pair]:
            state, reward = step(t, state, pair[1])
            seen[pair].append((reward, state))
            within[pair] += 1
            history.append((pair[1], reward))
            t += 1
    return *np.array(history).T, starts

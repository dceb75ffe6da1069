"""The optimal return of a small task that ends, by dynamic programming on a fine grid.

Nothing here uses the library, so its figures can judge the library's learners.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage


class Task(NamedTuple):
    """A move to `drift(x, a)` plus normal noise, clipped to the box. Axes come first in a state."""

    low: Sequence[float]
    high: Sequence[float]
    actions: Sequence
    drift: Callable  # (x, a) -> the mean next state
    deviation: Sequence[float]  # of the noise, along each axis
    arrive: Callable  # (y) -> the reward at the new state, and whether it terminates
    cost: Callable  # (a) -> what is taken off that reward
    start: Callable  # (u) -> a first state, from one uniform number for each axis
    time_limit: int


def solve(task: Task, cells: Sequence[int]) -> Callable:
    """Backward induction over the whole time limit. It returns Q(x) of the first step, [A, n]."""
    width = (np.array(task.high) - task.low) / cells
    blur = task.deviation / width
    margin = np.ceil(5 * blur).astype(int) + 1  # cells outside the box stand for its edge
    first = task.low + (0.5 - margin) * width
    shape = tuple(cells + 2 * margin)
    x = _clip(task, first[:, None] + width[:, None] * np.indices(shape).reshape(len(shape), -1))
    reward, terminated = task.arrive(x)

    def places(x):
        return [
            (np.array(task.drift(x, a)) - first[:, None]) / width[:, None] for a in task.actions
        ]

    def backup(expected, places):
        read = [ndimage.map_coordinates(expected, at, order=1, mode="nearest") for at in places]
        return np.array([value - task.cost(a) for value, a in zip(read, task.actions, strict=True)])

    values, moves = np.zeros(x.shape[1]), places(x)
    for _ in range(task.time_limit):
        worth = (reward + np.where(terminated, 0, values)).reshape(shape)
        expected = ndimage.gaussian_filter(worth, blur, mode="nearest", truncate=5)
        values, before = backup(expected, moves).max(0), values
        if abs(values - before).max() < 1e-6:
            break
    return lambda x: backup(expected, places(x))


def starts(task: Task, episodes: int, rng: np.random.Generator) -> np.ndarray:
    """First states [d, n]. Any that would already have terminated are left out."""
    x = np.array(task.start(rng.random((len(task.low), episodes))))
    return x[:, ~task.arrive(x)[1]]


def returns(task: Task, policy: Callable, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The return of one episode from each of the states `x`. `policy(x)` gives actions' indices."""
    total, running = np.zeros(x.shape[1]), np.arange(x.shape[1])
    for _ in range(task.time_limit):
        action = np.array(task.actions)[policy(x)].T
        noise = np.array(task.deviation)[:, None] * rng.standard_normal(x.shape)
        x = _clip(task, np.array(task.drift(x, action)) + noise)
        reward, terminated = task.arrive(x)
        total[running] += reward - task.cost(action)
        x, running = x[:, ~terminated], running[~terminated]
        if not running.size:
            break
    return total


def report(task: Task, grids: Sequence[Sequence[int]], episodes: int = 50_000) -> None:
    """Print each grid's optimum, what its policy earns, and what the uniform policy earns."""
    rng = np.random.default_rng(0)
    x = starts(task, episodes, rng)
    for cells in grids:
        q = solve(task, cells)
        value = q(starts(task, 10**6, np.random.default_rng(1))).max(0)
        earned = returns(task, lambda x, q=q: q(x).argmax(0), x, rng)
        print(f"{cells} cells: optimum {_mean(value)}, its policy earns {_mean(earned)}")
    uniform = returns(task, lambda x: rng.integers(len(task.actions), size=x.shape[1]), x, rng)
    print(f"the uniform policy earns {_mean(uniform)}")


def _clip(task: Task, x: np.ndarray) -> np.ndarray:
    return np.clip(x.T, task.low, task.high).T


def _mean(values: np.ndarray) -> str:
    return f"{values.mean():.3f} ± {values.std() / np.sqrt(values.size):.3f}"

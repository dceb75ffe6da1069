"""The puddle world's optimal return, for the manual: `python -m scripts.puddle_optimum`."""

import numpy as np

from scripts.grid_optimum import Task, report

SEGMENTS = np.array([[[0.1, 0.75], [0.45, 0.75]], [[0.45, 0.4], [0.45, 0.8]]])


def arrive(y):
    depth = 0
    for first, last in SEGMENTS:
        offset, along = y.T - first, last - first
        share = np.clip(offset @ along / (along @ along), 0, 1)
        depth = np.maximum(depth, 0.1 - np.hypot(*(offset - share[:, None] * along).T))
    at_goal = y[0] + y[1] > 1.9
    return np.where(at_goal, 0, -1 - 400 * depth), at_goal


PUDDLES = Task(
    low=(0.0, 0.0),
    high=(1.0, 1.0),
    actions=((0.05, 0.0), (-0.05, 0.0), (0.0, 0.05), (0.0, -0.05)),
    drift=lambda x, move: (x[0] + move[0], x[1] + move[1]),
    deviation=(0.01, 0.01),
    arrive=arrive,
    cost=lambda move: 0.0,
    start=lambda u: u,
    time_limit=1000,
)

if __name__ == "__main__":
    # Unequal counts keep the cells' centres off the edge of the goal.
    report(PUDDLES, [(200, 201), (400, 401), (800, 801)])

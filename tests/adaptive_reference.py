"""AdaQL and AdaMB in plain Python, on unit cubes, with lists that grow."""

import dataclasses
import functools
import itertools
import math


@dataclasses.dataclass(eq=False)
class Cube:
    low: tuple
    width: float = 1.0
    q: float = 0.0
    visits: int = 0
    rewards: float = 0.0
    counts: dict = dataclasses.field(default_factory=dict)  # by the next stage's cell

    def holds(self, point, closed=False, first=0):
        return all(
            low <= x and (x < low + self.width or (x == low + self.width and (closed or x == 1)))
            for x, low in zip(point, self.low[first:], strict=False)
        )

    def children(self):
        """Upper halves first, as the authors have them."""
        half = self.width / 2
        return [
            dataclasses.replace(self, low=low, width=half, counts=dict(self.counts))
            for low in itertools.product(*((x + half, x) for x in self.low))
        ]

    @property
    def centre(self):
        return tuple(x + self.width / 2 for x in self.low)


class Reference:
    """`form` is None for AdaQL, or else AdaMB's."""

    def __init__(self, horizon, scale, form, as_published, dim=1, axes=2):
        self.horizon, self.scale, self.form, self.as_published = horizon, scale, form, as_published
        self.leaves = [[Cube((0.0,) * axes, q=self.most(h))] for h in range(horizon)]
        self.cells = [[Cube((0.0,) * dim)] for _ in range(horizon)]

    def most(self, h):
        return self.horizon - h * (not self.as_published)

    def best(self, h, state, action=()):
        held = (x for x in reversed(self.leaves[h]) if x.holds(state, self.as_published))
        return max((x for x in held if x.holds(action, first=len(state))), key=lambda x: x.q)

    def value(self, h, state):
        return 0 if h == self.horizon else min(self.most(h), self.best(h, state).q)

    def update(self, h, state, action, reward, arrival):
        leaf = self.best(h, state, action)
        leaf.visits, leaf.rewards = leaf.visits + 1, leaf.rewards + reward
        if self.form is None:
            target = reward + self.value(h + 1, arrival) + self.scale / math.sqrt(leaf.visits)
            leaf.q += (self.horizon + 1) / (self.horizon + leaf.visits) * (target - leaf.q)
        elif h + 1 < self.horizon:
            cell = self.cell(h + 1, arrival, self.as_published)
            leaf.counts[cell] = leaf.counts.get(cell, 0) + 1
        if self.form == "one-step":
            self.back_up(h, [leaf])
        if leaf.visits >= leaf.width**-2:
            self.split(h, leaf, len(state))
        if self.form == "full" and h + 1 == self.horizon:
            for stage in reversed(range(self.horizon)):
                self.back_up(stage, self.leaves[stage])

    def cell(self, h, state, by_centre=False):
        if by_centre:
            far = lambda x: max(abs(c - s) for c, s in zip(x.centre, state, strict=True))  # noqa: E731
            return min(self.cells[h], key=far)
        return next(x for x in self.cells[h] if x.holds(state))

    def back_up(self, h, leaves):
        value = functools.cache(lambda cell: self.value(h + 1, cell.centre))
        for leaf in leaves:
            ahead = sum(n * value(cell) for cell, n in leaf.counts.items())
            q = (leaf.rewards + ahead) / leaf.visits + self.scale / math.sqrt(leaf.visits)
            leaf.q = min(q, leaf.q) if self.as_published else q

    def split(self, h, leaf, dim):
        place = self.leaves[h].index(leaf)
        self.leaves[h][place : place + 1] = leaf.children()
        if (cell := self.cell(h, leaf.low[:dim])).width == leaf.width:
            parts = cell.children()
            self.cells[h] = [x for x in self.cells[h] if x is not cell] + parts
            for source in self.leaves[h - 1]:
                if cell in source.counts:
                    source.counts |= dict.fromkeys(parts, source.counts.pop(cell) / len(parts))

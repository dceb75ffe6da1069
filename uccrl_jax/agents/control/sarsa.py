"""Sarsa(λ) with tile coding and replacing traces, the classic learner for control tasks."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.base import Transition
from uccrl_jax.agents.cells import continuous_axes
from uccrl_jax.agents.grid_agent import GridAgent
from uccrl_jax.agents.learned import Learned, cell_centres, reward_width
from uccrl_jax.core import checks, fields
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.core.random import uniform_table
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import describe_shape
from uccrl_jax.estimation.tiles import Tilings

LEAST_TRACE = 0.01
_SAME_STATE = 1e-5  # two programs may round the scaling of one state differently


class Unfinished(NamedTuple):
    """The last step, whose update waits for the next action."""

    error: jax.Array  # r − Q(s, a)
    ahead: jax.Array  # what the next state is worth, should no action follow from it
    next_obs: jax.Array
    ended: jax.Array


class Memory(NamedTuple):
    """Values are counted from `initial_value`, in widths of the rewards' range, to suit float32."""

    weights: jax.Array  # [rows·A]. A value is the mean of its tiles' weights.
    recent: jax.Array  # [ages, tilings] int32: the weights with a trace, or an index past the end
    last: Unfinished


class Sarsa(GridAgent[Memory], kw_only=True):
    """Model-free Sarsa(λ) with tile coding and replacing traces, for control tasks.

    Q is a sum of weights, one from each of several shifted grids, or tilings. The learner treats a
    termination as the end. It takes problems with a horizon too, but never sees the stage. It also
    has `action_cells` from `GridAgent`.

    Attributes:
        tiles: the number of tiles that span the box; one count, or one for each axis. A discrete
            axis always has a tile for each state. The default is 8 for up to two continuous axes, 6
            for up to four, and 3 for more. Static.
        tilings: the number of shifted grids, up to 1,024. The default is 8, 16 or 32 in the same
            three cases. Static.
        rate: the learning rate α, in (0, 1]. Default 0.5. Traced.
        discount: γ, in [0, 1]. Default 0.99, or 1 − 1/H with a horizon H under 100. Traced.
        trace_decay: λ, from 0 to 0.99. Traces below 0.01 are dropped, so the cost of a step grows
            with log 0.01 / log λ. Default 0.9. Static.
        epsilon: the probability of a random action. Ties are broken at random in any case. Default
            0. Traced.
        initial_value: the value at which Q starts, in the rewards' units. The default is a bound on
            every return, which makes the learner explore: the highest reward divided by 1 − γ, and
            at least 0 if the task has a time limit. With γ = 1 it must be given, unless that
            default is 0. Traced.
        max_tiles: a tiling that has more tiles hashes them into this many. The weights thus take at
            most 4·`tilings`·`max_tiles` bytes for each action, in any dimension. Default 65,536.
            Static.
    """

    understands_endings = True
    tuning_grid: ClassVar = {"discount": (0.99, 0.97), "rate": (1, 0.8, 0.5, 0.25, 0.1)}

    tiles: int | Sequence[int] | None = static(
        default=None, check=functools.partial(checks.per_axis, high=2**16)
    )
    tilings: int | None = fields.integer(default=None, high=1024)
    rate: Scalar = fields.number(default=0.5, within="(0, 1]")
    discount: Scalar | None = fields.number(default=None, within="[0, 1]")
    trace_decay: float = fields.constant(default=0.9, within="[0, 0.99]")
    epsilon: Scalar = fields.number(default=0.0, within="[0, 1]")
    initial_value: Scalar | None = fields.number(default=None)
    max_tiles: int = fields.integer(default=2**16)

    def init(self, spec: Spec, key: chex.PRNGKey) -> Memory:
        tilings, zero = self._tilings(spec), jnp.float32(0)
        size = tilings.size * spec.num_actions
        return Memory(
            weights=jnp.zeros(size, jnp.float32),
            recent=jnp.full((self._ages, tilings.count), size, jnp.int32),
            last=Unfinished(zero, zero, jnp.zeros(spec.dim, jnp.float32), jnp.array(True)),
        )

    def act(
        self, spec: Spec, memory: Memory, obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        q, draws = self._q(spec, memory.weights, obs), uniform_table(key, (1 + spec.num_actions,))
        is_allowed = (q == q.max()) | (draws[0] < self.epsilon)
        return jnp.where(is_allowed, draws[1:], 0).argmax()

    def greedy(
        self, spec: Spec, memory: Memory, obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        return self._q(spec, memory.weights, obs).argmax()

    def update(self, spec: Spec, memory: Memory, transition: Transition) -> Memory:
        """Finish the last step's update, for which this step brings a′, and begin this one's."""
        weights, recent, last = memory
        used = self._tilings(spec).rows(transition.obs) * spec.num_actions + transition.action
        # A log, or a user's own loop, may jump to another state and mark no ending.
        continues = ~last.ended & (abs(transition.obs - last.next_obs) < _SAME_STATE).all()
        delta = last.error + self._discount * jnp.where(continues, weights[used].mean(), last.ahead)
        changes = jnp.broadcast_to(self.rate * delta * self._traces[:, None], recent.shape)
        weights = weights.at[recent].add(changes, mode="drop")

        older = jnp.where(continues & (recent[:-1] != used[None]), recent[:-1], weights.size)
        recent = jnp.concatenate([used[None], older])
        return Memory(weights, recent, self._begin(spec, weights, used, transition))

    def action_values(self, spec: Spec, memory: Memory, obs: jax.Array) -> jax.Array:
        """Return the action values at one state, `[A]`, in the environment's units.

        Call it on the resolved learner, `state.agent`.

        Args:
            spec: `state.spec`.
            memory: `state.memory`.
            obs: the state `[d]`, in the environment's units.
        """
        q = self._q(self._view(spec), memory.weights, spec.states.to_unit(obs))
        return (q + self._start(spec)) * reward_width(spec)

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        tiles, tilings = _default_grids(spec)
        cells = spec.cells(checks.for_each_axis("tiles", self.tiles or tiles, spec.dim))
        discount = self.discount
        if discount is None:
            discount = np.float32(1 - 1 / min(spec.horizon or 100, 100))
        start = _best_return(spec, discount) if self.initial_value is None else self.initial_value
        agent = self._replace(
            tiles=cells, tilings=self.tilings or tilings, discount=discount, initial_value=start
        )
        checks.memory(
            4 * agent._tilings(spec).size * spec.num_actions,
            f"tiles={cells} with {agent.tilings} tilings and {spec.num_actions} actions",
            "lower max_tiles",
        )
        return agent

    @property
    def needs_total_steps(self) -> bool:
        return False

    def notes(self) -> list[str]:
        tiles = describe_shape(self.tiles or ())
        return [f"γ = {self.discount!s}", f"{self.tilings} tilings of {tiles}"]

    def _learned(self, spec: Spec, memory: Memory, stats: object, t: jax.Array) -> Learned:
        tilings = self._tilings(spec)
        size = 4 * math.prod(tilings.tiles) * tilings.count * (spec.dim + spec.num_actions)
        checks.memory(size, "a table of every tile", "ask state.agent.action_values for some")
        grid = spec.grid(tilings.tiles)
        centres = cell_centres(spec, grid)
        q = jax.vmap(functools.partial(self.action_values, spec, memory))(centres)
        return Learned.on_grid(spec, grid, values=q.max(axis=1), q=q)

    def _begin(
        self, spec: Spec, weights: jax.Array, used: jax.Array, step: Transition
    ) -> Unfinished:
        start, q = self._start(spec), self._q(spec, weights, step.next_obs)
        expected = (1 - self.epsilon) * q.max() + self.epsilon * q.mean()
        # Taking the start off every value takes (1 − γ) of it off every reward.
        reward = step.reward - (spec.zero_reward + (1 - self._discount) * start)
        return Unfinished(
            error=reward - weights[used].mean(),
            ahead=jnp.where(step.terminated, -start, expected),
            next_obs=step.next_obs,
            ended=step.terminated | step.truncated,
        )

    def _q(self, spec: Spec, weights: jax.Array, obs: jax.Array) -> jax.Array:
        return weights.reshape(-1, spec.num_actions)[self._tilings(spec).rows(obs)].mean(axis=0)

    def _tilings(self, spec: Spec) -> Tilings:
        discrete = spec.discrete or (False,) * spec.dim
        return Tilings(spec.cells(self.tiles or 1), discrete, self.tilings or 1, self.max_tiles)

    def _start(self, spec: Spec) -> Scalar:
        assert self.initial_value is not None
        return self.initial_value / reward_width(spec)

    @property
    def _discount(self) -> Scalar:
        assert self.discount is not None
        return self.discount

    @property
    def _ages(self) -> int:
        """How many steps a trace can last, whatever γ is."""
        return 1 + int(math.log(LEAST_TRACE, self.trace_decay)) if self.trace_decay else 1

    @property
    def _traces(self) -> jax.Array:
        traces = jnp.power(self._discount * self.trace_decay, np.arange(self._ages, dtype="f4"))
        return jnp.where(traces >= LEAST_TRACE, traces, 0)


def _default_grids(spec: Spec) -> tuple[int, int]:
    """The tiles and the tilings. More axes take wider tiles, and more shifts to tell them apart."""
    dim = continuous_axes(spec)
    return (8, 8) if dim <= 2 else (6, 16) if dim <= 4 else (3, 32)


def _best_return(spec: Spec, discount: Scalar) -> Scalar:
    """A bound on every discounted return. A task that ends may pay 0 from then on."""
    best = spec.rewards.high if spec.time_limit is None else max(spec.rewards.high, 0)
    if best == 0:
        return np.float32(0)
    is_bounded = checks.require(
        np.True_ & (discount < 1),
        lambda: f"with discount=1, rewards of {best:g} add up without bound: give initial_value",
    )
    return checks.nan_unless(is_bounded, np.float32(best) / (1 - discount))

"""The description of a problem that a learner gets."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from uccrl_jax.core import checks, reprs
from uccrl_jax.core.pytree import Pytree, Scalar, static
from uccrl_jax.core.smoothness import Smoothness
from uccrl_jax.envs.actions import ActionSpace, FiniteActions, action_space
from uccrl_jax.envs.box import Bound, Box, Interval, Vectors, axes_of, check_reward_range, corner
from uccrl_jax.estimation.partitions import Grid

MAX_WHOLE = 10**6
"""The largest bound of a discrete axis. Further from 0, float32 blurs the edges of its cells."""


class Spec(Pytree, kw_only=True):
    """All that a learner may know of a problem. `make_spec` builds one.

    `span` and the three constants in `smoothness` are traced, and the other fields are static.

    Attributes:
        states: the box of states, with `low` and `high` in the problem's units. A discrete axis
            reaches half a unit past its first and last state, so each state is a cell's centre.
        actions: the action space. `sample(key)` draws an action uniformly, and `value(action)`
            gives the listed value that an index stands for. A box of actions has `box.low` and
            `box.high`.
        rewards: the range of the rewards, with `low` and `high` in the problem's units.
        periodic: whether the next state's density is smooth across opposite edges of the box.
        discrete: for each axis, whether its states are whole numbers. It is empty if none are.
        horizon: the number H of steps in every episode, or None. The stage is then `t % H`.
        time_limit: the most steps of an episode of a task that ends, or None if none is declared.
        span: a bound on the span of the optimal bias, with rewards scaled to [0, 1]. It is None or
            NaN if none is known.
        smoothness: the problem's `Smoothness`, with states and rewards scaled to [0, 1], or None.
    """

    states: Vectors = static()
    actions: ActionSpace = static()
    rewards: Interval = static(default=Box(0.0, 1.0))
    periodic: bool = static(default=False)
    discrete: tuple[bool, ...] = static(default=())
    horizon: int | None = static(default=None)
    time_limit: int | None = static(default=None)
    span: Scalar | None = None
    smoothness: Smoothness | None = None

    @property
    def dim(self) -> int:
        """The number d of axes that a state has."""
        return len(self.states.low)

    @property
    def num_actions(self) -> int:
        """The number of actions. With a box of actions, this raises a `ValueError`."""
        if not isinstance(self.actions, FiniteActions):
            raise ValueError(
                "this needs a finite number of actions, but the problem has a box of them: "
                "list some with actions=[...], or make the learner a GridAgent"
            )
        return self.actions.count

    @property
    def num_states(self) -> int | None:
        """The number of states, or None if some axis is continuous."""
        return math.prod(self.cells(0)) or None

    @property
    def zero_reward(self) -> float:
        """The scaled value of a reward of 0, which every step after a termination is worth."""
        return (0 - self.rewards.low) / (self.rewards.high - self.rewards.low)

    def cells(self, wanted: int | Sequence[int]) -> tuple[int, ...]:
        """Return the cells along each axis: as `wanted`, but one for each discrete state."""
        counts = checks.for_each_axis("cells", wanted, self.dim)
        axes = zip(self.discrete, self.states.low, self.states.high, counts, strict=False)
        return tuple(round(high - low) if whole else m for whole, low, high, m in axes) or counts

    def grid(self, cells: int | Sequence[int]) -> Grid:
        """Return a grid of equal cells on the scaled states.

        Args:
            cells: how many along each continuous axis: one count, or one for each axis. A discrete
                axis has one cell for each state.

        Returns:
            A grid whose `size` is the number of cells, and whose `cell(obs)` gives the index of the
                cell that holds a scaled state.
        """
        shape = self.cells(checks.per_axis("cells", cells))
        return Grid(shape, shape, discrete=() if self.num_states else self.discrete)

    def from_unit(self, obs: jax.Array) -> jax.Array:
        """Return a scaled state `[d]` in the problem's units, exactly whole on discrete axes."""
        x = self.states.from_unit(obs)
        return jnp.where(np.array(self.discrete), x.round(), x) if self.discrete else x

    def contains(self, obs: jax.Array) -> jax.Array:
        """Return whether `obs`, of shape `[d]` and in the problem's units, is one of its states."""
        inside = self.states.contains(obs)
        if not self.discrete:
            return inside
        return inside & ((obs.round() == obs) | ~np.array(self.discrete)).all()

    def keywords(self) -> dict[str, object]:
        """The arguments of `make_spec` that are compiled in, but for those at their defaults."""
        low, high = np.array(extreme_states(self), np.float32)
        found: dict[str, object] = {"low": [*low], "high": [*high]}
        if not isinstance(actions := self.actions, FiniteActions):
            found |= {"action_low": [*actions.box.low], "action_high": [*actions.box.high]}
        elif actions.values is None:
            found["num_actions"] = actions.count
        else:
            found["actions"] = list(np.array(actions.values, actions.dtype))
        if (rewards := (self.rewards.low, self.rewards.high)) != (0, 1):
            found["reward_range"] = rewards
        discrete = bool(self.num_states) or list(self.discrete)
        optional = {"discrete": discrete, "periodic": self.periodic, "horizon": self.horizon}
        optional["time_limit"] = self.time_limit
        return found | {name: value for name, value in optional.items() if value}

    def _summary(self) -> str:
        declared = {"span": self.span, "smoothness": self.smoothness}
        scaled: dict[str, object] = {
            name: value for name, value in declared.items() if value is not None
        }
        if isinstance(known := self.smoothness, Smoothness):
            scaled["smoothness"] = tuple(getattr(known, one.name) for one in known.settings())
        return reprs.call("Spec", **self.keywords(), **scaled)


def make_spec(
    *,
    low: Bound,
    high: Bound,
    num_actions: int | None = None,
    actions: ArrayLike | None = None,
    action_low: Bound | None = None,
    action_high: Bound | None = None,
    reward_range: tuple[float, float] = (0.0, 1.0),
    discrete: bool | Sequence[bool] = False,
    span: Scalar | None = None,
    smoothness: Smoothness | Sequence[Scalar] | None = None,
    periodic: bool = False,
    horizon: int | None = None,
    time_limit: int | None = None,
) -> Spec:
    """Describe a problem, for `init` in a loop of your own, or for a subclass of `Env`.

    The arguments mean what they do in `make_env`, and are in the problem's own units. States have
    as many axes as `low`, `high` or `discrete` has entries. Give exactly one of `num_actions`,
    `actions`, or `action_low` with `action_high`.

    Args:
        low: the lower corner of the box of states: one number, or one for each axis.
        high: the upper corner of that box.
        num_actions: the number of actions.
        actions: a list of the actions' values, which are numbers or vectors.
        action_low: the lower corner of a box of actions: one number, or one for each axis.
        action_high: the upper corner of that box.
        reward_range: bounds on every reward.
        discrete: whether states are whole numbers: one flag, or one for each axis.
        span: a bound on the span of the optimal bias.
        smoothness: a `Smoothness`, or the tuple (α, κ, L_r, L_s, L_κ).
        periodic: whether the next state's density is smooth across opposite edges of the box.
        horizon: the number of steps in every episode.
        time_limit: the most steps of an episode of a task that ends. This only tells the learner:
            your loop or your class must end the episode.

    Returns:
        The description that a learner gets.

    Examples:
        >>> spec = make_spec(low=[0, -1], high=1, actions=[-0.5, 0.5], reward_range=(-3, 1))
        >>> spec.dim, spec.num_actions, spec.zero_reward
        (2, 2, 0.75)
    """
    if horizon is not None and time_limit is not None:
        raise ValueError(
            "give horizon or time_limit, not both: a horizon is part of the problem, and a time "
            "limit only cuts an episode short"
        )
    dim = axes_of(low=low, high=high, discrete=discrete)
    whole = tuple(
        checks.flag("discrete", x) for x in checks.for_each_axis("discrete", discrete, dim)
    )
    states = _states(corner("low", low, dim), corner("high", high, dim), whole)
    bottom, top = check_reward_range(reward_range)
    return Spec(
        states=states,
        actions=action_space(num_actions, actions, action_low, action_high),
        rewards=Box(bottom, top),
        periodic=checks.flag("periodic", periodic),
        discrete=whole if any(whole) else (),
        horizon=None if horizon is None else checks.integer("horizon", horizon, high=2**20),
        time_limit=None if time_limit is None else checks.integer("time_limit", time_limit),
        span=None if span is None else _check_span(span) / (top - bottom),
        smoothness=_scaled(_as_smoothness(smoothness), states, whole, top - bottom),
    )


def extreme_states(spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest state [d]. On a discrete axis the box reaches past them."""
    margin = np.array(spec.discrete or False) / 2
    return spec.states.low + margin, spec.states.high - margin


def _states(low: tuple[float, ...], high: tuple[float, ...], whole: tuple[bool, ...]) -> Vectors:
    for name, bounds in (("low", low), ("high", high)):
        for bound in np.compress(whole, bounds).tolist():
            checks.integer(f"{name}, on a discrete axis,", bound, -MAX_WHOLE, MAX_WHOLE)
    if any(first > last for first, last in zip(low, high, strict=True)):
        raise ValueError(f"the box from low to high is empty: {low} must be below {high}")
    margin = np.array(whole) / 2
    states = Box(tuple((low - margin).tolist()), tuple((high + margin).tolist()))
    states.check("the box from low to high")
    return states


def _scaled(
    constants: Smoothness | None, states: Vectors, whole: tuple[bool, ...], height: float
) -> Smoothness | None:
    """The constants on the unit box. Nothing varies within the cell of a discrete state."""
    if all(whole):
        return Smoothness(1.0, 0, 0.0, 0.0, 0.0)
    if constants is None:
        return None
    widths = [high - low for low, high in zip(states.low, states.high, strict=True)]
    widest = max(width for width, is_whole in zip(widths, whole, strict=True) if not is_whole)
    stretch = widest**constants.alpha
    return constants._replace(
        reward=constants.reward * (stretch / height),
        transition=constants.transition * stretch,
        density=constants.density * (math.prod(widths) * widest**constants.beta),
    )


def _check_span(span: Scalar) -> Scalar:
    """A traced span that is out of range becomes −∞, since NaN would pass for unknown."""
    span = checks.number("span", span, "[0, inf]")
    return jnp.where(jnp.isnan(span), -math.inf, span) if checks.is_traced(span) else span


def _as_smoothness(value: object) -> Smoothness | None:
    if value is None or isinstance(value, Smoothness):
        return value
    if not isinstance(value, tuple | list) or len(value) != 5:
        raise ValueError(f"smoothness must be (alpha, kappa, L_r, L_s, L_kappa), got {value!r}")
    return Smoothness(*value)

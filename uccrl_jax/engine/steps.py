"""Steps as users hold them, in the environment's units, and the checks on those that they give."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import namespace
from uccrl_jax.envs.actions import FiniteActions
from uccrl_jax.envs.box import Box
from uccrl_jax.envs.spec import Spec

Data: TypeAlias = Sequence[object]
"""The first four, five or six fields of `Steps`, each an array, a list or a pandas column."""


class Steps(NamedTuple):
    """A named tuple of N steps, in the environment's units, as `result.window` holds them.

    `run` takes it as `data`, and `fit_kbrl(*steps[:4], terminals=steps.terminated, ...)` takes its
    fields as they are. A row for a step that was never taken, as after a failure, has NaN and the
    action −1. A window or a log may take 2 GiB for one seed, at 8d + 10 bytes a step with finite
    actions, which is 119 million steps in one dimension.

    Attributes:
        obs: `[N, d]` float32, the states in which the actions were taken.
        actions: `[N]` int32, the actions' indices. With a box of actions, the vectors `[N, k]`.
        rewards: `[N]` float32.
        next_obs: `[N, d]` float32, the states to which the steps led. After a termination, that is
            the next episode's start.
        terminated: `[N]` bool, whether the task ended at this step.
        truncated: `[N]` bool, whether a time limit or the horizon ended the episode at this step.
    """

    obs: jax.Array
    actions: jax.Array
    rewards: jax.Array
    next_obs: jax.Array
    terminated: jax.Array
    truncated: jax.Array


def check_size(what: str, count: int, spec: Spec, remedy: str) -> None:
    width = 1 if isinstance(spec.actions, FiniteActions) else len(spec.actions.box.low)
    size = count * (4 * (2 * spec.dim + width + 1) + 2)
    checks.memory(size, f"{what} of {count:,} steps", remedy)


def checked_data(data: Data, spec: Spec) -> Steps:
    """A user's `data`, for `warm_start`. Only the static fields of `spec` are read.

    An array stays in NumPy unless it is traced. Bad values in a traced one fail the run.
    """
    if not isinstance(data, tuple | list) or not 4 <= len(data) <= len(Steps._fields):
        given = f"{len(data)} entries" if isinstance(data, tuple | list) else type(data).__name__
        raise TypeError(
            "data must be a tuple of arrays (obs, actions, rewards, next_obs), to which terminated "
            f"and truncated may be added, got {given}"
        )
    columns = [*data, False, False][: len(Steps._fields)]
    steps = checked_steps([f"data's {name}" for name in Steps._fields], columns, spec)
    if spec.horizon and len(steps.obs) % spec.horizon:
        raise ValueError(
            f"data has {len(steps.obs):,} steps, which cuts an episode: give whole episodes of "
            f"{spec.horizon} steps, one after another"
        )
    return steps


def with_logged(total_steps: int, data: Steps | None) -> int:
    """The T from which a learner's defaults are chosen: all the steps that it will learn from."""
    logged = 0 if data is None else len(data.obs)
    return checks.integer(f"steps, with the {logged:,} in data,", total_steps + logged)


def checked_steps(names: Sequence[str], columns: Sequence[object], spec: Spec) -> Steps:
    """The six columns of `Steps`, which errors call by these names. One flag stands for all."""
    if shape := getattr(columns[0], "shape", ()):  # before anything is copied
        check_size("a log", shape[0], spec, "give fewer")
    arrays = [_numbers(name, column) for name, column in zip(names, columns, strict=True)]
    is_finite = isinstance(spec.actions, FiniteActions)
    action = () if isinstance(spec.actions, FiniteActions) else np.shape(spec.actions.box.low)
    rows = (spec.dim,), action, (), (spec.dim,), (), ()

    count = len(_shaped(names[0], arrays[0], rows[0]))
    arrays[4:] = [x if x.ndim else namespace(x).broadcast_to(x, (count,)) for x in arrays[4:]]
    arrays = list(map(_shaped, names, arrays, rows))
    for name, x, (holds, rule) in zip(names, arrays, _rules(spec), strict=True):
        if len(x) != count:
            raise ValueError(f"{name} has {len(x):,} rows, but {names[0]} has {count:,}")
        _check_rows(name, x, holds, rule)

    obs, actions, rewards, next_obs, *flags = arrays
    if is_finite:
        is_index = _is_index(actions, spec.num_actions)
        actions = namespace(actions).where(is_index, actions, -1).astype(np.int32)
    for flag in filter(checks.is_traced, flags):
        next_obs = jnp.where(_is_index(flag, 2)[:, None], next_obs, jnp.nan)
    return Steps(obs, actions, rewards, next_obs, *(flag == 1 for flag in flags))


def _numbers(name: str, value: Any) -> Any:
    """Like `checks.array`, but it names the row that holds something else, and takes pandas'."""
    if checks.is_traced(value):
        return checks.array(name, value)
    try:
        given = np.asarray(value)
        if given.dtype == object:  # as is a column of vectors, or one with gaps
            given = np.asarray(given.tolist())
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None
    if given.dtype.kind not in "biuf" and given.ndim and not jnp.issubdtype(given.dtype, np.number):
        for index, row in enumerate(np.asarray(value, object).tolist()):
            checks.array(f"{name}[{index}]", row)
    return checks.array(name, given)


def _shaped(name: str, x: Any, row: tuple[int, ...]) -> Any:
    """[N, *row]. A row of one number may be given with its axis or without."""
    is_single = row in ((), (1,)) and x.shape[1:] in ((), (1,))
    if not x.ndim or not (x.shape[1:] == row or is_single or x.shape == (0,)):
        wanted = ", ".join(map(str, ["N", *row]))
        raise ValueError(f"{name} must have shape [{wanted}], got {list(x.shape)}")
    return x.reshape(len(x), *row)


def _rules(spec: Spec) -> list[tuple[Callable[[Any], Any], str]]:
    """For each column, a test of all its rows at once, and what a row must be."""

    def within(box: Box) -> str:
        return f"within {box.low} to {box.high}"

    def is_index(count: int) -> Callable[[Any], Any]:
        return lambda x: _is_index(x, count).all()

    state = (
        spec.contains,
        within(spec.states) + ", and whole on a discrete axis" * any(spec.discrete),
    )
    flag = is_index(2), "True or False"
    if isinstance(spec.actions, FiniteActions):
        listed = ", which is a place in the list of actions" * bool(spec.actions.values)
        action = is_index(spec.num_actions), f"an index from 0 to {spec.num_actions - 1}{listed}"
    else:
        action = spec.actions.contains, within(spec.actions.box)
    return [state, action, (spec.rewards.contains, within(spec.rewards)), state, flag, flag]


def _check_rows(name: str, x: Any, holds: Callable[[Any], Any], rule: str) -> None:
    if not checks.is_traced(x) and not holds(x):
        row = bisect.bisect(range(len(x)), False, key=lambda last: not holds(x[: last + 1]))
        raise ValueError(f"{name}[{row}] is {x[row]!s}, but must be {rule}")


def _is_index(x: Any, count: int) -> Any:
    return (x >= 0) & (x < count) & (x.round() == x)

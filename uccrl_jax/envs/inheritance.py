"""Noticing a user's subclass that changes a stock problem, whose solution may then not hold."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import jax

from uccrl_jax.core.compiler.functions import is_ours
from uccrl_jax.envs.base import Env, spec_outline

Stock = TypeVar("Stock", bound=Env)
Number = TypeVar("Number")


def changed_part(env: Env, methods: Collection[str], unless: Collection[str]) -> str | None:
    """The name of what a subclass has replaced in a stock class: the horizon, or one of `methods`.

    It is None if the subclass defines a name in `unless`, and so gives its own solution.
    """
    kinds = type(env).__mro__
    users = list(itertools.takewhile(lambda kind: not is_ours(kind), kinds))
    stock, own = kinds[len(users)], {name for kind in users for name in vars(kind)}
    if stock is Env or own.intersection(unless):
        return None
    if "spec" in own:
        inherited = jax.eval_shape(lambda: super(users[-1], env).spec)  # type: ignore[arg-type]
        if inherited.horizon != spec_outline(env).horizon:
            return "horizon"
    return next((name for name in methods if name in own), None)


def gain_holds(env: Env) -> bool:
    """Whether the stock class's ρ* is that of this environment. It warns if that is in doubt."""
    methods = "noise", "step", "mean_reward", "reset"
    change = changed_part(env, methods, unless=("optimal_gain", "gain_at"))
    if change == "reset":  # the start matters only with a horizon, or in a table with traps
        spec = spec_outline(env)
        change = change if spec.horizon or spec.num_states else None
    if change:
        warnings.warn(
            f"in {type(env).__name__} regret is NaN, since with its own {change} the optimal gain "
            "of its base class may not hold: give the class an optimal_gain if you know it",
            RuntimeWarning,
            stacklevel=1,  # one place, so that Python shows it once
        )
    return change is None


def nan_if_changed(optimal_gain: Callable[[Stock], Number]) -> Callable[[Stock], Number]:
    """Decorate a stock class's `optimal_gain`, so that it is unknown unless `gain_holds`."""

    @functools.wraps(optimal_gain)
    def checked(env: Stock) -> Any:
        return optimal_gain(env) if gain_holds(env) else math.nan

    return checked

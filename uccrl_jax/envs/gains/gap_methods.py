"""An environment's gaps, by the surest method that applies."""

import dataclasses
import functools
import warnings
from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.batching import on_host
from uccrl_jax.core.compiler.signature import digest
from uccrl_jax.envs import exact_model
from uccrl_jax.envs.actions import FiniteActions
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.envs.gains import discrete
from uccrl_jax.envs.gains.action_values import GridGaps, grid_gaps
from uccrl_jax.envs.gaps import Gaps
from uccrl_jax.envs.inheritance import changed_part

_FEW_CELLS = 20
"""Fewer along an axis get a warning. With 12, a gap can be off by a third of the rewards' range."""

_DYNAMICS = "noise", "step", "observe", "mean_reward", "masses"


@modes.without_debugging()
def gaps_of(env: Env) -> Gaps | None:
    """The gaps from the environment's `action_gap`, tables or model, or None if unknown."""
    if change := outdating_change(env):
        _warn(env, f"is NaN, since with its own {change} the gaps of its base class may not hold")
        return None
    spec = spec_outline(env)
    step = jnp.zeros(spec.dim, jnp.float32), spec.actions.blank(), jnp.int32(0)
    if jax.eval_shape(lambda: env.action_gap(*step)) is not None:
        return Gaps()
    if (gaps := env.solve_gaps()) is None:
        if not (isinstance(spec.actions, FiniteActions) and exact_model.has_model(env)):
            return None
        gaps = _from_model(env) if _is_traced(env) else _remembered(_Model.of(env))
    if gaps is None:
        _warn(env, "is NaN, since the model is too large to solve")
    elif not checks.is_traced(gaps) and all(np.isnan(x).all() for x in jax.tree.leaves(gaps)):
        _warn(env, "is NaN, since the gain differs between states or the values did not settle")
        return None
    elif isinstance(gaps, GridGaps) and gaps.cells < _FEW_CELLS:
        _warn(env, f"is rough, since its grid has only {gaps.cells} cells along an axis")
    return gaps


def _warn(env: Env, what: str) -> None:
    message = f"in {env.describe()} gap_regret {what}: give action_gap if you know Q*"
    warnings.warn(message, RuntimeWarning, stacklevel=5)


def outdating_change(env: Env) -> str | None:
    """The name of what a subclass has changed, if the gaps that it inherits may not hold."""
    return changed_part(env, _DYNAMICS, unless=("action_gap", "solve_gaps"))


def _is_traced(env: Env) -> bool:
    """A subclass's methods may close over traced values, which are none of its leaves."""
    grid = spec_outline(env).grid(2)
    program = jax.make_jaxpr(lambda: discrete.tabulate.plain(env, grid))
    return checks.is_traced(env) or checks.is_traced(program().consts)


def _from_model(env: Env) -> Gaps | None:
    return discrete.exact_gaps(env) if spec_outline(env).num_states else grid_gaps(env)


@dataclasses.dataclass(frozen=True)
class _Model:
    """Equal for environments whose models have the same spec, program and numbers."""

    identity: Hashable
    env: Env = dataclasses.field(compare=False)

    @classmethod
    def of(cls, env: Env) -> "_Model":
        spec = spec_outline(env)  # whose horizon and range of rewards are in no program
        program = discrete.tabulate.jitted(env, spec.grid(2))
        return cls((jax.tree.structure(spec), program, *map(digest, jax.tree.leaves(env))), env)


@functools.lru_cache(maxsize=4)  # a solution takes seconds, and each `run` or `resume` asks for it
def _remembered(model: _Model) -> Gaps | None:
    return on_host(_from_model, model.env)

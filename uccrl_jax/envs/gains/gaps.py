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
from uccrl_jax.envs.gains.action_values import grid_gaps
from uccrl_jax.envs.gaps import Gaps


@modes.without_debugging()
def gaps_of(env: Env) -> Gaps | None:
    """None if they cannot be had. If the environment has a model, a warning then says why."""
    spec = spec_outline(env)
    step = jnp.zeros(spec.dim, jnp.float32), spec.actions.blank(), jnp.int32(0)
    if jax.eval_shape(lambda: env.action_gap(*step)) is not None:
        return Gaps()
    if (gaps := env.solve_gaps()) is None:
        if not (isinstance(spec.actions, FiniteActions) and exact_model.has_model(env)):
            return None
        gaps = _from_model(env) if checks.is_traced(env) else _remembered(_Model.of(env))
    if gaps is None:
        reason = "its model is too large to solve"
    elif not checks.is_traced(gaps) and all(np.isnan(x).all() for x in jax.tree.leaves(gaps)):
        reason = "its optimal gain differs between states, or its values did not settle"
    else:
        return gaps
    message = f"gap_regret is NaN in {env.describe()}: {reason}. It may give its own action_gap"
    warnings.warn(message, RuntimeWarning, stacklevel=4)
    return None


def _from_model(env: Env) -> Gaps | None:
    return discrete.exact_gaps(env) if spec_outline(env).num_states else grid_gaps(env)


@dataclasses.dataclass(frozen=True)
class _Model:
    """Equal for environments whose models have the same program and the same numbers."""

    identity: Hashable
    env: Env = dataclasses.field(compare=False)

    @classmethod
    def of(cls, env: Env) -> "_Model":
        program = discrete.tabulate.jitted(env, spec_outline(env).grid(2))
        return cls((program, *map(digest, jax.tree.leaves(env))), env)


@functools.lru_cache(maxsize=4)  # a solution takes seconds, and each `run` or `resume` asks for it
def _remembered(model: _Model) -> Gaps | None:
    return on_host(_from_model, model.env)

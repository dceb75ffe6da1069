"""An environment's gaps, by the surest method that applies."""

import jax
import jax.numpy as jnp

from uccrl_jax.core.compiler import modes
from uccrl_jax.envs.base import Env, spec_outline
from uccrl_jax.envs.gaps import Gaps


@modes.without_debugging()
def gaps_of(env: Env) -> Gaps | None:
    """None if they cannot be had."""
    return Gaps() if has_own_gaps(env) else env.solve_gaps()


def has_own_gaps(env: Env) -> bool:
    spec = spec_outline(env)
    found = jax.eval_shape(
        lambda: env.action_gap(jnp.zeros(spec.dim, jnp.float32), spec.actions.blank(), jnp.int32(0))
    )
    return found is not None

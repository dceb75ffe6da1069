"""The flags of `Status` for what is out of range, since a traced value cannot be refused."""

import jax
import jax.numpy as jnp

from uccrl_jax.agents.base import Transition
from uccrl_jax.core.compiler.traced import Traced
from uccrl_jax.core.random import is_key
from uccrl_jax.core.status import Status, flag
from uccrl_jax.envs.spec import Spec
from uccrl_jax.envs.tabular import Solution


def bad_step(spec: Spec, step: Transition, *means: jax.Array | None) -> jax.Array:
    """The flags of a step in the environment's units, and of any mean rewards that go with it."""
    is_in_range = spec.rewards.contains(step.reward)
    for mean in jax.tree.leaves(means):
        is_in_range &= spec.rewards.contains(mean)
    flags = flag(Status.BAD_REWARD, ~is_in_range) | bad_state(spec, step.next_obs)
    flags |= bad_action(spec, step.action)
    return flags if spec.horizon is None else flags | bad_state(spec, step.obs)  # it may be a start


def bad_state(spec: Spec, obs: jax.Array) -> jax.Array:
    return flag(Status.BAD_STATE, ~spec.contains(obs))


def bad_action(spec: Spec, action: jax.Array) -> jax.Array:
    return flag(Status.BAD_ACTION, ~spec.actions.contains(action))


def bad_spec(spec: Spec) -> jax.Array:
    """A span is NaN if it is unknown, so `make_spec` marks a bad one as negative."""
    is_negative = jnp.asarray(False if spec.span is None else spec.span < 0)
    return bad_settings(spec.smoothness) | flag(Status.BAD_SETTING, is_negative)


def bad_settings(settings: object) -> jax.Array:
    """Flag a NaN, which is what constructors make of a traced setting that is out of range."""

    def is_derived(node: object) -> bool:
        return isinstance(node, Traced | Solution)

    leaves = [x for x in jax.tree.leaves(settings, is_leaf=is_derived) if not is_derived(x)]
    return flag(
        Status.BAD_SETTING,
        jnp.array([jnp.isnan(x).any() for x in leaves if not is_key(x)], bool).any(),
    )
